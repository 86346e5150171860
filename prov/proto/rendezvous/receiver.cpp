// The receiver's side of rendezvous with one peer: its stages in order, and then the ways in which it ends
// early.
#include "proto/rendezvous/receiver.hpp"

#include <bit>

#include "base/log.hpp"

namespace tether {

// A piece counts only if all of it lands, which a long one may never do on a slow link that keeps breaking.
constexpr uint64_t kCtsAfterBreak = 64 << 10;

void RendezvousReceiver::on_rts(const Rts& rts) {
  ++session_.statistics().rendezvous;
  copies_.on_rts(rts);
}

void RendezvousReceiver::start(IncomingTransfer& transfer, const Rts& rts) {
  if (state_ == State::kStopped) return transfer.on_finished(session_.end_status());
  transfer.receiver = this;
  transfer.id = rts.transfer;
  transfers_.insert(transfer);  // from here on, the end of the session ends it
  session_.contain([&] {
    plan(transfer, rts);
    if (transfer.unposted.empty()) return finish(transfer);
    line_of(transfer).push_back(transfer);
    post_waiting();
    session_.wake();
  });
}

void RendezvousReceiver::plan(IncomingTransfer& transfer, const Rts& rts) {
  const ReadPlan plan =
      plan_reads({rts.segments.data(), rts.segments.size()}, transfer.memory, rts.alignment);
  for (const Patch& patch : plan.patches)
    scatter(transfer.memory, patch.offset, rts.edges.subspan(patch.edge_offset, patch.length));
  transfer.source = rts.segments;
  transfer.epoch = rts.epoch;
  transfer.unposted.assign(plan.reads.rbegin(), plan.reads.rend());
  uint64_t length = 0;
  for (const Read& read : plan.reads) {
    length += read.length;
    if (rts.segments[read.segment].key == RemoteKey{}) transfer.epoch = 0;
  }
  const Protocol first = get::is_possible(session_, transfer) ? Protocol::kGet : Protocol::kCopy;
  transfer.protocol = protocols_.pick(first, ProtocolTable::kMessage, length);
  if (transfer.protocol == Protocol::kGet && session_.params().bulk == BulkMode::kAuto &&
      !session_.lane()->beats_copies())
    transfer.protocol = Protocol::kCopy;  // until the watch says otherwise
  transfer.alignment = rts.alignment;
  if (rts.is_pushed) session_.seek_rails(length);  // the sender may push only for want of them
  transfer.is_long = length > session_.params().longest_unstriped && session_.link_kind() != LinkKind::kShm &&
                     (!rts.is_pushed || rts.epoch != session_.epoch());
}

void RendezvousReceiver::post_waiting() {
  post_from(waiting_);
  if (long_waiting_.empty() && striped_ == 0) return recall_.cancel();
  post_from(long_waiting_);
  const auto late = straggler();
  late ? session_.loop().at(late->overdue_at, recall_) : recall_.cancel();
}

void RendezvousReceiver::post_from(Transfers& line) {
  for (bool has_room = true;
       has_room && !line.empty() && state_ == State::kRunning && has_free_descriptor();) {
    IncomingTransfer& transfer = line.front();
    const auto has_more = [&] { return !transfer.unposted.empty() && transfer.stage == Stage::kPosting; };
    // The extra count keeps the round open, however soon its first pieces come back.
    ++transfer.outstanding;
    while (has_room && has_more() && has_free_descriptor()) has_room = post_next(transfer);
    if (!has_more()) transfer.waiting_hook.unlink();
    end_round_if_last(transfer);
  }
}

// False if it is striped, and no stream has room.
bool RendezvousReceiver::post_next(IncomingTransfer& transfer) {
  if (!get::is_possible(session_, transfer)) transfer.protocol = Protocol::kCopy;
  uint64_t longest = transfer.protocol == Protocol::kGet ? session_.lane()->limits().largest_read
                     : transfer.was_interrupted          ? kCtsAfterBreak
                                                         : kLargestCts;
  Stripe* stripe = nullptr;
  if (transfer.is_long && !transfer.unposted.back().bounce && session_.seek_rails(UINT64_MAX)) {
    uint64_t left = 0;
    for (const Read& read : transfer.unposted) left += read.length;
    const auto share = stripes_.assign(left);
    if (!share) return false;
    stripe = &share->stripe;
    if (stripe->lane() != nullptr) longest = std::min(longest, stripe->lane()->limits().largest_read);
    longest = std::min(longest, align_up(share->length, std::max<size_t>(transfer.alignment, 64)));
  }
  TxDescriptor& descriptor = acquire_descriptor(transfer, longest);
  if (stripe != nullptr) {
    descriptor.stripe = stripe;
    stripe->gauge.add(descriptor.share = descriptor.read.length);
    ++striped_;
  }
  try {
    post(descriptor);
  } catch (const std::bad_alloc&) {
    retire(descriptor, Outcome::kFailed);
    throw;
  }
  return true;
}

void RendezvousReceiver::post(TxDescriptor& descriptor) {
  IncomingTransfer& transfer = descriptor.transfer;
  const Read& read = descriptor.read;
  if (read.bounce) descriptor.bounce = &context_.bounce_buffers.acquire();
  descriptor.landing =
      read.bounce ? descriptor.bounce->bytes.data() : contiguous_at(transfer.memory, read.offset).data();
  if (transfer.posts++ > 0 && context_.faults.refuses_later_post())
    return retire(descriptor, Outcome::kFailed);
  if (transfer.protocol == Protocol::kGet && !get::is_on_rail(descriptor))
    return get::post(*session_.lane(), descriptor, read.address, transfer.source[read.segment].key,
                     context_.regions);
  if (Stripe* const stripe = descriptor.stripe) {
    const bool wants_key = stripe->rail != nullptr && stripe->lane() != nullptr &&
                           stripe->lane()->can_read() && session_.params().bulk != BulkMode::kPipeline;
    return copies_.post(descriptor, stripe->control,
                        CtsFrame::kStriped | (wants_key ? CtsFrame::kWantsKey : 0));
  }
  descriptor.is_optional = session_.params().bulk == BulkMode::kAuto && get::is_possible(session_, transfer);
  copies_.post(descriptor, control_, 0);
  if (descriptor.is_optional) copy_watch_.on_optional_cts();
}

TxDescriptor& RendezvousReceiver::acquire_descriptor(IncomingTransfer& transfer, uint64_t longest) {
  transfer.unposted.reserve(std::bit_ceil(transfer.unposted.size() + transfer.outstanding));  // for retire()
  Read rest = transfer.unposted.back();
  const Read read = rest.take_front(longest);
  TxDescriptor& descriptor = transfer.own_descriptor ? context_.descriptors.acquire(transfer, read)
                                                     : transfer.own_descriptor.emplace(transfer, read);
  rest.length > 0 ? void(transfer.unposted.back() = rest) : transfer.unposted.pop_back();
  ++descriptors_;
  ++transfer.outstanding;
  return descriptor;
}

void TxDescriptor::on_read(Status status) { transfer.receiver->on_read(*this, status); }

void RendezvousReceiver::on_read(TxDescriptor& descriptor, Status status) {
  // on_rail_lost(), on_interrupted() or fail_all() follows.
  if (status.error() == FI_ECONNABORTED)
    get::is_on_rail(descriptor) ? void(descriptor.stripe->state = Stripe::State::kEnding) : suspend();
  session_.contain([&] { inspect(descriptor, get::outcome_of(session_, descriptor, status)); });
}

std::byte* RendezvousReceiver::place(uint64_t label, size_t length) {
  copy_watch_.on_piece();
  return copies_.place(label, length);
}

// A key for a piece that has been recalled comes too late.
bool RendezvousReceiver::on_key(Stripe& stripe, const KeyFrame& frame) {
  if (stripe.rail == nullptr || stripe.lane() == nullptr) return false;
  TxDescriptor* const descriptor = copies_.waiting().find(frame.label);
  if (descriptor == nullptr) return true;
  if (descriptor->stripe != &stripe || descriptor->landed > 0) return false;
  descriptor->hook.unlink();
  try {
    get::post(*stripe.lane(), *descriptor, frame.address, frame.key, context_.regions);
  } catch (const std::bad_alloc&) {
    retire(*descriptor, Outcome::kFailed);
    throw;
  }
  stripe.reads.push_back(*descriptor);
  return true;
}

// Frames that fail their check end the link instead, so this needs no limit.
void RendezvousReceiver::on_damaged(uint64_t label) {
  TxDescriptor& copy = *copies_.waiting().find(label);
  copy.transfer.has_met_damage = true;
  ++session_.statistics().mismatches;
  ++session_.statistics().retransmits;
  session_.contain([&] {
    take_back(copy);
    post_waiting();
  });
}

void RendezvousReceiver::on_placed(uint64_t label, size_t length) {
  if (TxDescriptor* const descriptor = copies_.on_placed(label, length))
    session_.contain([&] { inspect(*descriptor, Outcome::kLanded); });
}

void RendezvousReceiver::inspect(TxDescriptor& descriptor, Outcome outcome) {
  if (outcome == Outcome::kLanded &&
      context_.faults.spoils({descriptor.landing, descriptor.read.length}, descriptor.read.bounce))
    outcome = Outcome::kFailed;
  if (outcome == Outcome::kLanded && descriptor.stripe != nullptr)
    Stripes::on_landed(*descriptor.stripe, descriptor.share);
  retire(descriptor, outcome);
  post_waiting();
}

void RendezvousReceiver::retire(TxDescriptor& descriptor, Outcome outcome) {
  IncomingTransfer& transfer = descriptor.transfer;
  const Read& read = descriptor.read;
  if (outcome == Outcome::kLanded) {
    if (read.bounce) scatter(transfer.memory, read.offset, {descriptor.landing, read.length});
    transfer.barren_retransmits = 0;
    ++progress_;
    return release(descriptor);
  }
  transfer.unposted.push_back(read);
  if (outcome == Outcome::kFailed && transfer.stage == Stage::kPosting) {
    transfer.stage = Stage::kRoundFailed;
    transfer.waiting_hook.unlink();
  }
  if (transfer.stage == Stage::kPosting && !transfer.waiting_hook.is_linked())
    line_of(transfer).push_front(transfer);
  release(descriptor);
}

void RendezvousReceiver::release(TxDescriptor& descriptor) {
  IncomingTransfer& transfer = descriptor.transfer;
  if (descriptor.bounce != nullptr) context_.bounce_buffers.release(*descriptor.bounce);
  if (descriptor.stripe != nullptr) {
    Stripes::on_back(*descriptor.stripe, descriptor.share);
    --striped_;
  }
  const bool is_own = transfer.own_descriptor && &*transfer.own_descriptor == &descriptor;
  is_own ? transfer.own_descriptor.reset() : context_.descriptors.release(descriptor);
  --descriptors_;
  end_round_if_last(transfer);
}

// Gives back one count.
void RendezvousReceiver::end_round_if_last(IncomingTransfer& transfer) {
  if (--transfer.outstanding > 0) return;
  if (transfer.stage == Stage::kAborted || transfer.unposted.empty()) return finish(transfer);
  if (state_ != State::kRunning || transfer.stage != Stage::kRoundFailed)
    return;  // it waits for a link, or for descriptors
  if (transfer.barren_retransmits++ == session_.params().max_retransmits) {
    log_warning(
        "a message from %s is lost: its reads still fail after FI_TETHER_MAX_RETRANSMITS retransmits; check "
        "that the sender leaves its buffer alone until the send completes",
        session_.address().where().c_str());
    transfer.refusal = Refusal::kReadsFailed;
    return finish(transfer);
  }
  ++session_.statistics().retransmits;
  transfer.stage = Stage::kPosting;
  line_of(transfer).push_back(transfer);
}

void RendezvousReceiver::finish(IncomingTransfer& transfer) {
  if (state_ == State::kStopped) return end(transfer, Status(FI_ECANCELED));  // the goodbye tells the peer
  control_.send(FinFrame{.refusal = transfer.refusal, .transfer = transfer.id}, transfer.fin);
  if (transfer.is_long && state_ == State::kRunning) stripes_.on_transfer_done();
  end(transfer, status_of(transfer.refusal));
}

void RendezvousReceiver::end(IncomingTransfer& transfer, Status status) {
  ++progress_;
  transfer.hook.unlink();
  transfer.waiting_hook.unlink();
  transfer.on_finished(status);
}

void RendezvousReceiver::decline(const Rts& rts, Refusal why, Control fin) {
  session_.contain([&] { control_.send(FinFrame{.refusal = why, .transfer = rts.transfer}, fin); });
}

// What has landed stays.
void RendezvousReceiver::take_back(TxDescriptor& copy) {
  const uint64_t kept = align_down(copy.landed, kLargestReadAlign);
  copy.read.take_front(kept);
  if (kept > 0) ++progress_;
  retire(copy, Outcome::kReturned);
}

// Newest first, since each goes to the front.
void RendezvousReceiver::take_back_if(const std::function<bool(const TxDescriptor&)>& is_wanted_back) {
  TxDescriptors& copies = copies_.waiting();
  for (auto behind = copies.end(); behind != copies.begin();)
    is_wanted_back(*std::prev(behind)) ? take_back(*std::prev(behind)) : void(--behind);
}

void RendezvousReceiver::read_instead_of_copying() {
  session_.contain([this] {
    take_back_if([](const TxDescriptor& copy) {
      if (copy.is_optional) copy.transfer.protocol = Protocol::kGet;
      return copy.is_optional;
    });
    post_waiting();
  });
}

bool RendezvousReceiver::awaits_copies_from(const Stripe& stripe) {
  return std::ranges::count(copies_.waiting(), &stripe, &TxDescriptor::stripe) > 0;
}

// A read cannot be recalled, since it may land at any time. If its link is silent, that soon ends.
std::optional<Stripes::Straggler> RendezvousReceiver::straggler() {
  return stripes_.straggler([this](const Stripe& stripe) { return awaits_copies_from(stripe); });
}

void RendezvousReceiver::recall_straggler() {
  session_.contain([this] {
    if (const auto late = straggler(); late && late->overdue_at <= now()) {
      const auto is_late = [&](const TxDescriptor& copy) { return copy.stripe == &late->stripe; };
      uint64_t landed = 0;
      for (const TxDescriptor& copy : copies_.waiting()) landed += is_late(copy) ? copy.landed : 0;
      Stripes::recall(late->stripe, landed);
      take_back_if(is_late);
    }
    post_waiting();
  });
}

void RendezvousReceiver::on_recall_answered(Stripe& stripe) {
  Stripes::on_recall_answered(stripe);
  post_waiting();
}

// The rails of a stream that has closed go before on_interrupted() comes.
void RendezvousReceiver::on_rail_lost(Stripe& stripe, const StreamEnd& end) {
  stripe.state = Stripe::State::kEnding;
  if (session_.stream() == nullptr) suspend();
  while (!stripe.reads.empty()) session_.contain([&] { retire(stripe.reads.back(), Outcome::kReturned); });
  session_.contain([&] { give_up_unwritable(end); });
  while (awaits_copies_from(stripe))
    session_.contain([&] { take_back_if([&](const TxDescriptor& copy) { return copy.stripe == &stripe; }); });
  session_.contain([this] { post_waiting(); });
}

void RendezvousReceiver::give_up_unwritable(const StreamEnd& end) {
  if (TxDescriptor* const unwritable = end.unwritable ? copies_.waiting().find(*end.unwritable) : nullptr)
    abort(unwritable->transfer, Refusal::kBadMemory);
}

void RendezvousReceiver::abort(IncomingTransfer& transfer, Refusal refusal) {
  if (std::exchange(transfer.stage, Stage::kAborted) == Stage::kAborted) return;
  transfer.refusal = refusal;
  transfer.waiting_hook.unlink();
  copies_.forget_pushed(transfer.id);
  ++transfer.outstanding;
  for (auto next = copies_.waiting().begin(); next != copies_.waiting().end();) {
    if (TxDescriptor& descriptor = *next++; &descriptor.transfer == &transfer) release(descriptor);
  }
  end_round_if_last(transfer);
  post_waiting();
}

// Ending one may end others, so each search starts afresh.
void RendezvousReceiver::abort_all_between(uint64_t first_id, uint64_t last_id, Refusal refusal) {
  for (auto next = transfers_.lower_bound(first_id); next != transfers_.end() && next->id <= last_id;) {
    if (IncomingTransfer& transfer = *next++; transfer.stage != Stage::kAborted) {
      abort(transfer, refusal);
      next = transfers_.lower_bound(first_id);
    }
  }
}

// A peer may have given one id to several.
void RendezvousReceiver::on_withdrawal(const FinFrame& withdrawal) {
  copies_.forget_pushed(withdrawal.transfer);
  abort_all_between(withdrawal.transfer, withdrawal.transfer, withdrawal.refusal);
}

void RendezvousReceiver::stop() {
  state_ = State::kStopped;
  for (const Stripe& stripe : stripes_) {
    if (!transfers_.empty() && stripe.lane() != nullptr) stripe.lane()->stop_reading();
  }
  abort_all_between(0, UINT64_MAX, Refusal::kClosing);
}

void RendezvousReceiver::suspend() {
  if (state_ == State::kRunning) state_ = State::kSuspended;
}

void RendezvousReceiver::on_interrupted(const StreamEnd& end) {
  suspend();
  copies_.forget_pushed();
  give_up_unwritable(end);
  while (!copies_.waiting().empty()) take_back(copies_.waiting().back());
}

// Every descriptor is back, so each transfer starts a new round.
void RendezvousReceiver::resume() {
  if (state_ == State::kStopped) return;
  state_ = State::kRunning;
  waiting_.clear();
  long_waiting_.clear();
  stripes_.start_afresh();
  for (IncomingTransfer& transfer : transfers_) {
    transfer.stage = Stage::kPosting;
    transfer.was_interrupted = transfer.posts > 0;
    line_of(transfer).push_back(transfer);
  }
  post_waiting();
}

void RendezvousReceiver::fail_all() {
  state_ = State::kStopped;
  for (IncomingTransfer& transfer : transfers_)
    ++transfer.outstanding;  // so that none ends with its last descriptor
  while (!copies_.waiting().empty()) release(copies_.waiting().front());
  while (!transfers_.empty()) end(*transfers_.begin(), session_.end_status());
}

}  // namespace tether
