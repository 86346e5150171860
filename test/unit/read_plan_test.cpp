// The read planner's properties, on seeded random messages that go through a real RTS.
#include "proto/rendezvous/read_plan.hpp"

#include <random>

#include "test/unit/support.hpp"

namespace tether {
namespace {

constexpr size_t kGuard = 16;
constexpr std::byte kUntouched{0xa5};

// One random rendezvous. Each step gives the property that broke, or null.
class Transfer {
 public:
  explicit Transfer(uint64_t seed) : random_(seed) {
    constexpr std::array<uint32_t, 8> kAlignments{1, 2, 4, 4, 8, 64, 64, kLargestReadAlign};
    alignment_ = kAlignments[below(kAlignments.size())];
    for (size_t count = below(kIovLimit + 1); count > 0; --count) {
      const size_t length = some_length();
      const Bytes bytes = noise(length, random_());
      source_.push_back(iovec_of(bytes));
      segments_.push_back({address_of(bytes.data()), length, {}});
    }
    message_.resize(total_length(view_of(source_)));
    gather(message_.data(), view_of(source_));
    make_target();
    wanted_ = std::min(message_.size(), total_length(view_of(target_)));
  }

  const char* run() {
    const RtsBody body(1, alignment_, 1, segments_, view_of(source_));
    Buffer frame(total_length(body.iov()));
    gather(frame.data(), body.iov());
    const auto start = Rts::decode(frame);
    if (!start || start->length != message_.size()) return "the RTS decodes";

    plan = plan_reads({start->segments.data(), start->segments.size()}, view_of(target_), start->alignment);
    for (const Patch& patch : plan.patches) {
      if (patch.edge_offset + patch.length > start->edges.size()) return "a patch lies inside the frame";
      if (patch.offset + patch.length > wanted_) return "a patch lies inside the receive";
      scatter(view_of(target_), patch.offset, start->edges.subspan(patch.edge_offset, patch.length));
      covered_.emplace_back(patch.offset, patch.length);
    }
    for (const Read& read : plan.reads) {
      if (const char* broken = execute(read)) return broken;
    }
    return check_outcome();
  }

  ReadPlan plan;

 private:
  size_t below(size_t limit) { return random_() % limit; }
  // Often tiny, where heads and tails meet.
  size_t some_length() { return below(below(3) == 0 ? 10 : 4 * size_t{alignment_} + 10); }

  void make_target() {
    std::vector<size_t> lengths(below(kIovLimit + 1));
    size_t total = 0;
    for (size_t& length : lengths) total += length = some_length();
    // Half of the receives fit exactly or are a few bytes short.
    const size_t near_fit = message_.size() - std::min(message_.size(), below(10));
    if (!lengths.empty() && below(2) == 0 && total < near_fit) lengths.back() += near_fit - total;
    for (const size_t length : lengths) {
      Buffer& memory = memories_.emplace_back(length + 2 * kGuard);
      std::memset(memory.data(), static_cast<int>(kUntouched), memory.size());
      target_.push_back({&memory[kGuard], length});
    }
  }

  const char* execute(const Read& read) {
    if (read.length == 0 || read.offset >= wanted_) return "every read is needed";
    if (read.address % alignment_ != 0 || read.length % alignment_ != 0) return "every read is aligned";
    const Segment& segment = segments_.at(read.segment);
    if (read.address < segment.address || read.address + read.length > segment.address + segment.length) {
      return "a read lies inside its source segment";
    }
    const Bytes bytes(reinterpret_cast<const std::byte*>(read.address), read.length);
    const MutableBytes room = contiguous_at(view_of(target_), read.offset);
    if (read.bounce) {
      if (read.length != alignment_ || room.size() >= read.length) return "a bounce is one word that is cut";
      scatter(view_of(target_), read.offset, bytes);
    } else {
      if (room.size() < read.length) return "a read in place lies inside one target entry";
      copy_bytes(room.data(), bytes);
    }
    covered_.emplace_back(read.offset, std::min(read.length, wanted_ - read.offset));
    return nullptr;
  }

  const char* check_outcome() {
    std::ranges::sort(covered_);
    uint64_t next = 0;
    for (const auto& [offset, length] : covered_) {
      if (offset != std::exchange(next, offset + length)) return "every byte is covered exactly once";
    }
    if (next != wanted_) return "the last byte is covered";

    Bytes rest = Bytes(message_).first(wanted_);
    for (const Buffer& memory : memories_) {
      Buffer expected(memory.size());
      std::memset(expected.data(), static_cast<int>(kUntouched), expected.size());
      const size_t length = std::min(rest.size(), memory.size() - 2 * kGuard);
      copy_bytes(&expected[kGuard], rest.first(length));
      rest = rest.subspan(length);
      if (!same_bytes(memory, expected)) return "the target holds the message, and nothing else has changed";
    }
    return nullptr;
  }

  std::mt19937_64 random_;
  uint32_t alignment_;
  IovCopy source_;
  Segments segments_;
  Buffer message_;
  std::vector<Buffer> memories_;  // each is a target entry between two guards
  IovCopy target_;
  uint64_t wanted_;
  std::vector<std::pair<uint64_t, uint64_t>> covered_;  // offsets and lengths
};

}  // namespace

TIMED_TEST(read_plan, random_transfers_cover_each_byte_once_with_aligned_reads) {
  size_t bounces = 0;
  size_t patches = 0;
  for (unsigned seed = 1; seed <= 10'000; ++seed) {
    Transfer transfer(seed);
    const char* const broken = transfer.run();
    cr_assert(broken == nullptr, "seed %u breaks this: %s", seed, broken);
    patches += transfer.plan.patches.size();
    for (const Read& read : transfer.plan.reads) bounces += read.bounce ? 1 : 0;
  }
  cr_assert(bounces > 1000 && patches > 1000, "the cases miss what is hard");
}

TIMED_TEST(read_plan, a_message_beyond_4_gib_is_one_read_between_two_patches) {
  constexpr uint64_t kBody = uint64_t{5} << 30;
  const std::array source{Segment{0x1000 - 3, 3 + kBody + 5, {}}};
  Buffer head(1);  // the planner touches no memory
  const ReadPlan plan = plan_reads(source, std::array{iovec{head.data(), source[0].length}}, 64);
  cr_assert(plan.reads.size() == 1 && plan.patches.size() == 2);
  cr_expect(plan.reads[0].offset == 3 && plan.reads[0].address == 0x1000 && plan.reads[0].length == kBody);
  cr_expect(plan.patches[1].offset == 3 + kBody && plan.patches[1].edge_offset == 3);
}

}  // namespace tether
