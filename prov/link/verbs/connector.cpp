// The dialling side of a session's carrier: invites the peer to a queue pair, on one port after another.
//
// A datagram that goes unanswered may mean a busy peer, a dead one or a broken path, so after a while the
// peer's TCP port is dialled too. Unless FI_TETHER_HANDSHAKE is ud, the invitation then also goes that way.
#include "link/verbs/connector.hpp"

#include "base/random.hpp"

namespace tether {

using namespace std::chrono_literals;

constexpr Duration kFirstDatagramPause = 8ms;
constexpr Duration kDatagramPauseBeforeTcp = 128ms;
constexpr Duration kLongestDatagramPause = 256ms;

Status VerbsConnector::try_next_port() {
  waiting_.erase(ticket_);
  repeat_.cancel();
  link_.reset();
  tcp_.reset();
  recipient_.reset();
  is_heard_ = has_reached_ip_ = false;
  auto way = home_.next_way(next_rank_, destination_.worst_rank, destination_.ip);
  auto ticket = way.ok() ? random_value<uint64_t>() : way.status();
  if (!ticket.ok()) return ticket.status();
  way_ = *way;
  ticket_ = *ticket;
  const Status status = ud_listener_ != nullptr && ud_listener_->nic().rank() == way_.nic->rank()
                            ? start_datagrams()
                            : Status(FI_ENETDOWN);
  return status.ok() || home_.handshake() == Handshake::kDatagram ? status : dial_tcp();
}

Status VerbsConnector::open_link() {
  if (link_) return {};
  auto link = home_.open_link(way_, *this);
  if (link.ok()) link_ = std::move(*link);
  return link.status();
}

Status VerbsConnector::start_datagrams() {
  auto recipient = ud_listener_->recipient_at(destination_.ud_address);
  if (const Status status = recipient.ok() ? open_link() : recipient.status(); !status.ok()) return status;
  recipient_ = *recipient;
  waiting_[ticket_] = this;
  pause_ = kFirstDatagramPause / 2;
  repeat_datagram();
  return {};
}

void VerbsConnector::repeat_datagram() {
  ud_listener_->send(*recipient_, invitation());
  pause_ = std::min(2 * pause_, kLongestDatagramPause);
  home_.loop().at(now() + pause_, repeat_);
  if (pause_ != kDatagramPauseBeforeTcp) return;
  if (const Status status = dial_tcp(); !status.ok()) give_up(status);
}

Status VerbsConnector::dial_tcp() {
  auto tcp = home_.tcp().dial(destination_);
  if (!tcp.ok()) return tcp.status();
  tcp_ = std::move(*tcp);
  return tcp_->attach(*this);
}

WireHello VerbsConnector::invitation() const {
  return home_.encode({.ticket = ticket_,
                       .queue_pair = link_->link().address(),
                       .choice = destination_.rail_choice.value_or(0)},
                      Purpose::kSession, destination_.id);
}

void VerbsConnector::on_open() {
  is_heard_ = true;
  if (home_.handshake() == Handshake::kDatagram) return;
  Status status = open_link();
  if (status.ok()) status = tcp_->send(invitation());
  if (!status.ok()) move_on(status);
}

void VerbsConnector::on_hello(const WireHello& wire) {
  const auto hello = Hello::decode(wire);
  if (!hello || hello->names_sender()) return give_up(Status(EPROTO));
  // The peer polls, then, and our datagrams do not reach it.
  if (home_.handshake() == Handshake::kDatagram) return give_up(Status(FI_ETIMEDOUT));
  if (hello->verdict == Verdict::kLinkDown) return move_on(Status(FI_ENETUNREACH));
  const auto answer = Invitation::in(*hello);
  if (!answer) return std::exchange(sink_, nullptr)->on_hello(wire);
  if (answer->is_answer == 0 || answer->ticket != ticket_) return give_up(Status(EPROTO));
  if (!Invitation::is_keyed_alike(wire, home_.key())) return report_wrong_key();
  has_reached_ip_ = true;
  remote_ip_ = destination_.ip;
  take_answer(*answer, &WorkCounts::by_tcp);
}

void VerbsConnector::on_datagram(const Invitation& answer, const WireHello& wire) {
  if (!Invitation::is_keyed_alike(wire, home_.key())) return report_wrong_key();
  if (answer.queue_pair.is_ethernet != 0) remote_ip_ = ip_in(answer.queue_pair.gid);
  take_answer(answer, &WorkCounts::by_datagram);
}

void VerbsConnector::report_wrong_key() {
  if (sink_ != nullptr)
    std::exchange(sink_, nullptr)->on_hello(Hello{.verdict = Verdict::kWrongKey}.encode());
}

void VerbsConnector::take_answer(const Invitation& answer, uint64_t WorkCounts::* carrier) {
  waiting_.erase(ticket_);
  repeat_.cancel();
  tcp_.reset();
  const Status status = link_->link().connect(answer.queue_pair, VerbsLink::Turn::kFirst);
  if (!status.ok()) return move_on(status);
  ++(home_.counts().*carrier);
  is_heard_ = true;
  link_->link().verify_path();
}

void VerbsConnector::on_path_verified() {
  if (!std::exchange(is_open_, true)) sink_->on_open();
}

void VerbsConnector::on_link_broken(Status status) { is_open_ ? give_up(status) : move_on(status); }

void VerbsConnector::move_on(Status cause) {
  if (!try_next_port().ok()) give_up(cause);
}

void VerbsConnector::give_up(Status cause) { VerbsCarrier::on_link_broken(cause); }

}  // namespace tether
