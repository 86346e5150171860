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
  // `settings` is what a caller is told in exchange for its own.
  explicit Echo(const Place& place = {}, std::string settings = {});

  const Station& station() const { return station_; }
  // Answers what has come. True if there was anything.
  bool serve();
  // Each is empty or false until the caller has got that far.
  const std::string& link() const { return link_; }
  const std::optional<std::string>& settings_of_caller() const { return settings_of_caller_; }
  bool is_finished() const { return is_finished_; }

 private:
  std::vector<std::byte> buffer_;
  std::string settings_;
  Station station_;
  std::string link_;
  std::optional<std::string> settings_of_caller_;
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
  // Gives the echo's settings, or nothing if it is too old to tell them.
  std::optional<std::string> swap_settings(const std::string& own);
  // Repeats a message for about `length`, checks each answer, and gives the median time one way, in seconds.
  double bounce(size_t size, std::chrono::milliseconds length);
  void finish();

  static constexpr size_t kLongest = 1 << 20;

 private:
  fi_cq_tagged_entry ask(size_t size, std::uint64_t tag);
  void exchange(size_t size, std::uint64_t tag);

  std::vector<std::byte> sent_;
  std::vector<std::byte> received_;
  Station station_;
  std::function<void()> meanwhile_;
};

}  // namespace tether::doctor
