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
  Posted send(const SendArguments& arguments) {
    reports_.reserve(std::bit_ceil(reports_.size() + 1));
    const Posted posted = channel_.lend(bytes_of(arguments.header), bytes_in(arguments.iov.front()));
    if (posted != Posted::kBorrowed) return posted;
    reports_.push_back(arguments.report);
    channel_.flush_soon();
    return posted;
  }

  void end() {
    if (reports_.empty()) return;
    if (channel_.has_link()) channel_.link().end_loans();
    for (; reported_ < reports_.size(); ++reported_)
      channel_.resources().completers.send.write_success(reports_[reported_]);
    reports_.clear();
    reported_ = 0;
  }

 private:
  Channel& channel_;
  std::vector<Report> reports_;
  size_t reported_ = 0;  // before the queue ran out of memory
};

}  // namespace tether
