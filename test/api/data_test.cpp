// Payloads of every size and shape arrive intact, on each bulk path and under each fault.
#include <deque>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(data);

Test(data, contiguous_messages_arrive_at_any_size_and_offset) {
  in_each_configuration([] {
    const size_t eager_max = configuration().link.eager_max;
    const size_t sizes[] = {0,
                            1,
                            8,
                            63,
                            64,
                            65,
                            4 * kKiB,
                            eager_max - 1,
                            eager_max,
                            eager_max + 1,
                            eager_max + 64,
                            kLarge,
                            256 * kKiB,
                            kMiB + 3};
    Pair pair;
    for (const size_t size : sizes) {
      for (const size_t offset : {0U, 1U, 4U, 63U}) {
        if (is_emulated() && offset != 1) continue;
        const Case name("%zu bytes at offset %zu", size, offset);
        for (const Arrival arrival : kArrivals)
          pair.transfer({size, offset}, {size + offset, 3 * offset}, arrival);
      }
    }
    check_path(pair.receiver.close(), Cuts::kNone);
  });
}

// Soft-RoCE reads 8 MiB at the most.
Test(data, a_message_may_be_longer_than_the_longest_read_of_a_device) {
  on_each_link([] {
    constexpr size_t kSize = 17 * kMiB + 3;
    Pair pair;
    pair.transfer({kSize, 1}, {kSize, 2});
    pair.transfer(kSize, 8 * kMiB + 1, Arrival::kUnexpected);
    check_path(pair.receiver.close(), Cuts::kUnaligned);
  });
}

Test(data, every_small_size_arrives) {
  on_each_link([] {
    Pair pair;
    for (size_t size = 0; size <= 4200; size += unless_emulated(1U, 21)) {
      const Case name("%zu bytes", size);
      pair.transfer(size, size);
      pair.transfer(size, size, Arrival::kUnexpected, {.form = Form::kData, .data = size});
    }
  });
}

Test(data, any_gather_fits_any_scatter) {
  in_each_configuration([] {
    const struct {
      const char* name;
      Layout layout;
    } shapes[] = {
        {"aligned", Layout(100'000)},
        {"unaligned", Layout(100'000, 5)},
        {"two odd halves", scattered({{50'001, 1}, {49'999, 2}})},
        {"eight parts",
         scattered({{1, 7}, {63, 1}, {30'001, 3}, {2, 63}, {4097, 0}, {65, 62}, {65'768, 9}, {3, 0}})},
        {"empty parts", scattered({{0, 0}, {70'003, 2}, {0, 5}, {0, 0}, {29'997, 33}, {0, 1}})},
        {"tiny parts in front", scattered({{1, 0}, {1, 1}, {2, 2}, {3, 3}, {5, 4}, {99'988, 5}})},
        {"eager", scattered({{7, 1}, {0, 0}, {300, 2}, {1, 63}})},
    };
    Pair pair;
    for (const auto& source : shapes) {
      for (const auto& target : shapes) {
        const Case name("%s into %s", source.name, target.name);
        for (const Arrival arrival : kArrivals) pair.transfer(source.layout, target.layout, arrival);
      }
    }
    check_path(pair.receiver.close(), Cuts::kUnaligned);
  });
}

Test(data, hundreds_of_rendezvous_run_at_once_in_both_directions) {
  in_each_configuration([] {
    const size_t count = unless_emulated<size_t>(300, 100);
    const Variable eager_max("FI_TETHER_EAGER_MAX", "1k");
    Endpoint ends[2];
    std::deque<Send> sends;
    std::deque<Receive> receives;
    for (size_t i = 0; i < 2 * count; ++i) {
      sends.emplace_back(ends[i % 2], ends[1 - i % 2], Layout(5000 + i, i % 64), Envelope{.tag = i});
    }
    flush(ends[0], ends[1]);
    flush(ends[1], ends[0]);
    for (size_t i = 0; i < 2 * count; ++i) {
      receives.emplace_back(ends[1 - i % 2], scattered({{1001, 0}, {2002, 1}, {3003, 2}}),
                            Envelope{.tag = i});
    }
    for (size_t i = 0; i < 2 * count; ++i) receives[i].expect(sends[i]);
    for (Endpoint& end : ends) check_path(end.close(), Cuts::kUnaligned);
  });
}

Test(data, an_endpoint_sends_to_itself) {
  in_each_bulk_mode([] {
    Endpoint self;
    for (const size_t size : {size_t{0}, kSmall, kLarge}) {
      const Case name("%zu bytes", size);
      const Receive early(self, size, {.from = self.peer(self)});
      Send first(self, self, size);
      early.expect(first);
      check_eq(early.source, self.peer(self), "the source");

      Send second(self, self, {size, 3});
      flush(self, self);
      Receive(self, size / 2).expect(second);
    }
  });
}

namespace {

constexpr size_t kEchoSizes[] = {0, 8, 4 * kKiB, 64 * kKiB + 1, kMiB, 5 * kMiB + 7};
const uint64_t kEchoRounds = unless_emulated<uint64_t>(4, 1);

void echo(const Channel& parent) {
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
  for (uint64_t round = 1; round <= kEchoRounds; ++round) {
    for (const size_t size : kEchoSizes) {
      Receive(endpoint, {size, round}).expect(size, {.seed = round});
      Send(endpoint, peer, {size, round - 1}, {.seed = 100 + round}).finish();
    }
  }
}

}  // namespace

Test(data, two_processes_exchange_messages) {
  in_each_bulk_mode([] {
    Child child(echo);
    Endpoint endpoint;
    const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
    for (uint64_t round = 1; round <= kEchoRounds; ++round) {
      for (const size_t size : kEchoSizes) {
        const Case name("%zu bytes, round %zu", size, round);
        const Receive reply(endpoint, scattered({{size / 3, 1}, {size - size / 3, 0}}));
        Send(endpoint, peer, size, {.seed = round}).finish();
        reply.expect(size, {.seed = 100 + round});
      }
    }
    child.join();
  });
}

Test(data, tcp_pushes_a_body_unasked_but_pauses_after_one_that_found_no_receive) {
  use_manual_progress();
  skip_unless_tested(kTcp);
  run_in({kTcp}, [] {
    constexpr size_t kSize = kTcp.largest_streamed + 1;
    Pair pair;
    pair.flush();
    // A pull would need the sender to poll.
    const auto arrives_unasked = [&](bool is_pushed) {
      const Receive receive(pair.receiver, kSize);
      pair.sender.pause();
      Send send(pair.sender, pair.receiver, kSize);
      is_pushed ? (void)receive.wait() : progress_for(0.002);
      const bool has_arrived = receive.done;
      pair.sender.resume();
      receive.expect(send);
      return has_arrived;
    };
    check(arrives_unasked(true), "it was not pushed");
    pair.transfer(kSize, kSize, Arrival::kUnexpected);
    for (int i = 0; i < 32; ++i) check(!arrives_unasked(false), "it was pushed during the pause");
    check(arrives_unasked(true), "it was not pushed after the pause");
  });
}

Test(data, a_receiver_that_can_read_gets_a_rendezvous_while_its_sender_computes) {
  use_manual_progress();
  for (const char* bulk : {"get", "auto"}) {
    on_each_reading_link(bulk, [] {
      Pair pair;
      for (int round = 0; round < 8; ++round) {
        Send send(pair.sender, pair.receiver, kMiB + 1);
        pair.flush();
        pair.sender.pause();
        Receive(pair.receiver, send.size()).expect(send.size(), send.envelope());
        pair.sender.resume();
        send.finish();
      }
    });
  }
}
