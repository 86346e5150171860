// One-sided reads, on the links that have a lane.
#include <seccomp.h>

#include "test/link/rig.hpp"

namespace tether {
namespace {

Status read_and_wait(Rig& rig, const RemoteRead& read) {
  const Token token = rig.near.read(read);
  rig.poll_until([&] { return rig.near.reads.contains(token); });
  return rig.near.reads[token];
}

// The peer learns of a key from a frame, and a link may wait for that frame to open the memory.
RemoteKey offer(Rig& rig, Bytes memory) {
  const RemoteKey key = rig.far.lane().expose(memory, nullptr);
  const bool was_stalled = std::exchange(rig.far_host.stalled, false);
  rig.send(rig.far, noise(sizeof key));
  rig.poll_until([&] { return rig.near.has_everything(); });
  rig.far_host.stalled = was_stalled;
  return key;
}

void deny_cross_memory_reads() {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  cr_assert(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(process_vm_readv), 0) == 0);
  const int result = seccomp_load(filter);
  seccomp_release(filter);
  if (result != 0) cr_skip_test("this kernel loads no seccomp filter");
}

}  // namespace

TIMED_TEST(reads_tcp, a_link_that_cannot_read_has_no_lane) {
  cr_assert(Rig(LinkKind::kTcp).near.link->lane() == nullptr);
}

TEST_ON_EACH_READING_LINK(reads, a_read_fills_its_range_and_no_more_while_the_owner_is_stalled) {
  Rig rig(kind);
  rig.far_host.stalled = true;
  const LaneLimits limits = rig.near.lane().limits();
  const size_t longest = std::min(limits.largest_read, kLongestNoise - limits.alignment);
  const Bytes source = noise(longest + limits.alignment);
  const RemoteKey key = offer(rig, source);
  for (const size_t length : {limits.alignment, 1000 * limits.alignment, longest}) {
    Buffer target(length + 2);
    const MutableBytes inside = MutableBytes(target).subspan(1, length);
    const Bytes wanted = source.subspan(limits.alignment, length);
    must(read_and_wait(rig, read_of(wanted, key, inside)));
    cr_expect(same_bytes(inside, wanted), "%zu bytes", length);
    cr_expect(target.front() == std::byte{} && target.back() == std::byte{}, "%zu bytes", length);
  }
}

TEST_ON_EACH_READING_LINK(reads, a_link_that_stops_reading_returns_its_short_reads_unfilled) {
  Rig rig(kind);
  Buffer target(rig.near.lane().limits().alignment);
  const Bytes source = noise(target.size());
  const Token token = rig.near.read(read_of(source, offer(rig, source), target));
  rig.near.lane().stop_reading();
  rig.poll_until([&] { return rig.near.reads.contains(token); });
  cr_expect(!rig.near.reads[token].ok());
  cr_expect(same_bytes(target, Buffer(target.size())));
}

TEST_ON_EACH_READING_LINK(reads, a_read_of_memory_that_is_not_exposed_fails) {
  const struct {
    const char* name;
    void (*withdraw)(Stream&, RemoteKey&);
    bool is_gradual = false;  // a queue pair serves reads until it has closed
  } cases[] = {
      {"revoked", [](Stream& owner, RemoteKey& key) { owner.lane()->revoke(key); }},
      {"revoked and exposed anew",
       [](Stream& owner, RemoteKey& key) {
         owner.lane()->revoke(key), owner.lane()->expose(noise(64 << 10), nullptr);
       }},
      {"the owner closed",
       [](Stream& owner, RemoteKey&) { std::ignore = owner.send(FrameKind::kLast, noise(8)); }, true},
      {"the owner aborted", [](Stream& owner, RemoteKey&) { owner.close(Arrivals::kDrop); }},
      {"a wrong key",
       [](Stream& owner, RemoteKey& key) {
         key.words[owner.limits().kind == LinkKind::kVerbs ? 0 : 1] ^= 1;
       }},
  };
  for (const auto& test : cases) {
    Rig rig(kind);
    rig.far_host.stalled = true;
    Buffer target(64 << 10);
    const Bytes source = noise(target.size());
    RemoteKey key = offer(rig, source);
    rig.near.expect(noise(8));
    test.withdraw(*rig.far.link, key);
    if (test.is_gradual && kind == LinkKind::kVerbs)
      repeat_until([&] { rig.far_host.poll(); }, [&] { return rig.far.closed.has_value(); });
    const Status status = read_and_wait(rig, read_of(source, key, target));
    cr_expect(kind == LinkKind::kShm ? status.error() == FI_EOPNOTSUPP : !status.ok(), "%s", test.name);
    cr_expect(rig.near.closed ? kind == LinkKind::kVerbs : rig.near.lane().limits().alignment != 0, "%s",
              test.name);
  }
}

TEST_ON_EACH_READING_LINK(reads, abort_gives_every_queued_read_back_as_failed) {
  Rig rig(kind);
  Buffer target(4096);
  const Bytes source = noise(target.size());
  const RemoteRead read = read_of(source, offer(rig, source), target);
  // What fits in a send queue is with the device at once, and may succeed.
  const size_t started = kind == LinkKind::kVerbs ? kUsualVerbsDepth : 0;
  for (size_t i = 0; i < started + 5; ++i) rig.near.read(read);
  rig.near.link->close(Arrivals::kDrop);
  rig.near.read(read);
  rig.poll_until([&] { return rig.near.closed.has_value(); });
  cr_assert(rig.near.reads.size() == started + 6);
  for (const auto& [token, status] : rig.near.reads) cr_expect(token <= started || !status.ok());
}

TIMED_TEST(reads_shm, a_denied_read_costs_the_link_its_reads_and_nothing_else) {
  Rig rig(LinkKind::kShm);
  Buffer target(64 << 10);
  const Bytes source = noise(target.size());
  const RemoteRead read = read_of(source, offer(rig, source), target);
  must(read_and_wait(rig, read));
  deny_cross_memory_reads();
  const Token first = rig.near.read(read);
  cr_assert(!read_and_wait(rig, read).ok() && !rig.near.reads.at(first).ok());
  cr_assert(rig.near.lane().limits().alignment == 0);
  rig.send_bulk(rig.far, 1, noise(4096));
  rig.poll_until([&] { return rig.near.has_everything(); });
}

}  // namespace tether
