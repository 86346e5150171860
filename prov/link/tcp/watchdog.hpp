// Tells a path that drops everything from a peer that is only slow. Only the peer's kernel is asked.
#pragma once

#include "base/clock.hpp"
#include "base/status.hpp"

namespace tether {

// Of a socket whose call was refused: whether by a reset. An ICMP error gives the same errno, but is no
// segment.
bool has_had_a_segment(int socket);

class Watchdog {
 public:
  // Room for one SYN to be sent again. A new socket then does better than the kernel's growing pauses.
  static constexpr std::chrono::milliseconds kHandshakePatience{2500};

  // `timeout` is FI_TETHER_TIMEOUT, of which a small part goes to finding that a link is lost.
  explicit Watchdog(Duration timeout);

  // For a socket that dials or listens; accepted ones inherit it. The kernel then ends a connection whose
  // handshake or keep-alive probes go unanswered.
  void guard_handshake(int socket) const;
  // For one that becomes a link. The kernel's limit on unsent data must go, since it would take a peer that
  // does not read for dead. has_gone_silent() takes over from it.
  static void guard_link(int socket);

  // To be asked at this period, while the socket holds bytes that the peer has not acknowledged.
  Duration period() const { return silence_ / 4; }
  bool has_gone_silent(int socket);

 private:
  Duration silence_;
  std::chrono::seconds idle_;
  Time unanswered_since_ = kNever;
};

}  // namespace tether
