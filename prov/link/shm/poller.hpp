// Decides which rings to look at: the few that are hot on every poll, the rest when they ring the doorbell.
#pragma once

#include "link/shm/ring.hpp"
#include "worker/event_loop.hpp"

namespace tether {

class RingPoller final : public Polled {
 public:
  // A link's rings, and what to call when there are records or room. Neither call may destroy it.
  class Member : boost::noncopyable {
   public:
    Member(RingPoller& poller, RingReader& ring, RingWriter& out, Callback<> drain, Callback<> on_room);
    ~Member();

    // Asks for one call when the peer has read on from where the writer last saw it.
    void await_room();

   private:
    friend class RingPoller;

    RingPoller& poller_;
    RingReader& ring_;
    RingWriter& out_;
    Callback<> drain_;
    Callback<> on_room_;
    uint64_t bell_;
    bool hot_ = false;
    uint32_t idle_ticks_ = 0;
    uint32_t rung_at_ = 0;  // the poller's ticks
    uint32_t blocked_at_ = 0;
    ListHook hook_;
    ListHook blocked_hook_;
  };

  RingPoller(EventLoop& loop, std::atomic<uint64_t>& doorbell) : loop_(loop), doorbell_(doorbell) {}

  void poll() override;
  void tick() override;
  Time prepare_to_sleep() override;

 private:
  static constexpr size_t kMostHot = 16;
  static constexpr size_t kBells = 63;

  void answer_doorbell();
  void look_for_room();
  void heat(Member& member);
  void cool(Member& member);
  void assume_rung(const Member& member);

  EventLoop& loop_;
  std::atomic<uint64_t>& doorbell_;
  boost::container::static_vector<Member*, kMostHot> hot_;
  std::array<List<Member, &Member::hook_>, kBells> by_bell_;
  uint64_t assumed_ = 0;         // bells that count as rung
  uint64_t assumed_lately_ = 0;  // those of them that date from this tick
  List<Member, &Member::blocked_hook_> blocked_;
  uint32_t ticks_ = 1;
  uint32_t drowsy_ticks_ = 0;  // while not 0, no ring turns hot
  size_t members_ = 0;
  size_t next_bell_ = 0;
};

}  // namespace tether
