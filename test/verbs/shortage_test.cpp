// The shortest queues, a flood, and too little memory that may be locked.
#include <deque>

#include "guest.hpp"
#include "test/api/harness/stream.hpp"

using namespace tether::test;

GUEST_SUITE(shortage);

namespace {

// An overrun fails the queue pair, and the session would hide that by resuming.
void check_unbroken(const Endpoint& endpoint, Where where = Where::current()) {
  const fi_tether_stats statistics = verbs_statistics(endpoint);
  check(statistics.work_requests > 0, "verbs carried nothing", where);
  check_eq(statistics.reconnects, 0, "reconnects", where);
}

size_t flood_size(size_t index) { return index % 20 == 7 ? 20 * kKiB : index % 4 == 1 ? 5 * kKiB : 8; }

// The receiver stands still while the senders post, so its receive queue runs dry.
void flood_one_receiver(size_t messages_each) {
  Endpoint receiver;
  std::deque<Endpoint> senders(8);
  for (Endpoint& sender : senders) flush(sender, receiver);
  receiver.pause();
  std::deque<Send> sends;
  for (size_t i = 0; i < messages_each; ++i) {
    for (Endpoint& sender : senders) sends.emplace_back(sender, receiver, flood_size(i), Envelope{.tag = i});
  }
  progress_for();
  receiver.resume();
  std::deque<Receive> receives;
  for (size_t i = 0; i < messages_each; ++i) {
    for (const Endpoint& sender : senders)
      receives.emplace_back(receiver, flood_size(i),
                            Envelope{.ignore = kAnyTag, .from = receiver.peer(sender)});
  }
  for (size_t i = 0; i < sends.size(); ++i) receives[i].expect(sends[i]);
  check_unbroken(receiver);
  // A goodbye needs a receive buffer, and the shortest queue has fewer than there are senders.
  for (; !senders.empty(); senders.pop_back()) {
    check_unbroken(senders.back());
    progress_for();
  }
}

constexpr size_t kLockLimit = 512 * kKiB;
constexpr size_t kOverLockLimit = kRegisteredAtOnce + 3;

// Two messages each way, so that a second warning would have its chance.
fi_tether_stats trade_long_messages(const Channel& other) {
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(other.exchange(endpoint));
  for (const uint64_t seed : {1U, 2U}) {
    const Receive receive(endpoint, kOverLockLimit);
    Send(endpoint, peer, kOverLockLimit, {.seed = seed}).finish();
    receive.expect(kOverLockLimit, {.seed = seed});
  }
  check_unbroken(endpoint);
  other.notify();
  other.wait();
  return verbs_statistics(endpoint);
}

}  // namespace

Test(shortage, a_stream_runs_on_the_shortest_queues) {
  for (const char* depth : {"1", "2"}) {
    const Case name("depth %s", depth);
    const Variable variable("FI_TETHER_VERBS_DEPTH", depth);
    Pair pair({.caps = kAccessCaps});
    Stream near(pair.sender, pair.sender.peer(pair.receiver));
    Stream far(pair.receiver, pair.receiver.peer(pair.sender));
    Traffic traffic{&near, &far};
    traffic.advance(4);
    traffic.finish();
    report("depth %s: %s", depth, near.summary().c_str());
    check_unbroken(pair.sender);
    check_unbroken(pair.receiver);
  }
}

Test(shortage, eight_senders_flood_one_receiver) {
  use_manual_progress();
  constexpr struct {
    const char* depth;
    size_t messages_each;  // Together they outnumber the receive buffers.
  } kCases[] = {{"1", 20}, {"2", 20}, {"128", 100}};
  for (const auto& [depth, messages_each] : kCases) {
    const Case name("depth %s", depth);
    const Variable variable("FI_TETHER_VERBS_DEPTH", depth);
    flood_one_receiver(messages_each);
  }
}

// The queues of the first depth fit within the limit, and those of the second must shrink.
Test(shortage, a_low_lock_limit_costs_copies_and_one_warning) {
  for (const char* depth : {"8", "128"}) {
    const Case name("depth %s", depth);
    const Variable variable("FI_TETHER_VERBS_DEPTH", depth);
    Child limited([](const Channel& parent) {
      limit_locked_memory(kLockLimit);
      StderrCapture capture;
      check(trade_long_messages(parent).reads > 0, "nothing was read through the buffers");
      const std::string warnings = capture.finish();
      report("%s", warnings.substr(0, warnings.find('\n')).c_str());
      check_eq(lines_with(warnings, "tether: "), 1, "warnings");
      check_contains(warnings, "ulimit -l");
    });
    check(trade_long_messages(limited).pulls > 0, "nothing was sent through the buffers");
    limited.join();
  }
}
