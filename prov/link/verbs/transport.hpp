// Dialling and answering over RDMA, by whichever carrier fits.
#pragma once

#include <deque>

#include "link/verbs/cm_request.hpp"
#include "link/verbs/connector.hpp"

namespace tether {

class VerbsTransport final : public RdmaTransport {
 public:
  VerbsTransport(const Params& params, DeviceTable& devices, const std::vector<RdmaPort>& ports,
                 Transport& tcp)
      : home_(params, devices, ports, tcp) {}

  UdAddress listen_by_ud(EndpointId own) override;
  WorkCounts counts() const override { return home_.counts_with_registrations(); }
  Status start(EventLoop& loop, OpenNics& nics, ListenerSink& sink) override {
    sink_ = &sink;
    return home_.start(loop, nics);
  }

  Result<std::unique_ptr<Carrier>> dial(const Destination& destination) override;
  Result<std::unique_ptr<Carrier>> take_invitation(const Hello& hello,
                                                   std::unique_ptr<Carrier>& tcp) override;
  Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
  std::vector<Exit> exits() override;
  size_t most_links() const override;
  Result<std::unique_ptr<Stream>> link_to_self(StreamSink& sink) override;

 private:
  struct Taken {
    Invitation answer;
    std::unique_ptr<Carrier> call;  // null for an invitation that we have had before
  };

  Result<Taken> take(const Invitation& invitation, const std::optional<Ip>& from,
                     uint64_t WorkCounts::* carrier);
  void on_datagram(const UdListener::Arrival& arrival);

  VerbsHome home_;
  std::unique_ptr<UdListener> ud_listener_;
  EndpointId own_ = kUnknownId;
  ListenerSink* sink_ = nullptr;
  VerbsConnector::ByTicket connectors_;
  std::deque<Invitation> recent_answers_;
  ConnectionListener connections_{home_};
};

}  // namespace tether
