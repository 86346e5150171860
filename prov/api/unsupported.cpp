// The operations that we do not offer. libfabric calls through their tables without looking.
#include "api/object.hpp"
#include "api/operations.hpp"

namespace tether {

fi_ops_rma rma_ops{sizeof(fi_ops_rma), unsupported, unsupported, unsupported, unsupported,
                   unsupported,        unsupported, unsupported, unsupported, unsupported};

fi_ops_atomic atomic_ops{sizeof(fi_ops_atomic), unsupported, unsupported, unsupported, unsupported,
                         unsupported,           unsupported, unsupported, unsupported, unsupported,
                         unsupported,           unsupported, unsupported, unsupported};

fi_ops_collective collective_ops{sizeof(fi_ops_collective),
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported};

}  // namespace tether
