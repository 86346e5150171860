// The few things that connections ask of rdma_cm. Their queue pairs are our own, and it does not manage them.
#pragma once

#include <rdma/rdma_cma.h>

#include <vector>

#include "base/ip.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// The private data that each message holds.
inline constexpr size_t kCmAcceptanceBytes = 196;
inline constexpr size_t kCmRejectionBytes = 148;

// An identifier keeps its channel open, since a request may outlive its listener.
using CmId = std::shared_ptr<rdma_cm_id>;

struct CmEvent {
  rdma_cm_event_type type;
  std::vector<std::byte> data;
  CmId request;  // with RDMA_CM_EVENT_CONNECT_REQUEST
};

class CmChannel {
 public:
  // `on_event` may destroy the channel.
  static Result<std::unique_ptr<CmChannel>> open(EventLoop& loop, Callback<CmEvent&> on_event);
  CmChannel(EventLoop& loop, std::shared_ptr<rdma_event_channel> channel, Fd events,
            Callback<CmEvent&> on_event);

  Result<CmId> make_id() const;

 private:
  CmId adopt(rdma_cm_id* id) const;
  void on_ready(uint32_t events);

  EventLoop& loop_;
  std::shared_ptr<rdma_event_channel> channel_;
  Watch watch_;
  Callback<CmEvent&> on_event_;
};

// Gives the port that it listens on.
Result<uint16_t> cm_listen(const CmId& id, const Ip& ip);
// The steps of a call, in order. Each of the first three ends in an event.
Status cm_resolve_address(const CmId& id, const Location& listener);
Status cm_resolve_route(const CmId& id);
Status cm_connect(const CmId& id, uint32_t queue_pair, Bytes data);
// Its answers. FI_EMSGSIZE if `data` does not fit.
Status cm_accept(const CmId& id, uint32_t queue_pair, Bytes data);
Status cm_reject(const CmId& id, Bytes data);

}  // namespace tether
