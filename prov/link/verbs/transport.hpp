// Dialling and answering over RDMA, by whichever carrier fits.
#pragma once

#include <deque>

#include "link/verbs/connection_call.hpp"
#include "link/verbs/dialler.hpp"

namespace tether {

class VerbsTransport final : public RdmaTransport {
 public:
  VerbsTransport(Reactor& reactor, const Params& params, const std::vector<RdmaPort>& ports, Transport& tcp)
      : home_(reactor, params, ports, tcp) {}

  Welcome open_welcome(EndpointId own, CallSink& sink) override;
  const WorkCounts& counts() const override { return home_.counts(); }

  Result<std::unique_ptr<Carrier>> dial(const Destination& destination) override;
  Result<std::unique_ptr<Carrier>> take_invitation(const Hello& hello,
                                                   std::unique_ptr<Carrier>& tcp) override;
  Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
  Result<std::unique_ptr<Link>> loop(LinkSink& sink) override;

 private:
  struct Taken {
    Invitation answer;
    std::unique_ptr<Carrier> call;  // null for an invitation that we have had before
  };

  Result<Taken> take(const Invitation& invitation, const std::optional<Ip>& from,
                     uint64_t WorkCounts::* carrier);
  void on_datagram(const WelcomeDesk::Arrival& arrival);

  VerbsHome home_;
  std::unique_ptr<WelcomeDesk> desk_;
  EndpointId own_ = kUnknownId;
  CallSink* sink_ = nullptr;
  VerbsDialler::ByTicket diallers_;
  std::deque<Invitation> recent_answers_;
  ConnectionListener connections_{home_};
};

}  // namespace tether
