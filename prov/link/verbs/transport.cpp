// Dialling and answering over RDMA, by whichever carrier fits.
#include "link/verbs/transport.hpp"

#include <unistd.h>

#include "base/log.hpp"
#include "link/verbs/cm_connector.hpp"
#include "link/verbs/refused_datagram.hpp"

namespace tether {

std::unique_ptr<RdmaTransport> RdmaTransport::open(const Params& params, DeviceTable& devices,
                                                   const std::vector<RdmaPort>& ports, Transport& tcp) {
  return std::make_unique<VerbsTransport>(params, devices, ports, tcp);
}

// As many as an acceptor holds callers. Forgetting one only costs a queue pair that nobody uses.
constexpr size_t kMostRecentAnswers = 128;

UdAddress VerbsTransport::listen_by_ud(EndpointId own) {
  if (home_.handshake() == Handshake::kTcp) return {};
  uint32_t rank = 0;
  auto way = home_.next_way(rank, UINT32_MAX, Ip::any(AF_INET));
  auto ud_listener =
      way.ok()
          ? UdListener::open(*way, home_.params(),
                             Callback<const UdListener::Arrival&>::to<&VerbsTransport::on_datagram>(this))
          : way.status();
  if (!ud_listener.ok()) {
    log_info("no calls are taken by datagram: %s", ud_listener.status().text());
    return {};
  }
  ud_listener_ = std::move(*ud_listener);
  own_ = own;
  return ud_listener_->address();
}

// After a break the peer's port may be down, and making a path to it can block for a second. So then TCP asks
// first, unless the user says otherwise.
Result<std::unique_ptr<Carrier>> VerbsTransport::dial(const Destination& destination) {
  if (destination.purpose == Purpose::kConnection) {
    auto connector = std::make_unique<CmConnector>(home_, destination);
    if (const Status status = connector->start(); !status.ok()) return status;
    return {std::move(connector)};
  }
  const bool must_use_datagrams = home_.handshake() == Handshake::kDatagram;
  const bool can_use_datagrams = ud_listener_ && destination.ud_address && destination.id != kUnknownId;
  if (must_use_datagrams && !can_use_datagrams) {
    log_warning(
        "FI_TETHER_HANDSHAKE is ud, and %s has no UD address; that takes a native address, and "
        "InfiniBand or RoCE on IPv4",
        ud_listener_ ? destination.text().c_str() : "this endpoint");
    return Status(FI_EADDRNOTAVAIL);
  }
  const bool uses_datagrams = can_use_datagrams && (must_use_datagrams || destination.is_first_link);
  auto connector = std::make_unique<VerbsConnector>(
      home_, destination, uses_datagrams ? ud_listener_.get() : nullptr, connectors_);
  if (const Status status = connector->try_next_port(); !status.ok()) return status;
  return {std::move(connector)};
}

Result<VerbsTransport::Taken> VerbsTransport::take(const Invitation& invitation,
                                                   const std::optional<Ip>& from,
                                                   uint64_t WorkCounts::* carrier) {
  const auto earlier = std::ranges::find(recent_answers_, invitation.ticket, &Invitation::ticket);
  if (earlier != recent_answers_.end()) return Taken{*earlier, nullptr};
  auto call = std::make_unique<VerbsCarrier>(home_);
  auto address = call->take_invitation(invitation, from);
  if (!address.ok()) return address.status();
  ++(home_.counts().*carrier);
  if (recent_answers_.size() == kMostRecentAnswers) recent_answers_.pop_front();
  recent_answers_.push_back({.ticket = invitation.ticket, .queue_pair = *address, .is_answer = 1});
  return Taken{recent_answers_.back(), std::move(call)};
}

Result<std::unique_ptr<Carrier>> VerbsTransport::take_invitation(const Hello& hello,
                                                                 std::unique_ptr<Carrier>& tcp) {
  const auto invitation = Invitation::in(hello);
  if (!invitation || invitation->is_answer != 0) return Status(EPROTO);
  if (hello.purpose == Purpose::kConnection) return connections_.take_invitation(*invitation, tcp);
  auto taken = take(*invitation, tcp->remote_ip(), &WorkCounts::by_tcp);
  const Status status =
      taken.ok() ? tcp->send(home_.encode(taken->answer, Purpose::kSession, kUnknownId)) : taken.status();
  if (!status.ok()) return status;
  return std::move(taken->call);
}

// What cannot be answered is dropped, and its sender finds out more over TCP.
void VerbsTransport::on_datagram(const UdListener::Arrival& arrival) {
  const Invitation& invitation = arrival.invitation;
  if (invitation.is_answer != 0) {
    if (const auto connector = connectors_.find(invitation.ticket); connector != connectors_.end())
      connector->second->on_datagram(invitation, arrival.wire);
    return;
  }
  if (arrival.wire.callee != own_ || arrival.wire.purpose != Purpose::kSession) return;
  if (!Invitation::is_keyed_alike(arrival.wire, home_.key()))
    return sink_->on_call(std::make_unique<RefusedDatagram>(*ud_listener_, arrival, home_.key()));
  auto sender = ud_listener_->sender_of(arrival);
  auto taken =
      sender.ok() ? take(invitation, arrival.sender_ip(), &WorkCounts::by_datagram) : sender.status();
  if (!taken.ok()) return;
  ud_listener_->send(*sender, home_.encode(taken->answer, Purpose::kSession, kUnknownId));
  if (taken->call) sink_->on_call(std::move(taken->call));
}

Result<std::unique_ptr<Carrier>> VerbsTransport::adopt(Carrier& call) {
  return CmRequest::adopt(home_, static_cast<CmRequest&>(call));
}

std::vector<Exit> VerbsTransport::exits() {
  std::vector<Exit> exits;
  for (const RdmaPort& port : home_.ports())
    exits.push_back({LinkKind::kVerbs, static_cast<uint32_t>(exits.size()), port.name()});
  return exits;
}

// Each CPU may run a rank, and half of the device's queue pairs are left to others.
size_t VerbsTransport::most_links() const {
  constexpr size_t kFewest = 64;
  const auto ranks = static_cast<size_t>(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L));
  return std::max(home_.ports().front().most_queue_pairs / 2 / ranks, kFewest);
}

Result<std::unique_ptr<Stream>> VerbsTransport::link_to_self(StreamSink& sink) {
  VerbsCarrier owner(home_);
  uint32_t rank = 0;
  auto way = home_.next_way(rank, UINT32_MAX, Ip::any(AF_INET));
  auto link = way.ok() ? home_.open_link(*way, owner) : way.status();
  const Status status =
      link.ok() ? (*link)->link().connect((*link)->link().address(), VerbsLink::Turn::kFirst) : link.status();
  if (!status.ok()) return status;
  return (*link)->claim(sink);
}

}  // namespace tether
