// The listening side of an FI_EP_MSG carrier; see cm_connector.hpp.
//
// It has no queue pair until the application accepts, since that belongs to the accepting endpoint.
#pragma once

#include <map>

#include "link/verbs/cm.hpp"
#include "link/verbs/home.hpp"

namespace tether {

class ConnectionListener;

class CmRequest final : public Carrier, public NewLink::Owner {
 public:
  CmRequest(std::unique_ptr<Carrier> tcp, const Invitation& invitation)
      : tcp_(std::move(tcp)), invitation_(invitation) {}

  // Takes `call` over for an accepting endpoint.
  static Result<std::unique_ptr<Carrier>> adopt(VerbsHome& home, CmRequest& call);

  LinkKind kind() const override { return LinkKind::kVerbs; }
  std::optional<Ip> local_ip() const override { return tcp_->local_ip(); }
  std::optional<Ip> remote_ip() const override { return tcp_->remote_ip(); }
  Exit exit() const override { return link_ ? link_->exit() : Exit{}; }
  Status attach(CarrierSink& sink) override;
  Status send(const WireHello& hello) override;
  Result<std::unique_ptr<Stream>> into_link(StreamSink& sink) override;

 private:
  friend class ConnectionListener;

  void stop_waiting();
  Status send_acceptance(const WireHello& hello);
  void on_link_broken(Status /*status*/) override {}

  std::unique_ptr<Carrier> tcp_;
  Invitation invitation_;
  CmId request_;
  NewLink::Owned link_;
  CarrierSink* sink_ = nullptr;
  // The hello is not read until the request on rdma_cm is here, or is late.
  ListHook waiting_hook_;
  Task stop_waiting_{Callback<>::to<&CmRequest::stop_waiting>(this)};
};

// Pairs the requests that come by rdma_cm with their TCP connections.
class ConnectionListener {
 public:
  explicit ConnectionListener(VerbsHome& home) : home_(home) {}

  // It takes `tcp` unless it fails.
  Result<std::unique_ptr<Carrier>> take_invitation(const Invitation& invitation,
                                                   std::unique_ptr<Carrier>& tcp);

 private:
  struct Listening {
    CmId id;
    uint16_t port = 0;  // 0 if rdma_cm does not work there
  };

  uint16_t port_at(const Ip& ip);
  void on_cm_event(CmEvent& event);

  VerbsHome& home_;
  std::unique_ptr<CmChannel> channel_;
  std::map<Ip, Listening> listening_;
  List<CmRequest, &CmRequest::waiting_hook_> waiting_;
};

}  // namespace tether
