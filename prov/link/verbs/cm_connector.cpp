// The connecting side of an FI_EP_MSG carrier.
#include "link/verbs/cm_connector.hpp"

#include "base/log.hpp"
#include "base/random.hpp"
#include "wire/packed_hello.hpp"

namespace tether {

// The listener hangs up as it answers, and rdma_cm may be the slower of the two.
constexpr Duration kAnswerAfterHangUp = std::chrono::seconds(2);

Status CmConnector::start() {
  uint32_t rank = 0;
  auto way = home_.next_way(rank, destination_.worst_rank, destination_.ip);
  auto ticket = way.ok() ? random_value<uint64_t>() : way.status();
  auto tcp = ticket.ok() ? home_.tcp().dial(destination_) : ticket.status();
  if (!tcp.ok()) return tcp.status();
  way_ = *way;
  ticket_ = *ticket;
  tcp_ = std::move(*tcp);
  return {};
}

Status CmConnector::attach(CarrierSink& sink) {
  sink_ = &sink;
  return tcp_ ? tcp_->attach(*this) : Status(FI_ECONNRESET);
}

void CmConnector::on_open() {
  auto link = home_.open_link(way_, *this);
  if (!link.ok()) return fail(link.status());
  link_ = std::move(*link);
  const Status status =
      send(home_.encode({ticket_, link_->link().address()}, Purpose::kConnection, destination_.id));
  if (!status.ok()) fail(status);
}

void CmConnector::on_hello(const WireHello& wire) {
  const auto hello = Hello::decode(wire);
  const auto invitation = hello ? Invitation::in(*hello) : std::nullopt;
  if (!invitation) return sink_->on_hello(wire);
  if (const Status status = tcp_->attach(*this); !status.ok()) return fail(status);
  if (!std::exchange(is_invited_, true)) return on_invited(*invitation);
  peer_ = invitation->queue_pair;
}

void CmConnector::on_broken(Status status) {
  tcp_.reset();
  if (!is_open_ || !id_) return fail(status);
  home_.loop().at(now() + kAnswerAfterHangUp, hang_up_);
}

void CmConnector::on_invited(const Invitation& answer) {
  const Status status = answer.cm_port != 0 ? call_listener(answer) : Status(FI_ENODEV);
  if (status.ok()) return;
  log_info("rdma_cm is passed over: %s", status.text());
  drop_cm();
}

Status CmConnector::call_listener(const Invitation& answer) {
  auto channel = CmChannel::open(home_.loop(), Callback<CmEvent&>::to<&CmConnector::on_cm_event>(this));
  auto id = channel.ok() ? (*channel)->make_id() : channel.status();
  if (!id.ok()) return id.status();
  channel_ = std::move(*channel);
  id_ = *id;
  return cm_resolve_address(id_, {ip_in(answer.cm_ip), answer.cm_port});
}

void CmConnector::on_cm_event(CmEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (!cm_resolve_route(id_).ok()) drop_cm();
      return;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return cm_connect(id_, link_->link().address().number, bytes_of(ticket_)).ok() ? open() : drop_cm();
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_REJECTED:
      return on_cm_answer(event.type == RDMA_CM_EVENT_CONNECT_RESPONSE, event.data);
    default:
      return drop_cm();
  }
}

// A rejection that holds no hello is rdma_cm's own, or says that the answer comes over TCP.
void CmConnector::on_cm_answer(bool is_acceptance, Bytes data) {
  const auto hello = unpack_hello(data);
  if (!hello || hello->magic != WireHello::kMagic || !is_open_) return drop_cm();
  log_info("rdma_cm brings %s", is_acceptance ? "an acceptance" : "a rejection");
  if (is_acceptance) {
    rdma_establish(id_.get());
    peer_ = take<QueuePairAddress>(data);
    carrier_ = &WorkCounts::by_cm;
  }
  sink_->on_hello(*hello);
}

void CmConnector::drop_cm() {
  id_.reset();
  channel_.reset();
  tcp_ ? open() : fail_for_hang_up();
}

void CmConnector::open() {
  if (!std::exchange(is_open_, true)) sink_->on_open();
}

Result<std::unique_ptr<Stream>> CmConnector::into_link(StreamSink& sink) {
  const Status status = peer_ ? link_->link().connect(*peer_, VerbsLink::Turn::kFirst) : Status(EPROTO);
  if (!status.ok()) return status;
  ++(home_.counts().*carrier_);
  return link_->claim(sink);
}

}  // namespace tether
