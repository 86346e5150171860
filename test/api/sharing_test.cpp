// Endpoints that share a CQ and an AV, and what a receiver learns of a sender and a sender of a receiver.
#include <cstring>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(sharing);

Test(sharing, one_cq_drives_and_reports_all_of_its_endpoints) {
  on_each_link([] {
    constexpr size_t kEndpoints = 3;
    const Domain domain;
    const Owned<fid_av> av = domain.open_av();
    const Owned<fid_cq> cq = domain.open_cq();
    Owned<fid_ep> endpoints[kEndpoints];
    for (Owned<fid_ep>& endpoint : endpoints) {
      endpoint = domain.open_endpoint();
      domain.enable(endpoint.get(), av.get(), cq.get());
      check_eq(fi_av_insert(av.get(), name_of(endpoint.get()).bytes, 1, nullptr, 0, nullptr), 1,
               "fi_av_insert");
    }
    // After each round the last endpoint closes, which must not disturb the others.
    for (size_t open = kEndpoints; open > 0; --open) {
      for (size_t pair = 0; pair < open * open; ++pair) {
        const size_t from = pair / open;
        const size_t to = pair % open;
        const Case name("from %zu to %zu of %zu", from, to, open);
        Buffer source(pair % 2 == 0 ? kLarge : kSmall);
        Buffer target(kLarge);
        source.fill(pair);
        check_ok(try_receive(endpoints[to].get(), target.iov(), {.from = from}, &target),
                 "posting a receive");
        check_ok(try_send(endpoints[from].get(), to, source.iov(), {}, &source), "posting a send");
        const fi_cq_err_entry first = next_entry(cq.get());
        const fi_cq_err_entry second = next_entry(cq.get());
        check(first.err == 0 && second.err == 0 && first.flags != second.flags, "an end did not complete");
        for (const fi_cq_err_entry& entry : {first, second})
          check(entry.op_context == ((entry.flags & FI_SEND) != 0 ? &source : &target), "a context is wrong");
        target.check_holds(pair, source.size());
      }
      check_eq(fi_close(&cq->fid), -FI_EBUSY, "closing the CQ");
      StderrCapture capture;
      endpoints[open - 1].reset();
      record_statistics(capture.finish());
    }
  });
}

Test(sharing, a_match_complete_send_waits_for_its_receive) {
  on_each_link([] {
    Pair pair;
    for (const Kind& kind : kKinds) {
      for (const size_t size : {size_t{0}, kSmall, kLarge}) {
        const Case name("%s, %zu bytes", kind.name, size);
        const Envelope envelope{.kind = kind.flag, .flags = FI_MATCH_COMPLETE};
        Send send(pair.sender, pair.receiver, size, envelope);
        pair.flush();
        progress_for(0.002);
        check(!send.done, "the send completed before its match");
        Receive(pair.receiver, size, {.kind = kind.flag}).expect(send);
        pair.transfer(size, size, Arrival::kExpected, envelope);
      }
    }
  });
}

Test(sharing, an_unknown_sender_is_an_error_that_carries_its_address) {
  on_each_link([] {
    for (const size_t size : {kSmall, kLarge}) {
      for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
        const Case name("%zu bytes, format %u", size, format);
        Pair pair({.caps = FI_TAGGED | FI_SOURCE | FI_SOURCE_ERR, .address_format = format});
        const Receive from_stranger(pair.receiver, size);
        Send(pair.sender, pair.receiver, size, {.seed = 1}).finish();
        const fi_cq_err_entry& entry = from_stranger.wait(FI_EADDRNOTAVAIL);
        check_eq(entry.len, size, "len");
        from_stranger.buffer().check_holds(1, size);
        Address told{.size = entry.err_data_size};
        check_eq(told.size, pair.sender.address().size, "the size of the address");
        std::memcpy(told.bytes, entry.err_data, told.size);
        check(told == pair.sender.address(), "the address is not the sender's");

        const fi_addr_t inserted = pair.receiver.peer(told);
        const Receive from_friend(pair.receiver, size);
        Send send(pair.sender, pair.receiver, size);
        from_friend.expect(send);
        check_eq(from_friend.source, inserted, "the source");
      }
    }
  });
}
