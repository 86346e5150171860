// Many messages in one FI_MULTI_RECV buffer, and the release of that buffer.
#include <deque>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(multi_receive);

namespace {

constexpr Options kMulti{.caps = FI_MSG | FI_TAGGED | FI_MULTI_RECV};

void set_minimum(const Endpoint& endpoint, size_t minimum) {
  fid* const handle = &endpoint.ep()->fid;
  check_ok(fi_setopt(handle, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum), "fi_setopt");
  size_t value = 0;
  size_t length = sizeof value;
  check_ok(fi_getopt(handle, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &length), "fi_getopt");
  check_eq(value, minimum, "the minimum");
}

// Its endpoint must be paused, since it has many entries.
struct MultiReceive {
  MultiReceive(const Endpoint& at, size_t size, uint64_t flags = FI_COMPLETION) : cq(at.cq()), buffer(size) {
    check_ok(try_receive(at.ep(), buffer.iov(), {.kind = FI_MSG, .flags = FI_MULTI_RECV | flags}, this),
             "posting a multi-receive");
  }

  // Reads entries up to the release, by when `sizes` must lie end to end with the seeds 1, 2 and so on.
  void expect(const std::vector<size_t>& sizes, size_t entries, int last_error = 0) const {
    size_t reported = 0;
    for (fi_cq_err_entry entry{}; (entry.flags & FI_MULTI_RECV) == 0;) {
      entry = next_entry(cq);
      check(entry.op_context == this, "an entry is for another buffer");
      check_eq(entry.err, (entry.flags & FI_MULTI_RECV) != 0 ? last_error : 0, "an entry's error");
      if (entry.err != 0 || entry.flags == FI_MULTI_RECV) continue;
      check_eq(entry.flags & ~FI_MULTI_RECV, FI_RECV | FI_MSG, "flags");
      size_t index = 0;
      for (const unsigned char* place = bytes(); index < sizes.size() && place != entry.buf;)
        place += sizes[index++];
      check(index < sizes.size(), "an entry points at no message");
      check_eq(entry.len, sizes[index], "len");
      check_pattern({static_cast<const unsigned char*>(entry.buf), entry.len}, index + 1);
      ++reported;
    }
    if (entries != 0) check_eq(reported, entries, "messages reported before the release");
    size_t used = 0;
    for (size_t i = 0; i < sizes.size(); used += sizes[i++]) check_pattern({bytes() + used, sizes[i]}, i + 1);
    check_eq(bytes()[used], kBlank, "the byte after the last message");
  }

  [[nodiscard]] const unsigned char* bytes() const { return static_cast<unsigned char*>(buffer.data()); }

  fid_cq* cq;
  Buffer buffer;
};

void send_all(Pair& pair, std::deque<Send>& sends, const std::vector<size_t>& sizes) {
  uint64_t seed = 0;
  for (const size_t size : sizes) {
    sends.emplace_back(pair.sender, pair.receiver, size,
                       Envelope{.kind = FI_MSG, .flags = FI_COMPLETION, .seed = ++seed});
  }
}

}  // namespace

Test(multi_receive, the_release_comes_once_and_last) {
  use_manual_progress();
  in_each_bulk_mode([] {
    const struct {
      const char* name;
      std::vector<size_t> sizes;
      size_t spare;
      size_t minimum;
    } cases[] = {
        {"filled exactly", {100, 1, 27}, 0, 1},
        {"one byte under the minimum", {100, 64, 64}, 63, 64},
        {"one message", {100}, 10, 64},
        {"rendezvous", {kLarge, kLarge + 1, kLarge}, 5, 64},
        {"eager messages overtake a rendezvous", {2 * kMiB, 100, 100}, 5, 64},
        {"the next message does not fit", {kLarge, 100}, 199, 16},
    };
    Pair pair(kMulti);
    for (const auto& test : cases) {
      for (const Arrival arrival : kArrivals) {
        const Case name("%s, %s", test.name, arrival == Arrival::kExpected ? "expected" : "unexpected");
        set_minimum(pair.receiver, test.minimum);
        std::deque<Send> sends;
        const auto send = [&] {
          send_all(pair, sends, test.sizes);
          send_all(pair, sends, {200});
        };
        if (arrival == Arrival::kUnexpected) send();
        pair.flush();
        pair.receiver.pause();
        size_t size = test.spare;
        for (const size_t part : test.sizes) size += part;
        const MultiReceive receive(pair.receiver, size);
        if (arrival == Arrival::kExpected) send();
        receive.expect(test.sizes, test.sizes.size());
        check_no_entry(pair.receiver.cq());
        pair.receiver.resume();
        Receive(pair.receiver, 200, {.kind = FI_MSG}).expect(sends.back());
        for (Send& each : sends) each.finish();
      }
    }
  });
}

Test(multi_receive, the_release_is_reported_under_selective_completion) {
  use_manual_progress();
  on_each_link([] {
    Pair pair({.caps = kMulti.caps, .bind_flags = FI_SELECTIVE_COMPLETION});
    pair.flush();
    pair.receiver.pause();
    set_minimum(pair.receiver, 64);
    const MultiReceive receive(pair.receiver, kLarge + 200, 0);
    std::deque<Send> sends;
    send_all(pair, sends, {100, kLarge, 100});
    receive.expect({100, kLarge, 100}, 0);
    check_no_entry(pair.receiver.cq());
    pair.receiver.resume();
    for (Send& send : sends) send.finish();
  });
}

Test(multi_receive, a_cancelled_buffer_keeps_its_messages_and_takes_no_more) {
  use_manual_progress();
  on_each_link([] {
    for (const std::vector<size_t>& sizes : {std::vector<size_t>{}, {100, 200}, {100, 4 * kMiB}}) {
      const Case name("%zu bytes at the end", sizes.empty() ? 0 : sizes.back());
      Pair pair(kMulti);
      std::deque<Send> sends;
      send_all(pair, sends, sizes);
      pair.flush();
      pair.receiver.pause();
      MultiReceive receive(pair.receiver, 5 * kMiB);
      check_ok(fi_cancel(&pair.receiver.ep()->fid, &receive), "fi_cancel");
      receive.expect(sizes, sizes.size(), FI_ECANCELED);
      check_no_entry(pair.receiver.cq());
      pair.receiver.resume();
      for (Send& send : sends) send.finish();
      pair.transfer(kSmall, kSmall, Arrival::kUnexpected, {.kind = FI_MSG});
    }
  });
}

Test(multi_receive, a_message_larger_than_a_whole_buffer_is_truncated_and_releases_it) {
  on_each_link([] {
    Pair pair(kMulti);
    for (const size_t size : {kSmall, kLarge}) {
      const Receive receive(pair.receiver, size - 1, {.kind = FI_MSG, .flags = FI_MULTI_RECV});
      Send(pair.sender, pair.receiver, size, {.kind = FI_MSG, .seed = 1}).finish();
      check_has(receive.wait(FI_ETRUNC).flags, FI_MULTI_RECV | FI_RECV, "flags");
      check_eq(receive.entry.olen, 1, "olen");
      receive.buffer().check_holds(1, size - 1);
    }
  });
}
