// Forks and supervises the two sides. The parent never initialises libfabric, so no run inherits any state.
#include "util/bench/run.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <tuple>

#include "util/bench/system.hpp"

namespace tether::bench {
namespace {

using Clock = std::chrono::steady_clock;

// How long a provider's SIGTERM handler may take. That of shm removes its files from /dev/shm.
constexpr std::chrono::milliseconds kGrace{1000};

struct Report {
  Sample sample;
  std::array<char, 512> error;  // Empty on success.
};

Report report_on(const std::function<Sample()>& work) {
  Report report{};
  try {
    report.sample = work();
  } catch (const std::exception& error) {
    std::snprintf(report.error.data(), report.error.size(), "%s", error.what());
  }
  return report;
}

// A process that does some work, reports on it and exits.
class Child {
 public:
  explicit Child(const std::function<Sample()>& work) : Child(work, Channel::make_pair()) {}
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    if (pid_ == 0) return;
    kill(pid_, SIGTERM);
    std::ignore = reports_.ready(kGrace);
    kill(pid_, SIGKILL);
    reap();
  }

  [[nodiscard]] int fd() const { return reports_.fd(); }

  // Call when `fd` is readable.
  Sample collect() {
    const std::optional<Report> report = reports_.receive<Report>();
    const int status = reap();
    if (!report) throw std::runtime_error("one of the two processes " + describe_end(status));
    if (report->error.front() != '\0') throw std::runtime_error(report->error.data());
    return report->sample;
  }

 private:
  Child(const std::function<Sample()>& work, std::pair<Channel, Channel> ends)
      : reports_(std::move(ends.first)) {
    const pid_t parent = getpid();
    pid_ = check_system(fork(), "fork");
    if (pid_ == 0) serve(work, ends.second, parent);
  }

  [[noreturn]] static void serve(const std::function<Sample()>& work, const Channel& reports, pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent) reports.send(report_on(work));
    _exit(EXIT_SUCCESS);
  }

  int reap() {
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }

  static std::string describe_end(int status) {
    if (WIFSIGNALED(status)) return std::string("died: ") + strsignal(WTERMSIG(status));
    return "exited early with status " + std::to_string(WEXITSTATUS(status));
  }

  Channel reports_;
  pid_t pid_ = 0;
};

void wait_for_any(std::span<pollfd> entries, Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  const int timeout = std::max(0, static_cast<int>(left));
  if (check_system(poll(entries.data(), entries.size(), timeout), "poll") == 0) {
    throw std::runtime_error("the run did not finish in time (see --timeout)");
  }
}

// Takes the reports as they come, so that the first failure is the one that is told. Gives the first child's
// sample.
Sample collect_both(std::array<Child*, 2> children, Clock::time_point deadline) {
  std::array<pollfd, 2> entries{{{children[0]->fd(), POLLIN, 0}, {children[1]->fd(), POLLIN, 0}}};
  Sample sample{};
  while (entries[0].fd >= 0 || entries[1].fd >= 0) {
    wait_for_any(entries, deadline);
    const std::size_t index = entries[0].revents != 0 ? 0 : 1;
    const Sample reported = children[index]->collect();
    if (index == 0) sample = reported;
    entries[index].fd = -1;
  }
  return sample;
}

}  // namespace

Sample run_once(const Case& subject, const Options& options, const Cpus& cpus, CpuPair pair) {
  // The warm-up and the timed batch each take about `time` at most.
  const auto allowed = std::chrono::ceil<Clock::duration>(2 * options.time + options.timeout);
  const auto play = [&](Role role, unsigned cpu, const Channel& partner) {
    cpus.pin(cpu);
    return run_side(subject, role, options.time, partner);
  };
  const auto ends = Channel::make_pair();
  std::fflush(stdout);  // Or a child that calls exit would print it again.
  Child leader([&] { return play(Role::kLeader, pair[0], ends.first); });
  Child follower([&] { return play(Role::kFollower, pair[1], ends.second); });
  return collect_both({&leader, &follower}, Clock::now() + allowed);
}

}  // namespace tether::bench
