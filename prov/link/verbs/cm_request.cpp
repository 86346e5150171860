// The listening side of an FI_EP_MSG carrier.
#include "link/verbs/cm_request.hpp"

#include "base/log.hpp"
#include "wire/packed_hello.hpp"

namespace tether {

// Less than an acceptor gives any caller.
constexpr Duration kWaitForRequest = std::chrono::milliseconds(800);

Result<std::unique_ptr<Carrier>> CmRequest::adopt(VerbsHome& home, CmRequest& call) {
  auto adopted = std::make_unique<CmRequest>(nullptr, call.invitation_);
  auto way = home.way_to(call.invitation_.queue_pair);
  auto link = way.ok() ? home.open_link(*way, *adopted) : way.status();
  const Status status = link.ok()
                            ? (*link)->link().connect(call.invitation_.queue_pair, VerbsLink::Turn::kSecond)
                            : link.status();
  // That fails if the caller has hung up, which a queue pair that only listens would not show.
  auto tcp = status.ok() ? home.tcp().adopt(*call.tcp_) : status;
  if (!tcp.ok()) return tcp.status();
  adopted->link_ = std::move(*link);
  adopted->tcp_ = std::move(*tcp);
  adopted->request_ = std::move(call.request_);
  return {std::move(adopted)};
}

Status CmRequest::attach(CarrierSink& sink) {
  sink_ = &sink;
  return waiting_hook_.is_linked() ? Status() : tcp_->attach(sink);
}

void CmRequest::stop_waiting() {
  waiting_hook_.unlink();
  stop_waiting_.cancel();
  if (const Status status = tcp_->attach(*sink_); !status.ok()) sink_->on_broken(status);
}

Status CmRequest::send(const WireHello& hello) {
  if (hello.verdict == Verdict::kAccepted) return send_acceptance(hello);
  if (hello.verdict == Verdict::kRejected && request_ && cm_reject(request_, pack_hello(hello)).ok())
    return {};
  return tcp_->send(hello);
}

Status CmRequest::send_acceptance(const WireHello& hello) {
  const QueuePairAddress& address = link_->link().address();
  WorkCounts& counts = link_->link().counts();
  if (request_ &&
      cm_accept(request_, address.number, flatten({pack_hello(hello), bytes_of(address)}, {})).ok()) {
    ++counts.by_cm;
    // Until the caller has the acceptance, rdma_cm must be able to send it again.
    link_->link().keep_until_heard(request_);
    return {};
  }
  ++counts.by_tcp;
  const Invitation answer{.ticket = invitation_.ticket, .queue_pair = address, .is_answer = 1};
  const Status status = tcp_->send(answer.as_hello(Purpose::kConnection, kUnknownId).encode());
  return status.ok() ? tcp_->send(hello) : status;
}

Result<std::unique_ptr<Stream>> CmRequest::into_link(StreamSink& sink) { return link_->claim(sink); }

// InfiniBand's GIDs are no IP addresses; there rdma_cm works if the call came over IPoIB.
Result<std::unique_ptr<Carrier>> ConnectionListener::take_invitation(const Invitation& invitation,
                                                                     std::unique_ptr<Carrier>& tcp) {
  auto way = home_.way_to(invitation.queue_pair);
  if (!way.ok()) return way.status();
  const std::optional<Ip> ip = way->port.is_ethernet ? ip_in(way->port.gid) : tcp->local_ip();
  const Invitation answer{.ticket = invitation.ticket,
                          .queue_pair = {},
                          .cm_ip = gid_of(ip.value_or(Ip())),
                          .cm_port = ip ? port_at(*ip) : uint16_t{0},
                          .is_answer = 1};
  if (const Status status = tcp->send(answer.as_hello(Purpose::kConnection, kUnknownId).encode());
      !status.ok())
    return status;
  auto call = std::make_unique<CmRequest>(std::move(tcp), invitation);
  if (answer.cm_port != 0) {
    waiting_.push_back(*call);
    home_.loop().at(now() + kWaitForRequest, call->stop_waiting_);
  }
  return {std::move(call)};
}

uint16_t ConnectionListener::port_at(const Ip& ip) {
  if (const auto known = listening_.find(ip); known != listening_.end()) return known->second.port;
  if (!channel_) {
    auto channel =
        CmChannel::open(home_.loop(), Callback<CmEvent&>::to<&ConnectionListener::on_cm_event>(this));
    if (channel.ok()) channel_ = std::move(*channel);
  }
  auto id = channel_ ? channel_->make_id() : Status(FI_ENODEV);
  auto port = id.ok() ? cm_listen(*id, ip) : id.status();
  if (!port.ok()) log_info("rdma_cm does not listen at %s: %s", ip.text().c_str(), port.status().text());
  return (listening_[ip] = port.ok() ? Listening{*id, *port} : Listening{}).port;
}

// A request that nobody takes is rejected as it is destroyed.
void ConnectionListener::on_cm_event(CmEvent& event) {
  Bytes data = event.data;
  const auto ticket = event.request ? take<uint64_t>(data) : std::nullopt;
  const auto call =
      std::ranges::find_if(waiting_, [&](const CmRequest& c) { return c.invitation_.ticket == ticket; });
  if (call == waiting_.end()) return;
  call->request_ = std::move(event.request);
  call->stop_waiting();
}

}  // namespace tether
