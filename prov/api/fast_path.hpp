// The commonest send and receive, on a path that cannot fail and so needs no unwinding.
//
// Each gives false, and has had no effect, if anything about the call is unusual. The general path follows.
#pragma once

#include "api/endpoint.hpp"

namespace tether {

// Gives what `work` gives, or false unless this thread has the bias of the endpoint's worker.
template <class Work>
[[gnu::always_inline]] inline bool with_bias(fid_ep* handle, Work work) {
  Endpoint& endpoint = Endpoint::of(handle);
  Worker* const worker = endpoint.worker();
  return worker != nullptr && worker->mutex().try_with_bias(work, endpoint);
}

// `report` asks for a completion unless it is an inject's.
[[gnu::always_inline]] inline bool try_send_fast(fid_ep* handle, fi_addr_t to, const MessageHeader& header,
                                                 Bytes payload, const Report& report) {
  return with_bias(handle, [&](Endpoint& endpoint) __attribute__((always_inline)) {
    const Endpoint::FastKinds& kinds = endpoint.fast_kinds();
    if (((report.on_success ? kinds.sends : kinds.injects) & report.flags) == 0 || payload.data() == nullptr)
      return false;
    Engine& engine = endpoint.engine();
    Peer* const peer = engine.last_peer_at(to);
    return peer != nullptr && !engine.has_bare_addresses() &&
           peer->send_queue().try_send_in_place(header, payload, report);
  });
}

// `kind` is FI_MSG or FI_TAGGED.
[[gnu::always_inline]] inline bool try_receive_fast(fid_ep* handle, uint64_t kind, fi_addr_t from,
                                                    uint64_t tag, uint64_t ignore, const iovec& buffer,
                                                    const void* desc, void* context) {
  return with_bias(handle, [&](Endpoint& endpoint) {
    if ((endpoint.fast_kinds().receives & kind) == 0 || buffer.iov_base == nullptr) return false;
    const bool is_directed = from != FI_ADDR_UNSPEC && (endpoint.receive().directed & kind) != 0;
    Engine& engine = endpoint.engine();
    const Peer* const peer = engine.last_peer_at(is_directed ? from : FI_ADDR_UNSPEC);
    if (peer != nullptr ? peer->session().state() != Session::State::kConnected : is_directed) return false;
    return engine.own_receive_queue().try_post_plainly(
        {.tagged = kind == FI_TAGGED,
         .pattern = {{peer != nullptr ? &peer->source() : nullptr, tag}, ignore},
         .iov = {&buffer, 1},
         .report = {context, kind | FI_RECV, true},
         .descs = {&desc, 1}});
  });
}

}  // namespace tether
