// The connection to one other endpoint, from the first dial to its end.
#include "session/session.hpp"

#include "base/log.hpp"
#include "session/switchboard.hpp"

namespace tether {

Session::Session(Switchboard& switchboard, Address address)
    : switchboard_(switchboard), reactor_(switchboard.caller().reactor), address_(std::move(address)) {}

void Session::connect() {
  wanted_ = true;
  if (state_ != State::kIdle) return;
  if (observer_ == nullptr && address_.id == switchboard_.caller().address.id) {
    reactor_.soon(connect_to_self_);
  } else {
    dial_ = std::make_unique<Dial>(switchboard_.caller(), address_, static_cast<DialSink&>(*this));
  }
  state_ = State::kDialling;
}

void Session::connect_once(const Address& listener, const PrivateData& data, ConnectionObserver& observer) {
  address_ = listener;
  observer_ = &observer;
  switchboard_.set_request_data(data);
  connect();
}

Status Session::accept(Carrier& call, const Address& caller, const PrivateData& data,
                       ConnectionObserver& observer) {
  const Caller& own = switchboard_.caller();
  Transport* const transport = own.transports[call.kind()];
  auto carrier = transport != nullptr ? transport->adopt(call) : Status(FI_EOPNOTSUPP);
  if (!carrier.ok()) return carrier.status();
  Status status = (*carrier)->send(
      Hello{Verdict::kAccepted, caller.id, own.address, Purpose::kConnection, data}.encode());
  address_ = caller;
  if (status.ok()) status = take_link((*carrier)->into_link(*this));
  if (!status.ok()) return status;
  establish();
  observer_ = &observer;
  observer.on_established({});
  return {};
}

void Session::on_connection_answer(const Hello& answer, Carrier& carrier) {
  if (answer.verdict != Verdict::kAccepted) return fail_to_connect(Status(FI_ECONNREFUSED), answer.data);
  const Status status = take_link(carrier.into_link(*this));
  if (!status.ok()) return fail_to_connect(status, {});
  establish();
  observer_->on_established(answer.data);
}

// Posted receives stay, as they do after a goodbye: the event says all there is to say.
void Session::fail_to_connect(Status cause, const PrivateData& data) {
  ConnectionObserver& observer = *std::exchange(observer_, nullptr);
  cut();
  observer.on_refused(cause, data);
}

void Session::connect_to_self() {
  Status status;
  for (Transport* transport : switchboard_.caller().transports.values) {
    if (transport == nullptr) continue;
    status = take_link(transport->loop(*this));
    if (status.ok()) return establish();
  }
  on_gave_up(status);
}

Status Session::take_link(Result<std::unique_ptr<Link>> link) {
  if (!link.ok()) return link.status();
  dial_.reset();
  link_ = std::move(*link);
  state_ = State::kAnswered;
  return {};
}

void Session::establish() {
  state_ = State::kConnected;
  established_ = link_.get();
  log_info("%s is reached over %s", address_.where().c_str(), name_of(link_->limits().kind));
  on_connected();
}

void Session::on_answer(const Hello& answer, std::unique_ptr<Carrier> carrier) {
  if (observer_ != nullptr) return on_connection_answer(answer, *carrier);
  Session& owner = switchboard_.identify(*this, answer.sender);
  if (answer.verdict != Verdict::kAccepted || owner.state_ >= State::kConnected || owner.ending_) return;
  // If this fails, the dial goes on, and the peer takes the hang-up for a call that never was.
  if (owner.take_link(carrier->into_link(owner)).ok()) owner.establish();
}

void Session::on_gave_up(Status cause) {
  if (observer_ != nullptr) return fail_to_connect(cause, {});
  dial_.reset();
  state_ = State::kIdle;
  wanted_ = false;
  on_unreachable(cause);
}

void Session::leave(Bytes goodbye) {
  if (!link_) return cut();
  if (ending_) return;
  ending_ = Status();
  link_->close(goodbye);
}

void Session::cut(Status cause) {
  if (has_ended()) return;
  if (!ending_) ending_ = cause;
  if (link_) return link_->abort();
  dial_.reset();
  connect_to_self_.cancel();
  on_closed(cause);
}

void Session::on_closed(Status status) {
  if (state_ == State::kAnswered && !ending_) {
    link_.reset();
    state_ = State::kIdle;
    if (wanted_) connect();
    return;
  }
  cause_ = ending_.value_or(status);
  established_ = nullptr;
  state_ = cause_.ok() ? State::kDeparted : State::kDead;
  link_.reset();
  if (!cause_.ok()) log_info("%s is lost: %s", address_.where().c_str(), cause_.text());
  on_ended();
  if (observer_ != nullptr) observer_->on_shut_down();
}

}  // namespace tether
