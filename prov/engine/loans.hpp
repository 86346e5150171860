// Eager messages that are sent, and whose buffers the link uses until the next poll. They complete then.
#pragma once

#include <bit>

#include "engine/channel.hpp"

namespace tether {

class Loans {
 public:
  explicit Loans(Channel& channel) : channel_(channel) {}

  // Only a caller that awaits a completion leaves its buffer alone until then.
  // A short copy costs less than the acks that would spare it.
  bool should_lend(const SendArguments& arguments) const {
    return !arguments.inject && arguments.report.on_success && arguments.iov.size() == 1 &&
           arguments.length > channel_.link().limits().eager_max / 8;
  }

  // After kBorrowed, it is for end() to report the message.
  Posted send(const SendArguments& arguments, Reservation& room) {
    loans_.reserve(std::bit_ceil(loans_.size() + 1));
    const Posted posted = channel_.lend(bytes_of(arguments.header), bytes_in(arguments.iov.front()));
    if (posted != Posted::kBorrowed) return posted;
    loans_.push_back({arguments.report, std::move(room)});
    channel_.flush_soon();
    return posted;
  }

  void end() {
    if (loans_.empty()) return;
    if (channel_.has_link()) channel_.link().end_loans();
    for (const Loan& loan : loans_) channel_.resources().completers.send.write_success(loan.report);
    loans_.clear();
  }

 private:
  struct Loan {
    Report report;
    Reservation room;
  };
  Channel& channel_;
  std::vector<Loan> loans_;
};

}  // namespace tether
