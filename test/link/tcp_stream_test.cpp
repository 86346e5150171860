// The bytes of a TCP stream, as tether-wire(7) gives them, and prefixes that no honest writer sends.
#include "link/tcp/reader.hpp"
#include "link/tcp/writer.hpp"
#include "test/link/rig.hpp"

namespace tether {
namespace {

// A frame of three bytes, a bulk frame of two, and a burst's frame of one. Python computed the checks from
// the manual's formula.
constexpr std::string_view kGoldenStream =
    "03000000 2c6da6da aabbcc  02000080 1947e76b 0102030405060708 ddee  01000040 be180afe ff";

// The first two again, checked.
constexpr std::string_view kGoldenCheckedStream =
    "03000020 afbc8f0a aabbcc aa2989e1  020000a0 9c96d09b 0102030405060708 ddee 80970445";

struct StreamEnds {
  StreamEnds() {
    std::array<int, 2> ends{};
    cr_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    near = Fd(ends[0]);
    far = Fd(ends[1]);
  }

  Fd near;
  Fd far;
};

struct Tap final : StreamSink {
  void on_frame(Bytes frame) override { frames.emplace_back(frame.begin(), frame.end()); }
  std::byte* place(uint64_t /*label*/, size_t length) override {
    return landing.resize(length), landing.data();
  }
  void on_placed(uint64_t label, size_t /*length*/) override { labels.push_back(label); }
  void on_damaged(uint64_t /*label*/) override { ++damaged; }
  void on_writable() override {}
  bool is_awaited() override { return false; }
  void on_closed(const StreamEnd& /*end*/) override {}

  Status take_in(Bytes stream) {
    const StreamEnds ends;
    cr_assert(send(ends.near.get(), stream.data(), stream.size(), 0) == std::ssize(stream));
    SpareBuffer spare;
    return TcpReader(*this, spare).read(ends.far.get());
  }

  std::vector<Buffer> frames;
  std::vector<uint64_t> labels;
  Buffer landing;
  int damaged = 0;
};

}  // namespace

TIMED_TEST(stream_tcp, the_golden_bytes_are_written_and_read) {
  const StreamEnds ends;
  TcpWriter writer(ends.near.get());
  must(writer.write(from_hex("aabbcc"), {}, TcpWriter::Pace::kAlone));
  must(writer.write_bulk(0x0807060504030201, from_hex("ddee")));
  must(writer.write(from_hex("ff"), {}, TcpWriter::Pace::kInBurst));
  Buffer stream(100);
  stream.resize(static_cast<size_t>(recv(ends.far.get(), stream.data(), stream.size(), 0)));
  cr_expect(same_bytes(stream, from_hex(kGoldenStream)));

  Tap tap;
  must(tap.take_in(from_hex(kGoldenStream)));
  cr_expect((tap.frames == std::vector{from_hex("aabbcc"), from_hex("ff")}));
  cr_expect(tap.labels == std::vector<uint64_t>{0x0807060504030201});
}

TIMED_TEST(stream_tcp, a_checked_frame_ends_in_its_crc_and_no_flipped_bit_passes) {
  const StreamEnds ends;
  TcpWriter writer(ends.near.get());
  writer.begin_checking();
  must(writer.write(from_hex("aabbcc"), {}, TcpWriter::Pace::kAlone));
  must(writer.write_bulk(0x0807060504030201, from_hex("ddee")));
  Buffer golden(100);
  golden.resize(static_cast<size_t>(recv(ends.far.get(), golden.data(), golden.size(), 0)));
  cr_assert(same_bytes(golden, from_hex(kGoldenCheckedStream)));
  Tap whole;
  must(whole.take_in(golden));
  cr_expect(whole.frames.size() == 1 && whole.labels.size() == 1 && whole.landing == from_hex("ddee"));

  constexpr size_t kBulkStart = 15;
  constexpr size_t kBulkBytesStart = kBulkStart + 16;
  for (size_t bit = 0; bit < 8 * golden.size(); ++bit) {
    Buffer stream = golden;
    stream[bit / 8] ^= std::byte{1} << bit % 8;
    Tap tap;
    const bool goes_on = bit / 8 >= kBulkBytesStart;
    cr_expect(tap.take_in(stream).error() == (goes_on ? 0 : FI_ECRC) && tap.damaged == goes_on &&
                  tap.labels.empty() && tap.frames.size() == (bit / 8 >= kBulkStart),
              "bit %zu", bit);
  }
}

TIMED_TEST(stream_tcp, a_frame_that_finds_no_memory_leaves_no_part_in_the_stream) {
  const StreamEnds ends;
  TcpWriter writer(ends.near.get());
  const Bytes header = noise(32);
  const std::array payload{iovec_of(noise(60'000))};
  cr_assert(runs_out_of_memory(10'000, [&] {
    for (;;) must(writer.write(header, payload, TcpWriter::Pace::kAlone));
  }));
  size_t written = writer.backlog();
  Buffer room(1 << 20);
  for (ssize_t got = 0; (got = recv(ends.far.get(), room.data(), room.size(), 0)) > 0;)
    written += static_cast<size_t>(got);
  cr_expect(written == writer.end(), "%zu bytes, of which %zu in whole frames", written, writer.end());
}

TIMED_TEST(stream_tcp, any_flipped_bit_of_a_prefix_or_label_breaks_the_link) {
  for (const auto& [start, length] : {std::pair<size_t, size_t>{0, 8}, {11, 16}}) {
    for (size_t bit = 8 * start; bit < 8 * (start + length); ++bit) {
      Buffer stream = from_hex(kGoldenStream);
      stream[bit / 8] ^= std::byte{1} << bit % 8;
      Tap tap;
      cr_expect(tap.take_in(stream).error() == FI_ECRC && tap.labels.empty(), "bit %zu", bit);
    }
  }
}

TIMED_TEST(stream_tcp, a_length_is_from_1_to_its_limit) {
  for (const auto& [bulk, limit] : {std::pair{0U, 66560U}, {TcpPrefix::kBulk, 1U << 20}}) {
    for (const uint32_t length : {0U, 1U, limit, limit + 1, TcpPrefix::kChecked - 1}) {
      const TcpPrefix prefix = TcpPrefix::of(bulk | length, 0);
      const Status status = Tap().take_in(flatten({bytes_of(prefix), Buffer(bulk != 0 ? 8 : 0)}, {}));
      cr_expect(status.error() == (length >= 1 && length <= limit ? 0 : EPROTO), "shape %#x", prefix.shape);
    }
  }
}

}  // namespace tether
