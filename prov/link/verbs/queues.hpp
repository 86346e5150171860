// What all the queue pairs of one port share: a completion queue, a receive queue, buffers and a send budget.
#pragma once

#include <unordered_map>
#include <vector>

#include "link/verbs/registrar.hpp"
#include "link/verbs/sizing.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// Whoever has a queue pair. None of these calls may destroy it.
class QueueMember {
 public:
  // `buffer` is the receive's, and is valid until this returns.
  virtual void on_received(const ibv_wc& completion, Bytes buffer) = 0;
  virtual void on_sent(const ibv_wc& completion) = 0;
  virtual void on_room() = 0;
  // Every Queues::kTick.
  virtual void on_tick() = 0;
  // Its queue pair, or the whole port, has failed.
  virtual void on_fault(Status cause) = 0;

 protected:
  ~QueueMember() = default;

 private:
  friend class Queues;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
  ListHook waiting_hook_;
};

class Queues final : public Polled {
 public:
  static constexpr Duration kTick = std::chrono::milliseconds(250);
  // Set in the id of every work request on a send queue, since a failed completion does not say.
  static constexpr uint64_t kSendBit = uint64_t{1} << 63;

  static Result<std::unique_ptr<Queues>> open(EventLoop& loop, Registrar& registrar,
                                              ibv_comp_channel& channel, const Sizing& sizing);
  Queues(EventLoop& loop, const Sizing& sizing, PinnedBuffers receive_buffers, PinnedBuffers send_buffers);

  const Sizing& sizing() const { return sizing_; }
  ibv_cq* completions() const { return completions_.get(); }
  ibv_srq* receives() const { return receives_.get(); }

  void join(uint32_t queue_pair, QueueMember& member);
  void leave(uint32_t queue_pair);
  void fail(uint32_t queue_pair, Status cause);
  void fail_all(Status cause);
  // The completion channel has spoken.
  void on_notified();

  // A work request takes one of the budget, and may take a buffer.
  bool has_budget() const { return budget_ > 0; }
  bool has_buffer() const { return !free_buffers_.empty(); }
  // Half of either is out. From here on every request is signalled, and each link gets one at a time.
  bool is_short() const {
    return 2 * budget_ <= sizing_.send_budget || 2 * free_buffers_.size() <= sizing_.send_buffers;
  }
  const PinnedBuffers& send_buffers() const { return send_buffers_; }
  uint32_t next_buffer() const { return free_buffers_.back(); }
  void spend(bool takes_buffer);
  void give_back(std::optional<uint32_t> buffer);
  // Asks for one on_room() when something has been given back.
  void await_room(QueueMember& member);

  void poll() override;
  // Some drivers delete the completions of a queue pair that is destroyed, and their buffers would be lost.
  void poll_to_the_end();
  void tick() override {}
  Time prepare_to_sleep() override;

 private:
  static constexpr size_t kBatch = 32;

  bool fetch();
  void dispatch(const ibv_wc& completion);
  Status refill();
  void offer_room();
  void on_tick();

  EventLoop& loop_;
  Sizing sizing_;
  PinnedBuffers receive_buffers_;
  PinnedBuffers send_buffers_;
  Ibv<ibv_cq> completions_;
  Ibv<ibv_srq> receives_;
  std::unordered_map<uint32_t, QueueMember*> members_;
  List<QueueMember, &QueueMember::waiting_hook_> waiting_;

  uint32_t budget_;
  std::vector<uint32_t> free_buffers_;   // for sends
  std::vector<uint32_t> spent_buffers_;  // for receives, and not on their queue
  std::array<ibv_wc, kBatch> batch_{};
  std::span<const ibv_wc> unhandled_;
  bool is_armed_ = false;
  Task offer_room_{Callback<>::to<&Queues::offer_room>(this)};
  Task tick_{Callback<>::to<&Queues::on_tick>(this)};
};

}  // namespace tether
