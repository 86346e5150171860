// The standby thread as a part of the program's process: when it exists, and what it leaves as it was.
#include "harness/standby.hpp"

#include <poll.h>

#include <deque>
#include <filesystem>
#include <fstream>

#include "harness/extension.hpp"
#include "harness/filter.hpp"
#include "harness/host.hpp"

using namespace tether::test;

STANDBY_SUITE(standby);

namespace {

// Long enough for the thread to have taken over, as a rule. No check depends on that.
constexpr useconds_t kTakeOver = 60'000;

// Each is a folder of /proc.
std::vector<std::filesystem::path> other_threads() {
  std::vector<std::filesystem::path> threads;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() != std::to_string(gettid())) threads.push_back(task.path());
  }
  return threads;
}

// A thread that has been joined stays in /proc for a moment.
void await_threads(size_t count, Where where = Where::current()) {
  doze_until([&] { return other_threads().size() == count; }, "a number of threads", where);
}

int64_t sleeps_of(const std::filesystem::path& thread) {
  std::ifstream status(thread / "status");
  std::string word;
  int64_t count = -1;
  while (status >> word && word != "voluntary_ctxt_switches:") continue;
  status >> count;
  check(count >= 0, "/proc does not count the thread's sleeps");
  return count;
}

// Neither this nor peer_status() polls.
uint64_t requests_seen_by(const Endpoint& endpoint) {
  const fi_tether_stats statistics = live_statistics(endpoint.ep());
  return statistics.eager + statistics.rendezvous;
}

}  // namespace

Test(standby, the_setting_decides_whether_there_is_a_thread_and_fi_getinfo_does_not_show_it) {
  const size_t before = other_threads().size();
  const struct {
    const char* setting;
    fi_progress asked;
    size_t threads;
  } cases[] = {{nullptr, FI_PROGRESS_UNSPEC, 1},
               {" Standby", FI_PROGRESS_MANUAL, 1},
               {"AUTO", FI_PROGRESS_UNSPEC, 1},
               {"manual", FI_PROGRESS_UNSPEC, 0},
               {"manual", FI_PROGRESS_AUTO, 1}};
  for (const auto& test : cases) {
    const Case name("%s, with %d asked for", test.setting != nullptr ? test.setting : "unset", test.asked);
    const Variable setting("FI_TETHER_PROGRESS", test.setting);
    Endpoint endpoint({.progress = test.asked});
    check_eq(endpoint.info().domain_attr->data_progress,
             test.asked == FI_PROGRESS_AUTO ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL, "data_progress");
    check_eq(other_threads().size(), before + test.threads, "threads");
    endpoint.close();
    await_threads(before);
  }
}

Test(standby, without_a_thread_it_warns_once_and_works_as_under_manual) {
  on_each_link_apart([] {
    for (const int call : {SCMP_SYS(clone), SCMP_SYS(clone3)}) filter_call(call, SCMP_ACT_ERRNO(EAGAIN));
    StderrCapture capture;
    Pair pair;
    pair.transfer(kLarge, kLarge);
    const std::string log = capture.finish();
    check_eq(lines_with(log, "tether: "), 1, "warnings");
    check_contains(log, "cannot start the progress thread");

    const Domain promised({.progress = FI_PROGRESS_AUTO});
    const Owned<fid_av> av = promised.open_av();
    const Owned<fid_cq> cq = promised.open_cq();
    const Owned<fid_ep> endpoint = promised.open_endpoint();
    check_ok(fi_ep_bind(endpoint.get(), &av->fid, 0), "binding the AV");
    check_ok(fi_ep_bind(endpoint.get(), &cq->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
    check_eq(fi_enable(endpoint.get()), -FI_EAGAIN, "enabling an endpoint with FI_PROGRESS_AUTO");
  });
}

// A process that loses its CPU for a while rightly has its thread take over, so one second of several will
// do.
Test(standby, a_process_that_polls_or_is_idle_wakes_the_thread_at_most_50_times_a_second) {
  on_each_link_apart([] {
    Endpoint endpoint;
    const std::filesystem::path thread = other_threads().at(0);
    for (const bool polls : {true, false}) {
      const auto is_a_quiet_second = [&] {
        const int64_t before = sleeps_of(thread);
        const Stopwatch second;
        while (second.seconds() < 1) polls ? flush(endpoint, endpoint) : void(usleep(100'000));
        return static_cast<double>(sleeps_of(thread) - before) <= 50 * second.seconds();
      };
      int tries = 0;
      while (!is_a_quiet_second()) check(++tries < 20, "the thread wakes too often");
    }
  });
}

Test(standby, a_sleeper_is_woken_though_the_thread_takes_its_event) {
  on_each_link([] {
    Pair pair({.wait_object = FI_WAIT_FD});
    pair.flush();
    pair.receiver.compute();
    pollfd readable{-1, POLLIN, 0};
    check_ok(fi_control(&pair.receiver.cq()->fid, FI_GETWAIT, &readable.fd), "FI_GETWAIT");
    fid* queue = &pair.receiver.cq()->fid;
    for (int round = 0; round < 5; ++round) {
      // An unexpected message writes no completion.
      std::optional<Receive> receive;
      if (round % 2 == 0) receive.emplace(pair.receiver, kSmall);
      while (fi_trywait(pair.receiver.fabric(), &queue, 1) != 0) pair.receiver.poll();
      // The program has not gone to sleep yet, so only the thread can take the message.
      const uint64_t seen = requests_seen_by(pair.receiver);
      Send send(pair.sender, pair.receiver, kSmall, kInjected);
      doze_until([&] { return requests_seen_by(pair.receiver) > seen; }, "the thread");
      usleep(kTakeOver);
      check_eq(poll(&readable, 1, 0), 1, "the descriptor's readiness");
      if (!receive) receive.emplace(pair.receiver, kSmall);
      pair.receiver.poll();
      receive->expect(send);
    }
  });
}

Test(standby, fork_and_system_work_while_the_thread_serves_and_the_child_has_no_thread) {
  on_each_link([] {
    Pair pair(kWithAccess);
    const Region word(pair.receiver, sizeof(uint64_t));
    *static_cast<uint64_t*>(word.buffer.data()) = 0;
    pair.receiver.compute();
    for (uint64_t i = 0; i < unless_emulated(10U, 2); ++i) {
      std::deque<Access> reads;
      for (int j = 0; j < 200; ++j)
        reads.emplace_back(pair.sender, pair.receiver, 8, std::vector{word.all()}, Envelope{.kind = FI_READ});
      Child child([](const Channel&) {
        check_eq(other_threads().size(), 0, "the child's threads");
        Pair own;
        own.sender.compute();
        Send send(own.sender, own.receiver, kSmall, kInjected);
        Receive(own.receiver, kSmall).expect(send);
      });
      run_shell("true");
      child.join();
      for (const Access& read : reads) read.wait();
      check_eq(fetch_and_increment(pair.sender, pair.sender.peer(pair.receiver), word), i, "the word");
    }
  });
}

// On one CPU, a thread runs only if its maker waits for it.
Test(standby, the_thread_has_started_before_the_program_can_fork) {
  Child([](const Channel&) {
    cpu_set_t only{};
    CPU_SET(sched_getcpu(), &only);
    check_ok(sched_setaffinity(0, sizeof only, &only), "sched_setaffinity");
    for (int round = 0; round < 8; ++round) {
      await_threads(0);
      const Endpoint endpoint;
      std::string name;
      std::ifstream(other_threads().at(0) / "comm") >> name;
      check_text(name, "tether");
    }
  }).join();
}

Test(standby, a_process_that_has_closed_all_descriptors_still_exits) {
  Child child([](const Channel&) {
    const Endpoint endpoint;
    usleep(kTakeOver);
    closefrom(STDERR_FILENO + 1);
    std::exit(0);
  });
  child.join();
}

// The program's own clean-up may free the buffers of receives that are still posted.
Test(standby, at_exit_the_thread_ends_before_the_handlers_that_were_there_before_it) {
  Child child([](const Channel&) {
    Endpoint().close();  // An earlier thread has been and gone.
    std::atexit([] {
      await_threads(0);
      _exit(0);
    });
    const Endpoint endpoint;
    usleep(kTakeOver);
    check_eq(other_threads().size(), 1, "threads");
    std::exit(1);
  });
  child.join();
}
