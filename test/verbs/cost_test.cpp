// What transfers ask of the device. Emulated time means nothing, but these counts hold anywhere.
#include <cinttypes>
#include <deque>

#include "guest.hpp"
#include "interposer.hpp"

using namespace tether::test;

GUEST_SUITE(cost);

namespace {

constexpr size_t kAlignedSize = 128 * kKiB;
constexpr size_t kTransfers = 4;

struct MeteredPair : Pair {
  MeteredPair() : Pair({.caps = kAccessCaps, .mr_mode = FI_MR_ALLOCATED}) {
    flush();
    tether::test::flush(receiver, sender);
  }
};

}  // namespace

Test(cost, a_small_send_is_one_work_request_and_no_registration) {
  use_manual_progress();
  MeteredPair pair;
  for (const size_t size : {size_t{0}, size_t{8}, kSmall, 4 * kKiB}) {
    const Case name("%zu bytes", size);
    const size_t registrations = calls_of("ibv_reg_mr_iova2");
    const Meter sender(pair.sender);
    for (size_t i = 0; i < kTransfers; ++i) pair.transfer(size, size);
    const uint64_t requests = sender.of(&fi_tether_stats::work_requests);
    report("%zu sends of %zu bytes: %" PRIu64 " work requests", kTransfers, size, requests);
    check(requests >= kTransfers && requests <= kTransfers + sender.most_probes(),
          "a send is not one work request");
    check_eq(sender.of(&fi_tether_stats::registrations), 0, "registrations");
    check_eq(calls_of("ibv_reg_mr_iova2"), registrations, "calls that register memory");
  }
}

Test(cost, a_stream_signals_at_most_one_send_in_16) {
  use_manual_progress();
  constexpr size_t kMessages = 1024;
  for (const size_t size : {size_t{8}, kKiB}) {
    MeteredPair pair;
    std::deque<Receive> receives;
    std::deque<Send> sends;
    for (size_t i = 0; i < kMessages; ++i) receives.emplace_back(pair.receiver, size);
    const Meter sender(pair.sender);
    for (size_t i = 0; i < kMessages; ++i) sends.emplace_back(pair.sender, pair.receiver, size);
    for (size_t i = 0; i < kMessages; ++i) receives[i].expect(sends[i]);
    const uint64_t requests = sender.of(&fi_tether_stats::work_requests);
    const uint64_t signalled = sender.of(&fi_tether_stats::signalled);
    report("%zu sends of %zu bytes: %" PRIu64 " work requests, %" PRIu64 " signalled", kMessages, size,
           requests, signalled);
    check(signalled > 0, "no request was signalled");
    check(signalled <= (requests + 15) / 16 + sender.most_probes(), "too many requests were signalled");
  }
}

Test(cost, an_aligned_contiguous_rendezvous_is_one_read) {
  const Variable cache("FI_TETHER_MR_CACHE", "0");
  use_manual_progress();
  MeteredPair pair;
  for (const Arrival arrival : kArrivals) {
    const size_t posted = calls_of("RDMA READ");
    const Meter sender(pair.sender);
    const Meter receiver(pair.receiver);
    pair.transfer(kRegisteredAtOnce, kRegisteredAtOnce, arrival);
    check_eq(receiver.of(&fi_tether_stats::reads), 1, "reads");
    check_eq(calls_of("RDMA READ") - posted, 1, "READs that the device was given");
    check_eq(receiver.of(&fi_tether_stats::bounce_reads), 0, "bounce reads");
    check_eq(receiver.of(&fi_tether_stats::pulls), 0, "pulls");
    for (const Meter& side : {sender, receiver}) {
      check_eq(side.of(&fi_tether_stats::registrations), 1, "registrations");
      progress_until([&] { return side.of(&fi_tether_stats::pinned) == 0; }, "the buffer to be unpinned");
    }
  }
}

Test(cost, a_region_with_a_descriptor_is_registered_once) {
  use_manual_progress();
  MeteredPair pair;
  const Meter sender(pair.sender);
  const Meter receiver(pair.receiver);
  {
    Region source(pair.sender, kTransfers * kAlignedSize, FI_SEND);
    const Region target(pair.receiver, kTransfers * kAlignedSize, FI_RECV);
    source.buffer.fill(1);
    for (size_t offset = 0; offset < source.buffer.size(); offset += kAlignedSize) {
      Operation send;
      Operation receive;
      check_ok(fi_recv(pair.receiver.ep(), target.bytes() + offset, kAlignedSize, fi_mr_desc(target.mr.get()),
                       FI_ADDR_UNSPEC, &receive.context),
               "fi_recv");
      post([&] {
        return fi_send(pair.sender.ep(), source.bytes() + offset, kAlignedSize, fi_mr_desc(source.mr.get()),
                       pair.sender.peer(pair.receiver), &send.context);
      });
      receive.wait();
      send.wait();
    }
    target.buffer.check_holds(1, target.buffer.size());
  }
  check_eq(receiver.of(&fi_tether_stats::reads), kTransfers, "reads");
  for (const Meter& side : {sender, receiver}) {
    check_eq(side.of(&fi_tether_stats::registrations), 1, "registrations");
    progress_until([&] { return side.of(&fi_tether_stats::pinned) == 0; },
                   "the closed region to be unpinned");
  }
}

Test(cost, an_idle_peer_pins_no_memory) {
  use_manual_progress();
  constexpr size_t kPeers = 8;
  Endpoint hub;
  const Variable depth("FI_TETHER_VERBS_DEPTH", "4");
  std::deque<Endpoint> peers;
  uint64_t pinned[kPeers + 1] = {verbs_statistics(hub).pinned};
  for (size_t count = 1; count <= kPeers; ++count) {
    flush(hub, peers.emplace_back());
    pinned[count] = verbs_statistics(hub).pinned;
  }
  report("pinned bytes: %" PRIu64 " with no peer, %" PRIu64 " with one, %" PRIu64
         " for each further idle peer",
         pinned[0], pinned[1], (pinned[kPeers] - pinned[1]) / (kPeers - 1));
  check_eq(verbs_statistics(hub).peers, kPeers, "peers");
  check(pinned[0] <= 32 * kKiB, "the UD queue pair pins more than the manual says");
  check(pinned[1] > pinned[0] && pinned[1] - pinned[0] <= 25 * kKiB * 128,
        "a port does not pin what the manual says");
  check_eq(pinned[kPeers], pinned[1], "pinned bytes with all peers");
}
