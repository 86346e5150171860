// Fuzzes the decoders of frames: the reader of a TCP stream, and RTS with the plans made from them.
#include <sys/socket.h>

#include "base/crc.hpp"
#include "base/fd.hpp"
#include "base/params.hpp"
#include "link/tcp/prefix.hpp"
#include "link/tcp/reader.hpp"
#include "proto/rendezvous/read_plan.hpp"
#include "test/fuzz/target.hpp"

namespace tether {
namespace {

using ByteStream = std::vector<std::byte>;

void append_to(ByteStream& stream, Bytes bytes) { stream.insert(stream.end(), bytes.begin(), bytes.end()); }

// What a stream has delivered, in a form that does not depend on how it was split.
struct Transcript final : StreamSink {
  static bool is_wanted(uint64_t label) { return label % 2 == 0; }

  void on_frame(Bytes frame) override {
    frames.emplace_back(ByteStream(frame.begin(), frame.end()), bulk.size());
    if (frames.size() == last_frame && reader != nullptr) reader->stop_delivering();
  }
  std::byte* place(uint64_t label, size_t length) override {
    require(length > 0 && length <= kLargestTcpBulk, "bulk has a length that is allowed");
    if (!is_wanted(label)) return nullptr;
    if (!landing) landing = std::make_unique_for_overwrite<std::byte[]>(length);
    return landing.get();
  }
  void on_placed(uint64_t label, size_t length) override {
    add_bulk(label, {std::exchange(landing, nullptr).get(), length});
  }
  void on_damaged(uint64_t label) override {
    landing.reset();
    labels += label + 1;
  }
  void add_bulk(uint64_t label, Bytes bytes) {
    append_to(bulk, bytes);
    labels += label * bytes.size();
  }
  void on_writable() override {}
  bool is_awaited() override { return false; }
  void on_closed(const StreamEnd& /*end*/) override {}

  std::vector<std::pair<ByteStream, size_t>> frames;  // each with the bytes of bulk before it
  ByteStream bulk;
  uint64_t labels = 0;
  size_t last_frame = 0;  // the sink wants nothing after this many; 0 for no limit
  TcpReader* reader = nullptr;
  std::unique_ptr<std::byte[]> landing;
};

// A second reader, which has the whole stream before it. Gives the error that the stream ends with.
int read_whole(Bytes stream, Transcript& transcript) {
  while (transcript.last_frame == 0 || transcript.frames.size() < transcript.last_frame) {
    const auto prefix = take<TcpPrefix>(stream);
    const auto label = prefix && prefix->is_bulk() ? take<uint64_t>(stream) : 0;
    if (!prefix || !label) break;
    if (!prefix->is_intact(*label)) return FI_ECRC;
    const size_t length = prefix->length();
    if (length == 0 || length > (prefix->is_bulk() ? kLargestTcpBulk : kLargestFrame)) return EPROTO;
    if (stream.size() < length + prefix->crc_length()) break;
    const Bytes body = stream.first(length);
    stream = stream.subspan(length);
    const bool is_damaged = prefix->crc_length() > 0 && take<uint32_t>(stream) != crc32c(body);
    if (!prefix->is_bulk()) {
      if (is_damaged) return FI_ECRC;
      transcript.on_frame(body);
    } else if (Transcript::is_wanted(*label)) {
      is_damaged ? transcript.on_damaged(*label) : transcript.add_bulk(*label, body);
    }
  }
  return FI_ECONNRESET;
}

// No mutation finds a prefix's check, so most pieces of the stream get theirs here.
ByteStream make_stream(FuzzInput& input) {
  constexpr size_t kLongestStream = 256 << 10;
  static const ByteStream filler = [] {
    ByteStream bytes(kLongestStream);
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % 251);
    return bytes;
  }();
  ByteStream stream;
  while (!input.empty() && stream.size() < kLongestStream) {
    const uint8_t kind = input.byte();
    if (has_bit(kind, 0)) {
      append_to(stream, input.bytes(input.byte()));
      continue;
    }
    const bool is_bulk = has_bit(kind, 1);
    const auto length = static_cast<uint32_t>(has_bit(kind, 2) ? input.value<uint32_t>() : input.length());
    const uint64_t label = is_bulk ? input.byte() * 0x0101010101010101U : 0;
    append_to(stream, bytes_of(TcpPrefix::of(length | (is_bulk ? TcpPrefix::kBulk : 0) |
                                                 (has_bit(kind, 3) ? TcpPrefix::kChecked : 0),
                                             label)));
    if (is_bulk) append_to(stream, bytes_of(label));
    const Bytes body = Bytes(filler).first(length < filler.size() ? length : 100);
    append_to(stream, body);
    if (has_bit(kind, 3)) append_to(stream, bytes_of(crc32c(body, has_bit(kind, 4) ? 1 : 0)));
  }
  return stream;
}

// Gives the error that the stream ends with.
int read_in_pieces(Bytes stream, std::span<const size_t> pieces, Transcript& transcript) {
  // After this many, the pieces are long, or one input would take thousands of system calls.
  constexpr size_t kChosenPieces = 24;
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "sockets can be made");
  Fd writer(ends[0]);
  const Fd socket(ends[1]);
  SpareBuffer spare;
  TcpReader reader(transcript, spare);
  transcript.reader = &reader;
  for (size_t i = 0;; ++i) {
    const size_t piece = std::min(i < kChosenPieces ? pieces[i % pieces.size()] : 100'000, stream.size());
    const ssize_t sent = piece > 0 ? send(ends[0], stream.data(), piece, MSG_NOSIGNAL) : 0;
    stream = stream.subspan(static_cast<size_t>(std::max<ssize_t>(sent, 0)));
    if (stream.empty()) writer = {};
    const Status status = reader.read(socket.get());
    if (status.ok() || status.error() == FI_EAGAIN) continue;
    transcript.reader = nullptr;
    return status.error();
  }
}

void fuzz_stream(FuzzInput& input) {
  Transcript expected;
  Transcript found;
  expected.last_frame = found.last_frame = input.byte();
  const std::array pieces{input.length(), input.length(), input.length(), input.length()};
  const ByteStream stream = make_stream(input);
  require(read_in_pieces(stream, pieces, found) == read_whole(stream, expected),
          "a stream ends the same way however it is split");
  const bool same_bulk =
      found.bulk.size() == expected.bulk.size() &&
      (found.bulk.empty() || std::memcmp(found.bulk.data(), expected.bulk.data(), found.bulk.size()) == 0);
  require(found.frames == expected.frames && same_bulk && found.labels == expected.labels,
          "a stream delivers the same however it is split");
}

void check_read(const Read& read, const Rts& start, Iov target) {
  require(read.segment < start.segments.size(), "a read has a segment");
  const Segment& segment = start.segments[read.segment];
  uint64_t before = 0;
  for (size_t i = 0; i < read.segment; ++i) before += start.segments[i].length;
  const uint64_t inside = read.address - segment.address;
  require(read.length > 0 && inside <= segment.length && read.length <= segment.length - inside,
          "a read lies inside its segment");
  require(read.offset == before + inside, "a read lands where its bytes belong");
  require((read.address | read.length) % start.alignment == 0, "a read is aligned");
  require(read.length <= (read.bounce ? kLargestReadAlign : contiguous_at(target, read.offset).size()),
          "a read fits where it lands");
}

void check_plan(const Rts& start, Iov target) {
  const ReadPlan plan = plan_reads({start.segments.data(), start.segments.size()}, target, start.alignment);
  const uint64_t wanted = std::min<uint64_t>(start.length, total_length(target));
  std::vector<std::pair<uint64_t, uint64_t>> pieces;
  for (const Patch& patch : plan.patches) {
    require(patch.edge_offset + patch.length <= start.edges.size(), "a patch lies inside the frame");
    pieces.emplace_back(patch.offset, patch.offset + patch.length);
  }
  for (const Read& read : plan.reads) {
    check_read(read, start, target);
    const uint64_t end = read.offset + read.length;
    pieces.emplace_back(read.offset, read.bounce ? std::min(end, wanted) : end);
  }
  std::ranges::sort(pieces);
  uint64_t covered = 0;
  for (const auto& [from, to] : pieces) require(from == std::exchange(covered, to), "a plan has no gap");
  require(covered == wanted, "a plan covers the message");
}

// The planner touches no memory, so the entries of a target may be of any length.
void fuzz_start(FuzzInput& input, bool repairs_edges) {
  IovCopy target(input.below(kIovLimit + 1));
  for (iovec& entry : target) entry = {reinterpret_cast<void*>(4096), input.length() << input.below(40)};
  const Bytes given = input.rest();
  ByteStream body(given.begin(), given.end());
  if (repairs_edges) {
    FuzzInput fields(given);
    const auto header = fields.value<RtsHeader>();
    size_t length = sizeof header;
    for (size_t i = 0; i < std::min<size_t>(header.segment_count, kIovLimit + 1); ++i) {
      const SegmentParts parts = parts_of(fields.value<Segment>(), std::max<uint16_t>(header.alignment, 1));
      length += sizeof(Segment) + parts.head + parts.tail;
    }
    body.resize(std::min(length, kLargestFrame));
  }
  const auto start = Rts::decode(body);
  if (!start) return;
  require(start->length <= kLargestMessage, "a message has a length that is allowed");
  check_plan(*start, view_of(target));
}

enum class FramesMode : uint8_t { kStream, kRts, kRepairedStart };

void fuzz_frames(Bytes bytes) {
  FuzzInput input(bytes);
  const auto mode = static_cast<FramesMode>(input.below(3));
  mode == FramesMode::kStream ? fuzz_stream(input) : fuzz_start(input, mode == FramesMode::kRepairedStart);
}

Seeds frames_seeds() {
  const std::array<std::byte, 200> message{};
  const std::array source{iovec_of(message), iovec_of(Bytes(message).first(70))};
  const Segments segments{{0x1003, 200, {}}, {0x2000, 70, {}}};
  const RtsBody start(1, 64, 1, segments, source);
  const std::array<uint8_t, 5> target{2, 100, 0, 190, 0};
  // Four lengths of pieces, a frame, a bulk frame, and then the bytes of another frame.
  const std::array<uint8_t, 12> stream{0, 3, 9, 40, 210, 0, 24, 2, 220, 4, 1, 24};
  return {flatten({bytes_of(FramesMode::kRts), bytes_of(target)}, start.iov()),
          flatten({bytes_of(FramesMode::kRepairedStart), bytes_of(target)}, start.iov()),
          flatten({bytes_of(FramesMode::kStream), bytes_of(stream), bytes_of(TcpPrefix::of(16, 0)),
                   bytes_of(FinFrame{.transfer = 1})},
                  {})};
}

}  // namespace

const FuzzTarget kFramesTarget{"frames", fuzz_frames, frames_seeds};

}  // namespace tether
