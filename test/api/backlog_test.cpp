// Correct programs with a great deal outstanding: none is cut off, waits for ever, or fills a slow reader.
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <deque>

#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(backlog);

namespace {

constexpr size_t kQueueSize = 1024;
constexpr uint64_t kBarrier = uint64_t{1} << 40;

// A program's own loop over its queue, without a record for each operation.
size_t take_entries(const Endpoint& endpoint) {
  fi_cq_tagged_entry entries[64];
  const ssize_t count = fi_cq_read(endpoint.cq(), entries, std::size(entries));
  if (count == -FI_EAVAIL) check_ok(-next_entry(endpoint.cq()).err, "an operation");
  return static_cast<size_t>(std::max<ssize_t>(count, 0));
}

void keep_reading(Endpoint& reader, fi_addr_t peer, size_t size, size_t total) {
  const Buffer target(size);
  size_t posted = 0;
  progress_until(
      [&, done = size_t{0}]() mutable {
        while (posted < total &&
               fi_read(reader.ep(), target.data(), size, nullptr, peer, 0, kRegionKey, &posted) == 0)
          ++posted;
        return (done += take_entries(reader)) == total;
      },
      "the reads");
}

// Both sides do the same, so each is the other's target, and each link is full both ways.
void read_from_each_other(const Channel& other) {
  const size_t size = configuration().link.eager_max + 8 * kKiB;
  Endpoint endpoint({.caps = kAccessCaps});
  const Region region(endpoint, size);
  const fi_addr_t peer = endpoint.peer(other.exchange(endpoint));
  endpoint.pause();
  keep_reading(endpoint, peer, size, unless_slowed(20 * kQueueSize, 2 * kQueueSize));
  endpoint.resume();
  other.notify();
  other.wait();
}

void inject_many(Endpoint& from, fi_addr_t to, size_t count, size_t size) {
  const Buffer source(size);
  for (uint64_t tag = 0; tag < count; ++tag)
    post([&] { return fi_tinject(from.ep(), source.data(), size, to, tag); });
}

void receive_many(Endpoint& at, size_t count, size_t size) {
  const Buffer target(size);
  for (uint64_t tag = 0; tag < count; ++tag) {
    Operation receive;
    check_ok(fi_trecv(at.ep(), target.data(), size, nullptr, FI_ADDR_UNSPEC, 0, kAnyTag, &receive),
             "fi_trecv");
    check_eq(receive.wait().tag, tag, "the number of the message");
  }
}

void skip_if_slowed() {
  if (is_slowed()) skip("it takes the default budgets, which are too large for a slowed run");
}

}  // namespace

Test(backlog, a_full_queue_of_long_reads_cuts_nobody_off) {
  use_manual_progress();
  on_each_link([] {
    Child child(read_from_each_other);
    read_from_each_other(child);
    child.join();
  });
}

Test(backlog, the_budgets_grow_while_a_receive_waits_behind_a_million_messages) {
  skip_if_slowed();
  on_each_link_apart([] {
    const struct {
      size_t count;
      size_t size;
      bool is_directed;
    } cases[] = {{1'000'000, 8, true}, {30'000, 4 * kKiB, false}};
    for (const auto& test : cases) {
      const Case name("%zu messages of %zu bytes", test.count, test.size);
      Pair pair;
      StderrCapture capture;
      const fi_addr_t source = test.is_directed ? pair.receiver.peer(pair.sender) : FI_ADDR_UNSPEC;
      const Receive barrier(pair.receiver, 0, {.tag = kBarrier, .from = source});
      inject_many(pair.sender, pair.sender.peer(pair.receiver), test.count, test.size);
      Send send(pair.sender, pair.receiver, 0, {.tag = kBarrier});
      barrier.expect(send);
      receive_many(pair.receiver, test.count, test.size);
      check_eq(lines_with(capture.finish(), "is held back"), 0, "warnings");
    }
  });
}

Test(backlog, the_budgets_grow_while_the_program_peeks_for_a_later_message) {
  skip_if_slowed();
  on_each_link_apart([] {
    constexpr size_t kCount = 100'000;
    Child sender([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.receive_address());
      inject_many(endpoint, peer, kCount, 8);
      Send(endpoint, peer, 0, {.tag = kBarrier}).finish();
    });
    Endpoint receiver;
    sender.send_address(receiver);
    progress_until(
        [&] {
          Operation peek;
          check_ok(try_receive(receiver.ep(), {}, {.tag = kBarrier, .flags = FI_PEEK}, &peek), "a peek");
          receiver.poll();
          return peek.done && peek.entry.err == 0;
        },
        "the later message");
    receive_many(receiver, kCount, 8);
    sender.join();
  });
}

Test(backlog, the_budgets_grow_while_two_endpoints_hold_each_other_back) {
  skip_if_slowed();
  on_each_link_apart([] {
    constexpr auto kSendAndThenReceive = [](const Channel& other) {
      constexpr size_t kCount = 150'000;
      Endpoint endpoint;
      const StderrCapture hides_any_warning;
      const fi_addr_t peer = endpoint.peer(other.exchange(endpoint));
      inject_many(endpoint, peer, kCount, 8);
      receive_many(endpoint, kCount, 8);
      other.notify();
      other.wait();
    };
    Child child(kSendAndThenReceive);
    kSendAndThenReceive(child);
    child.join();
  });
}

Test(backlog, a_budget_that_the_user_has_set_does_not_grow) {
  use_manual_progress();
  const Variable messages("FI_TETHER_UNEXPECTED_MESSAGES", "1k");
  on_each_link([] {
    Pair pair;
    pair.flush();
    StderrCapture capture;
    const Receive barrier(pair.receiver, 0, {.tag = kBarrier});
    size_t accepted = 0;
    const auto offer = [&] {
      return fi_tinject(pair.sender.ep(), nullptr, 0, pair.sender.peer(pair.receiver), accepted);
    };
    progress_until(
        [&] {
          if (offer() == 0) ++accepted;
          return lines_with(capture.so_far(), "is held back") > 0;
        },
        "the warning");
    doze_for(0.1);
    check_eq(offer(), -FI_EAGAIN, "another inject");
    check(accepted <= 2 * kKiB, "more than the budget, the reserve and the credit were accepted");
    receive_many(pair.receiver, accepted, 0);
  });
}

Test(backlog, a_sender_may_repeat_an_inject_without_polling) {
  use_manual_progress();
  on_each_link([] {
    static const size_t count = unless_emulated<size_t>(20'000, 3000);
    Child child([](const Channel& parent) {
      Endpoint sender;
      const fi_addr_t peer = sender.peer(parent.receive_address());
      sender.pause();
      inject_many(sender, peer, count, 8);
    });
    Endpoint receiver;
    child.send_address(receiver);
    receive_many(receiver, count, 8);
    child.join();
  });
}

Test(backlog, a_new_client_is_told_when_earlier_ones_have_left_too_much_behind) {
  on_each_link([] {
    const Variable messages("FI_TETHER_UNEXPECTED_MESSAGES", "1");
    const Variable timeout("FI_TETHER_TIMEOUT", is_emulated() ? "3" : "300ms");
    Endpoint server;
    StderrCapture capture;
    int error = 0;
    for (size_t clients = 0; error == 0; ++clients) {
      check(clients < 300, "there is no end to what is accepted");
      Child child([](const Channel& parent) {
        Endpoint client;
        const Send send(client, client.peer(parent.receive_address()), 8);
        progress_until([&] { return send.done.load(); }, "a completion");
        parent.send_address({.size = static_cast<size_t>(send.entry.err)});
      });
      child.send_address(server);
      error = static_cast<int>(child.receive_address().size);
      child.join();
    }
    check_eq(error, FI_ENOSPC, "the error");
    check_contains(capture.finish(), "takes no new peer until");
  });
}

Test(backlog, a_new_client_gets_in_while_a_receive_waits_for_it) {
  skip_if_slowed();
  on_each_link_apart([] {
    // They leave more than the budget of bytes, and the 256 reserves that may lie beyond it.
    constexpr size_t kLeftByEach = 16;
    Endpoint server;
    const StderrCapture hides_the_warning;
    const Receive awaited(server, 0, {.tag = kBarrier});
    for (size_t left = 0; left < 66 * kMiB; left += kLeftByEach * 8 * kKiB) {
      Endpoint client;
      for (size_t i = 0; i < kLeftByEach; ++i)
        Send(client, server, 8 * kKiB, {.flags = FI_DELIVERY_COMPLETE}).finish();
    }
    Endpoint client;
    Send send(client, server, 0, {.tag = kBarrier});
    awaited.expect(send);
  });
}

Test(backlog, writers_of_remote_cq_data_wait_for_a_reader_that_does_not_read) {
  use_manual_progress();
  const Variable messages("FI_TETHER_UNEXPECTED_MESSAGES", is_slowed() ? "1k" : nullptr);
  on_each_link_apart([] {
    const size_t budget = unless_slowed(64 * kKiB, kKiB);
    Endpoint reader({.caps = kAccessCaps, .progress = FI_PROGRESS_AUTO});
    Endpoint writer({.caps = kAccessCaps});
    reader.pause();
    const Region region(reader, 8);
    uint64_t written = 0;
    const auto write = [&] {
      const ssize_t result =
          fi_inject_writedata(writer.ep(), &written, 8, written, writer.peer(reader), 0, region.key);
      if (result == 0) ++written;
      return result;
    };
    while (written < budget) post(write);
    do {
      while (write() == 0) check(written < 2 * budget + kQueueSize, "the writer is not held back");
      doze_for(unless_emulated(0.1, 0.5));
    } while (write() == 0);

    for (uint64_t next = 0; next < written; ++next) check_eq(next_entry(reader.cq()).data, next, "the data");
    post(write);
    check_eq(next_entry(reader.cq()).data, written - 1, "the data");
  });
}

Test(backlog, empty_messages_do_not_fill_the_queue_through_a_multi_receive_buffer) {
  use_manual_progress();
  on_each_link([] {
    constexpr size_t kSize = 100;
    Pair pair({.caps = FI_MSG | FI_TAGGED | FI_MULTI_RECV});
    for (size_t i = 0; i < 2 * kSize; ++i) Send(pair.sender, pair.receiver, 0, {.kind = FI_MSG}).finish();
    pair.flush();
    pair.receiver.pause();
    Buffer buffer(kSize);
    check_ok(try_receive(pair.receiver.ep(), buffer.iov(), {.kind = FI_MSG, .flags = FI_MULTI_RECV}, &buffer),
             "posting");
    for (size_t i = 1; i <= kSize; ++i)
      check_eq((next_entry(pair.receiver.cq()).flags & FI_MULTI_RECV) != 0, i == kSize,
               "the release of the buffer");
    check_no_entry(pair.receiver.cq());
  });
}
