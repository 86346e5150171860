// The connecting side of an FI_EP_MSG carrier. rdma_cm carries the answer, and a TCP connection beside it
// finds the listener and carries what rdma_cm has no room for: the request, a challenge, a long answer.
#pragma once

#include "link/verbs/cm.hpp"
#include "link/verbs/home.hpp"

namespace tether {

class CmConnector final : public Carrier, public CarrierSink, public NewLink::Owner {
 public:
  CmConnector(VerbsHome& home, const Destination& destination) : home_(home), destination_(destination) {}

  Status start();

  LinkKind kind() const override { return LinkKind::kVerbs; }
  bool is_heard() const override { return link_ != nullptr; }
  Exit exit() const override { return link_ ? link_->exit() : Exit{}; }
  Status attach(CarrierSink& sink) override;
  Status send(const WireHello& hello) override { return tcp_ ? tcp_->send(hello) : Status(FI_ECONNRESET); }
  Result<std::unique_ptr<Stream>> into_link(StreamSink& sink) override;

 private:
  void on_invited(const Invitation& answer);
  Status call_listener(const Invitation& answer);
  void on_cm_event(CmEvent& event);
  void on_cm_answer(bool is_acceptance, Bytes data);
  void open();
  void drop_cm();
  void fail(Status cause) { sink_->on_broken(cause); }
  void fail_for_hang_up() { fail(Status(FI_ECONNRESET)); }

  void on_link_broken(Status status) override { fail(status); }
  // Of the TCP connection.
  void on_open() override;
  void on_hello(const WireHello& wire) override;
  void on_broken(Status status) override;

  VerbsHome& home_;
  Destination destination_;
  CarrierSink* sink_ = nullptr;
  VerbsHome::Way way_{};
  uint64_t ticket_ = 0;
  NewLink::Owned link_;
  std::unique_ptr<Carrier> tcp_;
  std::unique_ptr<CmChannel> channel_;
  CmId id_;
  std::optional<QueuePairAddress> peer_;  // comes with the acceptance
  uint64_t WorkCounts::* carrier_ = &WorkCounts::by_tcp;
  bool is_invited_ = false;
  bool is_open_ = false;
  Task hang_up_{Callback<>::to<&CmConnector::fail_for_hang_up>(this)};
};

}  // namespace tether
