// One other endpoint: takes its frames to the part of the protocol that they are for.
#include "engine/peer.hpp"

#include "base/log.hpp"
#include "engine/receive_queue.hpp"

namespace tether {

namespace {

// How often a completion queue that is too long is looked at, while a writer waits for it to be read.
constexpr Duration kQueueLookPause = std::chrono::milliseconds(1);

}  // namespace

Peer::Peer(ConnectionManager& manager, const Address& address, Resources& resources,
           ReceiveQueue& receive_queue)
    : Session(manager, address),
      receive_queue_(receive_queue),
      channel_(*this, resources, Callback<>::to<&Peer::flush>(this)),
      grant_(resources.budget, Callback<>::to<&Channel::flush_soon>(&channel_)) {}

[[gnu::flatten]] void Peer::on_frame(Bytes frame) {
  channel_.contain([&] {
    note_frame();
    ++channel_.statistics().frames;
    const FrameType type = type_of(frame);
    if (!(is_request(type) ? on_request(frame) : on_control(type, frame))) [[unlikely]]
      reject_frame(type);
  });
}

[[gnu::noinline]] void Peer::reject_frame(FrameType type) {
  log_warning(
      "%s sent a frame of type %d that is malformed or past a limit, and is cut off; check that it runs the "
      "same release, and set FI_TETHER_INTEGRITY=1 if the network may damage data",
      address().where().c_str(), static_cast<int>(type));
  cut(Status(EPROTO));
}

void Peer::succeed(const Peer& earlier) {
  if (std::ranges::count(predecessors_, &earlier) > 0) return;
  predecessors_.insert(predecessors_.end(), earlier.predecessors_.begin(), earlier.predecessors_.end());
  predecessors_.push_back(&earlier);
  forget_spent_predecessors();
}

void Peer::forget_spent_predecessors() {
  std::erase_if(predecessors_, [](const Peer* earlier) { return !earlier->grant_.holds_any(); });
}

bool Peer::wants_foresight() const { return receive_queue_.is_crowded(); }

void Peer::foresee(std::span<const Bytes> frames) {
  boost::container::static_vector<Envelope, kMostForeseen> envelopes;
  for (Bytes frame : frames) {
    const auto header = take<MessageHeader>(frame);
    if (header && is_request(header->type) && header->has(MessageHeader::kTagged))
      envelopes.push_back({this, header->tag});
  }
  receive_queue_.foresee({envelopes.data(), envelopes.size()});
}

inline bool Peer::on_request(Bytes frame) {
  const auto header = take<MessageHeader>(frame);
  if (!header) return false;
  if (winding_down_) return true;
  if (header->type == FrameType::kEager) [[likely]] {
    ++channel_.statistics().eager;
    if (!on_message({*this, *header, frame, frame.size()})) return false;
  } else if (!on_other_request(*header, frame)) {
    return false;
  }
  ++accepted_;
  if (header->has(MessageHeader::kWantsAck)) {
    // One ack answers all the requests of this poll.
    owes_ack_ = true;
    channel_.flush_soon();
  }
  return true;
}

inline bool Peer::on_message(const Message& message) {
  if (!grant_.charge(message.cost())) return false;
  channel_.statistics().bytes += message.length;
  receive_queue_.on_message(message);
  return true;
}

[[gnu::noinline]] bool Peer::on_other_request(MessageHeader header, Bytes body) {
  if (header.type != FrameType::kStart) {
    return !channel_.is_swamped() && (!header.has(MessageHeader::kHasData) || grant_.charge_entry()) &&
           target_.on_request(header, body, accepted_ + 1, receive_queue_.index_of(*this));
  }
  const auto start = Start::decode(body);
  if (!start) return false;
  ++channel_.statistics().rendezvous;
  fetcher_.on_start(*start);
  return on_message({*this, header, body, start->length});
}

[[gnu::noinline]] bool Peer::on_control(FrameType type, Bytes frame) {
  switch (type) {
    case FrameType::kPull:
    case FrameType::kCheck: {
      const auto pull = take<PullFrame>(frame);
      return pull && !channel_.is_swamped() && offers_.on_pull(*pull);
    }
    case FrameType::kChecksum: {
      const auto checksum = take<ChecksumFrame>(frame);
      if (checksum) fetcher_.on_checksum(*checksum);
      return checksum.has_value();
    }
    case FrameType::kFin:
    case FrameType::kWithdrawal: {
      const auto fin = take<FinFrame>(frame);
      if (!fin || (type == FrameType::kWithdrawal && fin->refusal == Refusal::kNone)) return false;
      type == FrameType::kFin ? offers_.on_fin(*fin) : fetcher_.abort(fin->send, fin->refusal);
      return true;
    }
    case FrameType::kCredit: {
      const auto credit = take<CreditFrame>(frame);
      return credit && send_queue_.on_credit(*credit);
    }
    default:
      return on_answer_frame(frame);
  }
}

bool Peer::on_answer_frame(Bytes frame) {
  const auto answer = take<AnswerFrame>(frame);
  if (!answer || answer->type < FrameType::kAck || answer->type > FrameType::kGoodbye ||
      !send_queue_.on_answer(*answer, frame))
    return false;
  if (answer->type == FrameType::kGoodbye) cut();
  if (answer->type == FrameType::kClosing) {
    offers_.fail_all(Status(FI_ESHUTDOWN));
    send_queue_.on_peer_closing();
  }
  return true;
}

void Peer::fetch(const Message& message, const Buffers& target, Callback<Status> on_finished) {
  // A frame in shared memory may have changed since it was checked.
  const auto start = Start::decode(message.body);
  if (!start || start->length != message.length) return on_finished(Status(EPROTO));
  if (has_ended() || winding_down_) return on_finished(end_status());
  channel_.contain([&] { fetcher_.fetch(*start, target, Control::kOwn, on_finished); });
}

void Peer::decline(const Message& message) {
  if (const auto start = Start::decode(message.body))
    channel_.contain([&] { channel_.send_control(FinFrame{.send = start->send}, Control::kOwn); });
}

bool Peer::is_awaited() {
  return !send_queue_.is_idle() || !offers_.is_idle() || !fetcher_.is_idle() || !directed_receives_.empty();
}

// A link that stays full would carry only what send_what_waits() starts with, so the others go first at
// times.
void Peer::on_writable() {
  channel_.contain([this] {
    const int turn = channel_.has_link() ? ++turns_ % 4 : 0;
    if (turn == 2) send_requests();
    if (turn == 3) offers_.serve_pulls();
    send_what_waits();
  });
}

void Peer::send_what_waits() {
  if (!channel_.has_link() || !channel_.flush_control()) return;
  send_requests();
  // A fenced request may be waiting for the very transfer that these pulls belong to.
  offers_.serve_pulls();
  if (winding_down_) take_leave();
}

// With what the peer's own requests may be waiting for.
void Peer::send_requests() {
  if (std::exchange(owes_ack_, false) && !winding_down_)
    channel_.send_control(AnswerFrame{.type = FrameType::kAck, .accepted = accepted_});
  if (grant_.is_due() && !winding_down_) renew_credit();
  send_queue_.flush();
}

void Peer::renew_credit() {
  Resources& resources = channel_.resources();
  const CompletionQueue* const queue = resources.completers.remote_write.queue;
  grant_.renew(queue != nullptr ? queue->size() : 0, [this](const CreditFrame& credit) {
    return channel_.send(bytes_of(credit), {}) == Posted::kAccepted;
  });
  if (grant_.is_due()) return;
  if (grant_.lacks_entries()) loop().at(now() + kQueueLookPause, renew_entries_);
  if (grant_.is_spent()) resources.on_holding_back();
}

void Peer::wind_down(Parting parting) {
  if (has_ended() || std::exchange(winding_down_, true)) return;
  const FrameType last = parting == Parting::kGoodbye ? FrameType::kGoodbye : FrameType::kAck;
  send_queue_.close();
  fetcher_.stop();
  channel_.on_closing();
  channel_.contain([&] { offers_.withdraw_for_close(); });
  if (has_ended()) return;
  begin_closing(bytes_of(AnswerFrame{.type = last, .accepted = accepted_}));
  if (state() >= State::kConnected || send_queue_.owed() > 0) return flush();
  channel_.contain([this] { leave(); });
}

// A peer that waits for our credit or our FINs may be what we are waiting for, so it is told to stop.
void Peer::take_leave() {
  if (send_queue_.owed() == 0) return leave();
  if (std::exchange(has_said_closing_, true)) return;
  channel_.send_control(AnswerFrame{.type = FrameType::kClosing, .accepted = accepted_});
  offers_.announce_withdrawals();
}

void Peer::on_connected(OpeningCredit credit) {
  channel_.on_link();
  send_queue_.on_connected(credit);
  send_queue_.on_link();
  grant_.open();
  owes_ack_ = true;
  channel_.resources().on_peer_news(*this);
  flush();
}

void Peer::on_interrupted(Status cause) {
  if (cause.error() == FI_ECRC) ++channel_.statistics().mismatches;
  send_queue_.on_interrupted();
  offers_.on_interrupted();
  record(PeerEvent::Type::kLinkLost, cause);
  channel_.contain([&] {
    fetcher_.suspend();
    channel_.on_interrupted();
  });
}

void Peer::on_resumed(size_t replayed_frames) {
  channel_.on_link();
  send_queue_.on_link();
  ++reconnects_;
  ++channel_.statistics().reconnects;
  channel_.statistics().replayed += replayed_frames;
  record(PeerEvent::Type::kResumed, {});
  channel_.contain([&] {
    fetcher_.resume();
    send_what_waits();
  });
}

// Receives that are directed at a peer which said goodbye stay posted.
void Peer::on_unreachable(Status cause) {
  send_queue_.fail_all(cause);
  if (cause.error() != FI_ESHUTDOWN) receive_queue_.fail_receives_from(*this, cause);
}

void Peer::on_merged(Session& other) {
  Peer& real = static_cast<Peer&>(other);
  merged_into_ = &real;
  real.send_queue_.adopt(send_queue_);
  if (real.has_ended()) real.send_queue_.fail_all(real.end_status());
  real.channel_.contain([&] {
    for (const Peer* earlier : predecessors_) {
      if (earlier != &real) real.succeed(*earlier);
    }
    if (std::ranges::count(real.aliases_, address().ips, &Address::ips) == 0)
      real.aliases_.push_back(address());
  });
  real.index_version_ = 0;
  receive_queue_.redirect(*this, real);
}

// After fi_shutdown no completion may follow, so posted receives then stay too.
void Peer::on_ended() {
  if (cause().error() == FI_ECRC) ++channel_.statistics().mismatches;
  grant_.close();
  channel_.on_ended();
  fetcher_.fail_all(end_status());
  offers_.fail_all(end_status());
  send_queue_.fail_all(end_status());
  if (state() == State::kDead && !winding_down_) receive_queue_.fail_receives_from(*this, cause());
  channel_.resources().on_peer_news(*this);
  record(state() == State::kDead ? PeerEvent::Type::kDead : PeerEvent::Type::kClosed, cause());
}

void Peer::record(PeerEvent::Type type, Status cause) {
  PeerEvents& events = channel_.resources().events;
  if (!events.is_enabled()) return;
  try {
    PeerEvent event{type, channel_.kind(), cause, aliases_};
    event.names.insert(event.names.begin(), address());
    events.push(std::move(event));
  } catch (const std::bad_alloc&) {
    events.miss_one();
  }
}

[[gnu::noinline]] void Peer::look_up_index(const AddressTable& table) {
  index_version_ = table.version();  // first, since another thread may change the table meanwhile
  index_ = find_in(table);
}

}  // namespace tether
