// Keeps an endpoint's links within FI_TETHER_MAX_LINKS, and those of the process within its descriptors.
//
// Each call, link and rail has a seat. When the seats are taken, calls wait in line, and the tenants that
// would miss theirs least give way. A few more are kept for calls that come in, so that endpoints which are
// all full and call each other still get through.
#pragma once

#include <atomic>

#include "base/params.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// What it would cost a tenant to give its seat up. The least goes first.
struct Reluctance {
  enum Grade { kRail, kIdle, kAwaited, kBusy };

  auto operator<=>(const Reluctance&) const = default;

  Grade grade;
  Time last_used;
};

class LinkBudget : boost::noncopyable {
 public:
  class Tenant {
   public:
    // Nothing if it is too soon to ask.
    virtual std::optional<Reluctance> reluctance(Duration seated_for) = 0;
    // It leaves its seat, now or soon. If that takes long, it is asked again.
    virtual void give_way() = 0;
    // For one in line.
    virtual void take_turn() {}

   protected:
    ~Tenant() = default;
  };

  class Seat : boost::noncopyable {
   public:
    enum class Use {
      kNone,
      kInLine,
      kPinned,  // by a link that cannot be resumed from both ends, which counts only as a descriptor
      kCall,
      kLink,
      kLeaving
    };

    Seat(LinkBudget& budget, Tenant& tenant) : budget_(budget), tenant_(tenant) {}
    ~Seat() { leave(); }

    Use use() const { return use_; }
    void take(Use use, bool has_descriptor);
    void leave() { take(Use::kNone, false); }
    // False if the tenant has to wait for take_turn().
    bool take_for_call();

   private:
    friend class LinkBudget;

    LinkBudget& budget_;
    Tenant& tenant_;
    Use use_ = Use::kNone;
    bool has_descriptor_ = false;
    Time since_;
    ListHook hook_;
  };

  LinkBudget(EventLoop& loop, const Params& params) : loop_(loop), params_(params) {}

  // Unless the user has set a limit.
  void limit_by_device(size_t most_links) { device_limit_ = most_links; }

  bool has_room_for_caller() { return excess() < spare(); }
  bool has_room_for_rail() { return line_.empty() && excess() < 0; }
  // For one more link that holds its descriptor for good.
  bool has_room_to_pin();
  // A call to resume a session has found no descriptor, here or at the peer.
  void on_shortage();

 private:
  using Seats = List<Seat, &Seat::hook_>;

  // Over the whole process. Relaxed: they order nothing.
  static inline std::atomic<ptrdiff_t> descriptors_of_process = 0;
  static inline std::atomic<ptrdiff_t> pinned_of_process = 0;
  static inline std::atomic<ptrdiff_t> in_line_of_process = 0;

  void count(const Seat& seat, ptrdiff_t change);
  ptrdiff_t descriptor_share();
  // How far the seats are above each limit. Negative while there is room. Up to `most_waiting` of those in
  // line count as seated.
  ptrdiff_t excess_of_links(ptrdiff_t most_waiting) const;
  ptrdiff_t excess_of_descriptors(ptrdiff_t most_waiting);
  ptrdiff_t excess(ptrdiff_t most_waiting = 0) {
    return std::max(excess_of_links(most_waiting), excess_of_descriptors(most_waiting));
  }
  void look_again_if_many();
  ptrdiff_t spare() const;
  void balance();
  bool evict(ptrdiff_t wanted);

  EventLoop& loop_;
  const Params& params_;
  size_t device_limit_ = PTRDIFF_MAX;
  Seats line_;
  Seats seated_;  // those that can give way, as are the next three
  ptrdiff_t seats_ = 0;
  ptrdiff_t descriptors_ = 0;
  ptrdiff_t leaving_ = 0;
  ptrdiff_t in_line_ = 0;
  // Of the process, while the program's own descriptors leave less room than usual.
  ptrdiff_t lowered_limit_ = 0;
  ptrdiff_t lowered_fewest_ = 0;  // of this endpoint
  Time lowered_until_;
  Duration pause_{};
  Task balance_{Callback<>::to<&LinkBudget::balance>(this)};
};

}  // namespace tether
