// Chooses between copy and GET for one sender, on a lane whose reads cost the receiver a copy too.
//
// The receiver asks for a copy, since both sides then work at once. If the next piece is late, it reads the
// rest. The sender's silence counts on across messages, so one that computes is waited for only once.
#pragma once

#include "proto/rendezvous/transfer.hpp"

namespace tether {

class CopyWatch {
 public:
  // `copies` await their pieces. `on_late` says that the optional ones should be read instead.
  CopyWatch(EventLoop& loop, TxDescriptors& copies, Callback<> on_late)
      : loop_(loop), copies_(copies), on_late_(on_late) {}

  void on_optional_cts() { loop_.soon(watch_); }
  // Also for one that is no longer wanted.
  void on_piece() { quiet_since_.reset(); }

 private:
  // For the next piece, with `length` bytes to go. A sender that polls answers far sooner, and the wait is a
  // small part of what reading them takes.
  static Duration patience(uint64_t length) { return std::chrono::microseconds(50) + Duration(length / 32); }

  void watch() {
    uint64_t left = 0;
    for (const TxDescriptor& copy : copies_) left += copy.is_optional ? copy.read.length - copy.landed : 0;
    if (left == 0) return;
    const Time time = now();
    if (!quiet_since_) quiet_since_ = time;
    time - *quiet_since_ < patience(left) ? loop_.soon(watch_) : on_late_();
  }

  EventLoop& loop_;
  TxDescriptors& copies_;
  Callback<> on_late_;
  std::optional<Time> quiet_since_;  // the first look after its latest piece
  Task watch_{Callback<>::to<&CopyWatch::watch>(this)};
};

}  // namespace tether
