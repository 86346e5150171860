// The functions of libibverbs that the plugin uses, forwarded to the library once it is loaded.
#include <infiniband/verbs.h>

#include "base/shared_library.hpp"
#include "link/verbs/rdma_core.hpp"

namespace tether {

const char* load_ibverbs() {
  static const SharedLibrary loaded = [] {
    SharedLibrary library("libibverbs.so.1");
    library.bind<ibv_ack_async_event>("ibv_ack_async_event", "IBVERBS_1.1");
    library.bind<ibv_ack_cq_events>("ibv_ack_cq_events", "IBVERBS_1.1");
    library.bind<ibv_alloc_pd>("ibv_alloc_pd", "IBVERBS_1.1");
    library.bind<ibv_close_device>("ibv_close_device", "IBVERBS_1.1");
    library.bind<ibv_create_ah>("ibv_create_ah", "IBVERBS_1.1");
    library.bind<ibv_create_comp_channel>("ibv_create_comp_channel", "IBVERBS_1.0");
    library.bind<ibv_create_cq>("ibv_create_cq", "IBVERBS_1.1");
    library.bind<ibv_create_qp>("ibv_create_qp", "IBVERBS_1.1");
    library.bind<ibv_create_srq>("ibv_create_srq", "IBVERBS_1.1");
    library.bind<ibv_dealloc_pd>("ibv_dealloc_pd", "IBVERBS_1.1");
    library.bind<ibv_dereg_mr>("ibv_dereg_mr", "IBVERBS_1.1");
    library.bind<ibv_destroy_ah>("ibv_destroy_ah", "IBVERBS_1.1");
    library.bind<ibv_destroy_comp_channel>("ibv_destroy_comp_channel", "IBVERBS_1.0");
    library.bind<ibv_destroy_cq>("ibv_destroy_cq", "IBVERBS_1.1");
    library.bind<ibv_destroy_qp>("ibv_destroy_qp", "IBVERBS_1.1");
    library.bind<ibv_destroy_srq>("ibv_destroy_srq", "IBVERBS_1.1");
    library.bind<ibv_event_type_str>("ibv_event_type_str", "IBVERBS_1.1");
    library.bind<ibv_fork_init>("ibv_fork_init", "IBVERBS_1.1");
    library.bind<ibv_free_device_list>("ibv_free_device_list", "IBVERBS_1.1");
    library.bind<ibv_get_async_event>("ibv_get_async_event", "IBVERBS_1.1");
    library.bind<ibv_get_cq_event>("ibv_get_cq_event", "IBVERBS_1.1");
    library.bind<ibv_get_device_list>("ibv_get_device_list", "IBVERBS_1.1");
    library.bind<ibv_get_device_name>("ibv_get_device_name", "IBVERBS_1.1");
    library.bind<ibv_is_fork_initialized>("ibv_is_fork_initialized", "IBVERBS_1.13");
    library.bind<ibv_modify_qp>("ibv_modify_qp", "IBVERBS_1.1");
    library.bind<ibv_open_device>("ibv_open_device", "IBVERBS_1.1");
    library.bind<ibv_query_device>("ibv_query_device", "IBVERBS_1.1");
    library.bind<ibv_query_pkey>("ibv_query_pkey", "IBVERBS_1.1");
    library.bind<ibv_reg_mr_iova2>("ibv_reg_mr_iova2", "IBVERBS_1.8");
    library.bind<ibv_wc_status_str>("ibv_wc_status_str", "IBVERBS_1.1");
    library.bind<_ibv_query_gid_table>("_ibv_query_gid_table", "IBVERBS_1.11");
    library.bind<ibv_query_port>("ibv_query_port", "IBVERBS_1.1");
    return library;
  }();
  return loaded.obstacle();
}

}  // namespace tether

using tether::imported;

extern "C" {

void ibv_ack_async_event(ibv_async_event* event) { imported<ibv_ack_async_event>(event); }
void ibv_ack_cq_events(ibv_cq* queue, unsigned count) { imported<ibv_ack_cq_events>(queue, count); }
ibv_pd* ibv_alloc_pd(ibv_context* context) { return imported<ibv_alloc_pd>(context); }
int ibv_close_device(ibv_context* context) { return imported<ibv_close_device>(context); }
ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* path) { return imported<ibv_create_ah>(domain, path); }
ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return imported<ibv_create_comp_channel>(context);
}
ibv_cq* ibv_create_cq(ibv_context* context, int size, void* user, ibv_comp_channel* channel, int vector) {
  return imported<ibv_create_cq>(context, size, user, channel, vector);
}
ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  return imported<ibv_create_qp>(domain, wanted);
}
ibv_srq* ibv_create_srq(ibv_pd* domain, ibv_srq_init_attr* wanted) {
  return imported<ibv_create_srq>(domain, wanted);
}
int ibv_dealloc_pd(ibv_pd* domain) { return imported<ibv_dealloc_pd>(domain); }
int ibv_dereg_mr(ibv_mr* region) { return imported<ibv_dereg_mr>(region); }
int ibv_destroy_ah(ibv_ah* path) { return imported<ibv_destroy_ah>(path); }
int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return imported<ibv_destroy_comp_channel>(channel);
}
int ibv_destroy_cq(ibv_cq* queue) { return imported<ibv_destroy_cq>(queue); }
int ibv_destroy_qp(ibv_qp* pair) { return imported<ibv_destroy_qp>(pair); }
int ibv_destroy_srq(ibv_srq* queue) { return imported<ibv_destroy_srq>(queue); }
const char* ibv_event_type_str(ibv_event_type type) { return imported<ibv_event_type_str>(type); }
int ibv_fork_init() { return imported<ibv_fork_init>(); }
void ibv_free_device_list(ibv_device** list) { imported<ibv_free_device_list>(list); }
int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return imported<ibv_get_async_event>(context, event);
}
int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** queue, void** user) {
  return imported<ibv_get_cq_event>(channel, queue, user);
}
ibv_device** ibv_get_device_list(int* count) { return imported<ibv_get_device_list>(count); }
const char* ibv_get_device_name(ibv_device* device) { return imported<ibv_get_device_name>(device); }
ibv_fork_status ibv_is_fork_initialized() { return imported<ibv_is_fork_initialized>(); }
int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
  return imported<ibv_modify_qp>(pair, attributes, mask);
}
ibv_context* ibv_open_device(ibv_device* device) { return imported<ibv_open_device>(device); }
int ibv_query_device(ibv_context* context, ibv_device_attr* facts) {
  return imported<ibv_query_device>(context, facts);
}
int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* key) {
  return imported<ibv_query_pkey>(context, port, index, key);
}
ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* memory, size_t length, uint64_t address, unsigned access) {
  return imported<ibv_reg_mr_iova2>(domain, memory, length, address, access);
}
const char* ibv_wc_status_str(ibv_wc_status status) { return imported<ibv_wc_status_str>(status); }

// Inline functions of verbs.h call these two. The parentheses keep a macro of the same name from expanding.
ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t count, uint32_t flags,
                             size_t entry_size) {
  return imported<_ibv_query_gid_table>(context, entries, count, flags, entry_size);
}
int(ibv_query_port)(ibv_context* context, uint8_t port, _compat_ibv_port_attr* facts) {
  return imported<ibv_query_port>(context, port, facts);
}

}  // extern "C"
