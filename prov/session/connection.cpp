// The part of a session that is particular to FI_EP_MSG: one request, and the application's answer.
#include <tuple>

#include "session/connection_manager.hpp"

namespace tether {

void Session::connect_once(const Address& listener, const PrivateData& data, ConnectionObserver& observer) {
  address_ = listener;
  Errand errand{request(Purpose::kConnection)};
  errand.request.data = data;
  detector_.on_first_dial(listener.ips.size(), false);
  connector_ =
      std::make_unique<Connector>(caller_, address_, std::move(errand), static_cast<ConnectorSink&>(*this));
  observer_ = &observer;
  state_ = State::kDialling;
  review_in(detector_.period());
}

Status Session::accept(ConnectionRequest& call, uint16_t resume_port, const PrivateData& data,
                       ConnectionObserver& observer) {
  Transport* const transport = caller_.transports[call.carrier->kind()];
  auto carrier = transport != nullptr ? transport->adopt(*call.carrier) : Status(FI_EOPNOTSUPP);
  if (!carrier.ok()) {
    // After a mere hang-up the caller would ask again, on its next link.
    std::ignore = call.answer({.verdict = Verdict::kRejected, .sender = caller_.address});
    return carrier.status();
  }
  call.carrier = std::move(*carrier);
  Terms theirs = call.request.terms;
  theirs.accepted = 0;
  Status status = call.answer({.verdict = Verdict::kAccepted,
                               .sender = caller_.address,
                               .terms = terms(theirs.epoch),
                               .resume_port = resume_port,
                               .data = data});
  address_ = call.request.sender;
  if (status.ok()) status = take_link(*call.carrier, theirs);
  if (!status.ok()) return status;
  manager_.reserve_for(*this);
  detector_.whereabouts().takes_calls = false;
  begin_using_link();
  observer_ = &observer;
  observer.on_established({});
  return {};
}

void Session::on_connection_answer(const Hello& answer, Carrier& carrier, const Ip& ip) {
  if (answer.verdict != Verdict::kAccepted) return fail_to_connect(Status(FI_ECONNREFUSED), answer.data);
  way_back_ = answer.sender;
  way_back_.port = answer.resume_port;
  const Status status = answer.terms.accepted == 0 ? take_link(carrier, answer.terms) : Status(EPROTO);
  if (!status.ok()) return fail_to_connect(status, {});
  note_way_back(answer.sender, ip, true);
  begin_using_link();
  observer_->on_established(answer.data);
}

// Posted receives stay, as they do after a goodbye: the event says all there is to say.
void Session::fail_to_connect(Status cause, const PrivateData& data) {
  ConnectionObserver& observer = *std::exchange(observer_, nullptr);
  cut();
  observer.on_refused(cause, data);
}

}  // namespace tether
