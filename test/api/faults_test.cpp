// What becomes of a rendezvous whose reads are made to fail.
#include <string>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(faults);

namespace {

// The receive ends inside the source's aligned body, so this takes a bulk read and a bounce read.
void fail_on_both_sides(Pair& pair, size_t size, Arrival arrival) {
  const Layout target(size - 131, 2);
  if (arrival == Arrival::kExpected) {
    const Receive receive(pair.receiver, target);
    Send(pair.sender, pair.receiver, size).wait(FI_EIO);
    check_has(receive.wait(FI_EIO).flags, FI_RECV | FI_TAGGED, "the receive's flags");
  } else {
    const Send send(pair.sender, pair.receiver, size);
    pair.flush();
    Receive(pair.receiver, target).wait(FI_EIO);
    check_has(send.wait(FI_EIO).flags, FI_SEND | FI_TAGGED, "the send's flags");
  }
}

// Each of these runs loses a message, which must come with a warning that names the limit.
void with_faults(const char* faults, Body body) {
  for (const Link& link : tested_links()) {
    for (const char* alignment : {"4", "64"}) {
      StderrCapture capture;
      run_in({link, "get", alignment, faults}, body);
      check_contains(capture.finish(), "FI_TETHER_MAX_RETRANSMITS");
    }
  }
}

}  // namespace

Test(faults, a_certain_fault_fails_both_sides_and_spares_the_endpoints) {
  for (const char* faults : {"bulk=1", "bounce=1", "second_post=1", "bulk=1,bounce=1,second_post=1"}) {
    with_faults(faults, [] {
      const Variable default_limit("FI_TETHER_MAX_RETRANSMITS", nullptr);
      Pair pair;
      for (const Arrival arrival : kArrivals) {
        fail_on_both_sides(pair, 128 * kKiB, arrival);
        pair.transfer(kSmall, kSmall, arrival);
      }
      progress_for(0.005);
      check(pair.receiver.close().retransmits >= 10, "a rendezvous failed before its fifth retransmit");
    });
  }
}

Test(faults, the_retransmit_limit_is_exact) {
  with_faults("bulk=1,bounce=1", [] {
    for (const unsigned limit : {0U, 1U, 7U}) {
      const Case name("limit %u", limit);
      const Variable variable("FI_TETHER_MAX_RETRANSMITS", std::to_string(limit).c_str());
      Pair pair;
      fail_on_both_sides(pair, 128 * kKiB, Arrival::kExpected);
      check_eq(pair.receiver.close().retransmits, limit, "retransmits");
    }
  });
}

// If a failure kept a descriptor or a bounce buffer, a later request would wait for it forever.
Test(faults, thousands_of_failures_use_up_nothing) {
  with_faults("bounce=1", [] {
    const Variable eager_max("FI_TETHER_EAGER_MAX", "0");
    const Variable limit("FI_TETHER_MAX_RETRANSMITS", "1");
    Pair pair;
    for (int i = 0; i < unless_emulated(2000, 300); ++i) fail_on_both_sides(pair, 512, Arrival::kExpected);
    pair.transfer(kLarge, kLarge);  // It has no cut, so it takes no bounce read.
  });
}

Test(faults, the_same_seed_gives_the_same_faults) {
  on_each_reading_link("get", [] {
    const Variable limit("FI_TETHER_MAX_RETRANSMITS", "1000");
    const auto history = [](const char* faults) {
      const Variable variable("FI_TETHER_FAULTS", faults);
      std::string retransmits;
      for (int count = 5; count <= 40; count *= 2) {
        Pair pair;
        for (int i = 0; i < count; ++i) pair.transfer(20'000, 20'000);
        retransmits += std::to_string(pair.receiver.close().retransmits) + " ";
      }
      return retransmits;
    };
    const std::string first = history("bulk=0.7,seed=11");
    check_text(history("bulk=0.7,seed=11"), first.c_str());
    check(history("bulk=0.7,seed=12") != first, "the seed changes nothing");
  });
}

Test(faults, a_bounce_read_runs_only_where_a_cut_is_unaligned_in_the_source) {
  on_each_link([] {
    constexpr size_t kSize = 128 * kKiB;
    const struct {
      const char* name;
      const char* alignment;
      Layout source;
      Layout target;
      bool bounces;
    } cases[] = {
        {"no cut", "64", {kSize, 3}, {kSize, 6}, false},
        {"a cut on a line", "64", {kSize}, {kSize - 64, 1}, false},
        {"a cut on a line of an unaligned source", "64", {kSize, 1}, {kSize - 129}, false},
        {"a cut in the tail", "64", {kSize + 9}, {kSize + 5}, false},
        {"a cut in the head", "64", {kSize, 1}, {3}, false},
        {"a cut on a word, with alignment 4", "4", {kSize}, {kSize - 4}, false},
        {"a cut on a word, with alignment 64", "64", {kSize}, {kSize - 4}, true},
        {"a cut in a word", "4", {kSize}, {kSize - 5}, true},
        {"a cut in a page", "4096", {kSize}, {kSize / 2 + 1}, true},
        {"a scatter boundary in a word", "4", {kSize}, scattered({{1001}, {kSize}}), true},
    };
    const Variable bulk("FI_TETHER_BULK", "get");
    for (const auto& test : cases) {
      const Case name("%s", test.name);
      const Variable alignment("FI_TETHER_READ_ALIGN", test.alignment);
      Pair pair;
      pair.transfer(test.source, test.target);
      check_eq(pair.receiver.close().bounce_reads > 0, test.bounces, "whether a bounce read ran");
    }
  });
}
