// Learns from the kernel, by userfaultfd, when pages of this process are taken away from their addresses.
#include "memory/page_monitor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <system_error>

#include "memory/userfaultfd.hpp"

namespace tether {
namespace {

// From the event of a discard until its pages are taken to be gone.
constexpr Duration kDiscardTime = std::chrono::milliseconds(250);
constexpr int kInstallGuard = 102;  // MADV_GUARD_INSTALL, since Linux 6.13

// Never destroyed, like all that exit handlers may use. A forked child starts afresh.
struct SharedMonitor {
  static SharedMonitor& instance() {
    static auto* const only = [] {
      pthread_atfork(nullptr, nullptr, [] {
        std::construct_at(&instance().mutex);
        instance().monitor.reset();
      });
      return new SharedMonitor;
    }();
    return *only;
  }

  std::mutex mutex;
  std::weak_ptr<PageMonitor> monitor;
};

uffdio_range range_of(const PageRange& pages) { return {pages.start, pages.size()}; }

}  // namespace

const char* PageMonitor::blind_spot(bool trusts_program_with_guards) {
  utsname system{};
  std::pair<int, int> release;
  if (uname(&system) != 0 || std::sscanf(system.release, "%d.%d", &release.first, &release.second) != 2 ||
      release < std::pair(5, 15))
    return "before Linux 5.15, the kernel may tell of an unmapping too late";
  if (!trusts_program_with_guards && madvise(nullptr, 0, kInstallGuard) == 0)
    return "this kernel drops pages unseen for MADV_GUARD_INSTALL; if the program never uses that on a "
           "buffer, set FI_TETHER_MR_CACHE=1G";
  return nullptr;
}

Result<std::shared_ptr<PageMonitor>> PageMonitor::of_process() {
  SharedMonitor& shared = SharedMonitor::instance();
  const std::scoped_lock lock(shared.mutex);
  if (auto monitor = shared.monitor.lock()) return monitor;
  std::shared_ptr<PageMonitor> monitor(new PageMonitor, stop_and_delete);
  if (const Status status = monitor->start(); !status.ok()) return status;
  shared.monitor = monitor;
  return monitor;
}

PageMonitor::PageMonitor() = default;

Status PageMonitor::start() try {
  events_ = Fd(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
  uffdio_api api{UFFD_API,
                 UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                     UFFD_FEATURE_EVENT_REMAP,
                 0};
  if (!events_.valid() || ioctl(events_.get(), UFFDIO_API, &api) != 0) return Status::from_errno();
  stop_ = Fd(eventfd(0, EFD_CLOEXEC));
  if (!stop_.valid()) return Status::from_errno();
  thread_ = start_thread("tether-pages", Callback<>::to<&PageMonitor::run>(this));
  return {};
} catch (const std::system_error& error) {
  return Status(error.code().value());
}

// If the program has closed the descriptors, nothing can wake the thread, and it keeps the monitor.
void PageMonitor::stop_and_delete(PageMonitor* monitor) {
  const NoCancellation no_cancellation;
  if (monitor->thread_) {
    if (eventfd_write(monitor->stop_.get(), 1) != 0) return;
    monitor->thread_->join();
  }
  delete monitor;
}

void PageMonitor::run() {
  std::array<pollfd, 2> both{{{events_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  while (both[1].revents == 0) {
    if (poll(both.data(), both.size(), -1) > 0 && !read_event()) return;
  }
  // A thread that ends discards its stack, and nobody would read that event. Closing ends all watching, and
  // this way of closing takes no lock.
  dup3(stop_.get(), events_.get(), O_CLOEXEC);
}

// The read releases the caller, who may use the address again at once. So the change is noted under the same
// hold.
bool PageMonitor::read_event() {
  const std::scoped_lock lock(mutex_);
  uffd_msg message{};
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): this descriptor never blocks.
  if (read(events_.get(), &message, sizeof message) != sizeof message) return errno == EAGAIN;
  if (message.event == UFFD_EVENT_REMAP) {
    note({message.arg.remap.from, message.arg.remap.from + message.arg.remap.len});
  } else {
    note({message.arg.remove.start, message.arg.remove.end},
         message.event == UFFD_EVENT_REMOVE ? kDiscardTime : Duration());
  }
  return true;
}

void PageMonitor::note(const PageRange& pages, Duration unsettled) {
  latest_[changes_++ % latest_.size()] = {pages, now() + unsettled};
}

// That call does nothing to anonymous memory, and gives ENOENT unless the memory is watched.
bool PageMonitor::is_watched(const PageRange& mapping) const {
  uffdio_continue request{range_of(mapping), UFFDIO_CONTINUE_MODE_DONTWAKE, 0};
  return ioctl(events_.get(), UFFDIO_CONTINUE, &request) != 0 && errno == EINVAL;
}

// It watches whole mappings, since watching a part would split one, and the program's mremap would then fail.
// The mode raises no fault, because no page is ever protected.
std::optional<PageMonitor::Watched> PageMonitor::watch(const PageRange& pages) {
  const Mappings mappings = anonymous_mappings_of(pages);
  if (mappings.empty()) return std::nullopt;
  Watched watched{};
  PageRange whole = pages;
  for (const PageRange& mapping : mappings) {
    whole = {std::min(whole.start, mapping.start), mapping.end};
    // It may have taken the place of a watched one unseen, as shmat can. From here on no probe would show
    // that.
    const bool is_new = !is_watched(mapping);
    const std::scoped_lock lock(mutex_);
    if (is_new) note(mapping);
    watched.since = changes_;
  }
  uffdio_register request{range_of(whole), UFFDIO_REGISTER_MODE_WP, 0};
  if (ioctl(events_.get(), UFFDIO_REGISTER, &request) != 0) return std::nullopt;
  // Until now, a mapping of another kind could take their place with no event.
  for (const PageRange& mapping : anonymous_mappings_of(pages))
    watched.parts.push_back({std::max(mapping.start, pages.start), std::min(mapping.end, pages.end)});
  return watched.parts.empty() ? std::nullopt : std::optional(watched);
}

// The call stops at the first page that is there, so it takes the same time at any size.
PageMonitor::Finding PageMonitor::probe(const Mappings& parts) const {
  for (const PageRange& part : parts) {
    uffdio_zeropage request{range_of(part), UFFDIO_ZEROPAGE_MODE_DONTWAKE, 0};
    if (ioctl(events_.get(), UFFDIO_ZEROPAGE, &request) == 0 || request.zeropage > 0) return Finding::kLost;
    if (errno != EEXIST) return errno == EAGAIN ? Finding::kUnsure : Finding::kLost;
  }
  return Finding::kWatched;
}

std::optional<PageRange> PageMonitor::next_change(uint64_t& seen) {
  const std::scoped_lock lock(mutex_);
  if (seen == changes_) return std::nullopt;
  if (changes_ - seen <= latest_.size()) return latest_[seen++ % latest_.size()].pages;
  seen = changes_;
  return PageRange{0, UINT64_MAX};
}

bool PageMonitor::are_unsettled(const PageRange& pages, uint64_t since) {
  const std::scoped_lock lock(mutex_);
  const Time time = now();
  const uint64_t forgotten = changes_ - std::min<uint64_t>(changes_, latest_.size());
  if (forgotten > since ||
      (forgotten > 0 && latest_[forgotten % latest_.size()].settled + kDiscardTime > time))
    return true;
  for (uint64_t index = forgotten; index < changes_; ++index) {
    const Change& change = latest_[index % latest_.size()];
    if (change.pages.overlaps(pages) && (index >= since || change.settled > time)) return true;
  }
  return false;
}

}  // namespace tether
