// Signals and cancellation in threads that wait inside the provider.
#include <pthread.h>
#include <rdma/fi_tagged.h>
#include <sys/mman.h>

#include <csignal>
#include <functional>
#include <thread>

#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(signals);

namespace {

constexpr fi_wait_obj kBlockingWaitObjects[] = {FI_WAIT_FD, FI_WAIT_UNSPEC, FI_WAIT_YIELD};

// Sequentially consistent, as are the other atomics of this file.
std::atomic<int> signals_handled = 0;

void handle_sigusr1(int flags) {
  struct sigaction action{};
  action.sa_handler = [](int) { ++signals_handled; };
  action.sa_flags = flags;
  check_ok(sigaction(SIGUSR1, &action, nullptr), "sigaction");
}

// Something of each kind to wait on for ever.
struct Waitables {
  explicit Waitables(fi_wait_obj wait_object)
      : pair({.threading = FI_THREAD_SAFE, .wait_object = wait_object, .counters = FI_RECV}),
        other({.wait_object = wait_object}) {
    pair.flush();
  }

  [[nodiscard]] ssize_t read_cq() const {
    fi_cq_tagged_entry entry{};
    return fi_cq_sread(pair.receiver.cq(), &entry, 1, nullptr, -1);
  }
  [[nodiscard]] ssize_t read_eq() const {
    uint32_t type = 0;
    fi_eq_entry entry{};
    return fi_eq_sread(eq.get(), &type, &entry, sizeof entry, -1, 0);
  }
  [[nodiscard]] ssize_t await_count() const { return fi_cntr_wait(pair.receiver.counter(FI_RECV), 2, -1); }

  Pair pair;
  Domain other;
  Owned<fid_eq> eq = other.open_eq();
};

struct Wait {
  const char* name;
  ssize_t (Waitables::*call)() const;
};

constexpr Wait kReadCq{"fi_cq_sread", &Waitables::read_cq};
constexpr Wait kReadEq{"fi_eq_sread", &Waitables::read_eq};
constexpr Wait kAwaitCount{"fi_cntr_wait", &Waitables::await_count};

// A thread that can be cancelled, which a std::thread is not made for.
class PosixThread {
 public:
  explicit PosixThread(std::function<void()> body) : body_(std::move(body)) {
    const auto run = [](void* self) -> void* {
      static_cast<PosixThread*>(self)->body_();
      return nullptr;
    };
    check_ok(pthread_create(&thread_, nullptr, run, this), "pthread_create");
  }

  void cancel() const { check_ok(pthread_cancel(thread_), "pthread_cancel"); }
  void expect_cancelled() const {
    void* result = nullptr;
    doze_until([&] { return pthread_tryjoin_np(thread_, &result) == 0; }, "the thread to end");
    check(result == PTHREAD_CANCELED, "the thread was not cancelled");
  }

 private:
  std::function<void()> body_;
  pthread_t thread_{};
};

void skip_if_cancelling_is_unsupported() {
  if (kIsSanitized) skip("AddressSanitizer leaves the stack of a cancelled thread poisoned");
}

// Connects, transfers, resumes and closes, and reaches no cancellation point of its own. Counters drive it,
// since a thread that spins on an empty queue may be cancelled.
void work_without_pause(Pair& pair, Owned<fid_ep>& spare, const Buffer& source, const Buffer& target) {
  const fi_addr_t peer = pair.sender.peer(pair.receiver);
  uint64_t count = 0;
  const auto transfer = [&](size_t size) {
    check_ok(fi_trecv(pair.receiver.ep(), target.data(), size, nullptr, FI_ADDR_UNSPEC, 0, 0, nullptr),
             "fi_trecv");
    fid* queue = &pair.receiver.cq()->fid;
    if (count % 8 == 0) fi_trywait(pair.receiver.fabric(), &queue, 1);  // The send then has to wake it.
    check_ok(fi_tsend(pair.sender.ep(), source.data(), size, nullptr, peer, 0, nullptr), "fi_tsend");
    ++count;
    while (std::min(fi_cntr_read(pair.sender.counter(FI_SEND)),
                    fi_cntr_read(pair.receiver.counter(FI_RECV))) < count)
      sched_yield();
  };
  for (int i = 0; i < 40; ++i) transfer(kSmall);
  transfer(kLarge);
  if (configuration().link != kShm) cut_link(pair.sender.ep(), peer);
  transfer(kLarge);
  const Region region(pair.receiver, kSmall);
  const Domain domain;
  spare.reset();
}

void* protected_page = nullptr;

}  // namespace

Test(signals, a_handled_signal_ends_a_blocking_read) {
  on_each_link([] {
    for (const fi_wait_obj wait_object : kBlockingWaitObjects) {
      const Waitables waitables(wait_object);
      for (const Wait& wait : {kReadCq, kReadEq}) {
        for (const int flags : {0, SA_RESTART}) {
          const Case name("%s, wait object %d, flags %#x", wait.name, wait_object,
                          static_cast<unsigned>(flags));
          handle_sigusr1(flags);
          std::atomic<bool> has_returned = false;
          std::thread sleeper([&] {
            check_eq((waitables.*wait.call)(), -FI_EAGAIN, wait.name);
            sigset_t mask;
            pthread_sigmask(SIG_SETMASK, nullptr, &mask);
            check(sigismember(&mask, SIGUSR1) == 0, "the call left signals blocked");
            has_returned = true;
          });
          // A signal that comes before the call ends nothing.
          doze_until([&] { return has_returned || (pthread_kill(sleeper.native_handle(), SIGUSR1), false); },
                     "the blocking read to end");
          sleeper.join();
        }
      }
    }
  });
}

Test(signals, a_counter_wait_lets_a_handler_run_and_goes_on) {
  on_each_link([] {
    handle_sigusr1(0);
    for (const fi_wait_obj wait_object : kBlockingWaitObjects) {
      Waitables waitables(wait_object);
      std::thread sleeper([&] { check_ok(waitables.await_count(), "fi_cntr_wait"); });
      for (int i = 0; i < 5; ++i) {
        doze_for(0.002);
        const int before = signals_handled;
        check_ok(pthread_kill(sleeper.native_handle(), SIGUSR1), "pthread_kill");
        doze_until([&] { return signals_handled > before; }, "the handler to run");
      }
      waitables.pair.flush();
      sleeper.join();
    }
  });
}

Test(signals, a_sleeper_can_be_cancelled_and_its_objects_go_on_working) {
  skip_if_cancelling_is_unsupported();
  on_each_link([] {
    for (const Wait& wait : {kReadCq, kReadEq, kAwaitCount}) {
      const Case name("%s", wait.name);
      Waitables waitables(FI_WAIT_FD);
      const PosixThread sleeper([&] { (waitables.*wait.call)(); });
      usleep(50'000);
      sleeper.cancel();
      sleeper.expect_cancelled();
      waitables.pair.transfer(kLarge, kLarge);
      check_ok(waitables.await_count(), "fi_cntr_wait");
      const fi_eq_entry entry{};
      check_eq(fi_eq_write(waitables.eq.get(), FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry,
               "fi_eq_write");
      check_eq(waitables.read_eq(), sizeof entry, "fi_eq_sread");
    }
  });
}

Test(signals, a_thread_that_spins_on_a_queue_can_be_cancelled) {
  skip_if_cancelling_is_unsupported();
  on_each_link([] {
    Pair pair;
    for (int round = 0; round < unless_emulated(20, 3); ++round) {
      const PosixThread spinner([&] {
        for (fi_cq_tagged_entry entry{};;) fi_cq_read(pair.receiver.cq(), &entry, 1);
      });
      usleep(500);
      spinner.cancel();
      spinner.expect_cancelled();
      pair.transfer(kSmall, kSmall);
    }
  });
}

Test(signals, a_cancellation_stays_pending_through_every_call_that_does_not_wait) {
  use_manual_progress();
  skip_if_cancelling_is_unsupported();
  on_each_link([] {
    Pair pair({.wait_object = FI_WAIT_FD, .counters = FI_SEND | FI_RECV});
    pair.sender.pause();
    pair.receiver.pause();
    const Domain domain;
    Owned<fid_ep> spare = domain.open_endpoint();
    Buffer source(kLarge);
    const Buffer target(kLarge);
    source.fill(1);
    bool has_finished = false;
    PosixThread([&] {
      pthread_cancel(pthread_self());
      work_without_pause(pair, spare, source, target);
      has_finished = true;
      pthread_testcancel();
    }).expect_cancelled();
    check(has_finished, "a call was cancelled");
    target.check_holds(1, kLarge);
  });
}

Test(signals, a_write_barrier_works_in_the_progress_thread) {
  use_manual_progress();
  on_each_link_apart([] {
    protected_page = mmap(nullptr, 4 * kKiB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(protected_page != MAP_FAILED, "mmap failed");
    std::signal(SIGSEGV, [](int) {
      ++signals_handled;
      mprotect(protected_page, 1, PROT_READ | PROT_WRITE);
    });
    Endpoint writer({.caps = kAccessCaps});
    Endpoint target({.caps = kAccessCaps, .progress = FI_PROGRESS_AUTO});
    target.pause();
    fid_mr* opened = nullptr;
    check_ok(fi_mr_reg(target.domain(), protected_page, kSmall, FI_REMOTE_WRITE, 0, kRegionKey, 0, &opened,
                       nullptr),
             "fi_mr_reg");
    const Owned<fid_mr> region(opened);
    Access(writer, target, kSmall, {{0, kSmall, kRegionKey}}, {.kind = FI_WRITE, .seed = 1}).finish();
    check_eq(signals_handled.load(), 1, "faults that the handler saw");
    check_pattern({static_cast<unsigned char*>(protected_page), kSmall}, 1);
  });
}
