// The fabrics and domains that this process has open, and what becomes of them when it forks or exits.
#include "api/process.hpp"

#include <list>

#include "api/endpoint.hpp"

namespace tether {
namespace {

// No call holds a lock for this long, unless its thread has been stopped inside.
constexpr std::chrono::seconds kLongestWaitForLock(5);

void warn_of_exit(const char* circumstance) {
  log_warning(
      "the process exits %s, so completed sends that are still on their way may be lost; close the endpoints "
      "first",
      circumstance);
}

struct Unlock {
  void operator()(BiasedLock* mutex) const { mutex->unlock(); }
};

// A domain with all of its workers, and those of their locks that exit has got.
struct ExitingDomain {
  bool is_held_by_this_thread() const {
    return domain->mutex().is_held_by_this_thread() || std::ranges::any_of(workers, [](const auto& worker) {
             return worker->mutex().is_held_by_this_thread();
           });
  }

  bool try_lock(BiasedLock& mutex) {
    if (!mutex.try_lock_until(now() + kLongestWaitForLock)) return false;
    held.emplace_back(&mutex);
    return true;
  }

  Domain* domain;
  std::vector<std::shared_ptr<Worker>> workers;
  std::vector<std::unique_ptr<BiasedLock, Unlock>> held = {};
};

bool lock_domain(ExitingDomain& exiting) { return exiting.try_lock(exiting.domain->mutex()); }

// Until it was locked the domain could still make a worker, so they are listed again.
bool lock_workers(ExitingDomain& exiting) {
  if (const auto lock = Process::instance().lock()) exiting.workers = exiting.domain->workers();
  return std::ranges::all_of(exiting.workers,
                             [&](const auto& worker) { return exiting.try_lock(worker->mutex()); });
}

// A peer may be another endpoint of this process, so all of them take turns.
void wind_down_together(const std::list<ExitingDomain>& domains) {
  for (const Time start = now();; nap_while_closing(start)) {
    bool done = true;
    // None is polled before each has let go of the program's buffers.
    for (const ExitingDomain& exiting : domains) {
      for (Endpoint* endpoint : exiting.domain->endpoints()) done = endpoint->wind_down_for_exit() && done;
    }
    if (done) return;
    for (const ExitingDomain& exiting : domains) {
      for (const auto& worker : exiting.workers) worker->loop().poll_everything();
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
// mutex held, so nothing can be done. Other threads wait for their locks until the end.
void Process::wind_down_for_exit() {
  constexpr const char* kFromHandler = "from a signal handler that has interrupted Tether";
  // A child of vfork or clone has run no fork handler.
  if (owner_.is_another_process() || domain_count_.load(std::memory_order_relaxed) == 0) return;
  if (ControlCall::is_running_in_this_thread()) return warn_of_exit(kFromHandler);
  const ControlCall call;
  const std::scoped_lock exit_lock(exit_mutex_);
  std::list<ExitingDomain> domains;
  {
    const std::scoped_lock lock(mutex_);
    for (Domain* domain : domains_) domains.push_back({domain, domain->workers()});
  }
  if (std::ranges::any_of(domains, &ExitingDomain::is_held_by_this_thread)) return warn_of_exit(kFromHandler);
  // All domains come first: a thread that holds one may be waiting, through an event queue, for another's
  // worker.
  size_t stuck = domains.remove_if(std::not_fn(lock_domain));
  stuck += domains.remove_if(std::not_fn(lock_workers));
  if (stuck > 0) warn_of_exit("while another thread is stuck inside Tether");
  wind_down_together(domains);
  // Other threads run on for a moment, and must answer no peer and fill no buffer.
  for (const ExitingDomain& exiting : domains) std::ranges::for_each(exiting.workers, &Worker::stop);
}

}  // namespace tether
