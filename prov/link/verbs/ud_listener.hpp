// The UD queue pair: invitations by unreliable datagram, so that a large job needs no TCP connections.
#pragma once

#include <deque>

#include "link/verbs/home.hpp"

namespace tether {

class UdListener {
 public:
  // Where a datagram goes.
  struct Recipient {
    std::shared_ptr<ibv_ah> path;
    uint32_t number;
  };
  struct Arrival {
    // Only RoCE has one.
    std::optional<Ip> sender_ip() const {
      const QueuePairAddress& peer = invitation.queue_pair;
      return peer.is_ethernet != 0 ? std::optional(ip_in(peer.gid)) : std::nullopt;
    }

    WireHello wire;
    Invitation invitation;
    uint32_t sender;  // the number of its UD queue pair
  };

  static Result<std::unique_ptr<UdListener>> open(const VerbsHome::Way& way, const Params& params,
                                                  Callback<const Arrival&> on_arrival);
  UdListener(const VerbsHome::Way& way, const Params& params, PinnedBuffers buffers,
             Callback<const Arrival&> on_arrival);

  Nic& nic() const { return *nic_; }
  // Nothing if the native address has no room for that of this port.
  UdAddress address() const;

  Result<Recipient> recipient_at(const UdAddress& ud_address) const;
  Result<Recipient> sender_of(const Arrival& arrival) const;
  // It may be lost, here or on the way.
  void send(const Recipient& recipient, const WireHello& hello);

 private:
  static constexpr uint32_t kSends = 16;
  static constexpr uint32_t kReceives = 48;
  static constexpr size_t kMostWaiting = 1024;  // for a free send

  Status start();
  Result<Recipient> recipient_at(const Gid& gid, uint16_t lid, uint32_t number) const;
  Status post_receive(uint64_t buffer);
  void post_waiting();
  void on_notified();
  void on_datagram(const ibv_wc& completion);

  std::shared_ptr<Nic> nic_;
  const Params& params_;
  PortAddress port_;
  Callback<const Arrival&> on_arrival_;
  Callback<> on_notified_ = Callback<>::to<&UdListener::on_notified>(this);
  PinnedBuffers buffers_;  // first those for sends
  std::array<std::shared_ptr<ibv_ah>, kSends>
      in_flight_;  // the device needs the path until the send completes
  std::deque<std::pair<Recipient, WireHello>> waiting_;
  Ibv<ibv_cq> completions_;
  Ibv<ibv_qp> pair_;
};

}  // namespace tether
