// One other endpoint: the frames that come from it, our acks and credit, and the events of its session.
#include "proto/peer.hpp"

#include "base/log.hpp"
#include "proto/engine.hpp"

namespace tether {

// How often a completion queue that is too long is looked at, while a writer waits for it to be read.
constexpr Duration kQueueLookPause = std::chrono::milliseconds(1);

Peer::Peer(Engine& engine, const Address& address)
    : engine_(engine),
      receive_queue_(engine.receive_queue()),
      session_(engine.manager(), address, *this),
      sender_(session_, engine.rendezvous_context().regions, stripes_),
      receiver_(session_, engine.rendezvous_context(), protocols_, stripes_),
      send_queue_(session_, engine.transmit_context(), protocols_, scheduler_, control_, sender_, receiver_),
      target_(session_, engine.target_context(), protocols_, control_, sender_, receiver_),
      source_(session_, receiver_, engine.recipient(), engine.budget(),
              Callback<>::to<&Peer::schedule_answers>(this)) {}

// An eager message for a receive that waits for it is the commonest frame by far. It reaches that receive
// with no call, and its fields stop nowhere in memory.
[[gnu::flatten]] void Peer::on_frame(Bytes frame) {
  constexpr uint16_t kFreeFlags = (MessageHeader::kTagged | MessageHeader::kHasData) << 8;
  if (frame.size() < sizeof(MessageHeader) || state_ != State::kOpen) [[unlikely]]
    return on_any_frame(frame);
  const auto type_and_flags = load_at<uint16_t>(frame, 0);
  const Bytes payload = frame.subspan(sizeof(MessageHeader));
  const Message message{source_,
                        static_cast<uint8_t>(type_and_flags >> 8),
                        load_at<uint64_t>(frame, offsetof(MessageHeader, tag)),
                        load_at<uint64_t>(frame, offsetof(MessageHeader, data)),
                        payload,
                        nullptr,
                        payload.size()};
  if ((type_and_flags & ~kFreeFlags) != static_cast<uint16_t>(FrameType::kEager) ||
      !source_.grant().has_plenty_for(message.cost())) [[unlikely]]
    return on_any_frame(frame);
  const auto accept = [&] {
    source_.grant().spend(message.cost());
    session_.statistics().count_eager(message.length);
    ++accepted_;
  };
  if (!receive_queue_.try_deliver_plainly(message, accept)) [[unlikely]]
    on_any_frame(frame);
}

[[gnu::noinline]] void Peer::on_any_frame(Bytes frame) {
  ++session_.statistics().frames;
  session_.contain([&] {
    const FrameType type = type_of(frame);
    if (!(is_request(type) ? on_request(frame) : on_control(type, frame))) reject_frame(type);
  });
}

// One ack answers all the requests of a poll.
inline void Peer::count_request(uint8_t flags) {
  ++accepted_;
  if ((flags & MessageHeader::kWantsAck) != 0 && !std::exchange(owes_ack_, true)) [[unlikely]]
    schedule_answers();
}

[[gnu::flatten]] bool Peer::on_message(const Message& message) {
  if (!source_.grant().charge(message.cost())) return false;
  session_.statistics().bytes += message.length;
  receive_queue_.on_message(message);
  count_request(message.flags);
  if (receive_queue_.is_crowded() && session_.stream() != nullptr && prefetched_-- == 0) prefetch_receives();
  return true;
}

// The cache misses of the next few matches then overlap.
[[gnu::noinline]] void Peer::prefetch_receives() {
  std::array<Bytes, 16> frames;
  prefetched_ = session_.stream()->peek(frames);
  boost::container::static_vector<Envelope, frames.size()> envelopes;
  for (Bytes frame : std::span(frames).first(prefetched_)) {
    if (const auto header = take<MessageHeader>(frame)) envelopes.push_back({&source_.sender(), header->tag});
  }
  if (envelopes.empty()) return;
  --prefetched_;
  receive_queue_.prefetch({envelopes.data(), envelopes.size()});
}

// This and the next five give false for a frame that no honest peer sends.
bool Peer::on_request(Bytes frame) {
  const auto header = take<MessageHeader>(frame);
  if (!header || is_winding_down()) return header.has_value();
  if (state_ == State::kInMessage) return false;
  if (header->type == FrameType::kStreamed) return on_streamed(*header, frame);
  if (header->type == FrameType::kEager) {
    ++session_.statistics().eager;
    return on_message({source_, header->flags, header->tag, header->data, frame, nullptr, frame.size()});
  }
  if (header->type == FrameType::kRts) {
    const auto rts = Rts::decode(frame);
    if (!rts) return false;
    receiver_.on_rts(*rts);
    return on_message({source_, header->flags, header->tag, header->data, {}, &*rts, rts->length});
  }
  // A frame in shared memory may have changed its type.
  if (header->type < FrameType::kWrite || header->type > FrameType::kAtomic || control_.is_swamped() ||
      (header->has(MessageHeader::kHasData) && !source_.grant().charge_entry()) ||
      !target_.on_request(*header, frame, accepted_ + 1, source_.reported_name()))
    return false;
  count_request(header->flags);
  return true;
}

bool Peer::on_streamed(const MessageHeader& header, Bytes body) {
  const uint64_t length = take<uint64_t>(body).value_or(0);
  const Message message{source_, header.flags, header.tag, header.data, {}, nullptr, length};
  if (length == 0 || length > kLargestStreamed || !source_.grant().has_bytes_for(length) ||
      !source_.grant().charge(message.cost()))
    return false;
  ++session_.statistics().streamed;
  session_.statistics().bytes += length;
  streamed_.on_header(message);
  state_ = State::kInMessage;
  return true;
}

// An ack covers only whole messages, so a streamed one counts at its end.
bool Peer::on_piece(Bytes frame) {
  const auto piece = take<PieceFrame>(frame);
  if (!piece || streamed_.message() == nullptr) return piece && is_winding_down();
  if (piece->refusal != Refusal::kNone) {
    streamed_.end(status_of(piece->refusal));
  } else if (!streamed_.on_piece(frame)) {
    return false;
  }
  if (streamed_.message() != nullptr) return true;
  state_ = State::kOpen;
  count_request(piece->flags);
  return true;
}

bool Peer::on_control(FrameType type, Bytes frame) {
  switch (type) {
    case FrameType::kPiece:
      return on_piece(frame);
    case FrameType::kFin:
    case FrameType::kWithdrawal: {
      const auto fin = take<FinFrame>(frame);
      if (!fin || (type == FrameType::kWithdrawal && fin->refusal == Refusal::kNone)) return false;
      type == FrameType::kFin ? sender_.on_fin(*fin) : receiver_.on_withdrawal(*fin);
      return true;
    }
    case FrameType::kCredit: {
      const auto credit = take<CreditFrame>(frame);
      return credit && send_queue_.on_credit(*credit);
    }
    case FrameType::kGrant: {
      const auto grant = take<GrantFrame>(frame);
      return grant && send_queue_.on_grant(*grant);
    }
    case FrameType::kRest: {
      const auto rest = take<RestFrame>(frame);
      return rest && session_.on_rest(*rest);
    }
    default:
      return type > FrameType::kGoodbye ? on_transient(stripes_.own(), type, frame) : on_answer(frame);
  }
}

// These are all that a rail may carry.
bool Peer::on_transient(Stripe& stripe, FrameType type, Bytes frame) {
  switch (type) {
    case FrameType::kCts: {
      const auto cts = take<CtsFrame>(frame);
      return cts && !stripe.control.is_swamped() && sender_.on_cts(stripe, *cts);
    }
    case FrameType::kCopiedPiece: {
      const auto piece = take<CopiedPieceFrame>(frame);
      if (piece && !frame.empty()) land(piece->label, frame);
      return piece && !frame.empty();
    }
    case FrameType::kKey: {
      const auto key = take<KeyFrame>(frame);
      return key && receiver_.on_key(stripe, *key);
    }
    case FrameType::kRecall:
      if (!take<RecallFrame>(frame) || stripe.control.is_swamped()) return false;
      stripe.copies.on_recall();
      stripe.control.send(RecallFrame{FrameType::kRecalled});
      return true;
    case FrameType::kRecalled:
      if (!take<RecallFrame>(frame)) return false;
      receiver_.on_recall_answered(stripe);
      return true;
    default:
      return false;
  }
}

bool Peer::on_answer(Bytes frame) {
  const auto answer = take<AnswerFrame>(frame);
  if (!answer || answer->type < FrameType::kAck || answer->type > FrameType::kGoodbye ||
      !send_queue_.requests().on_answer(*answer, frame))
    return false;
  if (answer->type == FrameType::kGoodbye) session_.cut();
  if (answer->type == FrameType::kClosing) {
    sender_.fail_all(Status(FI_ESHUTDOWN));
    send_queue_.on_peer_closing();
  }
  return true;
}

void Peer::on_rail_frame(Rail& rail, Bytes frame) {
  ++session_.statistics().frames;
  session_.contain([&] {
    const FrameType type = type_of(frame);
    if (!on_transient(stripes_.of(rail), type, frame)) reject_frame(type);
  });
}

void Peer::on_rail_lost(Rail& rail, const StreamEnd& end) {
  Stripe& stripe = stripes_.of(rail);
  session_.contain([&] { sender_.on_link_lost(stripe, end); });
  receiver_.on_rail_lost(stripe, end);
  stripes_.remove(stripe);
}

[[gnu::noinline]] void Peer::reject_frame(FrameType type) {
  log_warning(
      "%s sent a frame of type %d that is malformed or past a limit, and is cut off; check that it runs the "
      "same release, and set FI_TETHER_INTEGRITY=1 if its link may damage data",
      session_.address().where().c_str(), static_cast<int>(type));
  session_.cut(Status(EPROTO));
}

bool Peer::is_awaited() {
  return !send_queue_.is_idle() || !sender_.is_idle() || !receiver_.is_idle() || streamed_.is_matched() ||
         receive_queue_.awaits(source_.sender());
}

void Peer::add_to(Waits& waits) {
  waits.add(send_queue_.requests(), source_);
  if (const Message* const message = streamed_.message()) {
    waits.add({Waits::Kind::kFetching, &source_, streamed_.is_matched() ? "receive" : "message",
               message->has(MessageHeader::kTagged) ? std::optional(message->tag) : std::nullopt},
              message->length);
  }
}

// An ack must not pass the replies to the requests that it covers. When we close, the last frame covers them
// all.
bool Peer::send_waiting() {
  if (is_winding_down()) return true;
  if (owes_ack_) {
    const AnswerFrame ack{.type = FrameType::kAck, .accepted = accepted_};
    if (!control_.send_waiting() || !is_taken(session_.send(FrameKind::kLasting, bytes_of(ack))))
      return false;
    owes_ack_ = false;
  }
  return !source_.grant().is_due() || renew_credit();
}

bool Peer::renew_credit() {
  Grant& grant = source_.grant();
  const CompletionQueue* const queue = engine_.completers().remote_write.queue;
  grant.renew(queue != nullptr ? queue->size() : 0, [this](const CreditFrame& credit) {
    return is_taken(session_.send(FrameKind::kLasting, bytes_of(credit)));
  });
  if (grant.is_due()) return false;
  if (grant.lacks_entries()) session_.loop().at(now() + kQueueLookPause, renew_entries_);
  if (grant.is_spent()) engine_.budget().review();
  return true;
}

void Peer::wind_down(Parting parting) {
  if (session_.has_ended() || is_winding_down()) return;
  state_ = State::kWindingDown;
  send_queue_.close();
  receiver_.stop();
  streamed_.end(Status(FI_ECANCELED));
  control_.drop_if([](FrameType type) { return type == FrameType::kCts; });
  session_.contain([this] { sender_.withdraw_for_close(); });
  if (session_.has_ended()) return;
  session_.begin_closing(
      {.type = parting == Parting::kGoodbye ? FrameType::kGoodbye : FrameType::kAck, .accepted = accepted_});
  if (session_.state() >= Session::State::kConnected || send_queue_.owed() > 0) return scheduler_.run();
  session_.contain([this] { session_.leave(); });
}

// A peer that waits for our credit or our FINs may be what we are waiting for, so it is told to stop.
void Peer::leave_if_done() {
  if (!is_winding_down() || !control_.send_waiting()) return;
  if (send_queue_.owed() == 0) return session_.leave();
  if (std::exchange(state_, State::kHasSaidSo) == State::kHasSaidSo) return;
  control_.send(AnswerFrame{.type = FrameType::kClosing, .accepted = accepted_});
  sender_.announce_withdrawals();
}

void Peer::on_connected(OpeningCredit credit) {
  protocols_.on_link(session_);
  send_queue_.on_connected(credit);
  send_queue_.on_link();
  target_.direct().on_link();
  source_.grant().open();
  owes_ack_ = true;
  schedule_answers();
  engine_.on_peer_news(*this);
  scheduler_.run();
}

void Peer::on_interrupted(const StreamEnd& end) {
  send_queue_.on_interrupted();
  target_.direct().on_link_lost();
  has_lost_link_ = !end.status.ok();
  if (has_lost_link_) record(PeerEvent::Type::kLinkLost, end.status);
  session_.contain([&] {
    sender_.on_link_lost(stripes_.own(), end);
    receiver_.on_interrupted(end);
  });
  control_.drop_if([](FrameType type) { return !is_replayed(type); });
}

void Peer::on_resumed() {
  protocols_.on_link(session_);
  send_queue_.on_link();
  target_.direct().on_link();
  if (has_lost_link_) record(PeerEvent::Type::kResumed, {});
  owes_ack_ = owes_ack_ || !has_lost_link_;  // after a rest, so that the peer hears from us on this link
  schedule_answers();
  session_.contain([this] { receiver_.resume(); });
  scheduler_.run();
}

// Receives that are directed at a peer which said goodbye stay posted.
void Peer::on_unreachable(Status cause) {
  send_queue_.fail_all(cause);
  if (cause.error() != FI_ESHUTDOWN && !source_.has_open_context())
    receive_queue_.fail_receives_from(source_, cause);
}

void Peer::on_merged(Session& other) {
  Peer& real = engine_.peer_of(other);
  merged_into_ = &real;
  real.send_queue_.adopt(send_queue_);
  if (other.has_ended()) real.send_queue_.fail_all(other.end_status());
  other.contain([&] { real.source_.absorb(source_); });
  receive_queue_.redirect(source_, real.source_);
}

// After fi_shutdown no completion may follow, so posted receives then stay too.
void Peer::on_ended() {
  const bool has_died = session_.state() == Session::State::kDead;
  source_.grant().close();
  target_.direct().on_link_lost();
  control_.drop_if([](FrameType /*type*/) { return true; });
  streamed_.end(session_.end_status());
  receiver_.fail_all();
  sender_.fail_all(session_.end_status());
  send_queue_.fail_all(session_.end_status());
  if (!is_winding_down()) fail_directed_receives();
  engine_.on_peer_news(*this);
  // A context that closes leaves its scalable endpoint open.
  if (has_died || !session_.address().has_parent())
    record(has_died ? PeerEvent::Type::kDead : PeerEvent::Type::kClosed, session_.cause());
}

// A scalable endpoint has died when one of its sessions has, and none has a link that could still bring
// anything.
void Peer::fail_directed_receives() {
  const Source& sender = source_.sender();
  const Session& own = sender.session();
  const Session& witness = own.state() == Session::State::kDead ? own : session_;
  const bool has_link = own.state() >= Session::State::kConnected && !own.has_ended();
  if (witness.state() == Session::State::kDead && !has_link && !sender.has_open_context())
    receive_queue_.fail_receives_from(sender, witness.cause());
}

void Peer::record(PeerEvent::Type type, Status cause) try {
  if (!engine_.events().is_enabled()) return;
  PeerEvent event{type, session_.link_kind(), cause, source_.aliases()};
  event.names.insert(event.names.begin(), session_.address());
  engine_.events().push(std::move(event));
} catch (const std::bad_alloc&) {
  engine_.events().miss_one();
}

}  // namespace tether
