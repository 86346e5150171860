// The functions of librdmacm that the plugin uses, forwarded to the library once it is loaded.
#include <rdma/rdma_cma.h>

#include "base/shared_library.hpp"
#include "link/verbs/rdma_core.hpp"

namespace tether {

const char* load_rdmacm() {
  static const SharedLibrary loaded = [] {
    SharedLibrary library("librdmacm.so.1");
    library.bind<rdma_accept>("rdma_accept", "RDMACM_1.0");
    library.bind<rdma_ack_cm_event>("rdma_ack_cm_event", "RDMACM_1.0");
    library.bind<rdma_bind_addr>("rdma_bind_addr", "RDMACM_1.0");
    library.bind<rdma_connect>("rdma_connect", "RDMACM_1.0");
    library.bind<rdma_create_event_channel>("rdma_create_event_channel", "RDMACM_1.0");
    library.bind<rdma_create_id>("rdma_create_id", "RDMACM_1.0");
    library.bind<rdma_destroy_event_channel>("rdma_destroy_event_channel", "RDMACM_1.0");
    library.bind<rdma_destroy_id>("rdma_destroy_id", "RDMACM_1.0");
    library.bind<rdma_establish>("rdma_establish", "RDMACM_1.2");
    library.bind<rdma_get_cm_event>("rdma_get_cm_event", "RDMACM_1.0");
    library.bind<rdma_get_src_port>("rdma_get_src_port", "RDMACM_1.0");
    library.bind<rdma_listen>("rdma_listen", "RDMACM_1.0");
    library.bind<rdma_reject>("rdma_reject", "RDMACM_1.0");
    library.bind<rdma_resolve_addr>("rdma_resolve_addr", "RDMACM_1.0");
    library.bind<rdma_resolve_route>("rdma_resolve_route", "RDMACM_1.0");
    return library;
  }();
  return loaded.obstacle();
}

}  // namespace tether

using tether::imported;

extern "C" {

int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) { return imported<rdma_accept>(id, parameters); }
int rdma_ack_cm_event(rdma_cm_event* event) { return imported<rdma_ack_cm_event>(event); }
int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) { return imported<rdma_bind_addr>(id, address); }
int rdma_connect(rdma_cm_id* id, rdma_conn_param* parameters) {
  return imported<rdma_connect>(id, parameters);
}
rdma_event_channel* rdma_create_event_channel() { return imported<rdma_create_event_channel>(); }
int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* user, rdma_port_space space) {
  return imported<rdma_create_id>(channel, id, user, space);
}
void rdma_destroy_event_channel(rdma_event_channel* channel) {
  imported<rdma_destroy_event_channel>(channel);
}
int rdma_destroy_id(rdma_cm_id* id) { return imported<rdma_destroy_id>(id); }
int rdma_establish(rdma_cm_id* id) { return imported<rdma_establish>(id); }
int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  return imported<rdma_get_cm_event>(channel, event);
}
__be16 rdma_get_src_port(rdma_cm_id* id) { return imported<rdma_get_src_port>(id); }
int rdma_listen(rdma_cm_id* id, int backlog) { return imported<rdma_listen>(id, backlog); }
int rdma_reject(rdma_cm_id* id, const void* data, uint8_t length) {
  return imported<rdma_reject>(id, data, length);
}
int rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* target, int milliseconds) {
  return imported<rdma_resolve_addr>(id, source, target, milliseconds);
}
int rdma_resolve_route(rdma_cm_id* id, int milliseconds) {
  return imported<rdma_resolve_route>(id, milliseconds);
}

}  // extern "C"
