// Reads and long writes that need no help from their target, and all that still does.
#include <deque>

#include "interposer.hpp"
#include "test/api/harness/stream.hpp"
#include "transfers.hpp"

using namespace tether::test;

GUEST_SUITE(direct);

namespace {

constexpr size_t kLongWrite = 70'001;

// A region that its peer has read once.
struct Granted : Pair {
  explicit Granted(uint64_t access = kRemoteAccess, const Options& options = kWithFixedRegions)
      : Pair(options) {
    use_manual_progress();
    open(access);
  }

  void open(uint64_t access = kRemoteAccess) {
    region.emplace(receiver, kLongWrite, access);
    region->buffer.fill(1);
    Access(sender, receiver, 8, {region->range(0, 8)},
           {.kind = (access & FI_REMOTE_READ) != 0 ? FI_READ : FI_WRITE, .seed = 1})
        .finish();
  }
  // Gives whether it was direct.
  bool access(uint64_t kind, fi_rma_iov range, int error = 0, Where where = Where::current()) {
    const Meter meter(sender);
    const Access access(sender, receiver, range.len, {range}, {.kind = kind, .seed = 1});
    error == 0 ? access.finish(where) : void(access.wait(error, where));
    return meter.of(&fi_tether_stats::direct) > 0;
  }

  std::optional<Region> region;
};

}  // namespace

Test(direct, reads_and_long_writes_complete_while_the_target_is_stopped) {
  constexpr size_t kLongest = 2 * kMiB + 1;
  Child child([](const Channel& parent) {
    const Endpoint target(kWithFixedRegions);
    const Region region(target, kLongest);
    parent.send_address(target);
    parent.wait();
    region.buffer.check_holds(kLongest, kLongest);
  });
  Endpoint initiator(kWithFixedRegions);
  const fi_addr_t peer = initiator.peer(child.receive_address());
  Access(initiator, peer, 8, {{0, 8, kRegionKey}}, {.kind = FI_WRITE, .seed = 1}).finish();
  child.stop();
  for (const size_t size : {20 * kKiB, kLongWrite, kLongest}) {
    const Case name("%zu bytes", size);
    const size_t writes = calls_of("RDMA WRITE");
    Access(initiator, peer, size, {{0, size, kRegionKey}}, {.kind = FI_WRITE, .seed = size}).finish();
    if (size == kLongest) check_eq(calls_of("RDMA WRITE") - writes, 1, "WRITEs");
    for (const size_t length : {size_t{8}, size}) {
      const size_t reads = calls_of("RDMA READ");
      Access(initiator, peer, {length, 3}, {{0, length, kRegionKey}}, {.kind = FI_READ, .seed = size})
          .finish();
      if (length == 8 || length == kLongest) check_eq(calls_of("RDMA READ") - reads, 1, "READs");
    }
    Access(initiator, peer, scattered({{5, 1}, {size - 5, 2}}),
           {{0, 9000, kRegionKey}, {9000, size - 9000, kRegionKey}}, {.kind = FI_READ, .seed = size})
        .finish();
  }
  check_eq(verbs_statistics(initiator).direct, 12, "direct accesses");
  child.carry_on();
  child.notify();
  child.join();
}

Test(direct, what_a_grant_does_not_cover_is_refused_by_the_target_and_breaks_no_link) {
  for (const auto& [allowed, refused] : {std::pair(FI_READ, FI_WRITE), std::pair(FI_WRITE, FI_READ)}) {
    Granted pair(allowed == FI_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE);
    const Region& region = *pair.region;
    check(pair.access(allowed, region.all()), "an allowed access is not direct");
    check(!pair.access(refused, region.all(), FI_EACCES), "an access without the right is direct");
    check(!pair.access(allowed, region.range(1, kLongWrite), FI_EACCES), "an access past the end is direct");
    check(!pair.access(allowed, {0, kLongWrite, kRegionKey + 1}, FI_EKEYREJECTED),
          "an access with a wrong key is direct");
    region.buffer.check_holds(1, kLongWrite);
    check_eq(verbs_statistics(pair.sender).reconnects, 0, "reconnects");
  }
}

Test(direct, short_writes_cq_data_and_regions_that_may_move_go_to_the_target) {
  Granted pair;
  check(!pair.access(FI_WRITE, pair.region->range(0, 4 * kKiB)), "a short write is direct");
  pair.receiver.pause();
  const Access write(pair.sender, pair.receiver, kLongWrite, {pair.region->all()},
                     {.kind = FI_WRITE, .form = Form::kData, .data = 9, .seed = 2});
  check_eq(next_entry(pair.receiver.cq()).data, 9, "the remote CQ data");
  pair.region->buffer.check_holds(2, kLongWrite);
  pair.receiver.resume();
  write.finish();
  check_eq(verbs_statistics(pair.sender).direct, 0, "direct accesses");

  Granted movable(kRemoteAccess, {.caps = kAccessCaps});
  check(!movable.access(FI_READ, movable.region->all()), "a read without FI_MR_ALLOCATED is direct");
}

Test(direct, every_access_is_counted_where_there_is_a_counter) {
  constexpr uint64_t kCaps = kAccessCaps | FI_RMA_EVENT;
  Granted pair(kRemoteAccess, {.caps = kCaps, .counters = FI_REMOTE_WRITE, .mr_mode = FI_MR_ALLOCATED});
  check(!pair.access(FI_WRITE, pair.region->all()), "a write to an endpoint that counts them is direct");
  check_eq(fi_cntr_read(pair.receiver.counter(FI_REMOTE_WRITE)), 1, "the endpoint's count");
  check(pair.access(FI_READ, pair.region->all()), "a read that nothing counts is not direct");

  fi_cntr_attr attributes{};
  fid_cntr* opened = nullptr;
  check_ok(fi_cntr_open(pair.receiver.domain(), &attributes, &opened, nullptr), "fi_cntr_open");
  const Owned<fid_cntr> counter(opened);
  check_ok(fi_mr_bind(pair.region->mr.get(), &counter->fid, FI_REMOTE_READ), "fi_mr_bind");
  for (int i = 0; i < 3; ++i) pair.access(FI_READ, pair.region->all());
  progress_until([&] { return fi_cntr_read(counter.get()) == 3; }, "the region's count");
  pair.region.reset();
}

Test(direct, a_closed_region_is_shut_at_once_whether_or_not_the_peer_has_heard) {
  for (const bool has_heard : {true, false}) {
    for (const uint64_t kind : {FI_READ, FI_WRITE}) {
      const Case name("%s, heard %d", kind == FI_READ ? "read" : "write", has_heard);
      Granted pair;
      const fi_rma_iov all = pair.region->all();
      pair.region->mr.reset();
      pair.region->buffer.blank();
      if (has_heard) flush(pair.receiver, pair.sender);
      check_eq(pair.access(kind, all, FI_EKEYREJECTED), !has_heard, "whether it set out directly");
      pair.region->buffer.check_blank();
      if (has_heard) check_eq(verbs_statistics(pair.sender).reconnects, 0, "reconnects");
    }
  }
}

Test(direct, a_key_that_names_a_new_region_reaches_that_one) {
  Granted pair;
  pair.region->mr.reset();
  pair.region->buffer.blank();
  const Region next(pair.receiver, kLongWrite);
  for (int i = 0; i < 2; ++i) check(pair.access(FI_WRITE, next.all()), "a write did not set out directly");
  next.buffer.check_holds(1, kLongWrite);
  pair.region->buffer.check_blank();
}

Test(direct, a_fence_waits_for_it_even_if_it_has_to_be_repeated) {
  Granted pair;
  for (uint64_t seed = 2; seed < 6; ++seed) {
    const Receive signal(pair.receiver, 0);
    const Access write(pair.sender, pair.receiver, kLongWrite, {pair.region->all()},
                       {.kind = FI_WRITE, .seed = seed});
    Send send(pair.sender, pair.receiver, 0, {.flags = FI_FENCE});
    if (seed % 2 == 1) cut_link(pair.sender.ep(), pair.sender.peer(pair.receiver));
    signal.wait();
    pair.region->buffer.check_holds(seed, kLongWrite);
    write.finish();
    send.finish();
  }
}

Test(direct, each_operation_of_a_stream_takes_effect_once_though_its_link_keeps_breaking) {
  Pair pair(kWithFixedRegions);
  Stream near(pair.sender, pair.sender.peer(pair.receiver));
  Stream far(pair.receiver, pair.receiver.peer(pair.sender));
  Traffic traffic{&near, &far};
  for (int round = 0; round < 10; ++round) {
    const Stream& stream = round % 2 == 0 ? near : far;
    const uint64_t before = verbs_statistics(stream.ep()).direct;
    traffic.run_until([&] { return verbs_statistics(stream.ep()).direct > before; }, "a direct access");
    tether_ops(stream.ep()).cut_link(stream.ep(), stream.peer());
  }
  traffic.finish();
  check(verbs_statistics(pair.sender).reconnects > 0, "no link broke");
}

// The link always has more direct work than room.
Test(direct, a_stream_of_them_leaves_room_for_answers_and_messages) {
  const Variable off("FI_TETHER_MR_CACHE", "0");  // so that each read is many requests
  Granted pair;
  const Region flag(pair.sender, 8);
  std::deque<Access> reads;
  const auto keep_reading_until = [&](const Operation& operation) {
    progress_until(
        [&] {
          while (!reads.empty() && reads.front().done) reads.pop_front();
          while (reads.size() < 32)
            reads.emplace_back(pair.sender, pair.receiver, kLongWrite, std::vector{pair.region->all()},
                               Envelope{.kind = FI_READ});
          return operation.done.load();
        },
        "an operation beside the reads");
    operation.wait();
  };
  keep_reading_until(Access(pair.receiver, pair.sender, 8, {flag.all()}, {.kind = FI_WRITE, .seed = 1}));
  const Receive receive(pair.receiver, kRegisteredAtOnce);
  keep_reading_until(Send(pair.sender, pair.receiver, kRegisteredAtOnce));
  for (const Access& read : reads) read.wait();
}

Test(direct, closing_delivers_a_middling_write_that_asked_for_no_completion) {
  Pair pair({.caps = kAccessCaps, .bind_flags = FI_SELECTIVE_COMPLETION, .mr_mode = FI_MR_ALLOCATED});
  const Region region(pair.receiver, 12 * kKiB);
  Access(pair.sender, pair.receiver, 8, {region.range(0, 8)},
         {.kind = FI_WRITE, .flags = FI_COMPLETION, .seed = 1})
      .finish();
  const Access write(pair.sender, pair.receiver, 12 * kKiB, {region.all()}, {.kind = FI_WRITE, .seed = 2});
  check_eq(pair.sender.close().direct, 0, "direct accesses");
  progress_until([&] { return region.bytes()[12 * kKiB - 1] != kBlank; }, "the write");
  region.buffer.check_holds(2, 12 * kKiB);
}

Test(direct, an_endpoint_closes_with_accesses_under_way_and_touches_no_buffer_afterwards) {
  Granted pair;
  pair.sender.pause();
  std::deque<Access> accesses;
  for (int i = 0; i < 16; ++i) {
    accesses.emplace_back(pair.sender, pair.receiver, kLongWrite, std::vector{pair.region->all()},
                          Envelope{.kind = i % 2 == 0 ? FI_READ : FI_WRITE, .seed = 1});
  }
  check_eq(pair.sender.close().direct, accesses.size(), "direct accesses");
  for (Access& access : accesses) std::memset(access.buffer().data(), kBlank, kLongWrite);
  progress_for(0.1);
  for (const Access& access : accesses) access.buffer().check_blank();
  pair.region->buffer.check_holds(1, kLongWrite);
}
