// Peeking at, claiming and discarding tagged messages.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(probe);

namespace {

// One context, used for a peek and then for the claim that follows it.
struct Probe : Operation {
  explicit Probe(Endpoint& at) : endpoint(at) {}

  const fi_cq_err_entry& run(const Envelope& wanted, int error = 0, std::span<const iovec> iov = {},
                             Where where = Where::current()) {
    done = false;
    check_ok(try_receive(endpoint.ep(), iov, wanted, &context), "fi_trecvmsg", where);
    return wait(error, where);
  }

  Endpoint& endpoint;
};

constexpr size_t kSizes[] = {0, kSmall, kLarge};

}  // namespace

Test(probe, a_peek_describes_the_oldest_match_and_leaves_it_queued) {
  on_each_link([] {
    Pair pair;
    const fi_addr_t sender = pair.receiver.peer(pair.sender);
    for (const size_t size : kSizes) {
      const Case name("%zu bytes", size);
      Send oldest(pair.sender, pair.receiver, size, {.form = Form::kData, .tag = 0x51, .data = ~size});
      Send newer(pair.sender, pair.receiver, 7, {.tag = 0x52});
      pair.flush();
      Probe probe(pair.receiver);
      for (const fi_addr_t from : {FI_ADDR_UNSPEC, sender}) {
        const auto& entry = probe.run({.tag = 0x50, .ignore = 0xF, .from = from, .flags = FI_PEEK});
        check_eq(entry.len, size, "len");
        check_eq(entry.tag, 0x51, "tag");
        check_eq(entry.data, ~size, "data");
        check_has(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, "flags");
        check_eq(probe.source, sender, "the source");
      }
      check_eq(probe.run({.tag = 0x52, .flags = FI_PEEK}).flags & FI_REMOTE_CQ_DATA, 0,
               "the flag for CQ data");
      Receive(pair.receiver, size, {.ignore = kAnyTag}).expect(oldest);
      Receive(pair.receiver, 7, {.ignore = kAnyTag}).expect(newer);
    }
  });
}

Test(probe, a_peek_that_finds_nothing_is_an_error_entry_and_does_not_stay_posted) {
  on_each_link([] {
    Pair pair;
    const Endpoint other;
    Send queued(pair.sender, pair.receiver, kSmall, {.tag = 1});
    pair.flush();
    Probe probe(pair.receiver);
    for (const uint64_t flags : {FI_PEEK, FI_PEEK | FI_CLAIM, FI_PEEK | FI_DISCARD}) {
      probe.run({.tag = 2, .flags = flags}, FI_ENOMSG);
      probe.run({.tag = 1, .from = pair.receiver.peer(other), .flags = flags}, FI_ENOMSG);
    }
    Send later(pair.sender, pair.receiver, kSmall, {.tag = 2});
    pair.flush();
    Receive(pair.receiver, kSmall, {.tag = 2}).expect(later);
    Receive(pair.receiver, kSmall, {.tag = 1}).expect(queued);
  });
}

Test(probe, a_claimed_message_is_hidden_and_is_found_by_its_context_alone) {
  in_each_bulk_mode([] {
    Pair pair;
    for (const size_t size : kSizes) {
      for (const size_t room : {size, size / 2}) {
        const Case name("%zu bytes into %zu", size, room);
        Send claimed(pair.sender, pair.receiver, size, {.tag = 3});
        Send next(pair.sender, pair.receiver, kSmall, {.tag = 3});
        pair.flush();
        Probe probe(pair.receiver);
        check_eq(probe.run({.tag = 3, .flags = FI_PEEK | FI_CLAIM}).len, size, "the peek's len");
        Receive(pair.receiver, kSmall, {.tag = 3}).expect(next);
        Probe(pair.receiver).run({.tag = 3, .flags = FI_PEEK}, FI_ENOMSG);

        // Open MPI passes address 0 here, whether or not the AV has such an entry.
        const Buffer buffer(scattered({{room / 3, 1}, {room - room / 3, 0}}));
        const auto& entry =
            probe.run({.tag = 99, .from = 0, .flags = FI_CLAIM}, room < size ? FI_ETRUNC : 0, buffer.iov());
        check_eq(entry.len, room, "len");
        check_eq(entry.olen, size - room, "olen");
        check_eq(entry.tag, 3, "tag");
        buffer.check_holds(claimed.envelope().seed, room);
        claimed.finish();
      }
    }
  });
}

Test(probe, claims_may_be_collected_in_any_order) {
  on_each_link([] {
    Pair pair;
    Send sends[] = {{pair.sender, pair.receiver, kLarge}, {pair.sender, pair.receiver, kSmall}};
    pair.flush();
    Probe probes[] = {Probe(pair.receiver), Probe(pair.receiver)};
    for (Probe& probe : probes) probe.run({.flags = FI_PEEK | FI_CLAIM});
    for (const size_t i : {1U, 0U}) {
      const Buffer buffer(kLarge);
      check_eq(probes[i].run({.flags = FI_CLAIM}, 0, buffer.iov()).len, sends[i].size(), "len");
      buffer.check_holds(sends[i].envelope().seed, sends[i].size());
      sends[i].finish();
    }
  });
}

Test(probe, a_discard_drops_one_message_and_releases_its_sender) {
  on_each_link([] {
    Pair pair;
    for (const size_t size : kSizes) {
      for (const uint64_t with : {FI_PEEK, FI_CLAIM}) {
        const Case name("%zu bytes, with %s", size, with == FI_PEEK ? "FI_PEEK" : "FI_CLAIM");
        Send dropped(pair.sender, pair.receiver, size);
        Send kept(pair.sender, pair.receiver, kSmall);
        pair.flush();
        Probe probe(pair.receiver);
        if (with == FI_CLAIM) probe.run({.flags = FI_PEEK | FI_CLAIM});
        const Buffer ignored(kSmall);
        probe.run({.flags = with | FI_DISCARD}, 0, ignored.iov());
        ignored.check_blank();
        dropped.finish();
        Receive(pair.receiver, kSmall).expect(kept);
      }
    }
  });
}
