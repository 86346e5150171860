// The receiver's side of rendezvous with one peer: posts the planned reads, counts them, and retransmits.
//
// A fetch goes in rounds. A round posts pieces until one fails; once every descriptor of the round is
// back, the next round posts what is still missing. A piece is a one-sided read where the link has them,
// and otherwise a PULL frame, which the sender answers with DATA frames. With FI_TETHER_INTEGRITY, a piece
// that has landed keeps its descriptor until the sender has confirmed its CRC.
#include "engine/fetcher.hpp"

#include "base/crc.hpp"
#include "base/log.hpp"

namespace tether {

void Fetcher::fetch(const Start& start, const Buffers& target, Control fin, Callback<Status> on_finished) {
  const ReadPlan plan =
      plan_reads({start.segments.data(), start.segments.size()}, target.iov, start.alignment);
  for (const Patch& patch : plan.patches) {
    scatter(target.iov, patch.offset, start.edges.subspan(patch.edge_offset, patch.length));
  }
  try {
    if (!fetches_.empty()) fetches_.front().trial.reset();  // it no longer has the link to itself
    fetches_.push_back(channel_.resources().pools.fetches.acquire(start, target, fin, on_finished));
  } catch (const std::bad_alloc&) {
    on_finished(Status(FI_ENOMEM));
    throw;
  }
  Fetch& fetch = fetches_.back();
  by_name_.insert(fetch);
  fetch.unposted.assign(plan.reads.rbegin(), plan.reads.rend());
  for (const Read& read : plan.reads) {
    fetch.length += read.length;
    if (start.segments[read.segment].key == RemoteKey{}) fetch.epoch = 0;
  }
  choose_way(fetch);
  fetch.is_pushed = takes_push(fetch, start);
  if (fetch.unposted.empty()) return finish(fetch, Refusal::kNone);
  waiting_.push_back(fetch);
  pump();
}

// A peer may have given that name to several. Ending one may end others, so each search starts afresh.
void Fetcher::abort(Handle send, Refusal refusal) {
  if (coming_push_ == send) coming_push_.reset();  // its body may never come, so a later fetch must ask
  for (auto found = by_name_.begin(); (found = by_name_.find(send)) != by_name_.end();)
    abort(*found, refusal);
}

void Fetcher::stop() {
  stopped_ = true;
  if (!fetches_.empty() && channel_.has_link()) channel_.link().stop_reading();
  while (!by_name_.empty()) abort(*by_name_.begin(), Refusal::kClosing);
}

void Fetcher::abort(Fetch& fetch, Refusal refusal) {
  fetch.name_hook.unlink();
  fetch.aborted = refusal;
  fetch.round_failed = true;
  fetch.waiting_hook.unlink();
  ++fetch.outstanding;
  for (auto* descriptors : {&pulls_, &checks_}) {
    for (auto next = descriptors->begin(); next != descriptors->end();) {
      if (TxDescriptor& descriptor = *next++; &descriptor.fetch == &fetch) release(descriptor);
    }
  }
  settle(fetch);
  pump();
}

// Keys are good only on the link that gave them.
bool Fetcher::can_read(const Fetch& fetch) const {
  return channel_.has_link() && channel_.link().limits().read_align != 0 &&
         fetch.epoch == channel_.session().epoch();
}

uint64_t Fetcher::largest_piece(BulkWay way) const {
  const uint64_t most = way == BulkWay::kRead ? channel_.link().limits().largest_read : kLargestPull;
  return channel_.session().checks_integrity() ? std::min(most, kLargestCheck) : most;
}

void Fetcher::choose_way(Fetch& fetch) {
  const BulkMode mode = channel_.resources().params.bulk;
  fetch.way = mode == BulkMode::kPipeline ? BulkWay::kPull : BulkWay::kRead;
  if (mode != BulkMode::kAuto || !can_read(fetch) || fetch.length == 0) return;
  // Over a network, a read spares both processes their copies.
  if (!channel_.link().limits().accepted_is_received) return;
  if (!choice_) choice_ = std::make_unique<BulkChoice>();
  const BulkChoice::Pick pick = choice_->pick(fetch.length, &fetches_.front() == &fetch);
  fetch.way = pick.way;
  if (pick.is_trial) fetch.trial = {pick.way, now()};
}

void Fetcher::pump() {
  while (!waiting_.empty() && may_post()) post_some(waiting_.front());
}

void Fetcher::post_some(Fetch& fetch) {
  // The extra count keeps the round open, however soon its first pieces come back.
  ++fetch.outstanding;
  while (!fetch.unposted.empty() && !fetch.round_failed &&
         descriptors_ < channel_.resources().params.descriptors)
    post_next(fetch);
  if (fetch.unposted.empty() || fetch.round_failed) fetch.waiting_hook.unlink();
  settle(fetch);
}

void Fetcher::post_next(Fetch& fetch) {
  Resources& resources = channel_.resources();
  if (!can_read(fetch)) fetch.way = BulkWay::kPull;
  fetch.unposted.reserve(std::bit_ceil(fetch.unposted.size() + fetch.outstanding));  // for put_back()
  TxDescriptor& descriptor = resources.pools.descriptors.acquire(fetch);
  descriptor.read = fetch.unposted.back().take_front(largest_piece(fetch.way));
  if (fetch.unposted.back().length == 0) fetch.unposted.pop_back();
  ++descriptors_;
  ++fetch.outstanding;
  try {
    if (descriptor.read.bounce) descriptor.bounce = &resources.pools.bounce_buffers.acquire();
    descriptor.landing = descriptor.read.bounce ? descriptor.bounce->bytes.data()
                                                : contiguous_at(fetch.target, descriptor.read.offset).data();
    if (!post(descriptor)) fail(descriptor);
  } catch (const std::bad_alloc&) {
    fail(descriptor);
    throw;
  }
}

bool Fetcher::post(TxDescriptor& descriptor) {
  Fetch& fetch = descriptor.fetch;
  const Read& read = descriptor.read;
  const bool is_auto = channel_.resources().params.bulk == BulkMode::kAuto;
  const Handle handle = Pool<TxDescriptor>::handle_of(descriptor);
  if (std::exchange(fetch.has_posted, true) && channel_.resources().faults.refuses_later_post()) return false;

  if (fetch.way == BulkWay::kRead) {
    const RemoteRead remote{{descriptor.landing, read.length},
                            read.address,
                            fetch.source[read.segment].key,
                            channel_.resources().regions.described_by(fetch.descriptor)};
    const Posted posted = channel_.link().read(remote, handle);
    if (posted == Posted::kDown) suspended_ = true;  // suspend() or fail_all() follows
    if (posted != Posted::kBorrowed) return false;
  } else {
    if (std::exchange(fetch.is_pushed, false)) {
      coming_push_.reset();
      push_ = handle;
    } else {
      channel_.send_control(
          PullFrame{.send = fetch.send, .descriptor = handle, .offset = read.offset, .length = read.length},
          Control::kOwn);
    }
    descriptor.pulled_by = this;
    pulls_.push_back(descriptor);
    ++channel_.statistics().pulls;
    if (read.bounce) ++channel_.statistics().bounce_reads;
    if (is_auto && can_read(fetch)) channel_.session().loop().soon(watch_pulls_);
  }
  return true;
}

void Fetcher::on_read(Token token, Status status) {
  TxDescriptor& descriptor = *channel_.resources().pools.descriptors.find(token);
  if (status.error() == FI_ECONNABORTED) suspended_ = true;
  if (status.error() == FI_EOPNOTSUPP) descriptor.fetch.epoch = 0;
  if (status.ok() || (!suspended_ && can_read(descriptor.fetch))) {
    ++channel_.statistics().reads;
    if (descriptor.read.bounce) ++channel_.statistics().bounce_reads;
    status.ok() ? land(descriptor) : fail(descriptor);
  } else {
    put_back(descriptor);  // the link is ending, or cannot read this, which is no fault of the piece
  }
  pump();
}

void Fetcher::suspend() {
  coming_push_.reset();
  suspended_ = true;
  while (!pulls_.empty()) take_back(pulls_.back());
  while (!checks_.empty()) put_back(checks_.back());
}

// Every descriptor is back, so each fetch starts a new round.
void Fetcher::resume() {
  suspended_ = false;
  waiting_.clear();
  for (Fetch& fetch : fetches_) {
    fetch.round_failed = false;
    fetch.trial.reset();
    waiting_.push_back(fetch);
  }
  pump();
}

void Fetcher::land(TxDescriptor& descriptor) {
  const Read& read = descriptor.read;
  if (channel_.resources().faults.fails_read(read.bounce)) [[unlikely]] {
    std::memset(descriptor.landing, 0xfa, read.length);  // as a real failure may
    return fail(descriptor);
  }
  if (!channel_.session().checks_integrity()) return deliver(descriptor);
  descriptor.hook.unlink();
  descriptor.pulled_by = nullptr;
  descriptor.checked_by = this;
  checks_.push_back(descriptor);
  if (stopped_ || descriptor.fetch.aborted != Refusal::kNone) return put_back(descriptor);
  channel_.send_control(PullFrame{.type = FrameType::kCheck,
                                  .send = descriptor.fetch.send,
                                  .descriptor = Pool<TxDescriptor>::handle_of(descriptor),
                                  .offset = read.offset,
                                  .length = read.length},
                        Control::kOwn);
}

void Fetcher::on_checksum(const ChecksumFrame& checksum) {
  TxDescriptor* const descriptor = channel_.resources().pools.descriptors.find(checksum.descriptor);
  if (descriptor == nullptr || descriptor->checked_by != this) return;  // it was aborted
  if (crc32c({descriptor->landing, descriptor->read.length}) == checksum.crc) {
    deliver(*descriptor);
  } else {
    ++channel_.statistics().mismatches;
    fail(*descriptor);
  }
  pump();
}

void Fetcher::deliver(TxDescriptor& descriptor) {
  const Read& read = descriptor.read;
  if (read.bounce) scatter(descriptor.fetch.target, read.offset, {descriptor.landing, read.length});
  descriptor.fetch.round_progressed = true;
  ++progress_;
  release(descriptor);
}

void Fetcher::fail(TxDescriptor& descriptor) {
  descriptor.fetch.round_failed = true;
  descriptor.fetch.waiting_hook.unlink();
  put_back(descriptor);
}

void Fetcher::put_back(TxDescriptor& descriptor) {
  Fetch& fetch = descriptor.fetch;
  fetch.unposted.push_back(descriptor.read);
  if (!fetch.round_failed && !fetch.waiting_hook.is_linked()) waiting_.push_front(fetch);
  release(descriptor);
}

void Fetcher::release(TxDescriptor& descriptor) {
  Fetch& fetch = descriptor.fetch;
  if (descriptor.bounce != nullptr) channel_.resources().pools.bounce_buffers.release(*descriptor.bounce);
  channel_.resources().pools.descriptors.release(descriptor);
  --descriptors_;
  settle(fetch);
}

// Gives back one count. The last ends the round.
void Fetcher::settle(Fetch& fetch) {
  if (--fetch.outstanding > 0) return;
  if (fetch.aborted != Refusal::kNone) return finish(fetch, fetch.aborted);
  if (fetch.unposted.empty()) return finish(fetch, Refusal::kNone);
  if (suspended_ || !std::exchange(fetch.round_failed, false))
    return;  // it waits for a link, or for descriptors

  if (std::exchange(fetch.round_progressed, false)) fetch.barren_retransmits = 0;
  if (fetch.barren_retransmits++ == channel_.resources().params.max_retransmits) {
    log_warning(
        "a message from %s is lost: its reads still fail after FI_TETHER_MAX_RETRANSMITS retransmits; check "
        "that the sender leaves its buffer alone until the send completes",
        channel_.session().address().where().c_str());
    return finish(fetch, Refusal::kReadsFailed);
  }
  ++channel_.statistics().retransmits;
  waiting_.push_back(fetch);
}

void Fetcher::finish(Fetch& fetch, Refusal refusal) {
  if (stopped_) return end(fetch, Status(FI_ECANCELED));  // the goodbye tells the peer
  channel_.send_control(FinFrame{.refusal = refusal, .send = fetch.send}, fetch.fin);
  if (choice_ && fetch.way == BulkWay::kPull) choice_->record_served_pull();
  if (fetch.trial && refusal == Refusal::kNone)
    choice_->record_trial(fetch.length, fetch.trial->way, now() - fetch.trial->start);
  end(fetch, status_of(refusal));
}

void Fetcher::end(Fetch& fetch, Status status) {
  const Callback<Status> on_finished = fetch.on_finished;
  ++progress_;
  channel_.resources().pools.fetches.release(fetch);
  on_finished(status);
}

void Fetcher::fail_all(Status status) {
  stopped_ = true;
  watch_pulls_.cancel();
  for (Fetch& fetch : fetches_) ++fetch.outstanding;  // so that none ends with its last descriptor
  while (!pulls_.empty()) release(pulls_.front());
  while (!checks_.empty()) release(checks_.front());
  while (!fetches_.empty()) end(fetches_.front(), status);
}

}  // namespace tether
