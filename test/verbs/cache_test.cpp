// Transfers between buffers that were used before make no command to the kernel, and never touch a stale
// page.
#include <cinttypes>
#include <deque>
#include <thread>

#include "interposer.hpp"
#include "test/api/harness/filter.hpp"
#include "transfers.hpp"

using namespace tether::test;

GUEST_SUITE(cache);

namespace {

// Each side gets an inbox ring, and as many windows as it can come to need.
void fill_the_pools(Pair& pair) {
  for (const auto& [from, to] :
       {std::pair(&pair.sender, &pair.receiver), std::pair(&pair.receiver, &pair.sender)}) {
    while (verbs_statistics(*from).ring_writes == 0) {
      std::deque<Receive> receives;
      std::deque<Send> sends;
      for (size_t i = 0; i < 256; ++i) receives.emplace_back(*to, 0);
      for (size_t i = 0; i < 256; ++i) sends.emplace_back(*from, *to, 0);
      for (size_t i = 0; i < 256; ++i) receives[i].expect(sends[i]);
    }
    const Pages source(kRegisteredAtOnce);
    std::array<Operation, 4> sends;
    for (Operation& send : sends)
      post([&] {
        return fi_send(from->ep(), source.bytes, source.size, nullptr, from->peer(*to), &send.context);
      });
    for (const Operation& send : sends) {
      Receive(*to, 0, {.kind = FI_MSG}).wait(FI_ETRUNC);
      send.wait();
    }
  }
}

void check_no_command_up_to(size_t longest, bool has_descriptors) {
  use_manual_progress();
  Pair pair(has_descriptors ? kWithFixedRegions : Options{.caps = kAccessCaps});
  const Pages near(longest);
  const Pages far(longest);
  const std::array regions{register_at(pair.sender, near), register_at(pair.receiver, far)};
  const auto desc = [&](size_t side) { return has_descriptors ? fi_mr_desc(regions[side].get()) : nullptr; };
  fill_the_pools(pair);
  for (const size_t size : {size_t{8}, 4 * kKiB, 20 * kKiB, 64 * kKiB, kMiB, 16 * kMiB}) {
    if (size > longest) break;
    const auto move_each_way = [&] {
      for (const Kind& kind : kTransferKinds)
        move_bytes(pair, kind.flag, {near.bytes, desc(0)}, {far.bytes, desc(1)}, size);
    };
    const Case name("%zu bytes, %s descriptors", size, has_descriptors ? "with" : "without");
    // A buffer is registered once more than 1 MiB has been copied.
    for (size_t copied = 0; copied <= kMiB;
         copied += size > 4 * kKiB && !has_descriptors ? 2 * size : kMiB + 1)
      move_each_way();
    progress_for(0.3);
    const size_t commands = calls_of("command");
    const Meter sender(pair.sender);
    move_each_way();
    if (size < kMiB) move_each_way();
    check_eq(calls_of("command"), commands, "commands");
    check_eq(sender.of(&fi_tether_stats::commands), 0, "commands in the statistics");
    if (size > kMiB && !has_descriptors)
      check(sender.of(&fi_tether_stats::cache_hits) >= 3, "the cache was not hit");
  }
  check_eq(verbs_statistics(pair.sender).reconnects, 0, "reconnects");
}

std::string state_of_cache() {
  const Endpoint endpoint;
  char text[256];
  check(tether_ops(endpoint.ep()).explain_cache(endpoint.ep(), text, sizeof text) > 0,
        "explain_cache failed");
  return text;
}

// One thread's endpoint, which sends to itself.
struct Loop {
  explicit Loop(const Domain& domain)
      : av(domain.open_av()), cq(domain.open_cq()), endpoint(domain.open_endpoint()) {
    domain.enable(endpoint.get(), av.get(), cq.get());
    check_eq(fi_av_insert(av.get(), name_of(endpoint.get()).bytes, 1, &self, 0, nullptr), 1, "fi_av_insert");
  }

  void allocate_send_and_free(size_t rounds, unsigned char first_value) const {
    constexpr size_t kSize = 8 * kKiB;
    for (size_t round = 0; round < rounds; ++round) {
      const std::unique_ptr<unsigned char[]> block(new unsigned char[256 * kKiB]);
      unsigned char* const source = block.get();
      unsigned char* const target = source + 2 * kSize;
      std::memset(source, static_cast<int>(first_value + round % 100), kSize);
      std::memset(target, 0, kSize);
      std::array<Operation, 2> both;
      check_ok(fi_recv(endpoint.get(), target, kSize, nullptr, FI_ADDR_UNSPEC, &both[0].context), "fi_recv");
      check_ok(fi_send(endpoint.get(), source, kSize, nullptr, self, &both[1].context), "fi_send");
      while (!both[0].done || !both[1].done) file_completions(cq.get());
      check(std::memcmp(source, target, kSize) == 0, "the bytes that arrived are not the fresh ones");
    }
  }

  Owned<fid_av> av;
  Owned<fid_cq> cq;
  Owned<fid_ep> endpoint;
  fi_addr_t self = 0;
};

}  // namespace

Test(cache, after_warming_up_no_transfer_makes_a_command) {
  check_contains(state_of_cache(), "on: ");
  for (const bool has_descriptors : {false, true}) check_no_command_up_to(16 * kMiB, has_descriptors);
}

Test(cache, without_it_none_of_up_to_1_mib_does) {
  {
    const Variable off("FI_TETHER_MR_CACHE", "0");
    check_text(state_of_cache(), "off: FI_TETHER_MR_CACHE is 0");
    check_no_command_up_to(kMiB, false);
  }
  filter_call(SCMP_SYS(userfaultfd), SCMP_ACT_ERRNO(EPERM));
  check_contains(state_of_cache(), "off: userfaultfd cannot be used");
  check_no_command_up_to(kMiB, false);
}

// By default such buffers would never be registered.
Test(cache, a_cycle_through_10000_buffers_stays_within_the_bound) {
  constexpr size_t kSize = 8 * kKiB;
  constexpr size_t kBound = kMiB;
  use_manual_progress();
  const Variable bound("FI_TETHER_MR_CACHE", "1 MiB");
  const Variable bulk("FI_TETHER_BULK", "get");
  const Variable eager("FI_TETHER_EAGER_MAX", "0");
  Pair pair;
  const Pages sources(kSize * 10'000);
  const Pages target(kSize);
  pair.flush();
  const Meter sender(pair.sender);
  const Meter receiver(pair.receiver);
  uint64_t most = 0;
  for (size_t offset = 0; offset < sources.size; offset += kSize) {
    move_bytes(pair, FI_SEND, {sources.bytes + offset}, {target.bytes}, kSize);
    most = std::max(most, sender.of(&fi_tether_stats::pinned) + receiver.of(&fi_tether_stats::pinned));
  }
  report("%" PRIu64 " misses, and at most %" PRIu64 " more bytes pinned",
         sender.of(&fi_tether_stats::cache_misses), most);
  check(most >= kBound && most <= kBound + 2 * (64 * kKiB),
        "the cache and two inbox rings do not pin what they may");
}

Test(cache, it_is_emptied_when_the_last_link_of_its_device_ends) {
  Pair pair;
  pair.flush();
  const Meter sender(pair.sender);
  const Pages near(kRegisteredAtOnce);
  const Pages far(kRegisteredAtOnce);
  move_bytes(pair, FI_SEND, {near.bytes}, {far.bytes}, near.size);
  check_eq(sender.of(&fi_tether_stats::pinned), near.size, "bytes that are cached");
  pair.receiver.close();
  doze_until([&] { return sender.of(&fi_tether_stats::pinned) == 0; }, "the buffer to be unpinned");
}

Test(cache, every_descriptor_of_a_vector_counts) {
  use_manual_progress();
  const Variable off("FI_TETHER_MR_CACHE", "0");
  Pair pair(kWithFixedRegions);
  std::deque<Region> regions;
  std::array<iovec, 4> entries;
  std::array<void*, 4> descs;
  for (size_t i = 0; i < 4; ++i) {
    const Region& region =
        regions.emplace_back(i < 2 ? pair.sender : pair.receiver, 64 * kKiB, FI_SEND | FI_RECV);
    entries[i] = region.buffer.iov().front();
    descs[i] = fi_mr_desc(region.mr.get());
  }
  regions[1].buffer.fill(1);
  Operation send;
  Operation receive;
  check_ok(fi_recvv(pair.receiver.ep(), &entries[2], &descs[2], 2, FI_ADDR_UNSPEC, &receive.context),
           "fi_recvv");
  post([&] {
    return fi_sendv(pair.sender.ep(), entries.data(), descs.data(), 2, pair.sender.peer(pair.receiver),
                    &send.context);
  });
  send.wait();
  receive.wait();
  regions[3].buffer.check_holds(1, 64 * kKiB);
  check_eq(calls_of("RDMA READ"), 2, "READs");
  check_eq(verbs_statistics(pair.sender).cache_misses + verbs_statistics(pair.receiver).cache_misses, 0,
           "misses");
}

// Each transfer has its first hit, and then new pages on one side. Regions without FI_MR_ALLOCATED follow
// their addresses.
Test(cache, no_way_of_replacing_pages_leaves_a_stale_one) {
  use_manual_progress();
  const Variable bulk("FI_TETHER_BULK", "get");
  constexpr size_t kSize = 256 * kKiB;
  Pair pair({.caps = kAccessCaps});
  pair.flush();
  for (const Replacement& way : kReplacements) {
    for (const Kind& kind : kTransferKinds) {
      for (const size_t side : {0U, 1U}) {
        const Case name("%s, %s, %s side", way.name, kind.name, side == 0 ? "near" : "far");
        const Pages pages(kSize);
        const Replaceable& other = pages;
        Replaceable buffer = way.allocate(kSize);
        const unsigned char* const place = buffer.bytes;
        const Replaceable& near = side == 0 ? buffer : other;
        const Replaceable& far = side == 0 ? other : buffer;
        const std::array regions{register_at(pair.sender, near), register_at(pair.receiver, far)};
        const auto hits = [&] {
          const Meter meter(side == 0 ? pair.sender : pair.receiver);
          move_bytes(pair, kind.flag, {near.bytes}, {far.bytes}, kSize);
          return meter.of(&fi_tether_stats::cache_hits);
        };
        way.is_cacheable ? progress_until(hits, "a hit") : check_eq(hits() + hits(), 0, "hits");
        way.replace(buffer);
        check(buffer.bytes == place, "the buffer has moved, which shows nothing");
        check_eq(hits(), 0, "hits after the replacement");
        way.release(buffer);
      }
    }
  }
}

// The parent's first write after a fork would get a copy of any page that the two share.
Test(cache, a_fork_leaves_no_stale_page) {
  use_manual_progress();
  Pair pair({.caps = kAccessCaps});
  const Pages near(kRegisteredAtOnce);
  const Pages far(kRegisteredAtOnce);
  const auto region = register_at(pair.receiver, far);
  move_bytes(pair, FI_SEND, {near.bytes}, {far.bytes}, near.size);
  const Meter sender(pair.sender);
  for (const Kind& kind : kTransferKinds) {
    const Child child([](const Channel& parent) { parent.sleep_until_closed(); });
    move_bytes(pair, kind.flag, {near.bytes}, {far.bytes}, near.size);
  }
  check_eq(sender.of(&fi_tether_stats::cache_misses), 0, "misses");
  check(sender.of(&fi_tether_stats::cache_hits) >= 3, "the cache was not hit");
}

// They share a cache, and keep getting each other's addresses. TETHER_TEST_ROUNDS makes it a long run.
Test(cache, threads_allocate_send_and_free, .timeout = 7200) {
  const char* const chosen = std::getenv("TETHER_TEST_ROUNDS");
  const size_t rounds = chosen != nullptr ? std::stoul(chosen) : 1000;
  mallopt(M_MMAP_THRESHOLD, 128 * kKiB);
  const Variable bulk("FI_TETHER_BULK", "get");
  const Variable eager("FI_TETHER_EAGER_MAX", "0");
  const Domain domain;
  const std::array loops{Loop(domain), Loop(domain)};
  {
    const std::jthread first([&] { loops[0].allocate_send_and_free(rounds / 2, 1); });
    const std::jthread second([&] { loops[1].allocate_send_and_free(rounds / 2, 101); });
  }
  const fi_tether_stats statistics = verbs_statistics(loops[0].endpoint.get());
  report("%zu rounds; in the first thread %" PRIu64 " reads, %" PRIu64 " hits, %" PRIu64 " misses", rounds,
         statistics.reads, statistics.cache_hits, statistics.cache_misses);
  check_eq(statistics.reads, rounds / 2, "reads");
}
