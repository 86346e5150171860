// What is particular to an FI_EP_MSG endpoint: its one peer, connecting, accepting, and the events that they
// raise.
#pragma once

#include "api/passive_endpoint.hpp"
#include "proto/engine.hpp"

namespace tether {

// It needs the lock of its endpoint's worker.
class Connection final : private ConnectionObserver {
 public:
  Connection(Engine& engine, Eq& eq, ::fid& endpoint)
      : engine_(engine), peer_(engine.make_only_peer()), eq_(&eq), endpoint_(endpoint) {}

  Peer& peer() const { return peer_; }
  bool has_begun() const { return peer_.session().state() != Session::State::kIdle; }

  void connect(const Address& listener, const PrivateData& data) {
    peer_.session().connect_once(listener, data, *this);
    peer_.session().loop().poll_everything();  // on one host, that sends the request
    peer_.session().loop().note_work_left();
  }

  // A caller that has left meanwhile is an event, as it would be a moment later. Then this gives false.
  bool accept(ConnectionRequest& call, const PrivateData& data, Network& network) {
    const std::optional<Ip> ip = call.carrier->local_ip();
    auto resume_port =
        ip ? network.listen_for_resume(engine_.params(), *ip, engine_.manager().acceptor()) : uint16_t{0};
    if (resume_port.status().is_exhaustion())
      std::ignore = call.answer(Hello::for_exhaustion(resume_port.status()));
    const Status status =
        resume_port.ok() ? peer_.session().accept(call, *resume_port, data, *this) : resume_port.status();
    if (!status.ok()) on_refused(status.is_exhaustion() ? status : Status(FI_ECONNABORTED), {});
    return status.ok();
  }

  // The lane returns its reads without the peer's help, and then every operation is over.
  void shut_down() {
    peer_.wind_down();
    while (peer_.is_reading()) peer_.session().loop().poll_everything();
  }

  // For an endpoint that is closing.
  void raise_no_more_events() { eq_ = nullptr; }

 private:
  void on_established(const PrivateData& data) override {
    if (eq_ != nullptr) eq_->post(FI_CONNECTED, endpoint_, nullptr, data);
  }
  void on_refused(Status cause, const PrivateData& data) override {
    if (eq_ != nullptr) eq_->post_error(endpoint_, cause, data);
  }
  void on_shut_down() override {
    if (eq_ != nullptr) eq_->post(FI_SHUTDOWN, endpoint_, nullptr, {});
  }

  Engine& engine_;
  Peer& peer_;
  Eq* eq_;
  ::fid& endpoint_;
};

}  // namespace tether
