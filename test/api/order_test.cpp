// Messages match in the order sent, and receives in the order posted.
#include <deque>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(order);

namespace {

size_t mixed_size(size_t index) {
  const size_t eager_max = configuration().link.eager_max;
  const size_t sizes[] = {kSmall, kLarge, 0, eager_max + 1, eager_max, 1, 70'000};
  return sizes[index % std::size(sizes)];
}

// Four ways to ask for tag 5 from one sender, which a matcher is likely to keep in different lists.
Envelope mixed_receive(size_t index, uint64_t kind, fi_addr_t sender) {
  Envelope wanted{.kind = kind, .tag = 5};
  if (index % 2 == 0) wanted.from = sender;
  if (index % 3 == 0) wanted.ignore = kAnyTag;
  return wanted;
}

// `early` of the receives are posted before any message is sent, and the rest after all have arrived.
void match_mixed_messages(Pair& pair, uint64_t kind, size_t count, size_t early) {
  const fi_addr_t sender = pair.receiver.peer(pair.sender);
  std::deque<Receive> receives;
  std::deque<Send> sends;
  const auto post_until = [&](size_t end) {
    for (size_t i = receives.size(); i < end; ++i) {
      receives.emplace_back(pair.receiver, mixed_size(i) + 1, mixed_receive(i, kind, sender));
    }
  };
  post_until(early);
  for (size_t i = 0; i < count; ++i) {
    sends.emplace_back(pair.sender, pair.receiver, mixed_size(i), Envelope{.kind = kind, .tag = 5});
  }
  pair.flush();
  post_until(count);
  for (size_t i = 0; i < count; ++i) {
    const Case name("message %zu", i);
    receives[i].expect(sends[i]);
  }
}

const size_t kCrossedRounds = unless_slowed<size_t>(200, 16);
constexpr size_t kCrossedSizes[] = {kSmall, 70'000, 1};

Envelope crossed_message(size_t index) { return {.tag = index, .seed = index + 1}; }

// One side of a round in which both sides send before either has heard from the other.
class CrossedSide {
 public:
  CrossedSide(Endpoint& endpoint, const Address& other) {
    for (const size_t size : kCrossedSizes) {
      sends_.emplace_back(endpoint, endpoint.peer(other), size, crossed_message(sends_.size()));
      receives_.emplace_back(endpoint, size, Envelope{.ignore = kAnyTag, .from = endpoint.peer(other)});
    }
  }

  void finish() {
    for (size_t i = 0; i < std::size(kCrossedSizes); ++i) {
      receives_[i].expect(kCrossedSizes[i], crossed_message(i));
      sends_[i].finish();
    }
  }

 private:
  std::deque<Send> sends_;
  std::deque<Receive> receives_;
};

void cross_with_process(const Channel& other) {
  for (size_t round = 0; round < kCrossedRounds; ++round) {
    const Case name("round %zu", round);
    Endpoint endpoint;
    CrossedSide(endpoint, other.exchange(endpoint)).finish();
    check_eq(endpoint.close().peers, 1, "peers");
  }
}

}  // namespace

Test(order, mixed_sizes_match_in_send_order_across_wildcard_and_directed_receives) {
  in_each_configuration([] {
    constexpr size_t kCount = 42;  // Every size meets every kind of receive.
    Pair pair;
    for (const Kind& kind : kKinds) {
      for (const size_t early : {kCount, kCount / 2, size_t{0}}) {
        const Case name("%s, %zu receives posted early", kind.name, early);
        match_mixed_messages(pair, kind.flag, kCount, early);
      }
    }
    check_path(pair.receiver.close(), Cuts::kNone);
  });
}

Test(order, an_unmatched_large_message_blocks_nothing_behind_it) {
  in_each_bulk_mode([] {
    Pair pair;
    Send unmatched(pair.sender, pair.receiver, 8 * kMiB, {.tag = 1});
    for (size_t i = 0; i < 50; ++i) {
      const Receive receive(pair.receiver, kLarge, {.tag = 2});
      Send send(pair.sender, pair.receiver, mixed_size(i), {.tag = 2});
      receive.expect(send);
    }
    check(!unmatched.done, "a rendezvous completed with no receive");
    Receive(pair.receiver, unmatched.size(), {.tag = 1}).expect(unmatched);
  });
}

Test(order, thousands_of_unmatched_messages_block_nothing_behind_them) {
  on_each_link([] {
    const Variable eager_max("FI_TETHER_EAGER_MAX", "64");
    Pair pair;
    std::deque<Send> sends;
    for (size_t i = 0; i < unless_emulated(6000U, 2400); ++i)
      sends.emplace_back(pair.sender, pair.receiver, i % 128, Envelope{.tag = i});
    for (size_t i = sends.size(); i-- > 0;) Receive(pair.receiver, 128, {.tag = i}).expect(sends[i]);
  });
}

Test(order, a_refused_send_has_no_effect_and_room_returns_by_polling) {
  use_manual_progress();
  on_each_link([] {
    for (const bool connected : {false, true}) {
      const Case name(connected ? "to an idle peer" : "before the connection exists");
      Pair pair;
      if (connected) pair.flush();
      Buffer buffer(4 * kKiB);
      const auto numbered = [](uint64_t i) {
        return Envelope{.form = Form::kInject, .tag = i, .seed = i + 1};
      };
      uint64_t accepted = 0;
      for (;; ++accepted) {
        check(accepted < 100'000, "400 MB were accepted for a peer that reads nothing");
        buffer.fill(numbered(accepted).seed);
        const ssize_t result = try_send(pair.sender.ep(), pair.sender.peer(pair.receiver), buffer.iov(),
                                        numbered(accepted), nullptr);
        if (result == -FI_EAGAIN) break;
        check_ok(result, "fi_tinject");
      }
      check(accepted > 0, "nothing was accepted");
      const Send last(pair.sender, pair.receiver, buffer.size(), numbered(accepted + 1));
      for (uint64_t i = 0; i < accepted; ++i) {
        Receive(pair.receiver, buffer.size(), {.ignore = kAnyTag}).expect(buffer.size(), numbered(i));
      }
      Receive(pair.receiver, buffer.size(), {.ignore = kAnyTag}).expect(buffer.size(), last.envelope());
    }
  });
}

// The bits of the round number say which side polls next, so that the handshakes interleave in many ways.
Test(order, endpoints_that_dial_each_other_lose_nothing_in_any_interleaving) {
  on_each_link([] {
    for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
      for (size_t round = 0; round < kCrossedRounds; ++round) {
        const Case name("address format %u, round %zu", format, round);
        Pair pair({.address_format = format});
        CrossedSide first(pair.sender, pair.receiver.address());
        CrossedSide second(pair.receiver, pair.sender.address());
        for (size_t bits = round; bits != 0; bits /= 2) (bits % 2 == 0 ? pair.sender : pair.receiver).poll();
        first.finish();
        second.finish();
      }
    }
  });
}

Test(order, processes_that_dial_each_other_at_the_same_moment_lose_nothing) {
  on_each_link([] {
    Child child(cross_with_process);
    cross_with_process(child);
    child.join();
  });
}
