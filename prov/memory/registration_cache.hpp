// The registrations of the program's plain buffers with one device. Each is kept for as long as the kernel is
// sure to say when its pages go; what cannot be watched is not kept.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "base/list.hpp"
#include "memory/page_monitor.hpp"

namespace tether {

// Registering a buffer costs about as much as copying this much.
inline constexpr size_t kCopiedForOneRegistration = 1 << 20;

// All the workers of its domain share it.
class RegistrationCache : boost::noncopyable {
 public:
  using Registration = std::shared_ptr<void>;
  using Register = std::function<Registration(Bytes)>;

  // `wanted` is the bound that the user has set, if any. With an `obstacle` it is off for that reason.
  explicit RegistrationCache(std::optional<size_t> wanted, const char* obstacle = nullptr);
  ~RegistrationCache() { clear(); }

  // Null unless one holds the pages that are at `memory` now.
  Registration find(Bytes memory);
  // Counts a miss, and says whether keeping `memory` is now likely to repay its cost.
  bool note_miss(Bytes memory);
  // Null if `memory` cannot be watched or has no room, or if `make` gives null. What it gives is good for one
  // transfer even if it could not be kept.
  Registration add(Bytes memory, const Register& make);

  // Lets go of pages that the program has unmapped.
  void tidy();
  // For those who call that now and then. When the last has left it is emptied, so other devices get its
  // room.
  void join() { ++users_; }
  void leave() {
    if (--users_ == 0) clear();
  }
  // False if it held nothing.
  bool clear();
  // Whether it is on, and why.
  std::string explain();

 private:
  struct Entry {
    PageRange pages;
    Mappings parts;
    Registration registration;
    bool was_hit = false;
    ListHook hook = {};
  };
  // By their start. None contains another, so their ends are in order too.
  using Entries = std::map<uint64_t, Entry>;

  // A buffer that has missed.
  struct Candidate {
    uint64_t last_seen = 0;  // as `missed_`
    uint64_t copied = 0;
    uint32_t setbacks = 0;  // registrations in a row that were in vain
  };

  bool start_monitor();
  void drop_changed();
  Entries::iterator holder_of(const PageRange& pages);
  bool make_room(size_t bytes);
  bool keep(const PageRange& pages, const PageMonitor::Watched& watched, const Registration& registration);
  Entries::iterator drop(Entries::iterator entry);
  void note_outcome(const PageRange& pages, bool has_repaid);

  std::atomic<size_t> users_ = 0;
  std::mutex mutex_;  // of the rest
  size_t bound_;      // of all the caches of the process together; 0 if it is off
  std::string obstacle_;
  std::shared_ptr<PageMonitor> monitor_;  // from the first add() on
  uint64_t changes_seen_ = 0;
  Entries entries_;
  List<Entry, &Entry::hook> by_use_;  // the least recent first
  std::unordered_map<uint64_t, Candidate> candidates_;
  uint64_t missed_ = 0;  // bytes
};

}  // namespace tether
