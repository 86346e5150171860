// What all the queue pairs of one port share: a completion queue, a receive queue, buffers and a send budget.
#include "link/verbs/queues.hpp"

#include <numeric>
#include <tuple>

#include "wire/piece.hpp"

namespace tether {

Result<std::unique_ptr<Queues>> Queues::open(EventLoop& loop, Registrar& registrar, ibv_comp_channel& channel,
                                             const Sizing& sizing) {
  auto for_receives = PinnedBuffers::make(registrar, sizing.receives, kLargestPiece);
  if (!for_receives.ok()) return for_receives.status();
  auto for_sends = PinnedBuffers::make(registrar, sizing.send_buffers, kLargestPiece);
  if (!for_sends.ok()) return for_sends.status();

  auto queues = std::make_unique<Queues>(loop, sizing, std::move(*for_receives), std::move(*for_sends));
  ibv_srq_init_attr wanted{.srq_context = nullptr,
                           .attr = {.max_wr = sizing.receives, .max_sge = 1, .srq_limit = 0}};
  Status status =
      own(queues->completions_,
          ibv_create_cq(channel.context, static_cast<int>(sizing.completions()), nullptr, &channel, 0));
  if (status.ok()) status = own(queues->receives_, ibv_create_srq(&registrar.domain(), &wanted));
  if (status.ok()) status = queues->refill();
  if (!status.ok()) return status;
  return queues;
}

Queues::Queues(EventLoop& loop, const Sizing& sizing, PinnedBuffers receive_buffers,
               PinnedBuffers send_buffers)
    : loop_(loop),
      sizing_(sizing),
      receive_buffers_(std::move(receive_buffers)),
      send_buffers_(std::move(send_buffers)),
      budget_(sizing.send_budget),
      free_buffers_(sizing.send_buffers),
      spent_buffers_(sizing.receives) {
  std::iota(free_buffers_.begin(), free_buffers_.end(), 0);
  std::iota(spent_buffers_.begin(), spent_buffers_.end(), 0);
}

void Queues::join(uint32_t queue_pair, QueueMember& member) {
  members_.emplace(queue_pair, &member);
  if (members_.size() > 1) return;
  loop_.add(*this);
  loop_.at(now() + kTick, tick_);
}

void Queues::leave(uint32_t queue_pair) {
  members_.erase(queue_pair);
  if (!members_.empty()) return;
  EventLoop::remove(*this);
  tick_.cancel();
}

void Queues::fail(uint32_t queue_pair, Status cause) {
  if (const auto member = members_.find(queue_pair); member != members_.end())
    member->second->on_fault(cause);
}

void Queues::fail_all(Status cause) {
  for (const auto& [number, member] : members_) member->on_fault(cause);
}

void Queues::on_tick() {
  loop_.at(now() + kTick, tick_);
  std::ignore = refill();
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
  if (!is_send) spent_buffers_.push_back(static_cast<uint32_t>(completion.wr_id));
  const auto member = members_.find(completion.qp_num);
  if (member == members_.end()) return;
  if (is_send) return member->second->on_sent(completion);
  member->second->on_received(completion, {receive_buffers_.at(completion.wr_id), kLargestPiece});
}

Status Queues::refill() {
  while (!spent_buffers_.empty()) {
    std::array<ibv_sge, kBatch> entries;
    std::array<ibv_recv_wr, kBatch> requests;
    const size_t count = std::min(spent_buffers_.size(), kBatch);
    for (size_t i = 0; i < count; ++i) {
      const uint32_t buffer = spent_buffers_[spent_buffers_.size() - 1 - i];
      entries[i] = receive_buffers_.entry(buffer, kLargestPiece);
      requests[i] = {.wr_id = buffer,
                     .next = i + 1 < count ? &requests[i + 1] : nullptr,
                     .sg_list = &entries[i],
                     .num_sge = 1};
    }
    ibv_recv_wr* refused = requests.data();
    const Status status = verbs_status(ibv_post_srq_recv(receives_.get(), requests.data(), &refused));
    spent_buffers_.resize(spent_buffers_.size() -
                          (status.ok() ? count : static_cast<size_t>(refused - requests.data())));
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
