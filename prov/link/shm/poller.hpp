// Decides which rings to look at: the few that are hot on every poll, the rest when they ring the doorbell.
#pragma once

#include "link/shm/ring.hpp"
#include "worker/event_loop.hpp"

namespace tether {

class RingPoller final : public Polled {
 public:
  // A link's rings, and where its frames go. No upcall may destroy it.
  class Member : boost::noncopyable {
   public:
    // `on_pooled` takes the next record, which is no plain frame, or stops the reader.
    Member(RingPoller& poller, const RingReader& ring, RingWriter& out, FrameSink& sink, Callback<> on_pooled,
           Callback<> on_room);
    ~Member();

    RingReader& reader() { return ring_; }
    const RingReader& reader() const { return ring_; }
    // Only while the reader is ready. It takes at most one batch of records.
    void drain();

    // Asks for one call when the peer has read on from where the writer last saw it.
    void await_room();

   private:
    friend class RingPoller;

    void drain_pooled();

    RingReader ring_;
    FrameSink& sink_;
    Member* next_hot_ = nullptr;
    RingPoller& poller_;
    RingWriter& out_;
    Callback<> on_pooled_;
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

  [[gnu::noinline]] void answer_doorbell();
  [[gnu::noinline]] void look_for_room();
  template <class Leaves>
  void remove_hot_if(Leaves leaves);
  void heat(Member& member);
  void cool(Member& member);
  void assume_rung(const Member& member);

  EventLoop& loop_;
  std::atomic<uint64_t>& doorbell_;
  Member* first_hot_ = nullptr;
  size_t hot_count_ = 0;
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
