// Tells a path that drops everything from a peer that is only slow. Only the peer's kernel is asked.
#include "link/tcp/watchdog.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>

namespace tether {
namespace {

using namespace std::chrono_literals;

constexpr int kKeepAliveProbes = 3;  // a second apart

constexpr int kLongestRetransmitOption = 44;  // TCP_RTO_MAX_MS, which older headers lack
constexpr int kLongestProbePauseMilliseconds = 3000;

struct SocketOption {
  int level;
  int name;
  int value;
};

// A sandbox may lack any of them, and a lost path is then only noticed later.
void set_options(int socket, std::initializer_list<SocketOption> options) {
  for (const auto& [level, name, value] : options) setsockopt(socket, level, name, &value, sizeof value);
}

}  // namespace

bool has_had_a_segment(int socket) {
  tcp_info info{};
  info.tcpi_segs_in = 1;  // a kernel that does not count leaves it
  socklen_t length = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length);
  return info.tcpi_segs_in > 0;
}

Watchdog::Watchdog(Duration timeout)
    : silence_(std::clamp<Duration>(timeout / 8, 500ms, 2s)),
      idle_(std::clamp(std::chrono::floor<std::chrono::seconds>(timeout / 6), 1s, 5s)) {}

void Watchdog::guard_handshake(int socket) const {
  set_options(socket, {{SOL_SOCKET, SO_KEEPALIVE, 1},
                       {IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(idle_.count())},
                       {IPPROTO_TCP, TCP_KEEPINTVL, 1},
                       {IPPROTO_TCP, TCP_KEEPCNT, kKeepAliveProbes},
                       {IPPROTO_TCP, TCP_USER_TIMEOUT, kHandshakePatience.count()}});
}

void Watchdog::guard_link(int socket) {
  // Probes of a full window are otherwise up to two minutes apart. Kernels before 6.15 lack the first option.
  set_options(socket, {{IPPROTO_TCP, kLongestRetransmitOption, kLongestProbePauseMilliseconds},
                       {IPPROTO_TCP, TCP_USER_TIMEOUT, 0}});
}

bool Watchdog::has_gone_silent(int socket) {
  tcp_info info{};
  info.tcpi_snd_wnd = 1;  // kernels before 5.4 leave it
  socklen_t length = sizeof info;
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return false;
  // Into a full window the kernel sends probes, and a live peer ignores at most one in a row.
  const bool is_unanswered = info.tcpi_probes > 1 || (info.tcpi_retransmits > 0 && info.tcpi_snd_wnd > 0);
  const Time time = now();
  const Time last_answer = time - std::chrono::milliseconds(info.tcpi_last_ack_recv);
  unanswered_since_ = is_unanswered ? std::max(last_answer, std::min(unanswered_since_, time)) : kNever;
  return is_unanswered && time - unanswered_since_ >= silence_;
}

}  // namespace tether
