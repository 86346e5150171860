// Learns from the kernel, by userfaultfd, when pages of this process are taken away from their addresses.
//
// Whoever unmaps or discards watched pages is blocked until the monitor's thread has read the event. That may
// be a thread inside free(), so the monitor's thread never allocates, and nothing does under its mutex.
#pragma once

#include <array>
#include <mutex>

#include "base/clock.hpp"
#include "base/fd.hpp"
#include "base/thread.hpp"
#include "memory/mappings.hpp"

namespace tether {

class PageMonitor : boost::noncopyable {
 public:
  struct Watched {
    Mappings parts;  // the pages, cut where one mapping ends and the next begins
    uint64_t since;  // the changes that had been noted before
  };
  enum class Finding {
    kWatched,  // next_change() has every change of theirs that has happened so far
    kUnsure,   // some event has yet to be read
    kLost
  };

  // Why this kernel can drop pages unseen, or null.
  static const char* blind_spot(bool trusts_program_with_guards);
  // The process has one, for as long as anybody uses it, since a mapping can have only one.
  static Result<std::shared_ptr<PageMonitor>> of_process();

  // Nothing if the kernel would not tell of every change to `pages`.
  std::optional<Watched> watch(const PageRange& pages);
  // Only for pages that are pinned, and that no change has overlapped.
  Finding probe(const Mappings& parts) const;
  // The change that follows the first `seen`, which it counts.
  std::optional<PageRange> next_change(uint64_t& seen);
  // Whether `pages` have changed after the first `since` changes, or may be about to.
  bool are_unsettled(const PageRange& pages, uint64_t since);

  // What all the caches of the process hold. Relaxed: it orders nothing.
  std::atomic<size_t> cached_bytes = 0;

 private:
  struct Change {
    PageRange pages;
    Time settled;  // the event of a discard comes before the pages go
  };

  PageMonitor();
  static void stop_and_delete(PageMonitor* monitor);
  Status start();
  void run();
  bool read_event();
  bool is_watched(const PageRange& mapping) const;
  void note(const PageRange& pages, Duration unsettled = {});

  Fd events_;
  Fd stop_;
  std::unique_ptr<std::thread> thread_;
  std::mutex mutex_;  // of the rest
  std::array<Change, 1024> latest_;
  uint64_t changes_ = 0;
};

}  // namespace tether
