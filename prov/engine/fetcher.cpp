// The receiver's side of rendezvous with one peer: posts the planned reads, counts them, and retransmits.
//
// A fetch goes in rounds. A round posts pieces until one fails; once every descriptor of the round is
// back, the next round posts what is still missing. A piece is a one-sided read where the link has them,
// and otherwise a PULL frame, which the sender answers with DATA frames.
#include "engine/fetcher.hpp"

#include "base/log.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

// For each peer, so that none can keep the others waiting.
constexpr uint32_t kDescriptors = 32;
// What one failed pull wastes at most.
constexpr uint64_t kLargestPull = 4 << 20;
// A sender that is polling answers a pull far sooner.
constexpr Duration kPatience = 50us;

}  // namespace

void Fetcher::fetch(const Start& start, Iov target, Callback<Status> on_finished) {
  const ReadPlan plan = plan_reads({start.segments.data(), start.segments.size()}, target, start.alignment);
  for (const Patch& patch : plan.patches) {
    scatter(target, patch.offset, start.edges.subspan(patch.edge_offset, patch.length));
  }
  Fetch& fetch = channel_.resources().fetches.acquire(start, target, on_finished);
  fetch.unposted.assign(plan.reads.rbegin(), plan.reads.rend());
  for (const Read& read : plan.reads) fetch.length += read.length;
  choose_way(fetch);
  fetches_.push_back(fetch);
  if (fetch.unposted.empty()) return finish(fetch, Refusal::kNone);
  waiting_.push_back(fetch);
  pump();
}

void Fetcher::abort(Handle send, Refusal refusal) {
  const auto found = std::ranges::find(fetches_, send, &Fetch::send);
  if (found == fetches_.end()) return;
  Fetch& fetch = *found;
  fetch.aborted = refusal;
  fetch.round_failed = true;
  fetch.waiting_hook.unlink();
  ++fetch.outstanding;
  for (auto next = pulls_.begin(); next != pulls_.end();) {
    if (Descriptor& pull = *next++; &pull.fetch == &fetch) release(pull);
  }
  settle(fetch);
  pump();
}

void Fetcher::choose_way(Fetch& fetch) {
  const BulkMode mode = channel_.resources().params.bulk;
  fetch.way = mode == BulkMode::kPipeline ? BulkWay::kPull : BulkWay::kRead;
  if (mode != BulkMode::kAuto || !can_read() || fetch.length == 0) return;
  if (!choice_) choice_ = std::make_unique<BulkChoice>();
  const BulkChoice::Pick pick = choice_->pick(fetch.length, fetches_.empty());
  fetch.way = pick.way;
  if (pick.is_trial) fetch.trial = {pick.way, now()};
}

void Fetcher::pump() {
  while (!stopped_ && !waiting_.empty() && descriptors_ < kDescriptors) post_some(waiting_.front());
}

void Fetcher::post_some(Fetch& fetch) {
  Resources& resources = channel_.resources();
  // The extra count keeps the round open, however soon its first pieces come back.
  ++fetch.outstanding;
  while (!fetch.unposted.empty() && !fetch.round_failed && descriptors_ < kDescriptors) {
    if (!can_read()) fetch.way = BulkWay::kPull;
    const uint64_t most = fetch.way == BulkWay::kRead ? channel_.link().limits().largest_read : kLargestPull;
    Descriptor& descriptor = resources.descriptors.acquire(fetch, fetch.unposted.back().take_front(most));
    if (fetch.unposted.back().length == 0) fetch.unposted.pop_back();
    ++descriptors_;
    ++fetch.outstanding;
    if (descriptor.read.bounce) descriptor.bounce = &resources.bounce_buffers.acquire();
    descriptor.landing = descriptor.read.bounce ? descriptor.bounce->bytes.data()
                                                : contiguous_at(fetch.target, descriptor.read.offset).data();
    if (!post(descriptor)) fail(descriptor);
  }
  if (fetch.unposted.empty() || fetch.round_failed) fetch.waiting_hook.unlink();
  settle(fetch);
}

bool Fetcher::post(Descriptor& descriptor) {
  Fetch& fetch = descriptor.fetch;
  const Read& read = descriptor.read;
  const bool is_auto = channel_.resources().params.bulk == BulkMode::kAuto;
  const Handle handle = Pool<Descriptor>::handle_of(descriptor);
  if (std::exchange(fetch.has_posted, true) && channel_.resources().faults.refuses_later_post()) return false;

  if (fetch.way == BulkWay::kRead) {
    const RemoteRead remote{
        {descriptor.landing, read.length}, read.address, fetch.source[read.segment].key, is_auto};
    const Posted posted = channel_.link().read(remote, handle);
    if (posted == Posted::kDown) stop();  // fail_all() follows, with the real cause
    if (posted != Posted::kBorrowed) return false;
  } else {
    channel_.send_control(
        PullFrame{.send = fetch.send, .descriptor = handle, .offset = read.offset, .length = read.length});
    descriptor.pulled_by = this;
    pulls_.push_back(descriptor);
    ++channel_.statistics().pulls;
    if (read.bounce) ++channel_.statistics().bounce_reads;
    if (is_auto && can_read()) channel_.session().reactor().soon(watch_pulls_);
  }
  return true;
}

void Fetcher::on_read(Token token, Status status) {
  Descriptor& descriptor = *channel_.resources().descriptors.find(token);
  if (status.ok() || can_read()) {
    ++channel_.statistics().reads;
    if (descriptor.read.bounce) ++channel_.statistics().bounce_reads;
    status.ok() ? land(descriptor) : fail(descriptor);
  } else {
    put_back(descriptor);  // reads are denied from now on, which is no fault of this one
  }
  pump();
}

Descriptor* Fetcher::find_pull(Handle handle) const {
  Descriptor* const descriptor = channel_.resources().descriptors.find(handle);
  return descriptor != nullptr && descriptor->pulled_by == this ? descriptor : nullptr;
}

std::byte* Fetcher::place(Handle descriptor, size_t length) {
  const Descriptor* const pull = find_pull(descriptor);
  if (pull == nullptr) return nullptr;  // it was taken over, or aborted
  if (length <= pull->read.length - pull->landed) return pull->landing + pull->landed;
  channel_.session().cut(Status(EPROTO));
  return nullptr;
}

void Fetcher::on_placed(Handle descriptor, size_t length) {
  Descriptor& pull = *find_pull(descriptor);
  pulls_quiet_since_.reset();
  pull.landed += length;
  if (pull.landed < pull.read.length) return;
  land(pull);
  pump();
}

// A sender that is not polling serves no pull, so what it leaves undone is read instead.
void Fetcher::watch_pulls() {
  if (pulls_.empty() || stopped_ || !can_read()) return pulls_quiet_since_.reset();
  if (!pulls_quiet_since_) pulls_quiet_since_ = now();
  if (now() - *pulls_quiet_since_ < kPatience) return channel_.session().reactor().soon(watch_pulls_);
  pulls_quiet_since_.reset();
  while (!pulls_.empty()) {
    Descriptor& pull = pulls_.back();
    pull.fetch.way = BulkWay::kRead;
    pull.read.take_front(align_down(pull.landed, kLargestReadAlign));
    put_back(pull);
  }
  pump();
}

void Fetcher::land(Descriptor& descriptor) {
  const Read& read = descriptor.read;
  if (channel_.resources().faults.fails_read(read.bounce)) [[unlikely]] {
    std::memset(descriptor.landing, 0xfa, read.length);  // as a real failure may
    return fail(descriptor);
  }
  if (read.bounce) scatter(descriptor.fetch.target, read.offset, {descriptor.landing, read.length});
  descriptor.fetch.round_progressed = true;
  release(descriptor);
}

void Fetcher::fail(Descriptor& descriptor) {
  descriptor.fetch.round_failed = true;
  descriptor.fetch.waiting_hook.unlink();
  put_back(descriptor);
}

void Fetcher::put_back(Descriptor& descriptor) {
  Fetch& fetch = descriptor.fetch;
  fetch.unposted.push_back(descriptor.read);
  if (!fetch.round_failed && !fetch.waiting_hook.is_linked()) waiting_.push_front(fetch);
  release(descriptor);
}

void Fetcher::release(Descriptor& descriptor) {
  Fetch& fetch = descriptor.fetch;
  if (descriptor.bounce != nullptr) channel_.resources().bounce_buffers.release(*descriptor.bounce);
  channel_.resources().descriptors.release(descriptor);
  --descriptors_;
  settle(fetch);
}

// Gives back one count. The last ends the round.
void Fetcher::settle(Fetch& fetch) {
  if (--fetch.outstanding > 0) return;
  if (fetch.aborted != Refusal::kNone) return finish(fetch, fetch.aborted);
  if (stopped_) return;
  if (fetch.unposted.empty()) return finish(fetch, Refusal::kNone);
  if (!std::exchange(fetch.round_failed, false)) return;  // it is waiting for descriptors

  if (std::exchange(fetch.round_progressed, false)) fetch.barren_retransmits = 0;
  if (fetch.barren_retransmits++ == channel_.resources().params.max_retransmits) {
    log_warning("a message from %s is lost: its reads still fail after FI_TETHER_MAX_RETRANSMITS retransmits",
                channel_.session().address().where().c_str());
    return finish(fetch, Refusal::kReadsFailed);
  }
  ++channel_.statistics().retransmits;
  waiting_.push_back(fetch);
}

void Fetcher::finish(Fetch& fetch, Refusal refusal) {
  if (channel_.session().link() != nullptr)
    channel_.send_control(FinFrame{.refusal = refusal, .send = fetch.send});
  if (fetch.trial && refusal == Refusal::kNone)
    choice_->record_trial(fetch.length, fetch.trial->way, now() - fetch.trial->start);
  end(fetch, status_of(refusal));
}

void Fetcher::end(Fetch& fetch, Status status) {
  const Callback<Status> on_finished = fetch.on_finished;
  channel_.resources().fetches.release(fetch);
  on_finished(status);
}

void Fetcher::fail_all(Status status) {
  stopped_ = true;
  watch_pulls_.cancel();
  while (!pulls_.empty()) release(pulls_.front());
  while (!fetches_.empty()) end(fetches_.front(), status);
}

}  // namespace tether
