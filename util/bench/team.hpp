// The processes of one run, as one of them sees them.
#pragma once

#include <sched.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "util/bench/channel.hpp"

namespace tether::bench {

// Fits text into a record.
template <std::size_t kSize>
void copy_text(std::array<char, kSize>& field, const std::string& text) {
  std::snprintf(field.data(), field.size(), "%s", text.c_str());
}

struct OtherHostQuit : std::runtime_error {
  OtherHostQuit() : std::runtime_error("the other host gave up; its output says why") {}
};

struct Team {
  unsigned rank = 0;
  std::vector<const Channel*> channels;  // By rank; null at our own.
  std::string ip = "127.0.0.1";          // Where the others reach us.
  bool one_host = true;
  // Pins the calling thread to the first CPU of the run or to the second, by its number.
  std::function<void(std::size_t)> pin_thread = {};

  // The leader sends first and holds the clock.
  [[nodiscard]] bool leads() const { return rank == 0; }

  // In a team of two, the other's rank.
  [[nodiscard]] unsigned partner() const { return 1 - rank; }

  // Gives every rank's record, once all have called. Meanwhile it calls `idle`, since another rank may be
  // waiting for a message that we have injected.
  template <typename Record>
  std::vector<Record> gather(const Record& ours, const std::function<void()>& idle = [] {}) const {
    for (const Channel* channel : channels) {
      if (channel != nullptr) channel->send(ours);
    }
    std::vector<Record> records;
    records.reserve(channels.size());
    for (const Channel* channel : channels) {
      records.push_back(channel != nullptr ? await<Record>(*channel, idle) : ours);
    }
    return records;
  }

 private:
  // On one host the parent holds every channel open, and ends this process if another one dies.
  template <typename Record>
  static Record await(const Channel& channel, const std::function<void()>& idle) {
    while (!channel.ready()) {
      idle();
      sched_yield();
    }
    if (const std::optional<Record> record = channel.receive<Record>()) return *record;
    throw OtherHostQuit();
  }
};

}  // namespace tether::bench
