// What counters count, and the calls that change and await them.
#include <rdma/fi_atomic.h>

#include <thread>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(counter);

namespace {

constexpr uint64_t kAllKinds = FI_SEND | FI_RECV | FI_READ | FI_WRITE | kRemoteAccess;
constexpr Options kCounted{.caps = kAccessCaps | FI_RMA_EVENT,
                           .wait_object = FI_WAIT_UNSPEC,
                           .bind_flags = FI_SELECTIVE_COMPLETION,
                           .counters = kAllKinds};

// Waits until the counter of `kind` is 1, checks that the others are 0, and resets it.
void take_count(const Endpoint& endpoint, uint64_t kind) {
  progress_until([&] { return fi_cntr_read(endpoint.counter(kind)) > 0; }, "a count");
  progress_for(0.001);
  for (const uint64_t each : {FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE}) {
    check_eq(fi_cntr_read(endpoint.counter(each)), each == kind ? 1 : 0, "a counter");
    check_eq(fi_cntr_readerr(endpoint.counter(each)), 0, "a count of errors");
  }
  check_ok(fi_cntr_set(endpoint.counter(kind), 0), "fi_cntr_set");
}

constexpr struct {
  const char* name;
  size_t size;
  Form form;
  uint64_t flags;
} kOperations[] = {{"small", kSmall, Form::kMessage, FI_COMPLETION},
                   {"bulk", kLarge, Form::kMessage, FI_COMPLETION},
                   {"small and suppressed", kSmall, Form::kMessage, 0},
                   {"bulk and suppressed", kLarge, Form::kPlain, 0},
                   {"injected", kSmall, Form::kInject, 0}};

}  // namespace

Test(counter, a_message_counts_once_at_each_end) {
  on_each_link([] {
    Pair pair(kCounted);
    for (const Kind& kind : kKinds) {
      for (const auto& test : kOperations) {
        const Case name("%s, %s", kind.name, test.name);
        const Receive receive(pair.receiver, test.size, {.kind = kind.flag, .flags = test.flags});
        const Send send(pair.sender, pair.receiver, test.size,
                        {.kind = kind.flag, .form = test.form, .flags = test.flags, .seed = 1});
        take_count(pair.receiver, FI_RECV);
        take_count(pair.sender, FI_SEND);
        receive.buffer().check_holds(1, test.size);
        check_eq(send.done + receive.done, test.flags != 0 ? 2 : 0, "entries");
      }
    }
  });
}

Test(counter, an_access_counts_once_at_each_end) {
  on_each_link([] {
    Pair pair(kCounted);
    for (const auto& test : kOperations) {
      const Case name("%s", test.name);
      const Region region(pair.receiver, test.size);
      const Access write(pair.sender, pair.receiver, test.size, {region.all()},
                         {.kind = FI_WRITE, .form = test.form, .flags = test.flags, .seed = 1});
      take_count(pair.receiver, FI_REMOTE_WRITE);
      region.buffer.check_holds(1, test.size);
      take_count(pair.sender, FI_WRITE);
      const Access read(pair.sender, pair.receiver, test.size, {region.all()},
                        {.kind = FI_READ, .flags = test.flags});
      take_count(pair.sender, FI_READ);
      read.buffer().check_holds(1, test.size);
      take_count(pair.receiver, FI_REMOTE_READ);
      check_eq(write.done + read.done, test.flags != 0 ? 2 : 0, "entries");
    }

    const Region region(pair.receiver, 1);
    const fi_addr_t to = pair.sender.peer(pair.receiver);
    uint8_t value = 1;
    post([&] { return fi_inject_atomic(pair.sender.ep(), &value, 1, to, 0, region.key, FI_UINT8, FI_SUM); });
    take_count(pair.sender, FI_WRITE);
    take_count(pair.receiver, FI_REMOTE_WRITE);
    post([&] {
      return fi_fetch_atomic(pair.sender.ep(), nullptr, 1, nullptr, &value, nullptr, to, 0, region.key,
                             FI_UINT8, FI_ATOMIC_READ, nullptr);
    });
    take_count(pair.sender, FI_READ);
    take_count(pair.receiver, FI_REMOTE_READ);
    check_eq(value, kBlank + 1, "the fetched value");
  });
}

Test(counter, a_region_counts_the_writes_to_itself) {
  use_manual_progress();
  on_each_link([] {
    Pair pair({.caps = kAccessCaps | FI_RMA_EVENT});
    fi_cntr_attr attributes{};
    fid_cntr* opened = nullptr;
    check_ok(fi_cntr_open(pair.receiver.domain(), &attributes, &opened, nullptr), "fi_cntr_open");
    const Owned<fid_cntr> counter(opened);
    const Region counted(pair.receiver, kLarge, kRemoteAccess, 1);
    const Region other(pair.receiver, kLarge, kRemoteAccess, 2);
    check_ok(fi_mr_bind(counted.mr.get(), &counter->fid, FI_REMOTE_WRITE), "fi_mr_bind");
    check_ok(fi_mr_enable(counted.mr.get()), "fi_mr_enable");
    check_ok(fi_mr_enable(other.mr.get()), "fi_mr_enable");
    check_eq(fi_close(&counter->fid), -FI_EBUSY, "closing a bound counter");

    pair.receiver.pause();  // Reading the counter must be enough to serve the region.
    uint64_t writes = 0;
    for (const size_t size : {kSmall, kLarge}) {
      for (const Region* region : {&counted, &other}) {
        for (const uint64_t kind : {FI_WRITE, FI_READ}) {
          const Access access(pair.sender, pair.receiver, size, {region->range(0, size)}, {.kind = kind});
          if (region == &counted && kind == FI_WRITE) ++writes;
          progress_until([&] { return fi_cntr_read(counter.get()) >= writes && access.done; }, "the access");
          access.finish();
          check_eq(fi_cntr_read(counter.get()), writes, "the region's counter");
        }
      }
    }
  });
}

Test(counter, a_failure_counts_as_an_error_only) {
  on_each_link([] {
    Pair pair(kCounted);
    const auto check_one_error = [](fid_cntr* counter) {
      check_eq(fi_cntr_readerr(counter), 1, "errors");
      check_eq(fi_cntr_read(counter), 0, "successes");
      check_ok(fi_cntr_seterr(counter, 0), "fi_cntr_seterr");
    };
    for (const size_t size : {kSmall, kLarge}) {
      for (const uint64_t kind : {FI_READ, FI_WRITE}) {
        Access(pair.sender, pair.receiver, size, {{0, size, 99}}, {.kind = kind}).wait(FI_EKEYREJECTED);
        check_one_error(pair.sender.counter(kind));
      }
      const Receive receive(pair.receiver, size - 1);
      Send(pair.sender, pair.receiver, size, {.flags = FI_COMPLETION}).finish();
      receive.wait(FI_ETRUNC);
      check_one_error(pair.receiver.counter(FI_RECV));
    }
    for (const uint64_t kind : {FI_REMOTE_READ, FI_REMOTE_WRITE})
      check_eq(fi_cntr_read(pair.receiver.counter(kind)), 0, "the target's count");
  });
}

Test(counter, the_application_sets_adds_and_waits) {
  for (const fi_wait_obj wait_object : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
    const Case name("wait object %d", wait_object);
    const Domain domain({.wait_object = wait_object});
    const Owned<fid_cntr> owner = domain.open_counter();
    fid_cntr* const counter = owner.get();
    check_ok(fi_cntr_set(counter, 40), "fi_cntr_set");
    check_ok(fi_cntr_add(counter, 2), "fi_cntr_add");
    check_ok(fi_cntr_seterr(counter, 5), "fi_cntr_seterr");
    check_ok(fi_cntr_adderr(counter, 2), "fi_cntr_adderr");
    check_eq(fi_cntr_read(counter), 42, "successes");
    check_eq(fi_cntr_readerr(counter), 7, "errors");
    check_ok(fi_cntr_wait(counter, 42, -1), "waiting for what is there");
    for (const int timeout : {0, 5})
      check_eq(fi_cntr_wait(counter, 43, timeout), -FI_ETIMEDOUT, "waiting for more");
  }
}

Test(counter, a_wait_reports_an_error_that_came_before_it) {
  on_each_link([] {
    Pair pair(kCounted);
    const Receive receive(pair.receiver, 0);
    const Send send(pair.sender, pair.receiver, kSmall, {.form = Form::kInject});
    receive.wait(FI_ETRUNC);
    fid_cntr* const received = pair.receiver.counter(FI_RECV);
    check_eq(fi_cntr_wait(received, 1, 0), -FI_EAVAIL, "the first wait");
    check_eq(fi_cntr_wait(received, 1, 0), -FI_ETIMEDOUT, "the second wait");
  });
}

Test(counter, a_thread_wakes_although_another_waits_on_for_more) {
  const Domain domain({.threading = FI_THREAD_SAFE, .wait_object = FI_WAIT_UNSPEC});
  const Owned<fid_cntr> counter = domain.open_counter();
  constexpr uint64_t kRounds = 300;
  std::thread patient([&] { fi_cntr_wait(counter.get(), kRounds, -1); });
  for (uint64_t round = 1; round <= kRounds; ++round) {
    // A lost wake-up leaves this thread asleep until the test's time limit.
    std::thread prompt([&] { fi_cntr_wait(counter.get(), round, -1); });
    std::this_thread::sleep_for(std::chrono::microseconds(300));
    check_ok(fi_cntr_add(counter.get(), 1), "fi_cntr_add");
    prompt.join();
  }
  patient.join();
}
