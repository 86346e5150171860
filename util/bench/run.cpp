// Forks and supervises the ranks. The parent never initialises libfabric, so no run inherits any state.
#include "util/bench/run.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <stdexcept>
#include <tuple>

#include "util/bench/side.hpp"
#include "util/common/system.hpp"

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
    copy_text(report.error, error.what());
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
    if (!report) throw std::runtime_error("one of the processes " + describe_end(status));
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

// Returns the index of the first entry that is ready.
std::size_t wait_for_any(std::span<pollfd> entries, Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  const int timeout = std::max(0, static_cast<int>(left));
  if (check_system(poll(entries.data(), entries.size(), timeout), "poll") == 0) {
    throw std::runtime_error("the run did not finish in time (see --timeout)");
  }
  const auto ready = std::ranges::find_if(entries, [](const pollfd& entry) { return entry.revents != 0; });
  return static_cast<std::size_t>(ready - entries.begin());
}

// Takes the reports as they come, so that the first failure is the one that is told. Gives the first child's
// sample. A hang-up of `other_host`, if there is one, is a failure too.
Sample collect_all(std::deque<Child>& children, const Channel* other_host, Clock::time_point deadline) {
  std::vector<pollfd> entries;
  entries.reserve(children.size() + 1);
  for (const Child& child : children) entries.push_back({child.fd(), POLLIN, 0});
  if (other_host != nullptr) entries.push_back({other_host->fd(), POLLRDHUP, 0});
  Sample sample{};
  for (std::size_t left = children.size(); left > 0; --left) {
    const std::size_t index = wait_for_any(entries, deadline);
    if (index == children.size()) throw OtherHostQuit();
    const Sample reported = children[index].collect();
    if (index == 0) sample = reported;
    entries[index].fd = -1;
  }
  return sample;
}

// Joins every two ranks by a channel, which `channels` keeps.
std::vector<Team> teams_on_this_host(unsigned ranks, std::deque<std::pair<Channel, Channel>>& channels) {
  std::vector<Team> teams(ranks);
  for (unsigned rank = 0; rank < ranks; ++rank) {
    teams[rank].rank = rank;
    teams[rank].channels.resize(ranks);
    for (unsigned earlier = 0; earlier < rank; ++earlier) {
      const auto& ends = channels.emplace_back(Channel::make_pair());
      teams[rank].channels[earlier] = &ends.first;
      teams[earlier].channels[rank] = &ends.second;
    }
  }
  return teams;
}

// A crowd and a load of idle peers both need more descriptors than the usual soft limit.
void allow_all_descriptors() {
  rlimit limit{};
  check_system(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  limit.rlim_cur = limit.rlim_max;
  check_system(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

}  // namespace

Runner::Runner(const Options& options, const OtherHost* other_host)
    : options_(options), other_host_(other_host), pair_(cpus_.choose(options.cpus)) {
  allow_all_descriptors();
}

Sample Runner::run(const Case& subject) const {
  if (other_host_ == nullptr) {
    std::deque<std::pair<Channel, Channel>> channels;
    return run_ranks(subject, teams_on_this_host(subject.ranks, channels));
  }
  const Team team = other_host_->team();
  const Sample sample = run_ranks(subject, {team});
  other_host_->finish_run(options_.timeout);
  return sample;
}

Sample Runner::run_ranks(const Case& subject, const std::vector<Team>& teams) const {
  // The warm-up and the timed batch each take about `time` at most, and trying variants a few times that.
  const auto allowed = std::chrono::ceil<Clock::duration>(8 * options_.length.time + options_.timeout);
  std::fflush(nullptr);  // Or a child that calls exit would write it again.
  std::deque<Child> children;
  for (const Team& team : teams) {
    children.emplace_back([&] {
      Team pinned = team;
      pinned.pin_thread = [this](std::size_t number) { cpus_.pin(pair_[number % pair_.size()]); };
      pinned.pin_thread(team.rank);
      return run_side(subject, pinned, options_.length);
    });
  }
  return collect_all(children, other_host_ != nullptr ? &other_host_->channel() : nullptr,
                     Clock::now() + allowed);
}

}  // namespace tether::bench
