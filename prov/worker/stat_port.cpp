// Where tether-stat asks a progress thread about its workers.
#include "worker/stat_port.hpp"

#include <sys/epoll.h>

#include "base/local_socket.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/rank.hpp"

namespace tether {

constexpr size_t kMostStatCalls = 8;

StatPort::StatPort(int epoll, Describe describe)
    : epoll_(epoll), describe_(std::move(describe)), rank_(rank_in_job()) {
  if (const Status status = listen(); !status.ok()) {
    listener_ = {};
    log_info("tether-stat cannot ask this process: %s", status.text());
  }
}

// The name is random, so that nobody can take it first.
Status StatPort::listen() {
  listener_ = Fd(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!listener_.valid()) return Status::from_errno();
  auto number = random_value<uint64_t>();
  const Status status =
      number.ok() ? AbstractName("tether-stat:" + std::to_string(*number)).bind(listener_) : number.status();
  if (!status.ok()) return status;
  return ::listen(listener_.get(), kMostStatCalls) == 0 && watch(listener_) ? Status() : Status::from_errno();
}

// By edges, so that a call which cannot be taken for want of a descriptor does not keep the thread awake.
bool StatPort::watch(const Fd& socket) {
  epoll_event event{EPOLLIN | EPOLLOUT | EPOLLET, {.ptr = this}};
  return epoll_ctl(epoll_, EPOLL_CTL_ADD, socket.get(), &event) == 0;
}

void StatPort::on_ready() try {
  accept_calls();
  for (auto call = calls_.begin(); call != calls_.end();)
    call = is_over_after_a_turn(*call) ? calls_.erase(call) : std::next(call);
} catch (const std::bad_alloc&) {
  calls_.clear();
}

// That many are all that can have waited, and each later one brings an event.
void StatPort::accept_calls() {
  for (size_t i = 0; i <= kMostStatCalls; ++i) {
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.valid()) return;
    auto caller = credentials_of_peer(socket);
    if (!caller.ok() || (caller->uid != 0 && !is_own_user(caller->uid)) || !watch(socket)) continue;
    if (calls_.size() == kMostStatCalls) calls_.pop_front();
    calls_.push_back({std::move(socket)});
  }
}

bool StatPort::is_over_after_a_turn(Call& call) {
  if (call.answer.empty()) {
    char question = 0;
    if (const ssize_t got = recv(call.socket.get(), &question, 1, 0); got != 1)
      return got == 0 || errno != EAGAIN;
    call.answer = "tether-stat version=1" + (rank_ ? " rank=" + std::to_string(*rank_) : "") + "\n";
    describe_(question == 'w', call.answer);
    call.answer += "end\n";
  }
  while (call.sent < call.answer.size()) {
    const ssize_t sent =
        send(call.socket.get(), &call.answer[call.sent], call.answer.size() - call.sent, MSG_NOSIGNAL);
    if (sent < 0) return errno != EAGAIN;
    call.sent += static_cast<size_t>(sent);
  }
  return true;
}

}  // namespace tether
