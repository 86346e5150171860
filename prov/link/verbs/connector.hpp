// The dialling side of a session's carrier: invites the peer to a queue pair, on one port after another.
#pragma once

#include <map>

#include "link/verbs/carrier.hpp"
#include "link/verbs/ud_listener.hpp"

namespace tether {

class VerbsConnector final : public VerbsCarrier, public CarrierSink {
 public:
  using ByTicket = std::map<uint64_t, VerbsConnector*>;

  // With a `ud_listener` the invitation is a datagram, and the connector is in `waiting` until it is
  // answered.
  VerbsConnector(VerbsHome& home, const Destination& destination, UdListener* ud_listener, ByTicket& waiting)
      : VerbsCarrier(home), destination_(destination), ud_listener_(ud_listener), waiting_(waiting) {
    if (destination.exit && destination.exit->kind == LinkKind::kVerbs)
      next_rank_ = destination_.worst_rank = destination.exit->number;
  }
  ~VerbsConnector() override { waiting_.erase(ticket_); }

  Status try_next_port();
  void on_datagram(const Invitation& answer, const WireHello& wire);

  bool is_heard() const override { return is_heard_; }
  bool has_reached_ip() const override { return has_reached_ip_; }

 private:
  Status open_link();
  Status start_datagrams();
  Status dial_tcp();
  WireHello invitation() const;
  void repeat_datagram();
  void report_wrong_key();
  void take_answer(const Invitation& answer, uint64_t WorkCounts::* carrier);
  void move_on(Status cause);
  void give_up(Status cause);

  void on_path_verified() override;
  void on_link_broken(Status status) override;
  // Of the TCP connection.
  void on_open() override;
  void on_hello(const WireHello& wire) override;
  void on_broken(Status status) override { give_up(status); }

  Destination destination_;
  UdListener* ud_listener_;
  ByTicket& waiting_;
  uint32_t next_rank_ = 0;
  VerbsHome::Way way_{};
  uint64_t ticket_ = 0;
  std::unique_ptr<Carrier> tcp_;
  std::optional<UdListener::Recipient> recipient_;
  Duration pause_{};
  bool is_heard_ = false;
  bool has_reached_ip_ = false;
  bool is_open_ = false;
  Task repeat_{Callback<>::to<&VerbsConnector::repeat_datagram>(this)};
};

}  // namespace tether
