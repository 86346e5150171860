// What all the queue pairs of one port share: a completion queue, a receive queue, buffers and a send budget.
#pragma once

#include <unordered_map>
#include <vector>

#include "link/verbs/path.hpp"
#include "link/verbs/piece_credit.hpp"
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
  // Asks for a signalled work request, which brings back what the unsignalled ones before it hold.
  virtual void signal() = 0;
  virtual const PortAddress& port() const = 0;
  // Its queue pair, or the whole port, has failed.
  virtual void on_fault(Status cause) = 0;

  bool awaits_room() const { return waiting_hook_.is_linked(); }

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

  static Result<std::shared_ptr<Queues>> open(EventLoop& loop, Registrar& registrar,
                                              ibv_comp_channel& channel, const Sizing& sizing);
  Queues(EventLoop& loop, Registrar& registrar, const Sizing& sizing, PinnedBuffers send_buffers);

  const Sizing& sizing() const { return sizing_; }
  ibv_cq* completions() const { return completions_.get(); }
  ibv_srq* receives() const { return receives_.get(); }
  CreditPool& credit_pool() { return credit_pool_; }

  void join(uint32_t queue_pair, QueueMember& member);
  void leave(uint32_t queue_pair);
  void fail(uint32_t queue_pair, Status cause);
  void fail_all(const std::function<bool(const QueueMember&)>& only = {});
  // Their links resume on new queues.
  void fail_for_good();
  bool has_failed() const { return has_failed_; }

  // A work request takes one of the budget, and may take a buffer.
  bool has_budget() const { return budget_ > 0; }
  bool has_buffer() const { return !free_buffers_.empty(); }
  // Three quarters of either are out. From here on each link gets one request at a time.
  bool is_short() const {
    return 4 * budget_ <= sizing_.send_budget || 4 * free_buffers_.size() <= sizing_.send_buffers;
  }
  const PinnedBuffers& send_buffers() const { return send_buffers_; }
  uint32_t next_buffer() const { return free_buffers_.back(); }
  void spend(bool takes_buffer);
  void give_back(std::optional<uint32_t> buffer);
  // An unsignalled request holds those until a signalled one follows it, which on a quiet link takes long. So
  // once there are many, only a link that keeps sending may leave more. This is for each request that need
  // not be signalled. If it gives the member that sent before, both must signal.
  QueueMember* take_turn(QueueMember& member) {
    QueueMember* const before = std::exchange(latest_sender_, &member);
    return before != &member && 4 * unsignalled_ >= sizing_.send_buffers ? before : nullptr;
  }
  void count_unsignalled(int64_t change) { unsignalled_ += change; }
  // Asks for one on_room() when something has been given back.
  void await_room(QueueMember& member);
  // The same, whether or not anything is.
  void await_room_now(QueueMember& member) {
    await_room(member);
    loop_.soon(offer_room_);
  }

  void poll() override;
  // Some drivers delete the completions of a queue pair that is destroyed, and their buffers would be lost.
  void poll_to_the_end();
  void tick() override {}
  Time prepare_to_sleep() override;

 private:
  static constexpr size_t kBatch = 32;

  static constexpr int kBufferBits = 20;  // in the id of a receive, below its number

  Status add_slab();
  bool fetch();
  void dispatch(const ibv_wc& completion);
  Status refill();
  void offer_room();
  void on_notified();
  void on_tick();
  void check_for_lost_receives();

  EventLoop& loop_;
  Registrar& registrar_;
  Sizing sizing_;
  Callback<> on_notified_ = Callback<>::to<&Queues::on_notified>(this);
  boost::container::static_vector<PinnedBuffers, Sizing::kMostSlabs> slabs_;  // of receive buffers
  PinnedBuffers send_buffers_;
  Ibv<ibv_cq> completions_;
  Ibv<ibv_srq> receives_;
  std::unordered_map<uint32_t, QueueMember*> members_;
  List<QueueMember, &QueueMember::waiting_hook_> waiting_;

  uint32_t budget_;
  std::vector<uint32_t> free_buffers_;   // for sends
  std::vector<uint32_t> spent_buffers_;  // for receives, and not on their queue
  CreditPool credit_pool_{sizing_.credit_pool()};
  QueueMember* latest_sender_ = nullptr;
  int64_t unsignalled_ = 0;  // requests that no signalled one follows yet
  // Receives are numbered from 1 as they are posted, and the device takes them in that order.
  uint64_t receives_posted_ = 0;
  uint64_t receives_done_ = 0;
  uint64_t latest_receive_done_ = 0;
  std::optional<uint64_t> fewest_overtaken_;  // since the last tick
  bool has_lost_a_link_ = false;
  bool may_grow_ = true;
  bool has_failed_ = false;
  std::array<ibv_wc, kBatch> batch_{};
  std::span<const ibv_wc> unhandled_;
  bool is_armed_ = false;
  Task offer_room_{Callback<>::to<&Queues::offer_room>(this)};
  Task tick_{Callback<>::to<&Queues::on_tick>(this)};
};

}  // namespace tether
