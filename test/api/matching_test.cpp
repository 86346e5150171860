// Which receive a message matches, and whom it is reported to come from.
#include <deque>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(matching);

Test(matching, tags_are_compared_in_all_64_bits_but_the_ignored_ones) {
  on_each_link([] {
    constexpr uint64_t kTop = uint64_t{1} << 63;
    constexpr struct {
      const char* name;
      uint64_t sent, wanted, ignore;
      bool matches;
    } kCases[] = {
        {"equal", 0x1234, 0x1234, 0, true},
        {"all bits set", ~uint64_t{0}, ~uint64_t{0}, 0, true},
        {"the lowest bit differs", 0x1234, 0x1235, 0, false},
        {"the highest bit differs", kTop | 7, 7, 0, false},
        {"the message differs in ignored bits", 0x12FF, 0x1200, 0xFF, true},
        {"the receive differs in ignored bits", 0x1200, 0x12AB, 0xFF, true},
        {"a bit beside the ignored ones differs", 0x1300, 0x1200, 0xFF, false},
        {"scattered ignore bits", kTop | 0x0505, 0x0400, kTop | 0x0105, true},
    };
    for (const auto& test : kCases) {
      for (const Arrival arrival : kArrivals) {
        const Case name("%s, %s", test.name, arrival == Arrival::kExpected ? "expected" : "unexpected");
        const Envelope wanted{.tag = test.wanted, .ignore = test.ignore};
        Pair pair;
        std::deque<Receive> receives;
        if (arrival == Arrival::kExpected) receives.emplace_back(pair.receiver, kSmall, wanted);
        Send send(pair.sender, pair.receiver, kSmall, {.tag = test.sent});
        pair.flush();
        if (arrival == Arrival::kUnexpected) receives.emplace_back(pair.receiver, kSmall, wanted);
        if (!test.matches) receives.emplace_back(pair.receiver, kSmall, Envelope{.ignore = ~uint64_t{0}});
        receives.back().expect(send);
      }
    }
  });
}

Test(matching, tagged_and_untagged_messages_never_meet) {
  on_each_link([] {
    Pair pair;
    const Receive untagged(pair.receiver, kSmall, {.kind = FI_MSG});
    Send first_tagged(pair.sender, pair.receiver, kSmall);
    Send first_untagged(pair.sender, pair.receiver, kSmall, {.kind = FI_MSG});
    Send second_untagged(pair.sender, pair.receiver, kSmall, {.kind = FI_MSG});
    Send second_tagged(pair.sender, pair.receiver, kSmall);
    untagged.expect(first_untagged);
    pair.flush();
    Receive(pair.receiver, kSmall, {.ignore = ~uint64_t{0}}).expect(first_tagged);
    Receive(pair.receiver, kSmall, {.ignore = ~uint64_t{0}}).expect(second_tagged);
    Receive(pair.receiver, kSmall, {.kind = FI_MSG}).expect(second_untagged);
  });
}

Test(matching, the_oldest_receive_wins_among_20000_with_different_ignore_bits) {
  on_each_link([] {
    constexpr uint64_t kTags = 5000;
    constexpr uint64_t kMasks[] = {0, 0x3, 0xF0, 0x1};
    Pair pair;
    std::deque<Receive> receives;
    for (uint64_t i = 0; i < 4 * kTags; ++i) {
      receives.emplace_back(pair.receiver, 8, Envelope{.tag = i / 4 << 8, .ignore = kMasks[(i + i / 4) % 4]});
    }
    for (uint64_t tag = kTags; tag-- > 0;) {
      for (uint64_t copy = 0; copy < 4; ++copy) {
        Send send(pair.sender, pair.receiver, 8, {.tag = tag << 8});
        receives[4 * tag + copy].expect(send);
      }
    }
  });
}

// With this many posted, shared memory looks ahead at the frames that wait.
Test(matching, a_window_of_messages_finds_its_receives_among_3000) {
  use_manual_progress();
  on_each_link([] {
    constexpr uint64_t kTags = 3000;
    Pair pair;
    pair.flush();
    std::deque<Receive> receives;
    for (uint64_t tag = 0; tag < kTags; ++tag) receives.emplace_back(pair.receiver, 8, Envelope{.tag = tag});
    std::deque<Send> sends;
    pair.receiver.pause();
    for (uint64_t i = 1; i <= 64; ++i)
      sends.emplace_back(pair.sender, pair.receiver, 8, Envelope{.tag = kTags - 37 * i});
    pair.receiver.resume();
    for (Send& send : sends) receives[send.envelope().tag].expect(send);
  });
}

Test(matching, a_directed_receive_takes_only_its_senders_messages) {
  on_each_link([] {
    for (const fi_av_type av_type : {FI_AV_TABLE, FI_AV_MAP}) {
      for (const Kind& kind : kKinds) {
        const Case name("AV type %d, %s", av_type, kind.name);
        Pair pair({.av_type = av_type});
        Endpoint other;
        const Envelope from_sender{.kind = kind.flag, .from = pair.receiver.peer(pair.sender)};
        const Envelope any{.kind = kind.flag};
        const fi_addr_t other_entry = pair.receiver.peer(other);

        const Receive early(pair.receiver, kSmall, from_sender);
        Send distraction(other, pair.receiver, kSmall, any);
        flush(other, pair.receiver);
        Send first(pair.sender, pair.receiver, kSmall, any);
        Send second(pair.sender, pair.receiver, kLarge, any);
        pair.flush();
        const Receive late(pair.receiver, kLarge, from_sender);
        const Receive wildcard(pair.receiver, kSmall, any);
        early.expect(first);
        late.expect(second);
        wildcard.expect(distraction);
        check_eq(early.source, from_sender.from, "the source of an expected message");
        check_eq(late.source, from_sender.from, "the source of a rendezvous");
        check_eq(wildcard.source, other_entry, "the source of an unexpected message");
      }
    }
  });
}

Test(matching, the_source_argument_is_ignored_without_the_capability) {
  on_each_link([] {
    Pair pair({.caps = FI_MSG | FI_TAGGED});
    const Endpoint other;
    for (const fi_addr_t from : {pair.receiver.peer(other), fi_addr_t{12345}}) {
      const Receive receive(pair.receiver, kSmall, {.from = from});
      Send send(pair.sender, pair.receiver, kSmall);
      receive.expect(send);
    }
  });
}

Test(matching, messages_of_an_unknown_sender_arrive_and_become_its_own_once_it_is_inserted) {
  on_each_link([] {
    for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
      const Case name("address format %u", format);
      Pair pair({.address_format = format});
      Send first(pair.sender, pair.receiver, kLarge);
      Send second(pair.sender, pair.receiver, kSmall);
      Send third(pair.sender, pair.receiver, kLarge);
      pair.flush();
      const Receive anonymous(pair.receiver, kLarge);
      anonymous.expect(first);
      check_eq(anonymous.source, FI_ADDR_NOTAVAIL, "the source of an unknown sender");

      const fi_addr_t sender = pair.receiver.peer(pair.sender);
      for (Send* send : {&second, &third}) {
        const Receive directed(pair.receiver, kLarge, {.from = sender});
        directed.expect(*send);
        check_eq(directed.source, sender, "the source");
      }
      flush(pair.receiver, pair.sender);
      check_eq(pair.receiver.close().peers, 1, "peers");
    }
  });
}
