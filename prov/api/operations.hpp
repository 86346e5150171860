// The tables of data operations, and of Tether's extension.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_tether.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

namespace tether {

extern fi_ops_msg message_ops;
extern fi_ops_tagged tagged_ops;
extern fi_ops_rma rma_ops;
extern fi_ops_atomic atomic_ops;
extern fi_tether_ops extension_ops;

// Of a shared receive context.
extern fi_ops_msg shared_message_ops;
extern fi_ops_tagged shared_tagged_ops;

int query_atomic(fid_domain* domain, fi_datatype datatype, fi_op op, fi_atomic_attr* attributes,
                 uint64_t flags);

}  // namespace tether
