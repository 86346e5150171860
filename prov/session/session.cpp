// A session's states, in the order of its life: calling, answering, having a link, resting, losing it, and
// ending.
#include "session/session.hpp"

#include <tuple>

#include "base/log.hpp"
#include "session/connection_manager.hpp"

namespace tether {

using namespace std::chrono_literals;

// With back-off, this many calls take the peer about two seconds.
constexpr uint32_t kCallsBeforeYielding = 16;

Session::Session(ConnectionManager& manager, Address address, SessionUser& user)
    : user_(user),
      tally_(manager.ledger()),
      manager_(manager),
      caller_(manager.caller()),
      address_(std::move(address)) {}

// Calling.

Terms Session::terms(uint32_t epoch) const {
  const int features = (params().integrity == true ? Terms::kIntegrity : 0) |
                       (params().integrity == false ? Terms::kUnchecked : 0) |
                       (params().key ? Terms::kKeyed : 0) |
                       (links_.log() != nullptr ? Terms::kResumable : 0) |
                       (caller_.transports[LinkKind::kVerbs] != nullptr ? Terms::kVerbs : 0) |
                       (caller_.rdma.is_up ? Terms::kHasRdma : 0);
  return {.features = static_cast<uint16_t>(features),
          .generation = generation_,
          .epoch = epoch,
          .accepted = links_.accepted(),
          .credit = caller_.credit};
}

// The count in it stays true, since a dial lasts only while there is no link.
Hello Session::request(Purpose purpose) const {
  Hello hello{.purpose = purpose, .sender = caller_.address, .terms = terms(epoch_after(epoch_))};
  if (calls_to_say_goodbye()) {
    hello.terms.features |= Terms::kGoodbye;
    hello.terms.accepted =
        links_.log()->acknowledged() + (closing_ == Closing::kLogDelivered ? links_.unacknowledged() : 0);
    hello.data.assign(bytes_of(last_frame_).begin(), bytes_of(last_frame_).end());
  } else if (caller_.address.has_parent()) {
    hello.terms.features |= Terms::kHasParent;
    hello.data.assign(bytes_of(caller_.address.parent).begin(), bytes_of(caller_.address.parent).end());
  }
  return hello;
}

void Session::connect() {
  is_wanted_ = true;
  if (state_ != State::kIdle) return wake();
  state_ = State::kDialling;
  detector_.on_first_dial(address_.ips.size(), absence_.has_value());
  dial();
}

void Session::connect_once(const Address& listener, const PrivateData& data, ConnectionObserver& observer) {
  address_ = listener;
  Errand errand{request(Purpose::kConnection)};
  errand.request.data = data;
  detector_.on_first_dial(listener.ips.size(), false);
  ConnectorSink& sink = *this;
  connector_ = std::make_unique<Connector>(caller_, address_, std::move(errand), sink);
  observer_ = &observer;
  state_ = State::kDialling;
  review_in(detector_.period());
}

// Without memory there is no dial, and the next review tries again.
void Session::dial() try {
  connector_.reset();
  review_in(detector_.period());
  const Duration pause = detector_.pause();
  if (is_with_self())
    return pause > Duration{} ? loop().at(now() + pause, connect_to_self_) : loop().soon(connect_to_self_);
  if (!detector_.whereabouts().takes_calls || (observer_ == nullptr && !seat_.take_for_call())) return;
  const bool is_first_link = state_ != State::kResuming;
  ConnectorSink& sink = *this;
  connector_ = std::make_unique<Connector>(caller_, is_first_link ? address_ : way_back_.address(),
                                           Errand{request(Purpose::kSession), is_first_link, pause}, sink);
} catch (const std::bad_alloc&) {
  warn_if_exhausted(Status(FI_ENOMEM), "call a peer");
}

void Session::take_over_from(const Session& earlier) {
  absence_ = Status(earlier.cause_.ok() ? FI_ESHUTDOWN : FI_ECONNRESET);
  const std::optional<Ip>& home = earlier.detector_.whereabouts().home;
  if (std::ranges::count(address_.ips, home) > 0) detector_.whereabouts().home = home;
}

void Session::expect_at(const Ip& ip) {
  if (state_ >= State::kConnected || std::ranges::count(address_.ips, ip) == 0) return;
  detector_.on_hello(address_.ips.size());
  detector_.whereabouts().home = ip;
}

void Session::connect_to_self() {
  Status status;
  for (const LinkKind kind : kLinkKinds) {
    Transport* const transport = caller_.transports[kind];
    if (transport == nullptr) continue;
    status = take_link(kind, terms(epoch_after(epoch_)),
                       [&](StreamSink& sink) { return transport->link_to_self(sink); });
    if (status.ok()) return begin_using_link();
  }
  if (state_ == State::kResuming) return;
  // The next review tries again.
  if (status.is_out_of_memory()) return void(detector_.on_call_failed(address_.ips.front(), status, false));
  warn_about(address_, "is this endpoint itself, and cannot be reached: %s", status.text());
  stop_dialling(status);
}

void Session::on_answer(const Hello& answer, Carrier& carrier, Ip ip) try {
  detector_.on_answer(ip);
  take_answer(answer, carrier, ip);
} catch (const std::bad_alloc&) {
  warn_if_exhausted(Status(FI_ENOMEM), "connect to a peer");  // the dial goes on, as after a hang-up
}

void Session::take_answer(const Hello& answer, Carrier& carrier, const Ip& ip) {
  const bool is_resuming = state_ == State::kResuming;
  const LinkFailures failures = passed_over_ = connector_->failures();
  if (observer_ != nullptr && !is_resuming) return take_connection_answer(answer, carrier, ip);
  const Terms asked = connector_->terms();
  if (asked.has(Terms::kGoodbye)) return cut();
  Session& owner = is_resuming ? *this : manager_.identify(*this, answer.sender);
  if (!is_resuming) owner.detector_.on_hello(owner.address_.ips.size());
  // What our hello said is true of another session only if that has had no link either.
  if (&owner != this && (owner.epoch_ != 0 || owner.has_ended())) return;
  if (asked.generation != owner.generation_) return owner.dial();
  if (answer.verdict == Verdict::kDuplicate) return owner.detector_.on_put_off();
  if (answer.verdict != Verdict::kAccepted) return owner.on_turned_down(answer);
  if (answer.terms.epoch <= owner.epoch_) return;
  if (!links_.can_resume_from(answer.terms.accepted)) return owner.lose(Loss::kAbandoned);
  const std::optional<Ip> reached = carrier.has_reached_ip() ? ip : carrier.remote_ip();
  // In either case the dial goes on, and the peer takes the hang-up for a call that never was.
  if (carrier.kind() == LinkKind::kShm && !is_resuming && !caller_.may_share_memory()) return;
  if (!owner.take_link(carrier, answer.terms).ok()) return;
  owner.passed_over_ = failures;
  owner.note_way_back({answer.sender, reached, carrier.has_reached_ip()});
  owner.take_seat(answer.terms.has(Terms::kPinned));
  owner.has_dialled_link_ = true;
  owner.begin_using_link();
}

void Session::take_connection_answer(const Hello& answer, Carrier& carrier, const Ip& ip) {
  if (answer.verdict != Verdict::kAccepted) return stop_dialling(Status(FI_ECONNREFUSED), answer.data);
  way_back_.start_at(answer.sender, answer.resume_port);
  const Status status = answer.terms.accepted == 0 ? take_link(carrier, answer.terms) : Status(EPROTO);
  if (!status.ok()) return stop_dialling(status);
  note_way_back({answer.sender, ip, true});
  take_seat(true);
  has_dialled_link_ = true;
  begin_using_link();
  observer_->on_established(answer.data);
}

void Session::on_turned_down(const Hello& answer) {
  if (state_ == State::kResuming) return lose(Loss::kAbandoned);
  // Unless it has given up on it, a peer ends a session that never began only by closing.
  if (!is_later(answer.terms.generation, generation_)) return cut();
  // That session never began here, or we no longer remember it.
  generation_ = answer.terms.generation;
  epoch_ = 0;
  connector_.reset();
}

void Session::on_call_failed(const Attempt& attempt) {
  // Where shared memory is the only link, its refusal is all that can show that a known listener has gone.
  const bool is_local =
      caller_.transports[LinkKind::kTcp] == nullptr && caller_.transports[LinkKind::kVerbs] == nullptr;
  const bool has_found_nobody = attempt.has_found_nobody() || (absence_ && is_local && !attempt.refusal() &&
                                                               attempt.cause().error() == FI_ECONNREFUSED);
  if (rest_.has_begun() && attempt.cause().is_out_of_descriptors()) caller_.budget.on_shortage();
  if (attempt.was_left_unanswered() && detector_.on_call_unanswered()) review_soon();
  if (detector_.on_call_failed(attempt.location().ip, attempt.cause(), has_found_nobody)) review_soon();
}

void Session::on_hopeless() {
  const Status cause = connector_ ? connector_->cause() : Status(FI_ENOMEM);
  warn_of_failed_dial(address_, connector_.get(), cause, observer_ == nullptr && is_awaited());
  stop_dialling(cause);
}

void Session::stop_dialling(Status cause, const PrivateData& data) {
  // A connection's posted receives stay, as they do after a goodbye: its event says all there is to say.
  if (ConnectionObserver* const observer = std::exchange(observer_, nullptr)) {
    cut();
    return observer->on_refused(cause, data);
  }
  connector_.reset();
  seat_.leave();
  state_ = State::kIdle;
  is_wanted_ = false;
  user_.on_unreachable(cause);
}

// From here on it calls that one endpoint, so it must be able to end if another has taken the host and port.
void Session::learn_id(EndpointId id) {
  if (std::exchange(address_.id, id) == kUnknownId) detector_.on_hello(address_.ips.size());
}

void Session::merge_into(Session& owner) {
  connector_.reset();
  seat_.leave();
  state_ = State::kDeparted;
  user_.on_merged(owner);
}

void Session::turn_out_to_be_self() {
  connector_.reset();
  seat_.leave();
  state_ = State::kIdle;
}

// Answering.

// A call may show that the peer has closed, or has given up on this session and begun the next.
void Session::hear(const Hello& request) {
  if (has_ended() || ending_ || epoch_ == 0) return;
  if (is_later(request.terms.generation, generation_)) {
    if (state_ == State::kAnswered) links_.top().close(Arrivals::kDrop);
    if (state_ >= State::kConnected) lose(Loss::kAbandoned);
    return;
  }
  Bytes data(request.data.data(), request.data.size());
  const auto frame = take<AnswerFrame>(data);
  if (!request.terms.has(Terms::kGoodbye) || request.terms.generation != generation_ || !frame ||
      frame->type != FrameType::kGoodbye)
    return;
  farewell_ = {request.terms.accepted, *frame};
  links_.has_link() ? links_.top().close(Arrivals::kDeliver) : take_farewell();
}

Terms Session::terms_of_refusal() const {
  const bool is_lost = !ending_.value_or(cause_).ok();
  return {.generation = static_cast<uint16_t>(generation_ + (is_lost ? 1 : 0)), .epoch = epoch_};
}

// A session that is dead accepts a call on behalf of the next one.
Verdict Session::judge(const Hello& request) {
  // A peer that heard of an end would take it for a close.
  if (has_ended() && is_closing() && !says_goodbye()) return Verdict::kStranger;
  if (request.terms.has(Terms::kGoodbye)) return Verdict::kEnded;
  if (is_later(request.terms.generation, generation_)) {
    if (state_ == State::kDeparted || observer_ != nullptr || request.terms.accepted != 0)
      return Verdict::kEnded;
    return state_ == State::kDead || state_ < State::kAnswered ? Verdict::kAccepted : Verdict::kDuplicate;
  }
  if (has_ended() || ending_ || request.terms.generation != generation_) return Verdict::kEnded;
  if (farewell_) return Verdict::kDuplicate;
  const bool is_plain = links_.log() == nullptr;
  if (is_plain && request.terms.accepted != 0) return Verdict::kEnded;  // we have forgotten it
  // A caller that does not know our id may not know that it has a link with us either.
  const bool is_stale = request.terms.epoch <= epoch_ || (request.callee == kUnknownId && epoch_ != 0) ||
                        !links_.can_resume_from(request.terms.accepted);
  if (is_stale || next_call_ || (is_plain && links_.has_link())) return Verdict::kDuplicate;
  // Crossed dials: the call of the lower id wins, unless it keeps getting nowhere.
  const bool ours_wins = awaits_answer() && caller_.address.id < request.sender.id &&
                         ++calls_crossed_ % kCallsBeforeYielding != 0;
  return ours_wins ? Verdict::kDuplicate : Verdict::kAccepted;
}

// A caller that keeps calling is polling and has not answered our call, so it is not the peer that we are
// calling.
bool Session::may_be_dialling() { return awaits_answer() && ++calls_crossed_ < kCallsBeforeYielding; }

// The count in the answer must be final, so a link that the peer has given up on ends first.
void Session::take_call(ConnectionRequest& call) {
  generation_ = call.request.terms.generation;
  if (!links_.has_link()) return void(accept_call(call));
  next_call_ = std::make_unique<ConnectionRequest>(std::move(call));
  links_.top().close(Arrivals::kDrop);
}

bool Session::accept_call(const ConnectionRequest& call) {
  const Hello& request = call.request;
  // The old link may have brought an ack that shows this hello to be an old one.
  if (!links_.can_resume_from(request.terms.accepted)) return false;
  const std::optional<Ip> ip = call.carrier->remote_ip();
  const bool is_plain = links_.would_be_plain(call.carrier->kind(), request.terms);
  const bool is_behind_nat =
      call.carrier->kind() == LinkKind::kTcp && std::ranges::count(request.sender.ips, ip) == 0;
  Terms ours = terms(request.terms.epoch);
  if (is_behind_nat) ours.features |= Terms::kPinned;
  Status status(FI_ENOMEM);
  try {
    status = call.answer({.verdict = Verdict::kAccepted, .sender = caller_.address, .terms = ours});
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(status, "take a call");
  }
  const bool has_answered = status.ok();
  if (has_answered) status = take_link(*call.carrier, request.terms);
  if (!status.ok()) {
    // The caller may have used the link already, and plain shared memory keeps nothing to send again.
    if (has_answered && is_plain && status.is_out_of_memory()) run_out_of_memory();
    log_info("cannot accept a call: %s", status.text());
    return false;
  }
  passed_over_ = {};
  note_way_back({request.sender, ip, false});
  take_seat(is_behind_nat);
  if (state_ >= State::kResuming) {
    begin_using_link();
  } else {
    state_ = State::kAnswered;
    detector_.on_hello(address_.ips.size());
  }
  return true;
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
  take_seat(true);
  way_back_.start_at(address_, address_.port);
  detector_.whereabouts().takes_calls = false;
  begin_using_link();
  observer_ = &observer;
  observer.on_established({});
  return {};
}

// Having a link.

Status Session::take_link(Carrier& carrier, const Terms& theirs) {
  return take_link(carrier.kind(), theirs, [&](StreamSink& sink) {
    exit_ = carrier.exit();
    return carrier.into_link(sink);
  });
}

Status Session::take_link(LinkKind kind, const Terms& theirs, const OpenLink& open) try {
  way_back_.make_room();
  if (const Status status = links_.take(caller_, *this, kind, theirs, open); !status.ok()) return status;
  epoch_ = theirs.epoch;
  their_terms_ = theirs;
  calls_crossed_ = 0;
  has_dialled_link_ = false;
  connector_.reset();
  return {};
} catch (const std::bad_alloc&) {
  return Status(FI_ENOMEM);
}

void Session::note_way_back(const WayBack::Sighting& sighting) {
  way_back_.note(address_, sighting, links_.top().limits().kind, detector_.whereabouts());
}

void Session::begin_using_link() {
  const bool is_again = std::exchange(state_, State::kConnected) >= State::kResuming;
  check_on_peer_.cancel();
  stream_ = &links_.top();
  const LinkKind kind = link_kind_.emplace(stream_->limits().kind);
  tally_.use(kind);
  history_.on_link(exit_, probe_.is_first_port(stream_->limits()));
  if (!std::exchange(has_used_[kind], true)) ++statistics().peers;
  absence_.reset();
  detector_.on_link();
  if (kind == LinkKind::kShm) caller_.latest_local_link = now();
  if (closing_ == Closing::kLogDelivered) closing_ = Closing::kBegun;
  if (!is_closing()) review_.cancel();
  const auto better = probe_.better_than(stream_->limits(), their_terms_, passed_over_[LinkKind::kShm]);
  if (better && detector_.whereabouts().takes_calls && (better != LinkKind::kShm || observer_ == nullptr))
    probe_.start(*better, is_with_self() ? caller_.address : way_back_.address());
  try {
    if (logs_info())
      log_info("%s is reached %sover %s", address_.where().c_str(), is_again ? "again " : "",
               explain_link().c_str());
    warn_of_fallback(address_, kind, caller_, passed_over_);
    if (!is_again && kind == LinkKind::kTcp)
      warn_of_unused_rdma(address_, caller_, their_terms_, passed_over_);
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(Status(FI_ENOMEM), "describe a link");
  }
  if (!is_again) return user_.on_connected(their_terms_.credit);
  if (!rest_.has_begun()) ++statistics().reconnects;
  rest_.end();
  statistics().replayed += links_.unacknowledged();  // take_link() has begun the replay
  user_.on_resumed();
}

Rails* Session::rails() {
  if (rails_ || stream_ == nullptr || exit_.kind == LinkKind::kShm || params().rails == 1)
    return rails_.get();
  const Rails::Trunk trunk{exit_,         has_dialled_link_, terms(epoch_), their_terms_, way_back_.address(),
                           proven_exits_, history_};
  return (rails_ = std::make_unique<Rails>(caller_, user_, trunk)).get();
}

std::string Session::explain_link() const {
  std::string text = explain_choice(*link_kind_, caller_, their_terms_, passed_over_);
  const std::vector<Exit> exits = exits_in_use();
  for (size_t i = 0; exits.size() > 1 && i < exits.size(); ++i)
    text += (i == 0 ? ", with long transfers striped over " : ", ") + in_quotes(exits[i].name);
  return text;
}

std::vector<Exit> Session::exits_in_use() const {
  std::vector<Exit> exits = rails_ ? rails_->exits() : std::vector<Exit>();
  if (stream_ != nullptr)
    exits.insert(exits.begin(), exit_)->kind = *link_kind_;  // a link to itself has no exit
  return exits;
}

void Session::on_damaged(uint64_t label) {
  history_.on_damage(exit_);
  user_.on_damaged(label);
}

// Both sides then dial, best link first.
void Session::move_to_better_link() {
  if (logs_info()) log_info("a better link to %s works", address_.where().c_str());
  if (closing_ != Closing::kLeaving) stream_->close(Arrivals::kDeliver);
}

Posted Session::send(FrameKind kind, Bytes head, Iov payload, Loan loan) {
  const Posted posted = stream_->send(kind, head, payload, loan);
  if (is_taken(posted)) ++statistics().frames;
  return posted;
}

// Until its first frame, a caller may have missed our answer and hung up, so nothing is entrusted to the
// link.
void Session::on_frame(Bytes frame) {
  state_ != State::kAnswered ? user_.on_frame(frame) : on_first_frame(frame);
}

[[gnu::noinline]] void Session::on_first_frame(Bytes frame) {
  begin_using_link();
  user_.on_frame(frame);
}

// Resting.

void Session::take_seat(bool cannot_call_back) {
  const LinkKind kind = links_.top().limits().kind;
  may_rest_ = !cannot_call_back && kind != LinkKind::kShm && observer_ == nullptr;
  seat_.take(may_rest_ ? Use::kLink : Use::kPinned, kind != LinkKind::kVerbs);
}

std::optional<Reluctance> Session::reluctance(Duration seated_for) {
  if (stream_ == nullptr) return reluctance_of_call(seated_for, links_.has_link() || is_needed());
  if (closing_ == Closing::kLeaving) return std::nullopt;
  const bool is_busy = user_.needs_link() || user_.is_serving() || is_closing();
  return reluctance_of_link(seated_for,
                            is_busy        ? Reluctance::kBusy
                            : is_awaited() ? Reluctance::kAwaited
                                           : Reluctance::kIdle,
                            links_.log()->heard_at());
}

void Session::give_way() {
  if (links_.has_link())
    return stream_ != nullptr && !rest_.has_begun() ? close_to_rest(0) : links_.top().close(Arrivals::kDrop);
  seat_.leave();
  if (state_ != State::kResuming || !may_rest_ || is_needed()) return dial();  // at the end of the line
  // Peers that stay silent would otherwise fill the line for good.
  connector_.reset();
  state_ = State::kResting;
  rest_.begin(manager_.session_count(), 0);
  loop().at(now() + rest_.pause(), check_on_peer_);
}

void Session::move_stream_to(const Rail& rail) {
  if (link_kind_ != LinkKind::kTcp || seat_.use() != Use::kLink || is_closing() || ending_ ||
      !rest_.allows_move())
    return;
  way_back_.prefer(rails_->peer_ip_of(rail.number()));
  seat_.take(Use::kLeaving, true);
  close_to_rest(rail.number());
  if (logs_info()) log_info("the link to %s moves to a faster rail", address_.where().c_str());
}

// A stream that refuses the frame is ending already.
void Session::close_to_rest(uint8_t next_rail) {
  std::ignore = stream_->send(FrameKind::kLast, bytes_of(rest_.begin(manager_.session_count(), next_rail)));
}

bool Session::on_rest(const RestFrame& frame) {
  if (links_.log() == nullptr || observer_ != nullptr || is_with_self()) return false;
  if (closing_ == Closing::kLeaving) return true;
  if (rails_) way_back_.prefer(rails_->peer_ip_of(frame.rail));
  rest_.begin_for_peer(frame);
  links_.top().close(Arrivals::kDrop);
  return true;
}

// The peer's kernel has all that came before our last frame. What we sent after the peer's may be lost.
void Session::begin_rest() {
  state_ = State::kResting;
  ++statistics().rests;
  user_.on_interrupted({});
  if (state_ != State::kResting) return;
  loop().at(now() + rest_.pause(), check_on_peer_);
  const std::unique_ptr<ConnectionRequest> call = std::move(next_call_);
  if (call && accept_call(*call)) return;
  // After a move, the side calls whose calls are known to get through.
  if (is_closing() || user_.needs_link() || (rest_.is_move() && has_dialled_link_) ||
      (rest_.is_peers() && links_.unacknowledged() > 0))
    wake();
}

void Session::check_on_peer() {
  rest_.is_check_due(is_awaited() || is_owed()) ? wake() : loop().at(now() + rest_.pause(), check_on_peer_);
}

void Session::wake() {
  if (state_ != State::kResting) return;
  state_ = State::kResuming;
  check_on_peer_.cancel();
  detector_.on_link_lost({*link_kind_, {}, {}}, way_back_.address().ips.size());
  dial();
}

// Losing it.

Status Session::break_link() {
  if (stream_ == nullptr) return Status(FI_ENOTCONN);
  if (link_kind_ == LinkKind::kShm) return Status(FI_EOPNOTSUPP);
  stream_->close(Arrivals::kDeliver);
  return {};
}

void Session::on_closed(const StreamEnd& stream_end) {
  const Status status = stream_end.status;
  const bool is_plain = links_.log() == nullptr;
  if (std::exchange(stream_, nullptr) != nullptr && status.error() == FI_ECRC) {
    ++statistics().mismatches;
    history_.on_damage(exit_);
  }
  probe_.stop();
  if (rails_) rails_->close_all();
  rails_.reset();
  seat_.leave();
  links_.on_link_closed();
  if (ending_) return end(*ending_);
  if (farewell_) return take_farewell();
  if (closing_ == Closing::kLeaving) {
    closing_ = status.error() == FI_ECANCELED ? Closing::kLogDelivered : Closing::kBegun;
    const bool owes_goodbye = says_goodbye() && !is_with_self();
    if (status.ok() || (closing_ == Closing::kLogDelivered && !owes_goodbye) || state_ == State::kAnswered ||
        is_plain)
      return end({});
  }
  if (state_ != State::kAnswered) {
    if (rest_.is_peers() || (rest_.has_begun() && status.ok())) return begin_rest();
    // A link that either side was closing may end in any way, and only silence says something about its path.
    const bool was_meant = is_closing() || (rest_.has_begun() && status.error() != FI_ETIMEDOUT);
    rest_.end();
    if (!is_plain && status.error() != EPROTO) {
      // The side that cannot call cannot tell a peer's death from an outage until the peer calls again.
      if (!was_meant) history_.on_link_lost(exit_, status, detector_.whereabouts().takes_calls);
      return interrupt(stream_end);
    }
    if (status.error() == FI_ECONNRESET) return lose(Loss::kDeath);
    warn_about(address_, "is cut off: %s", status.text());
    return end(status);
  }
  links_.clear();
  state_ = State::kIdle;
  // A first dial goes only where the program has said, so only a refusal there can show a death.
  FailureDetector::Whereabouts& peer = detector_.whereabouts();
  if (std::ranges::count(address_.ips, peer.home) == 0) peer.home.reset();
  const std::unique_ptr<ConnectionRequest> call = std::move(next_call_);
  if (!(call && accept_call(*call)) && is_wanted_) connect();
}

void Session::interrupt(const StreamEnd& stream_end) {
  state_ = State::kResuming;
  if (logs_info()) log_info("the link to %s is lost: %s", address_.where().c_str(), stream_end.status.text());
  user_.on_interrupted(stream_end);
  if (state_ != State::kResuming) return;

  const bool had_suspicion = detector_.suspects_mtu();
  const auto [sent, received] = user_.bulk_transits();
  const Transit logged{links_.log()->acknowledged(), links_.unacknowledged() > 0};
  detector_.on_link_lost({*link_kind_, stream_end.status, {logged, sent, received}},
                         way_back_.address().ips.size());
  if (detector_.suspects_mtu() && !had_suspicion) {
    warn_about(
        address_,
        "keeps falling silent right after each handshake, so the path may be dropping large packets; check "
        "that both hosts and every switch between them have the same MTU");
  }
  // The next link may come at once, and the deadline may have passed on those that carried nothing.
  review();
  const std::unique_ptr<ConnectionRequest> call = std::move(next_call_);
  if (call && !accept_call(*call)) dial();
}

bool Session::is_owed() const {
  return user_.unsent() > 0 ||
         (links_.log() != nullptr && closing_ != Closing::kLogDelivered && links_.log()->holds_news());
}

FailureDetector::Situation Session::situation() {
  const bool owes = is_owed();
  // A listener believes a goodbye in a keyed call only once it has polled, and we have answered its
  // challenge.
  const bool is_goodbye_out = awaits_answer() && connector_->terms().has(Terms::kGoodbye) && !params().key;
  return {.has_link = links_.has_link(),
          .is_awaited = owes || is_awaited(),
          .is_heard = connector_ && connector_->is_heard(),
          .has_tried_all = !connector_ || connector_->has_tried_all(),
          .unfinished = user_.unsent() + links_.unacknowledged(),
          .is_owed = owes,
          .has_said_goodbye = !says_goodbye() || is_goodbye_out};
}

void Session::review_soon() {
  review_.cancel();
  loop().soon(review_);
}

// Does what the failure detector says, for as long as the session lacks a link or is closing.
void Session::review() {
  const bool seeks_link = state_ == State::kDialling || state_ == State::kResuming;
  if (has_ended() || state_ == State::kIdle || (!seeks_link && !is_closing())) return;
  if (seat_.use() == Use::kInLine) return review_in(1s);  // no deadline runs while it waits for its turn
  review_in(detector_.period());
  using enum FailureDetector::Finding;
  switch (detector_.review(situation())) {
    case kDead:
      if (state_ == State::kResuming || detector_.has_met_peer()) return lose(Loss::kDeath);
      if (user_.unsent() > 0)
        warn_about(address_,
                   "has gone, and nobody listens there now; what was sent to it since then is lost");
      return stop_dialling(*absence_);
    case kOutOfReach:
      return state_ == State::kResuming ? lose(Loss::kOutage) : on_hopeless();
    case kOutOfTimeToClose:
      if (is_owed()) {
        warn_about(
            address_,
            "has not taken the last messages of an endpoint that is closing, and closing gave up: %zu "
            "that were queued are lost, and any that its link held; have it receive them first, or raise "
            "FI_TETHER_TIMEOUT",
            user_.unsent());
      }
      return cut();
    case kLongWait:
      if (detector_.whereabouts().takes_calls) history_.on_long_wait();
      warn_about(address_, "%s, and is waited for up to FI_TETHER_TIMEOUT (%g s)",
                 is_closing() ? "has yet to take the last messages of an endpoint that is closing"
                              : "is out of reach",
                 std::chrono::duration<double>(params().timeout).count());
      break;
    case kLongHold:
      warn_about(address_,
                 "has yet to answer a call that its host has taken; it may be stopped, as in a debugger, and "
                 "is waited for");
      break;
    case kNone:
      break;
  }
  if (seeks_link && !connector_ && !next_call_ && !connect_to_self_.pending()) dial();
}

// Ending.

void Session::begin_closing(const AnswerFrame& last_frame) {
  closing_ = Closing::kBegun;
  last_frame_ = last_frame;
  detector_.on_closing();
  if (state_ == State::kResting) {
    says_goodbye() || is_owed() ? wake() : cut();
  } else if (calls_to_say_goodbye()) {
    dial();
  }
  review_soon();
}

// A stream that refuses the last frame is ending already.
void Session::leave() {
  if (!links_.has_link()) return cut();
  if (!ending_ && !rest_.has_begun() && std::exchange(closing_, Closing::kLeaving) != Closing::kLeaving)
    std::ignore = links_.top().send(FrameKind::kLast, bytes_of(last_frame_));
}

// A goodbye counts only behind all that it follows.
void Session::take_farewell() {
  if (links_.accepted() < farewell_->logged_frames) return lose(Loss::kDeath);
  if (state_ >= State::kConnected) user_.on_frame(bytes_of(farewell_->frame));
  cut();
}

Damage Session::damage() const {
  if (is_owed()) return Damage::kCompletedSends;
  return state_ == State::kResuming && detector_.lacks_damaged_frame() ? Damage::kDamagedFrame
                                                                       : Damage::kNone;
}

// A peer may well exit without closing, so its death is news only to a program that depends on it.
void Session::lose(Loss loss) {
  unreported_loss_ = loss;
  if (is_owed() || (!is_closing() && (loss != Loss::kDeath || is_awaited() || damage() != Damage::kNone)))
    report_loss();
  cut(Status(loss == Loss::kOutage ? FI_ETIMEDOUT : FI_ECONNRESET));
}

void Session::report_loss() const {
  if (const auto loss = std::exchange(unreported_loss_, std::nullopt))
    warn_of_loss(address_, *loss, damage(), detector_, connector_.get());
}

void Session::run_out_of_memory() {
  if (has_ended() || ending_) return;
  warn_about(
      address_,
      "is cut off, since this process is out of memory; its operations fail, and completed sends in both "
      "directions may be lost; check `ulimit -v` and the memory limit of the job");
  cut(Status(FI_ENOMEM));
}

void Session::cut(Status cause) {
  if (has_ended()) return;
  if (!ending_) ending_ = cause;
  if (links_.has_link()) return links_.top().close(Arrivals::kDrop);
  if (!rails_) end(*ending_);  // or else on_closed() is closing them, and ends the session next
}

void Session::begin_ended(Status cause, uint16_t generation) {
  generation_ = generation;
  cause_ = cause;
  state_ = cause.ok() ? State::kDeparted : State::kDead;
}

void Session::end(Status cause) {
  begin_ended(cause, generation_);
  links_.clear();
  connector_.reset();
  next_call_.reset();
  seat_.leave();
  check_on_peer_.cancel();
  connect_to_self_.cancel();
  review_.cancel();
  history_.end();
  user_.on_ended();
  if (observer_ != nullptr) observer_->on_shut_down();
}

}  // namespace tether
