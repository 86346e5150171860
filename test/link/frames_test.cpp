// Guarantees 1 and 2: frames arrive whole, in order and once, and a refusal takes nothing.
#include <sys/mman.h>

#include "link/shm/ring.hpp"
#include "test/link/rig.hpp"
#include "wire/piece.hpp"

namespace tether {

TEST_ON_EACH_LINK(frames, every_size_arrives_whole_in_order_and_once) {
  Rig rig(kind);
  size_t sent = 0;
  for (size_t length = 1; length <= kLargestFrame; ++length) {
    // An emulated machine takes only the shortest, the longest, and those around the end of a piece.
    if (test::is_emulated() && length > 300 && length < kLargestFrame && (length + 2) % kLargestPiece > 4)
      continue;
    rig.send(rig.near, noise(length, length));
    ++sent;
  }
  rig.poll_until([&] { return rig.far.has_everything(); });
  rig.settle();
  cr_assert(rig.far.frames == sent);
}

TEST_ON_EACH_LINK(frames, both_directions_flow_at_once) {
  Rig rig(kind);
  for (size_t i = 0; i < unless_emulated(3000U, 300); ++i) {
    rig.send(rig.near, noise(1 + i * 7919 % 3000, i));
    rig.send(rig.far, noise(1 + i * 104729 % 20000, i + 1));
  }
  rig.poll_until([&] { return rig.near.has_everything() && rig.far.has_everything(); });
}

// Wherever a frame runs over the start of a slot, it holds what a record there would hold one lap later.
TEST_ON_EACH_LINK(frames, payload_that_looks_like_a_ring_stamp_is_no_frame) {
  Rig rig(kind);
  uint32_t position = 0;
  for (size_t i = 0; position < unless_emulated(40U, 4) * kRingSlots; ++i) {
    Buffer frame(1 + i * 331 % 1024);
    for (uint32_t slot = 1; slot * kLine <= frame.size(); ++slot) {
      const std::array<uint32_t, 2> forged{position + slot + kRingSlots + 1,
                                           static_cast<uint32_t>(RecordKind::kFrame) << 24 | 8};
      copy_bytes(&frame[slot * kLine - kSlotHeader], bytes_of(forged));
    }
    position += slots_for(frame.size());
    rig.send(rig.near, frame);
    rig.poll_until([&] { return rig.far.has_everything(); });
  }
}

TEST_ON_EACH_LINK(frames, a_busy_link_takes_nothing_and_says_when_it_has_room) {
  for (const size_t length : {size_t{200}, size_t{1000}, size_t{8192}, kLargestFrame}) {
    Rig rig(kind);
    const size_t accepted = rig.near.fill(length);
    for (size_t i = 0; i < 10; ++i) cr_assert(rig.near.send(noise(length, i)) == Posted::kRefused);
    rig.poll_until([&] { return rig.near.writables > 0 && rig.far.has_everything(); });
    cr_assert(rig.near.send(noise(length)) == Posted::kAccepted, "frames of %zu bytes", length);
    rig.poll_until([&] { return rig.far.has_everything(); });
    cr_assert(rig.far.frames == accepted + 1, "frames of %zu bytes", length);
  }
}

TEST_ON_EACH_LINK(frames, a_sink_may_send_from_an_upcall) {
  Rig rig(kind);
  rig.far.after_frame = [&] { cr_assert(rig.far.send(noise(100, rig.far.frames)) == Posted::kAccepted); };
  for (size_t i = 1; i <= 500; ++i) {
    rig.send(rig.near, noise(i));
    rig.poll_until([&] { return rig.near.frames == i; });
  }
}

TEST_ON_EACH_LINK(frames, a_burst_from_an_upcall_leaves_without_another_poll) {
  constexpr size_t kBurst = 12;
  Rig rig(kind);
  rig.far.after_frame = [&] {
    for (size_t i = 0; i < kBurst; ++i) cr_assert(rig.far.send(noise(100, i)) == Posted::kAccepted);
    rig.far_host.stalled = true;
  };
  rig.send(rig.near, noise(1));
  rig.poll_until([&] { return rig.near.frames == kBurst; });
}

TEST_ON_EACH_LINK(frames, bulk_keeps_its_place_and_lands_where_the_sink_says) {
  Rig rig(kind);
  const size_t largest = rig.near.link->limits().largest_bulk;
  uint64_t label = 0;
  for (int round = 0; round < 20; ++round) {
    for (const size_t length : {size_t{1}, size_t{55}, size_t{4097}, largest - 1, largest}) {
      ++label;
      rig.send_bulk(rig.near, label << 32 | label, noise(length, label));
      if (label % 3 != 0) rig.send(rig.near, noise(label * 13, label));
    }
  }
  rig.poll_until([&] { return rig.far.has_everything(); });
}

TEST_ON_EACH_LINK(frames, a_frame_that_waits_for_its_bulk_keeps_its_place_on_a_link_that_fills_up) {
  Rig rig(kind);
  const size_t length = std::min<size_t>(rig.near.link->limits().largest_bulk, 20'000);
  for (uint64_t label = 1; label <= unless_emulated<uint64_t>(1000, 50); ++label) {
    rig.send(rig.near, noise(60'000 + label, label), FrameKind::kLeading);
    rig.send_bulk(rig.near, label, noise(length, label));
  }
  rig.poll_until([&] { return rig.far.has_everything(); });
}

TEST_ON_EACH_LINK(frames, a_recalled_payload_may_change_and_still_arrives_as_it_was) {
  Rig rig(kind);
  const Bytes original = noise(rig.near.link->limits().largest_bulk);
  Buffer lent(original.begin(), original.end());
  Posted posted = Posted::kAccepted;
  for (uint64_t label = 0; posted == Posted::kAccepted; ++label) {
    posted = rig.near.link->send(FrameKind::kBulk, bytes_of(label), std::array{iovec_of(lent)}, End::kLoan);
    if (is_taken(posted)) rig.far.expect(original, label);
  }
  rig.near.link->recall(End::kLoan);
  std::ranges::fill(lent, std::byte{});
  rig.poll_until([&] { return rig.far.has_everything(); });
}

TEST_ON_EACH_LINK(frames, a_recalled_payload_that_cannot_be_read_breaks_only_the_link) {
  Rig rig(kind);
  const size_t length = rig.near.link->limits().largest_bulk;
  const iovec lent{mmap(nullptr, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), length};
  Posted posted = Posted::kAccepted;
  while (posted == Posted::kAccepted)
    posted = rig.near.link->send(FrameKind::kBulk, bytes_of(End::kUnwanted), std::array{lent}, End::kLoan);
  mprotect(lent.iov_base, length, PROT_NONE);
  rig.near.link->recall(End::kLoan);
  munmap(lent.iov_base, length);
  if (posted == Posted::kBorrowed) rig.poll_until([&] { return rig.near.closed.has_value(); });
}

TEST_ON_EACH_LINK(frames, unwanted_bulk_is_dropped_and_its_neighbours_arrive) {
  Rig rig(kind);
  const size_t largest = rig.near.link->limits().largest_bulk;
  for (const size_t length : {size_t{1}, std::min<size_t>(5000, largest), largest, largest}) {
    rig.send_bulk(rig.near, End::kUnwanted, noise(length));
    rig.send(rig.near, noise(30, length));
    rig.send_bulk(rig.near, End::kUnwanted, noise(length));
    rig.send_bulk(rig.near, 7, noise(length, 7));
  }
  rig.poll_until([&] { return rig.far.has_everything(); });
}

TEST_ON_EACH_LINK(frames, a_loop_link_delivers_to_its_own_sink) {
  Rig rig(kind);
  End& self = rig.near_host.ends().emplace_back(rig.near_host);
  self.link = must(rig.near_host.transport().link_to_self(self));
  for (size_t length = 1; length <= kLargestFrame; length += 211) {
    rig.send(self, noise(length, length));
    rig.send_bulk(self, length, noise(std::min(length, self.link->limits().largest_bulk)));
  }
  rig.poll_until([&] { return self.has_everything(); });
  self.close(noise(8));
  rig.poll_until([&] { return self.closed.has_value(); });
  must(*self.closed);
}

}  // namespace tether
