// Lets the kernel join the frames that are sent between two polls into few segments.
#include "link/tcp/burst.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace tether {
namespace {

// A burst costs three system calls and a segment, which a FIN and the next message would not repay.
constexpr uint32_t kShortestBurst = 3;
// After one of this many frames, the next is expected to be as long.
constexpr uint32_t kLongBurst = 8;
// No two longer ones share the largest segment that the kernel makes.
constexpr size_t kLongestFrame = 30 << 10;
// Each acknowledgement lets a segment go, which costs as much as several frames.
constexpr std::chrono::microseconds kPause(40);

// It fails only for a socket that is broken, which its next read or write reports.
void set_tcp_option(int socket, int name, int value) {
  setsockopt(socket, IPPROTO_TCP, name, &value, sizeof value);
}

}  // namespace

bool Burst::takes_frame(size_t length) {
  ask_.cancel();  // the frame carries the acknowledgement
  if (length > kLongestFrame) {
    release();
    return false;
  }
  const uint32_t pass = loop_.passes();
  if (std::exchange(pass_, pass) != pass) follows_long_burst_ = std::exchange(frames_, 0) >= kLongBurst;
  return ++frames_ >= kShortestBurst || follows_long_burst_;
}

void Burst::hold() {
  if (std::exchange(is_holding_, true)) return;
  set_tcp_option(socket_, TCP_NODELAY, 0);
  loop_.soon(release_);
}

void Burst::release() {
  release_.cancel();
  if (std::exchange(is_holding_, false)) set_tcp_option(socket_, TCP_NODELAY, 1);
}

void Burst::expect_more() {
  if (!ask_.pending()) loop_.at(now() + kPause, ask_);
}

// An even value sends the acknowledgement that is due, and lets later ones ride on data again.
void Burst::ask_for_the_rest() { set_tcp_option(socket_, TCP_QUICKACK, 2); }

}  // namespace tether
