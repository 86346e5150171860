// Reads and writes of a peer's memory, and the accesses that it must refuse.
#include "harness/extension.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(rma);

namespace {

constexpr Options kRma{.caps = kAccessCaps};
constexpr Kind kDirections[] = {{"read", FI_READ}, {"write", FI_WRITE}};

// Writes a whole region and reads it back.
void round_trip(Pair& pair, const Region& region, const Layout& local, Form form = Form::kMessage) {
  static uint64_t seed = 0;
  Access(pair.sender, pair.receiver, local, {region.all()}, {.kind = FI_WRITE, .form = form, .seed = ++seed})
      .finish();
  region.buffer.check_holds(seed, region.buffer.size());
  Access(pair.sender, pair.receiver, local, {region.all()}, {.kind = FI_READ, .form = form, .seed = seed})
      .finish();
}

}  // namespace

Test(rma, every_form_moves_every_size) {
  in_each_bulk_mode([] {
    Pair pair(kRma);
    const size_t eager = configuration().link.eager_max;
    for (const size_t size : {size_t{0}, size_t{1}, kSmall, eager - 1, eager, eager + 1, kLarge, kMiB + 3}) {
      const Case name("%zu bytes", size);
      const Region region(pair.receiver, {size, 5});
      round_trip(pair, region, {size, 1}, Form::kPlain);
      round_trip(pair, region, size);
      round_trip(pair, region, scattered({{size / 3, 1}, {0}, {size - size / 3, 2}}), Form::kVector);
    }
    check_path(pair.sender.close(), Cuts::kNone);
    check_path(pair.receiver.close(), Cuts::kNone);
  });
}

// A pull would need a second turn of the target.
Test(rma, tcp_pushes_the_bytes_of_a_bulk_read_unasked) {
  use_manual_progress();
  skip_unless_tested(kTcp);
  run_in({kTcp}, [] {
    constexpr size_t kSize = kTcp.eager_max + 1;
    Pair pair(kRma);
    Region region(pair.receiver, kSize);
    round_trip(pair, region, kSize);
    pair.flush();

    pair.sender.pause();
    const Access read(pair.sender, pair.receiver, kSize, {region.all()}, {.kind = FI_READ, .seed = 9});
    region.buffer.fill(9);
    const uint64_t served = live_statistics(pair.receiver.ep()).rendezvous;
    progress_until([&] { return live_statistics(pair.receiver.ep()).rendezvous > served; }, "the reply");
    pair.receiver.pause();
    pair.sender.resume();
    read.finish();
    pair.receiver.resume();
  });
}

Test(rma, only_a_write_with_data_makes_an_entry_at_the_target) {
  use_manual_progress();
  on_each_link([] {
    const struct {
      const char* name;
      Form form;
      uint64_t flags;
      size_t size;
      bool has_data;
    } cases[] = {
        {"fi_writedata", Form::kData, 0, kSmall, true},
        {"fi_writedata of nothing", Form::kData, 0, 0, true},
        {"fi_writedata of bulk", Form::kData, 0, kLarge, true},
        {"fi_writemsg with data", Form::kMessage, FI_REMOTE_CQ_DATA, kLarge, true},
        {"fi_inject_writedata", Form::kInjectData, 0, 4096, true},
        {"fi_inject_write", Form::kInject, 0, 4096, false},
        {"fi_writemsg with FI_INJECT", Form::kMessage, FI_INJECT, 4096, false},
        {"fi_write of bulk", Form::kPlain, 0, kLarge, false},
    };
    constexpr uint64_t kData = 0xFEDC'BA98'7654'3210;
    Pair pair(kRma);
    const Receive unused(pair.receiver, kSmall, {.kind = FI_MSG});
    for (const auto& test : cases) {
      const Case name("%s", test.name);
      const Region region(pair.receiver, test.size);
      const Access write(
          pair.sender, pair.receiver, test.size, {region.all()},
          {.kind = FI_WRITE, .form = test.form, .flags = test.flags, .data = kData, .seed = 3});
      if (test.has_data) {
        pair.receiver.pause();
        const fi_cq_err_entry entry = next_entry(pair.receiver.cq());
        region.buffer.check_holds(3, test.size);
        check(entry.op_context == nullptr && entry.err == 0, "the entry has a context or an error");
        check_eq(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, "flags");
        check_eq(entry.data, kData, "data");
        pair.receiver.resume();
      }
      if (test.form != Form::kInject && test.form != Form::kInjectData) write.finish();
      Access(pair.sender, pair.receiver, test.size, {region.all()},
             {.kind = FI_READ, .flags = FI_FENCE, .seed = 3})
          .finish();
    }
    check(!unused.done, "a write used up a receive");
  });
}

Test(rma, ranges_of_several_regions_are_cut_and_retransmitted) {
  in_each_configuration([] {
    Pair pair(kRma);
    for (uint64_t seed = 1; seed <= 12; ++seed) {
      const size_t part = seed % 4 == 0 ? 33 : 20'001;
      const Region first(pair.receiver, {6 * part, 1}, kRemoteAccess, 1);
      const Region second(pair.receiver, {2 * part, 2}, kRemoteAccess, 2);
      std::vector<fi_rma_iov> ranges{second.range(part, part), second.range(0, part)};
      for (size_t i = 0; i < 6; ++i) ranges.push_back(first.range(i * part, part));
      const Layout local = scattered({{part + part / 2, 3}, {4 * part}, {3 * part - part / 2, 1}});
      Access(pair.sender, pair.receiver, local, ranges, {.kind = FI_WRITE, .seed = seed}).finish();
      check_pattern({second.bytes() + part, part}, seed, 0);
      check_pattern({second.bytes(), part}, seed, part);
      check_pattern({first.bytes(), 6 * part}, seed, 2 * part);
      Access(pair.sender, pair.receiver, local, ranges, {.kind = FI_READ, .seed = seed}).finish();
    }
    check_path(pair.sender.close(), Cuts::kUnaligned);
    check_path(pair.receiver.close(), Cuts::kUnaligned);
  });
}

Test(rma, a_fence_waits_for_earlier_bulk) {
  in_each_bulk_mode([] {
    Pair pair(kRma);
    const Region region(pair.receiver, 4 * kMiB);
    const fi_rma_iov middle = region.range(3 * kMiB, kSmall);
    const Access bulk(pair.sender, pair.receiver, 4 * kMiB, {region.all()}, {.kind = FI_WRITE, .seed = 1});
    const Receive receive(pair.receiver, 0);
    Send notice(pair.sender, pair.receiver, 0, {.flags = FI_FENCE});
    receive.wait();
    region.buffer.check_holds(1, 4 * kMiB);
    notice.finish();
    bulk.finish();

    const Access read(pair.sender, pair.receiver, 4 * kMiB, {region.all()}, {.kind = FI_READ, .seed = 1});
    Access(pair.sender, pair.receiver, kSmall, {middle}, {.kind = FI_WRITE, .flags = FI_FENCE, .seed = 2})
        .finish();
    read.finish();
    check_pattern({region.bytes() + 3 * kMiB, kSmall}, 2);
  });
}

Test(rma, addresses_and_keys_follow_the_hints) {
  on_each_link([] {
    constexpr int kVirtual = FI_MR_VIRT_ADDR;
    constexpr int kBoth = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    const int kept_for_rdma = configuration().link == kVerbs ? FI_MR_ALLOCATED : 0;
    const struct {
      int asked;
      int given;
    } cases[] = {{0, 0},
                 {FI_MR_BASIC, FI_MR_BASIC},
                 {FI_MR_SCALABLE, FI_MR_SCALABLE},
                 {kVirtual, kVirtual},
                 {FI_MR_PROV_KEY, FI_MR_PROV_KEY},
                 {kBoth | FI_MR_ALLOCATED, kBoth | kept_for_rdma},
                 {kBoth | FI_MR_LOCAL, 0}};
    for (const auto& test : cases) {
      const Case name("mr_mode %#x", static_cast<unsigned>(test.asked));
      Pair pair({.caps = kAccessCaps, .mr_mode = test.asked});
      check_eq(pair.receiver.info().domain_attr->mr_mode, test.given, "mr_mode");
      const Region region(pair.receiver, kLarge, kRemoteAccess, ~uint64_t{1});
      if ((test.given & (FI_MR_BASIC | FI_MR_PROV_KEY)) != 0) {
        const Region other(pair.receiver, kSmall, kRemoteAccess, ~uint64_t{1});
        check(other.key != region.key, "two regions have one key");
        round_trip(pair, other, kSmall);
      } else {
        check_eq(region.key, ~uint64_t{1}, "the key");
        fid_mr* twin = nullptr;
        check_eq(fi_mr_reg(pair.receiver.domain(), region.bytes(), 1, kRemoteAccess, 0, region.key, 0, &twin,
                           nullptr),
                 -FI_ENOKEY, "registering a key twice");
      }
      round_trip(pair, region, kLarge);
      fi_rma_iov other_mode = region.range(0, 1);
      other_mode.addr = region.base == 0 ? reinterpret_cast<uintptr_t>(region.bytes()) : 0;
      Access(pair.sender, pair.receiver, 1, {other_mode}, {.kind = FI_READ}).wait(FI_EACCES);
    }
  });
}

Test(rma, a_refused_access_touches_nothing_and_spares_the_endpoints) {
  in_each_bulk_mode([] {
    Pair pair(kRma);
    for (const Kind& kind : kDirections) {
      for (const size_t size : {kSmall, kLarge}) {
        const uint64_t other_right = kind.flag == FI_READ ? FI_REMOTE_WRITE : FI_REMOTE_READ;
        Region open(pair.receiver, size, kRemoteAccess, 1);
        Region one_way(pair.receiver, size, other_right, 2);
        const Region empty(pair.receiver, 0, kRemoteAccess, 3);
        Region closed(pair.receiver, size, kRemoteAccess, 4);
        closed.mr.reset();
        for (Region* region : {&open, &one_way, &closed}) region->buffer.fill(9);
        const struct {
          const char* name;
          std::vector<fi_rma_iov> ranges;
          int error;
        } cases[] = {
            {"an unknown key", {{0, size, 99}}, FI_EKEYREJECTED},
            {"a closed region", {closed.all()}, FI_EKEYREJECTED},
            {"a good range before a bad key", {open.range(0, size - 1), {0, 1, 99}}, FI_EKEYREJECTED},
            {"one byte too far", {open.range(1, size)}, FI_EACCES},
            {"a range that wraps", {open.range(~size_t{0}, size)}, FI_EACCES},
            {"an empty region", {empty.range(0, size)}, FI_EACCES},
            {"a missing right", {one_way.all()}, FI_EACCES},
        };
        for (const auto& test : cases) {
          const Case name("%s of %zu bytes: %s", kind.name, size, test.name);
          const Access access(pair.sender, pair.receiver, size, test.ranges, {.kind = kind.flag, .seed = 1});
          check_has(access.wait(test.error).flags, FI_RMA | kind.flag, "the error's flags");
          if (kind.flag == FI_READ) access.buffer().check_blank();
          for (const Region* region : {&open, &one_way, &closed}) region->buffer.check_holds(9, size);
        }
        round_trip(pair, open, size);
      }
    }
    pair.transfer(kLarge, kLarge);
  });
}

// The region is blanked once it is closed. A later write would show in it, and a later read would bring
// blanks to the initiator.
Test(rma, a_region_that_closes_in_mid_transfer_is_left_alone) {
  use_manual_progress();
  in_each_bulk_mode([] {
    constexpr size_t kSize = 6 * kMiB;
    Pair pair(kRma);
    pair.flush();
    for (const Kind& kind : kDirections) {
      int failures = 0;
      for (const int rounds : {0, 1, 2, 3, 6}) {
        const Case name("%s, closed after %d rounds of progress", kind.name, rounds);
        Region region(pair.receiver, kSize);
        region.buffer.fill(1);
        const Access access(pair.sender, pair.receiver, kSize, {region.all()},
                            {.kind = kind.flag, .seed = 1});
        for (int i = 0; i < rounds; ++i) progress();
        region.mr.reset();
        region.buffer.blank();
        progress_until([&] { return access.done.load(); }, "the end of the access");
        if (access.entry.err == 0) access.finish();
        if (access.entry.err != 0) ++failures;
        pair.flush();
        region.buffer.check_blank();
      }
      check(failures > 0, "no close came in time to stop an access");
    }
  });
}

Test(rma, closing_does_not_let_a_fenced_write_past_unfinished_bulk) {
  use_manual_progress();
  on_each_link([] {
    Pair pair({.caps = kAccessCaps, .bind_flags = FI_SELECTIVE_COMPLETION});
    const Region data(pair.receiver, kMiB, kRemoteAccess, 1);
    const Region flag(pair.receiver, kSmall, kRemoteAccess, 2);
    Access(pair.sender, pair.receiver, kSmall, {flag.all()},
           {.kind = FI_WRITE, .flags = FI_COMPLETION, .seed = 1})
        .finish();
    pair.receiver.pause();
    const Access bulk(pair.sender, pair.receiver, kMiB, {data.all()}, {.kind = FI_WRITE, .seed = 2});
    const Access ready(pair.sender, pair.receiver, kSmall, {flag.all()},
                       {.kind = FI_WRITE, .flags = FI_FENCE, .seed = 3});
    pair.sender.close();
    pair.receiver.resume();
    progress_for();
    flag.buffer.check_holds(1, kSmall);
  });
}
