// The trial of a link: one station sends messages, and the other sends each of them back.
#pragma once

#include <chrono>
#include <functional>

#include "util/doctor/station.hpp"

namespace tether::doctor {

// For each message, and for Tether's own attempts to reach the peer.
inline constexpr std::chrono::seconds kPatience(5);

class Echo {
 public:
  explicit Echo(const Place& place = {});

  const Station& station() const { return station_; }
  // Answers what has come. True if there was anything.
  bool serve();
  // Each is empty or false until the caller has got that far.
  const std::string& link() const { return link_; }
  bool is_finished() const { return is_finished_; }

 private:
  std::vector<std::byte> buffer_;
  Station station_;
  std::string link_;
  bool is_receiving_ = false;
  bool is_finished_ = false;
};

class Trial {
 public:
  // `meanwhile` is called between polls.
  explicit Trial(const Place& place, std::function<void()> meanwhile = [] {});

  const Station& station() const { return station_; }
  // Gives the link, and why it was chosen.
  std::string greet(const void* echo_name);
  // Repeats a message for about `length`, checks each answer, and gives the median time one way, in seconds.
  double bounce(size_t size, std::chrono::milliseconds length);
  void finish();

  static constexpr size_t kLongest = 1 << 20;

 private:
  void exchange(size_t size, std::uint64_t tag);

  std::vector<std::byte> sent_;
  std::vector<std::byte> received_;
  Station station_;
  std::function<void()> meanwhile_;
};

}  // namespace tether::doctor
