// What all the queue pairs of one port share: a completion queue, a receive queue, buffers and a send budget.
#include "link/verbs/queues.hpp"

#include <numeric>
#include <tuple>

#include "base/log.hpp"

namespace tether {

Result<std::shared_ptr<Queues>> Queues::open(EventLoop& loop, Registrar& registrar, ibv_comp_channel& channel,
                                             const Sizing& sizing) {
  auto for_sends = PinnedBuffers::make(registrar, sizing.send_buffers, kLargestPiece);
  if (!for_sends.ok()) return for_sends.status();
  auto queues = std::make_shared<Queues>(loop, registrar, sizing, std::move(*for_sends));
  ibv_srq_init_attr wanted{.srq_context = nullptr,
                           .attr = {.max_wr = sizing.most_receives, .max_sge = 1, .srq_limit = 0}};
  Status status = queues->add_slab();
  if (status.ok())
    status = own(queues->completions_, ibv_create_cq(channel.context, static_cast<int>(sizing.completions()),
                                                     &queues->on_notified_, &channel, 0));
  if (status.ok()) status = own(queues->receives_, ibv_create_srq(&registrar.domain(), &wanted));
  if (status.ok()) status = queues->refill();
  if (!status.ok()) return status;
  return queues;
}

Queues::Queues(EventLoop& loop, Registrar& registrar, const Sizing& sizing, PinnedBuffers send_buffers)
    : loop_(loop),
      registrar_(registrar),
      sizing_(sizing),
      send_buffers_(std::move(send_buffers)),
      budget_(sizing.send_budget),
      free_buffers_(sizing.send_buffers) {
  std::iota(free_buffers_.begin(), free_buffers_.end(), 0);
  spent_buffers_.reserve(sizing.most_receives);
}

Status Queues::add_slab() {
  const auto first = static_cast<uint32_t>(slabs_.size() * sizing_.slab);
  auto slab = first + sizing_.slab <= sizing_.most_receives
                  ? PinnedBuffers::make(registrar_, sizing_.slab, kLargestPiece)
                  : Status(FI_ENOSPC);
  if (!slab.ok()) return slab.status();
  slabs_.push_back(std::move(*slab));
  for (uint32_t index = 0; index < sizing_.slab; ++index) spent_buffers_.push_back(first + index);
  return {};
}

// The first slab serves two links, however short it is.
void Queues::join(uint32_t queue_pair, QueueMember& member) {
  if (may_grow_ && members_.size() >= 2 &&
      slabs_.size() * sizing_.slab < sizing_.receives_for(members_.size() + 1))
    may_grow_ = add_slab().ok() && refill().ok();
  members_.emplace(queue_pair, &member);
  if (members_.size() > 1) return;
  registrar_.cache().join();
  loop_.add(*this);
  loop_.at(now() + kTick, tick_);
}

void Queues::leave(uint32_t queue_pair) {
  members_.erase(queue_pair);
  latest_sender_ = nullptr;
  has_lost_a_link_ = true;
  if (!members_.empty()) return;
  registrar_.cache().leave();
  EventLoop::remove(*this);
  tick_.cancel();
}

void Queues::fail(uint32_t queue_pair, Status cause) {
  if (const auto member = members_.find(queue_pair); member != members_.end())
    member->second->on_fault(cause);
}

void Queues::fail_all(const std::function<bool(const QueueMember&)>& only) {
  for (const auto& [number, member] : members_) {
    if (!only || only(*member)) member->on_fault(Status(FI_ENETDOWN));
  }
}

void Queues::fail_for_good() {
  has_failed_ = true;
  fail_all();
}

// Broadcom's library does not report a receive that a failing queue pair had taken. Its place in the queue is
// gone too, and it cannot be told from one that is still being filled. So the only cure is a new queue.
void Queues::check_for_lost_receives() {
  const uint64_t overtaken = std::exchange(fewest_overtaken_, std::nullopt).value_or(0);
  if (!has_lost_a_link_ || has_failed_ || 4 * overtaken <= slabs_.size() * sizing_.slab) return;
  log_info("the device has lost %" PRIu64 " receives, so the queues are made anew", overtaken);
  fail_for_good();
}

void Queues::on_tick() {
  loop_.at(now() + kTick, tick_);
  std::ignore = refill();
  registrar_.cache().tidy();
  if (receives_posted_ > kSendBit >> (kBufferBits + 1))
    fail_for_good();  // after days, before their ids run out
  check_for_lost_receives();
  for (const auto& [number, member] : members_) member->on_tick();
}

void Queues::spend(bool takes_buffer) {
  --budget_;
  if (takes_buffer) free_buffers_.pop_back();
}

void Queues::give_back(std::optional<uint32_t> buffer) {
  ++budget_;
  if (buffer) free_buffers_.push_back(*buffer);
  if (!waiting_.empty()) loop_.soon(offer_room_);
}

void Queues::await_room(QueueMember& member) {
  if (!member.waiting_hook_.is_linked()) waiting_.push_back(member);
}

// Whoever takes the room and wants more goes to the back of the line.
void Queues::offer_room() {
  decltype(waiting_) line;
  line.swap(waiting_);
  while (!line.empty() && has_budget()) {
    QueueMember& member = line.front();
    line.pop_front();
    member.on_room();
  }
  waiting_.splice(waiting_.begin(), line);
}

bool Queues::fetch() {
  if (unhandled_.empty()) {
    const int count = ibv_poll_cq(completions_.get(), kBatch, batch_.data());
    unhandled_ = std::span(batch_).first(static_cast<size_t>(std::max(count, 0)));
  }
  return !unhandled_.empty();
}

void Queues::poll() {
  if (!fetch()) return;
  while (!unhandled_.empty()) dispatch(*std::exchange(unhandled_, unhandled_.subspan(1)).data());
  // What is refused stays here, and goes with the next batch.
  if (spent_buffers_.size() >= sizing_.refill_batch()) std::ignore = refill();
}

void Queues::poll_to_the_end() {
  for (size_t batches = sizing_.completions() / kBatch + 2; batches > 0 && fetch(); --batches) poll();
}

void Queues::dispatch(const ibv_wc& completion) {
  const bool is_send = (completion.wr_id & kSendBit) != 0;
  const uint32_t buffer = completion.wr_id & ((1U << kBufferBits) - 1);
  if (!is_send) {
    spent_buffers_.push_back(buffer);
    latest_receive_done_ = std::max<uint64_t>(latest_receive_done_, completion.wr_id >> kBufferBits);
    fewest_overtaken_ =
        std::min(fewest_overtaken_.value_or(UINT64_MAX), latest_receive_done_ - ++receives_done_);
  }
  const auto member = members_.find(completion.qp_num);
  if (member == members_.end()) return;
  if (is_send) return member->second->on_sent(completion);
  member->second->on_received(completion,
                              {slabs_[buffer / sizing_.slab].at(buffer % sizing_.slab), kLargestPiece});
}

Status Queues::refill() {
  while (!spent_buffers_.empty()) {
    std::array<ibv_sge, kBatch> entries;
    std::array<ibv_recv_wr, kBatch> requests;
    const size_t count = std::min(spent_buffers_.size(), kBatch);
    for (size_t i = 0; i < count; ++i) {
      const uint32_t buffer = spent_buffers_[spent_buffers_.size() - 1 - i];
      entries[i] = slabs_[buffer / sizing_.slab].entry(buffer % sizing_.slab, kLargestPiece);
      requests[i] = {.wr_id = (receives_posted_ + i + 1) << kBufferBits | buffer,
                     .next = i + 1 < count ? &requests[i + 1] : nullptr,
                     .sg_list = &entries[i],
                     .num_sge = 1};
    }
    ibv_recv_wr* refused = requests.data();
    const Status status = verbs_status(ibv_post_srq_recv(receives_.get(), requests.data(), &refused));
    const size_t posted = status.ok() ? count : static_cast<size_t>(refused - requests.data());
    receives_posted_ += posted;
    spent_buffers_.resize(spent_buffers_.size() - posted);
    if (!status.ok()) return status;
  }
  return {};
}

// Only a completion that comes after the request raises an event, so a look must follow it.
Time Queues::prepare_to_sleep() {
  if (!is_armed_) is_armed_ = ibv_req_notify_cq(completions_.get(), 0) == 0;
  return is_armed_ && !fetch() ? kNever : kAtOnce;
}

void Queues::on_notified() {
  is_armed_ = false;
  poll();
}

}  // namespace tether
