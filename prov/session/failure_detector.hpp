// Decides when one peer is dead, and when to stop waiting for it. Every such rule is here.
//
//  1. Death needs proof: the peer's own host says that nobody listens at its address, or another endpoint
//     answers there. Silence, a barred link and a firewall's refusal are outages.
//  2. A deadline runs only while something waits for the peer, while this process runs, and while no listener
//     holds our call. Calls that are held and then closed unanswered do count, since a peer that runs answers
//     them. Bytes that get through stop the deadline, and a new link alone does not.
//  3. Closing has a deadline of its own, which starts afresh whenever the peer takes some of what is left.
#pragma once

#include <array>
#include <boost/container/static_vector.hpp>
#include <optional>

#include "base/ip.hpp"
#include "base/params.hpp"

namespace tether {

// One kind of traffic with the peer.
struct Transit {
  uint64_t progress = 0;  // it changes whenever some has got through
  bool is_pending = false;
};

class FailureDetector {
 public:
  // A peer may advertise other IPs in each hello, and only this many are kept.
  static constexpr size_t kMostCandidates = 16;

  // Where a refused call proves that the peer is dead. Another of its IPs may belong to a bridge on this very
  // host, so that is its home if we know one, and otherwise all of its IPs together.
  struct Whereabouts {
    std::optional<Ip> home;  // the peer's end of a link, if it listens there
    bool has_answered_at_home = false;
    bool is_behind_nat = false;  // it calls over TCP from an IP that it does not advertise
    bool takes_calls = true;     // not so the connecting side of an FI_EP_MSG connection
  };

  struct LostLink {
    LinkKind kind;
    Status cause;
    std::array<Transit, 3> transits;  // logged frames, bulk that we send, and bulk that we fetch
  };

  // What the session knows at the moment of a review.
  struct Situation {
    bool has_link;
    bool is_awaited;
    bool is_heard;       // a listener holds our call, so the peer is only busy
    bool has_tried_all;  // each address has had a fair chance
    // While closing:
    size_t unfinished;      // the frames and requests that the peer has yet to take
    bool is_owed;           // some of them matter to the peer's program
    bool has_said_goodbye;  // or need not
  };

  enum class Finding {
    kNone,
    kLongWait,  // nothing ends yet, but the user should know
    kLongHold,  // the same, where a listener holds our call
    kDead,
    kOutOfReach,
    kOutOfTimeToClose
  };

  // `params` must outlive it.
  explicit FailureDetector(const Params& params) : params_(params) {}

  Whereabouts& whereabouts() { return whereabouts_; }
  const Whereabouts& whereabouts() const { return whereabouts_; }

  // With `was_there`, an earlier session has found a listener at these addresses, so a refusal is proof.
  void on_first_dial(size_t candidates, bool was_there);
  // The peer has said who it is, before any link. From then on a refusal is proof too.
  void on_hello(size_t candidates) {
    has_met_peer_ = true;
    candidates_ = candidates;
  }
  bool has_met_peer() const { return has_met_peer_; }
  void on_link_lost(const LostLink& link, size_t candidates);
  // True if a review is due at once.
  bool on_call_failed(const Ip& ip, Status cause, bool has_found_nobody);
  // A listener has had our hello, and has hung up without a word. The same result.
  bool on_call_unanswered();
  void on_answer(const Ip& ip) { note_refusal(ip, false); }
  // The peer is there, and has its own call to finish first.
  void on_put_off() {
    if (!lost_) waited_ = {};
  }
  void on_closing();

  // To be called after each period(), for as long as the session lacks a link or is closing.
  Finding review(const Situation& situation);
  Duration period() const;

  // The limit that a wait for the peer has just now.
  Duration deadline() const;
  // Before the next dial. Links that carry nothing through are made less and less often.
  Duration pause() const;
  // Whether links keep falling silent right after their handshakes, as when a path drops only large packets.
  bool suspects_mtu() const { return short_silent_links_ >= 3; }
  // Whether the latest link was reset so lately that a death may have yet to be proven.
  bool was_just_reset() const;
  // Whether the latest link ended on a damaged frame, which only the peer can send again.
  bool lacks_damaged_frame() const { return lost_ && lost_->cause.error() == FI_ECRC; }
  void on_link() { linked_at_ = now(); }

 private:
  Duration running_time();
  void note_refusal(const Ip& ip, bool has_found_nobody);
  bool is_refused() const { return refused_since_ != kNever; }
  bool is_proven_dead() const;
  bool is_done_waiting_for_link(const Situation& situation) const;
  Finding review_closing(const Situation& situation, Duration elapsed);
  Finding note_wait(Duration waited);
  void begin_search(size_t candidates);

  const Params& params_;
  Whereabouts whereabouts_;

  Time reviewed_at_;
  Duration waited_{};
  bool was_awaited_ = false;
  bool has_reported_wait_ = false;
  Duration held_for_{};                    // by listeners, since one last hung up without a word
  bool is_shunned_ = false;                // such a call has just used up the deadline
  std::optional<Duration> exhausted_for_;  // since a first dial met a shortage
  bool is_limit_lasting_ = false;          // it has met one again, much later

  std::optional<LostLink> lost_;  // nothing before the first loss
  Time lost_at_;
  Duration lost_for_{};
  Time linked_at_;
  uint32_t fruitless_links_ = 0;
  uint32_t short_silent_links_ = 0;

  bool has_met_peer_ = false;
  size_t candidates_ = 0;  // 0 while no refusal can prove anything
  boost::container::static_vector<Ip, kMostCandidates> refusing_;
  Time refused_since_ = kNever;

  std::optional<Duration> closing_for_;  // since the peer last took something
  size_t least_unfinished_ = SIZE_MAX;
};

}  // namespace tether
