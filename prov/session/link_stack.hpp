// What a session's frames pass through: the replay log if there is one, the check if there is one, and the
// link.
#pragma once

#include "session/attempt.hpp"
#include "session/checked_stream.hpp"
#include "session/replay_log.hpp"

namespace tether {

using OpenLink = std::function<Result<std::unique_ptr<Stream>>(StreamSink&)>;

// Opens a link, with the integrity check that the two sides' terms call for.
inline Result<std::unique_ptr<Stream>> open_checked(const Params& params, StreamSink& sink, LinkKind kind,
                                                    const Terms& theirs, const OpenLink& open) {
  // RDMA has a 32-bit check of its own, but the 16 bits of TCP let damage through. So its link has ours.
  const bool link_checks =
      kind == LinkKind::kTcp && !(params.integrity == false && theirs.has(Terms::kUnchecked));
  const bool layer_checks =
      kind != LinkKind::kTcp && (params.integrity == true || theirs.has(Terms::kIntegrity));
  auto check = layer_checks ? std::make_unique<CheckedStream>(sink) : nullptr;
  auto link = open(check ? *check : sink);
  if (link.ok() && link_checks) (*link)->begin_checking();
  if (!link.ok() || !check) return link;
  check->check(std::move(*link));
  return {std::move(check)};
}

class LinkStack {
 public:
  // Opens the next link, and begins the replay on it. `theirs` are the peer's terms. A failure has no effect.
  Status take(const Caller& caller, StreamSink& sink, LinkKind kind, const Terms& theirs,
              const OpenLink& open) {
    std::unique_ptr<ReplayLog> new_log;
    if (log_ == nullptr && !would_be_plain(kind, theirs))
      new_log = std::make_unique<ReplayLog>(caller.loop, caller.buffers, sink, caller.params.replay_bytes);
    ReplayLog* const log = new_log ? new_log.get() : log_;
    auto link = open_checked(caller.params, log != nullptr ? *log : sink, kind, theirs, open);
    if (!link.ok()) return link.status();
    if (log != nullptr) log->resume(std::move(*link), theirs.accepted);
    if (log_ == nullptr) top_ = new_log ? std::move(new_log) : std::move(*link);
    log_ = log;
    return {};
  }
  void on_link_closed() {
    if (log_ == nullptr) top_.reset();
  }
  void clear() {
    top_.reset();
    log_ = nullptr;
  }

  // Shared memory breaks only when a process dies, so it needs no log unless another link has come before.
  bool would_be_plain(LinkKind kind, const Terms& theirs) const {
    return kind == LinkKind::kShm && log_ == nullptr && !theirs.has(Terms::kResumable);
  }
  bool has_link() const { return log_ != nullptr ? log_->has_link() : top_ != nullptr; }
  Stream& top() const { return *top_; }
  // Null unless the session can be resumed.
  const ReplayLog* log() const { return log_; }

  // As those of the log.
  uint64_t accepted() const { return log_ != nullptr ? log_->accepted() : 0; }
  size_t unacknowledged() const { return log_ != nullptr ? log_->unacknowledged() : 0; }
  bool can_resume_from(uint64_t peer_accepted) const {
    return log_ != nullptr ? log_->can_resume_from(peer_accepted) : peer_accepted == 0;
  }

 private:
  std::unique_ptr<Stream> top_;
  ReplayLog* log_ = nullptr;  // `top_`, if that is a log
};

}  // namespace tether
