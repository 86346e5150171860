// A cancelled operation ends in exactly one completion.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(cancel);

namespace {

// The manual does not say whether to find nothing to cancel is an error.
void try_cancel(const Endpoint& endpoint, Operation& operation) {
  const ssize_t result = fi_cancel(&endpoint.ep()->fid, &operation.context);
  check(result == 0 || result == -FI_ENOENT, "fi_cancel failed");
}

}  // namespace

Test(cancel, a_posted_receive_is_withdrawn_and_its_neighbours_stay) {
  on_each_link([] {
    Pair pair;
    for (const Kind& kind : kKinds) {
      for (const fi_addr_t from : {FI_ADDR_UNSPEC, pair.receiver.peer(pair.sender)}) {
        const Case name("%s, %s", kind.name, from == FI_ADDR_UNSPEC ? "wildcard" : "directed");
        const Envelope envelope{.kind = kind.flag, .tag = 4, .ignore = 1, .from = from};
        const Receive before(pair.receiver, kSmall, envelope);
        Receive cancelled(pair.receiver, kSmall, envelope);
        const Receive after(pair.receiver, kSmall, envelope);
        check_ok(fi_cancel(&pair.receiver.ep()->fid, &cancelled.context), "fi_cancel");
        check_has(cancelled.wait(FI_ECANCELED).flags, FI_RECV | kind.flag, "flags");
        try_cancel(pair.receiver, cancelled);

        Send first(pair.sender, pair.receiver, kSmall, envelope);
        Send second(pair.sender, pair.receiver, kSmall, envelope);
        before.expect(first);
        after.expect(second);
        cancelled.buffer().check_blank();
      }
    }
  });
}

Test(cancel, a_send_that_is_still_queued_never_arrives) {
  use_manual_progress();
  on_each_link([] {
    for (const size_t size : {kSmall, kLarge}) {
      const Case name("%zu bytes", size);
      Pair pair;
      Send before(pair.sender, pair.receiver, size);
      Send cancelled(pair.sender, pair.receiver, size);
      Send after(pair.sender, pair.receiver, size);
      check_ok(fi_cancel(&pair.sender.ep()->fid, &cancelled.context), "fi_cancel");
      check_has(cancelled.wait(FI_ECANCELED).flags, FI_SEND | FI_TAGGED, "flags");
      Receive(pair.receiver, size).expect(before);
      Receive(pair.receiver, size).expect(after);
    }
  });
}

Test(cancel, a_receive_that_has_matched_completes_normally) {
  in_each_bulk_mode([] {
    Pair pair;
    for (const size_t size : {kSmall, 2 * kMiB}) {
      Send send(pair.sender, pair.receiver, size);
      pair.flush();
      Receive receive(pair.receiver, size);
      try_cancel(pair.receiver, receive);
      receive.expect(send);
      try_cancel(pair.receiver, receive);
      try_cancel(pair.sender, send);
      pair.flush();  // A second completion would fail the test here.
    }
  });
}
