// Sleeping on queues and counters, being woken, and progress that needs no call.
#include <poll.h>
#include <semaphore.h>

#include <chrono>
#include <ctime>
#include <thread>

#include "harness/suite.hpp"

using namespace tether::test;
using namespace std::chrono_literals;

API_SUITE(waiting);

namespace {

constexpr int kLostMs = 20'000;  // A sleep this long has lost its wake-up.
constexpr Options kSleepy{.wait_object = FI_WAIT_FD};
constexpr fi_wait_obj kWaitObjects[] = {FI_WAIT_FD, FI_WAIT_UNSPEC, FI_WAIT_YIELD};

bool is_readable(fid* object, int timeout_ms) {
  pollfd readable{-1, POLLIN, 0};
  check_ok(fi_control(object, FI_GETWAIT, &readable.fd), "FI_GETWAIT");
  return poll(&readable, 1, timeout_ms) == 1;
}

// Sleeps on the descriptor as the manual prescribes, and says whether it was allowed to.
bool try_to_sleep(fid_fabric* fabric, fid* object) {
  const int result = fi_trywait(fabric, &object, 1);
  if (result == -FI_EAGAIN) return false;
  check_ok(result, "fi_trywait");
  check(is_readable(object, kLostMs), "a wake-up was lost");
  return true;
}

// Takes one entry from a paused endpoint, and returns how often it slept.
size_t sleep_for_entry(const Endpoint& endpoint) {
  fi_cq_tagged_entry entry{};
  size_t sleeps = 0;
  ssize_t result = 0;
  while ((result = fi_cq_read(endpoint.cq(), &entry, 1)) == -FI_EAGAIN)
    sleeps += try_to_sleep(endpoint.fabric(), &endpoint.cq()->fid) ? 1U : 0U;
  check_eq(result, 1, "reading the CQ");
  return sleeps;
}

// Runs `action` in another thread, after this one has had the time to fall asleep.
std::jthread soon(auto action) {
  return std::jthread([action] {
    std::this_thread::sleep_for(10ms);
    action();
  });
}

// The endpoints are connected, and each is left to the thread that takes it.
struct PausedPair : Pair {
  explicit PausedPair(const Options& options) : Pair(options) {
    flush();
    sender.compute();
    receiver.compute();
    to = sender.peer(receiver);
  }

  void inject() { check_ok(try_send(sender.ep(), to, {}, {.form = Form::kInject}, nullptr), "fi_tinject"); }

  fi_addr_t to = FI_ADDR_NOTAVAIL;
};

double seconds_of(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

}  // namespace

// These waits have no timeout, so that a lost wake-up runs into the time limit of the test.
Test(waiting, a_message_ends_a_blocking_read_and_a_counter_wait) {
  on_each_link([] {
    for (const fi_wait_obj wait_object : kWaitObjects) {
      const Case name("wait object %d", wait_object);
      PausedPair pair({.wait_object = wait_object, .counters = FI_RECV});
      fi_cq_tagged_entry entry{};
      check_eq(fi_cq_sread(pair.receiver.cq(), &entry, 1, nullptr, 5), -FI_EAGAIN, "a read that times out");
      const fi_addr_t sender = pair.receiver.peer(pair.sender);
      for (const bool by_counter : {false, true}) {
        const Receive receive(pair.receiver, 0);
        const std::jthread thread = soon([&] { pair.inject(); });
        if (by_counter) check_ok(fi_cntr_wait(pair.receiver.counter(FI_RECV), 3, -1), "fi_cntr_wait");
        fi_addr_t source = FI_ADDR_NOTAVAIL;
        check_eq(fi_cq_sreadfrom(pair.receiver.cq(), &entry, 1, &source, nullptr, by_counter ? 0 : -1), 1,
                 "fi_cq_sreadfrom");
        check(entry.op_context == &receive.context && source == sender, "the entry is not the receive's");
      }
    }
  });
}

Test(waiting, another_thread_ends_each_kind_of_wait) {
  for (const fi_wait_obj wait_object : kWaitObjects) {
    const Case name("wait object %d", wait_object);
    const Domain domain({.threading = FI_THREAD_SAFE, .wait_object = wait_object});
    const Owned<fid_cq> cq = domain.open_cq();
    const Owned<fid_cntr> counter = domain.open_counter();
    const Owned<fid_eq> eq = domain.open_eq();
    fi_cq_tagged_entry entry{};
    std::jthread thread = soon([&] { check_ok(fi_cq_signal(cq.get()), "fi_cq_signal"); });
    check_eq(fi_cq_sread(cq.get(), &entry, 1, nullptr, -1), -FI_EAGAIN, "a signalled read");

    thread = soon([&] { check_ok(fi_cntr_add(counter.get(), 2), "fi_cntr_add"); });
    check_ok(fi_cntr_wait(counter.get(), 2, -1), "fi_cntr_wait");

    // Only an error that comes during the wait ends it, so errors keep coming.
    thread = std::jthread([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) fi_cntr_adderr(counter.get(), 1);
    });
    check_eq(fi_cntr_wait(counter.get(), 3, -1), -FI_EAVAIL, "a wait that meets an error");

    uint32_t type = 0;
    fi_eq_entry event{};
    const fi_eq_entry written{nullptr, nullptr, 42};
    check_eq(fi_eq_sread(eq.get(), &type, &event, sizeof event, 5, 0), -FI_EAGAIN, "a read that times out");
    thread = soon([&] { fi_eq_write(eq.get(), FI_NOTIFY, &written, sizeof written, 0); });
    check_eq(fi_eq_sread(eq.get(), &type, &event, sizeof event, -1, 0), sizeof event, "fi_eq_sread");
    check(type == FI_NOTIFY && event.data == 42, "the event is not the one written");
    thread.join();
  }
}

Test(waiting, trywait_refuses_while_there_is_something_to_read) {
  on_each_link([] {
    PausedPair pair({.wait_object = FI_WAIT_FD, .counters = FI_RECV});
    fid_fabric* const fabric = pair.receiver.fabric();
    fid_cntr* const counter = pair.receiver.counter(FI_RECV);
    fid* queue = &pair.receiver.cq()->fid;
    const Receive receive(pair.receiver, 0);
    const std::jthread thread = soon([&] { pair.inject(); });
    while (fi_cntr_read(counter) < 2) try_to_sleep(fabric, &counter->fid);
    check_eq(fi_trywait(fabric, &queue, 1), -FI_EAGAIN, "fi_trywait with an entry");
    check_eq(sleep_for_entry(pair.receiver), 0, "sleeps");
    progress_until(
        [&] {
          pair.receiver.poll();
          return fi_trywait(fabric, &queue, 1) == 0 && !is_readable(queue, 0);
        },
        "a quiet descriptor");
    check_ok(fi_cq_signal(pair.receiver.cq()), "fi_cq_signal");
    check(is_readable(queue, 0), "a signal leaves the descriptor quiet");
  });
}

Test(waiting, a_sleeping_receiver_uses_under_a_twentieth_of_a_core) {
  on_each_link([] {
    constexpr int kMessages = 5;
    Child child([](const Channel& parent) {
      Endpoint sender;
      const fi_addr_t to = sender.peer(parent.receive_address());
      for (int i = 0; i <= kMessages; ++i) {
        Send(sender, to, kSmall, {.flags = FI_TRANSMIT_COMPLETE}).finish();
        // An emulator takes milliseconds over each message.
        if (i < kMessages) std::this_thread::sleep_for(is_slowed() ? 500ms : 100ms);
      }
    });
    Endpoint receiver(kSleepy);
    child.send_address(receiver);
    Receive(receiver, kSmall).wait();
    const double start = seconds_of(CLOCK_MONOTONIC);
    const double used_before = seconds_of(CLOCK_PROCESS_CPUTIME_ID);
    for (int i = 0; i < kMessages; ++i) {
      const Receive receive(receiver, kSmall);
      sleep_for_entry(receiver);
    }
    const double share =
        (seconds_of(CLOCK_PROCESS_CPUTIME_ID) - used_before) / (seconds_of(CLOCK_MONOTONIC) - start);
    cr_log_info("%s: the receiver used %.2f%% of a core", configuration().link.name, 100 * share);
    check(share < 0.05, "the receiver used 5% of a core or more");
    child.join();
  });
}

// Each round releases the sender, and then goes to sleep after a delay that sweeps past the message's
// arrival.
Test(waiting, no_wake_up_is_lost_in_ten_thousand_races) {
  on_each_link([] {
    const int races = unless_emulated(10'000, 1000);
    PausedPair pair(kSleepy);
    sem_t go;
    sem_init(&go, 0, 0);
    std::jthread sender([&] {
      for (int i = 0; i < races; ++i) {
        check_ok(sem_wait(&go), "sem_wait");
        pair.sender.poll();
        pair.inject();
      }
    });
    int slept = 0;
    for (int i = 0; i < races; ++i) {
      const Receive receive(pair.receiver, 0);
      sem_post(&go);
      for (const double end = seconds_of(CLOCK_MONOTONIC) + i % 500 * 1e-7;
           seconds_of(CLOCK_MONOTONIC) < end;) {
      }
      if (sleep_for_entry(pair.receiver) > 0) ++slept;
    }
    sender.join();
    sem_destroy(&go);
    cr_log_info("%s: the receiver slept in %d races", configuration().link.name, slept);
    check(slept > 0, "the receiver never slept");
  });
}

Test(waiting, a_sender_asleep_on_a_full_link_is_woken) {
  use_manual_progress();
  on_each_link([] {
    constexpr size_t kMostMessages = 400;
    PausedPair pair(kSleepy);
    Buffer source(configuration().link.eager_max);
    source.fill(1);
    size_t posted = 0;
    while (posted < kMostMessages && try_send(pair.sender.ep(), pair.to, source.iov(), {}, &source) == 0)
      ++posted;
    size_t completed = 0;
    for (fi_cq_tagged_entry entry{}; fi_cq_read(pair.sender.cq(), &entry, 1) == 1;) ++completed;
    check(completed < posted, "the link never filled");
    // A send may complete while it is still queued, so the sender keeps waiting until it hears back.
    const Receive answer(pair.sender, 0);
    const fi_addr_t back = pair.receiver.peer(pair.sender);
    const std::jthread receiver = soon([&] {
      for (size_t i = 0; i < posted; ++i) {
        const Receive receive(pair.receiver, source.size());
        sleep_for_entry(pair.receiver);
        receive.buffer().check_holds(1, source.size());
      }
      check_ok(try_send(pair.receiver.ep(), back, {}, {.form = Form::kInject}, nullptr), "fi_tinject");
    });
    for (; completed < posted + 1; ++completed) sleep_for_entry(pair.sender);
  });
}

Test(waiting, automatic_progress_serves_a_target_that_never_calls_in) {
  use_manual_progress();  // a program that asks for the thread still gets it
  in_each_bulk_mode([] {
    Endpoint initiator({.caps = kAccessCaps});
    Endpoint target({.caps = kAccessCaps, .progress = FI_PROGRESS_AUTO});
    check_eq(target.info().domain_attr->data_progress, FI_PROGRESS_AUTO, "data_progress");
    target.compute();
    for (const size_t size : {kSmall, kMiB}) {
      const Region region(target, size);
      const Receive receive(target, size);
      progress_for(0.005);  // The target's thread falls asleep.
      for (const uint64_t kind : {FI_WRITE, FI_READ})
        Access(initiator, target, size, {region.all()}, {.kind = kind, .seed = size}).finish();
      Send(initiator, target, size, {.flags = FI_MATCH_COMPLETE, .seed = 1}).finish();
      check_ok(next_entry(target.cq()).err, "the receive");
      receive.buffer().check_holds(1, size);
    }
  });
}

Test(waiting, every_threading_level_is_given_as_asked) {
  on_each_link([] {
    for (const fi_threading level :
         {FI_THREAD_SAFE, FI_THREAD_FID, FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT}) {
      Pair pair({.threading = level});
      check_eq(pair.sender.info().domain_attr->threading, level, "threading");
      pair.transfer(kLarge, kLarge);
    }
  });
}
