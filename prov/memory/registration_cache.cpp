// The registrations of the program's plain buffers with one device.
#include "memory/registration_cache.hpp"

#include <sys/resource.h>

#include "base/log.hpp"

namespace tether {

constexpr size_t kUsualCacheBound = size_t{1} << 30;
// Of entries, and of candidates.
constexpr size_t kMostCachedBuffers = 4096;
constexpr uint32_t kMostSetbacks = 5;

// The other half of what may be locked is for the queues, the regions and the transfers under way.
RegistrationCache::RegistrationCache(std::optional<size_t> wanted, const char* obstacle) {
  rlimit lockable{};
  getrlimit(RLIMIT_MEMLOCK, &lockable);
  bound_ = std::min<size_t>(wanted.value_or(kUsualCacheBound), lockable.rlim_cur / 2);
  if (bound_ == 0) obstacle = wanted == 0 ? "FI_TETHER_MR_CACHE is 0" : "`ulimit -l` is 0";
  if (obstacle == nullptr) obstacle = PageMonitor::blind_spot(wanted.has_value());
  if (obstacle == nullptr) return;
  bound_ = 0;
  obstacle_ = obstacle;
}

bool RegistrationCache::start_monitor() {
  if (monitor_ || bound_ == 0) return bound_ != 0;
  auto monitor = PageMonitor::of_process();
  if (monitor.ok()) {
    monitor_ = *monitor;
    return true;
  }
  bound_ = 0;
  obstacle_ =
      std::string("userfaultfd cannot be used (") + monitor.status().text() + "), as in many containers";
  log_info("the registration cache is off: %s", obstacle_.c_str());
  return false;
}

std::string RegistrationCache::explain() {
  const std::scoped_lock lock(mutex_);
  if (!start_monitor()) return "off: " + obstacle_;
  return "on: userfaultfd watches its pages, and it holds up to " + std::to_string(bound_ >> 10) + " KiB";
}

// The changes are read before the probe, which must not touch a stranger's mapping; and after it, since only
// the probe shows that none is still on its way.
RegistrationCache::Registration RegistrationCache::find(Bytes memory) {
  const PageRange pages = PageRange::around(memory);
  const std::scoped_lock lock(mutex_);
  drop_changed();
  auto entry = holder_of(pages);
  if (entry == entries_.end()) return nullptr;
  const PageMonitor::Finding finding = monitor_->probe(entry->second.parts);
  if (finding == PageMonitor::Finding::kLost) drop(entry);
  if (finding != PageMonitor::Finding::kWatched) return nullptr;
  drop_changed();
  entry = holder_of(pages);
  if (entry == entries_.end()) return nullptr;
  entry->second.was_hit = true;
  by_use_.splice(by_use_.end(), by_use_, by_use_.iterator_to(entry->second));
  return entry->second.registration;
}

RegistrationCache::Entries::iterator RegistrationCache::holder_of(const PageRange& pages) {
  const auto later = entries_.upper_bound(pages.start);
  return later != entries_.begin() && std::prev(later)->second.pages.contains(pages) ? std::prev(later)
                                                                                     : entries_.end();
}

void RegistrationCache::drop_changed() {
  if (!monitor_) return;
  while (const auto changed = monitor_->next_change(changes_seen_)) {
    for (auto later = entries_.lower_bound(changed->end);
         later != entries_.begin() && std::prev(later)->second.pages.overlaps(*changed);)
      drop(std::prev(later));
  }
}

// A buffer is worth keeping once its copies have cost as much as registering it would, and four times that
// for each setback. Uses count only while they are so close that it would not have been evicted between them.
bool RegistrationCache::note_miss(Bytes memory) {
  const PageRange pages = PageRange::around(memory);
  const std::scoped_lock lock(mutex_);
  if (pages.size() > bound_) return false;
  if (candidates_.size() == kMostCachedBuffers && !candidates_.contains(pages.start)) candidates_.clear();
  Candidate& candidate = candidates_[pages.start];
  missed_ += pages.size();
  if (missed_ - std::exchange(candidate.last_seen, missed_) > bound_) candidate.copied = 0;
  candidate.copied += memory.size();
  return candidate.copied > kCopiedForOneRegistration << 2 * candidate.setbacks;
}

void RegistrationCache::note_outcome(const PageRange& pages, bool has_repaid) {
  const auto found = candidates_.find(pages.start);
  if (found == candidates_.end()) return;
  found->second.copied = 0;
  found->second.setbacks = has_repaid ? 0 : std::min(found->second.setbacks + 1, kMostSetbacks);
}

// Other workers go on while it watches and registers.
RegistrationCache::Registration RegistrationCache::add(Bytes memory, const Register& make) {
  const PageRange pages = PageRange::around(memory);
  std::unique_lock lock(mutex_);
  if (pages.size() > bound_ || !start_monitor() || !make_room(pages.size())) return nullptr;
  lock.unlock();
  const auto watched = monitor_->watch(pages);
  Registration registration = watched ? make(pages.bytes()) : nullptr;
  lock.lock();
  if (!watched || !registration || !keep(pages, *watched, registration)) note_outcome(pages, false);
  return registration;
}

bool RegistrationCache::make_room(size_t bytes) {
  const auto has_room = [&] {
    return entries_.size() < kMostCachedBuffers &&
           monitor_->cached_bytes.load(std::memory_order_relaxed) + bytes <= bound_;
  };
  drop_changed();
  while (!has_room() && !by_use_.empty()) drop(entries_.find(by_use_.front().pages.start));
  return has_room();
}

bool RegistrationCache::keep(const PageRange& pages, const PageMonitor::Watched& watched,
                             const Registration& registration) {
  if (!make_room(pages.size()) || monitor_->are_unsettled(pages, watched.since)) return false;
  for (auto holder = holder_of(pages); holder != entries_.end(); holder = holder_of(pages)) drop(holder);
  for (auto next = entries_.lower_bound(pages.start);
       next != entries_.end() && pages.contains(next->second.pages);)
    next = drop(next);
  const auto entry = entries_.emplace(pages.start, Entry{pages, watched.parts, registration}).first;
  by_use_.push_back(entry->second);
  // Another cache may have taken the room meanwhile.
  if (monitor_->cached_bytes.fetch_add(pages.size(), std::memory_order_relaxed) + pages.size() > bound_)
    drop(entry);
  return true;
}

RegistrationCache::Entries::iterator RegistrationCache::drop(Entries::iterator entry) {
  note_outcome(entry->second.pages, entry->second.was_hit);
  monitor_->cached_bytes.fetch_sub(entry->second.pages.size(), std::memory_order_relaxed);
  return entries_.erase(entry);
}

void RegistrationCache::tidy() {
  const std::scoped_lock lock(mutex_);
  drop_changed();
}

bool RegistrationCache::clear() {
  const std::scoped_lock lock(mutex_);
  const bool held_any = !entries_.empty();
  while (!entries_.empty()) drop(entries_.begin());
  return held_any;
}

}  // namespace tether
