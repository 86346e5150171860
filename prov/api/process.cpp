// The fabrics and domains that this process has open, and what becomes of them when it forks or exits.
#include "api/process.hpp"

#include "api/endpoint.hpp"

namespace tether {
namespace {

// No call holds a domain's lock for this long, unless its thread has been stopped inside.
constexpr std::chrono::seconds kLongestWaitForLock(5);

void warn_of_exit(const char* circumstance) {
  log_warning(
      "the process exits %s, so completed sends that are still on their way may be lost; close the endpoints "
      "first",
      circumstance);
}

struct Unlock {
  void operator()(Domain* domain) const { domain->mutex().unlock(); }
};
using LockedDomain = std::unique_ptr<Domain, Unlock>;

// A peer may be another endpoint of this process, so all of them take turns.
void wind_down_together(const std::vector<LockedDomain>& domains) {
  for (const Time start = now();; nap_while_closing(start)) {
    bool done = true;
    // None is polled before each has let go of the program's buffers.
    for (const LockedDomain& domain : domains) {
      for (Endpoint* endpoint : domain->members()) done = endpoint->wind_down_for_exit() && done;
    }
    if (done) return;
    for (const LockedDomain& domain : domains) {
      for (EventLoop* loop : domain->endpoints().loops()) loop->poll_everything();
    }
  }
}

}  // namespace

Process& Process::instance() {
  static auto* const process = new Process;
  return *process;
}

Process::Process() {
  pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                 [] { instance().adopt_in_child(); });
}

void Process::adopt_in_child() {
  owner_ = {};
  std::construct_at(&exit_mutex_);
  fabrics_.clear();
  std::erase_if(domains_, [](Domain* domain) { return !domain->adopt_in_child(); });
  domain_count_.store(domains_.size(), std::memory_order_relaxed);
  mutex_.unlock();
}

void Process::add(Fabric& fabric) {
  const std::scoped_lock lock(mutex_);
  fabrics_.push_back(&fabric);
}

void Process::remove(Fabric& fabric) {
  const std::scoped_lock lock(mutex_);
  std::erase(fabrics_, &fabric);
}

void Process::add(Domain& domain) {
  const std::scoped_lock lock(mutex_);
  domains_.push_back(&domain);
  domain_count_.store(domains_.size(), std::memory_order_relaxed);
}

void Process::remove(Domain& domain) {
  const std::scoped_lock exit_lock(exit_mutex_);
  const std::scoped_lock lock(mutex_);
  std::erase(domains_, &domain);
  domain_count_.store(domains_.size(), std::memory_order_relaxed);
}

std::optional<Process::Opened> Process::first_opened(Opened wanted) {
  const auto agrees = [](const auto* asked, const auto* opened) {
    return asked == nullptr || asked == opened;
  };
  const std::scoped_lock lock(mutex_);
  const auto domain = std::ranges::find_if(domains_, [&](const Domain* opened) {
    return agrees(wanted.domain, opened) && agrees(wanted.fabric, &opened->fabric());
  });
  // A program may use the two together, so the fabric is that domain's.
  if (domain != domains_.end()) return Opened{&(*domain)->fabric(), *domain};
  if (wanted.domain != nullptr) return std::nullopt;
  const auto fabric =
      std::ranges::find_if(fabrics_, [&](const Fabric* opened) { return agrees(wanted.fabric, opened); });
  if (fabric != fabrics_.end()) return Opened{*fabric, nullptr};
  return wanted.fabric == nullptr ? std::optional(wanted) : std::nullopt;
}

// A signal handler may call exit. If it has interrupted the provider, any state may be half changed and any
// mutex held, so nothing can be done. Other threads wait for their domain's lock until the end.
void Process::wind_down_for_exit() {
  constexpr const char* kFromHandler = "from a signal handler that has interrupted Tether";
  // A child of vfork or clone has run no fork handler.
  if (owner_.is_another_process() || domain_count_.load(std::memory_order_relaxed) == 0) return;
  if (ControlCall::is_running_in_this_thread()) return warn_of_exit(kFromHandler);
  const ControlCall call;
  const std::scoped_lock exit_lock(exit_mutex_);
  std::vector<Domain*> domains;
  if (const std::scoped_lock lock(mutex_); !domains_.empty()) domains = domains_;
  if (std::ranges::any_of(domains, [](Domain* domain) { return domain->mutex().is_held_by_this_thread(); }))
    return warn_of_exit(kFromHandler);
  std::vector<LockedDomain> locked;
  locked.reserve(domains.size());
  for (Domain* domain : domains) {
    if (domain->mutex().try_lock_until(now() + kLongestWaitForLock)) {
      locked.emplace_back(domain);
    } else {
      warn_of_exit("while another thread is stuck inside Tether");
    }
  }
  wind_down_together(locked);
  // Other threads run on for a moment, and must answer no peer and fill no buffer.
  for (const LockedDomain& domain : locked)
    std::ranges::for_each(domain->members(), &Endpoint::leave_waiters);
}

}  // namespace tether
