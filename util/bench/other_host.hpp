// The connection between the two hosts of a measurement.
//
// The caller sends its command line, so both hosts go through the same cases. In each run, each host lends
// the connection to its rank. A failure ends the program, and the other host learns of it by the hang-up.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "util/bench/case.hpp"
#include "util/bench/channel.hpp"
#include "util/bench/team.hpp"

namespace tether::bench {

class OtherHost {
 public:
  // The caller's rank leads.
  static OtherHost call(const std::string& host, std::uint16_t port);
  static OtherHost await_call(const std::string& host, std::uint16_t port);

  void send_arguments(const std::vector<std::string>& arguments) const;
  [[nodiscard]] std::vector<std::string> receive_arguments(Seconds timeout) const;

  [[nodiscard]] const Channel& channel() const { return channel_; }
  [[nodiscard]] Team team() const;

  // Returns once the other host's rank has succeeded too.
  void finish_run(Seconds timeout) const;

 private:
  OtherHost(Descriptor socket, unsigned rank) : channel_(std::move(socket)), rank_(rank) {}

  template <typename Record>
  Record receive(Seconds timeout) const;

  Channel channel_;
  unsigned rank_;
};

}  // namespace tether::bench
