// The bytes of tether-wire(7), written out from that page. A change here needs a new version of the hello.
//
// No code of ours printed them. The CRCs and the proof are from Python: a bitwise CRC32C, and
// hashlib.blake2b.
#include <rdma/fi_domain.h>

#include "base/crc.hpp"
#include "link/shm/ring.hpp"
#include "test/unit/forged.hpp"
#include "wire/grant.hpp"
#include "wire/invitation.hpp"
#include "wire/packed_hello.hpp"
#include "wire/piece.hpp"

namespace tether {
namespace {

constexpr uint64_t kGoldenOne = 0x1817161514131211;
constexpr uint64_t kGoldenTwo = 0x2827262524232221;
constexpr Nonce kGoldenChallenge{0xc7c6c5c4c3c2c1c0, 0xcfcecdcccbcac9c8};

Address golden_sender() { return {0x1122334455667788, 0xabcd, {Ip(from_hex("c0000201"))}}; }

// From its first 40 bytes, and those from offset 104 on.
WireHello golden_hello(std::string_view front, std::string_view back) {
  const Buffer sender = from_hex("01 01 cdab 00000000 8877665544332211 00000000 c0000201", 64);
  const Buffer whole = flatten({from_hex(front), sender, from_hex(back, 312)}, {});
  cr_assert(whole.size() == 416);
  Bytes bytes = whole;
  return *take<WireHello>(bytes);
}

WireHello golden_acceptance() {
  return golden_hello(
      "54455448 0300 01 01 03000000 01020304 1112131415161718 00010000 00000200 2122232425262728",
      "3412 0300 41994cad 00000000000000000000000000000000 "
      "0000000000000000000000000000000000000000000000000000000000000000 686921");
}

// Its key is "open sesame".
WireHello golden_keyed_request() {
  return golden_hello(
      "54455448 0300 00 00 04000000 01000000 0000000000000000 00000000 00000000 2122232425262728",
      "0000 0000 86bf697c d0d1d2d3d4d5d6d7d8d9dadbdcdddedf "
      "68c71930336ef63c7c620d105b450f11b7f62921ef9084a644229ab614e46461");
}

void expect_bytes(Bytes found, std::string_view golden) {
  cr_expect(same_bytes(found, from_hex(golden)), "these are not the bytes: %s", std::string(golden).c_str());
}

}  // namespace

TIMED_TEST(golden, a_plain_hello) {
  const Buffer data = from_hex("686921");
  const Hello hello{.verdict = Verdict::kAccepted,
                    .purpose = Purpose::kConnection,
                    .callee = kGoldenTwo,
                    .sender = golden_sender(),
                    .terms = {.features = Terms::kIntegrity | Terms::kResumable,
                              .epoch = 0x04030201,
                              .accepted = kGoldenOne,
                              .credit = {.messages = 256, .bytes = 128 << 10}},
                    .resume_port = 0x1234,
                    .data = {data.begin(), data.end()}};
  cr_expect(same_bytes(bytes_of(hello.encode()), bytes_of(golden_acceptance())));
  const auto decoded = Hello::decode(golden_acceptance());
  cr_expect(decoded && same_bytes(bytes_of(decoded->encode()), bytes_of(golden_acceptance())));
}

TIMED_TEST(golden, a_keyed_hello) {
  const Key key = key_or_skip("open sesame");
  const Hello hello{.callee = kGoldenTwo,
                    .sender = golden_sender(),
                    .terms = {.features = Terms::kKeyed, .epoch = 1},
                    .nonce = {0xd7d6d5d4d3d2d1d0, 0xdfdedddcdbdad9d8}};
  const WireHello golden = golden_keyed_request();
  cr_expect(same_bytes(bytes_of(hello.encode(key, kGoldenChallenge)), bytes_of(golden)));
  cr_expect(Hello::decode(golden) && golden.is_proven(key, kGoldenChallenge));
  cr_expect(!golden.is_proven(key, hello.nonce) &&
            !golden.is_proven(key_or_skip("Open sesame"), kGoldenChallenge));
}

TIMED_TEST(golden, any_flipped_bit_of_a_hello_is_refused) {
  for (const WireHello& golden : {golden_acceptance(), golden_keyed_request()}) {
    for (size_t bit = 0; bit < 8 * sizeof golden; ++bit) {
      WireHello wire = golden;
      std::as_writable_bytes(std::span(&wire, 1))[bit / 8] ^= std::byte{1} << bit % 8;
      cr_assert(!Hello::decode(wire), "bit %zu", bit);
    }
  }
}

TIMED_TEST(golden, a_proof_covers_every_bit_but_the_checksum) {
  const Key key = key_or_skip("open sesame");
  for (size_t bit = 0; bit < 8 * sizeof(WireHello); ++bit) {
    WireHello wire = golden_keyed_request();
    std::as_writable_bytes(std::span(&wire, 1))[bit / 8] ^= std::byte{1} << bit % 8;
    cr_assert(wire.is_proven(key, kGoldenChallenge) == (bit / 32 == 108 / 4), "bit %zu", bit);
  }
}

TIMED_TEST(golden, the_numbers_of_verdicts_refusals_and_records) {
  using enum Verdict;
  expect_bytes(bytes_of(std::array{kRequest, kAccepted, kDuplicate, kRejected, kEnded, kStranger, kLinkBarred,
                                   kIncompatible, kChallenge, kWrongKey, kTryAgain, kOutOfDescriptors,
                                   kOutOfMemory, kLinkDown, kInvitation, kNoRoom, kCannotPass}),
               "00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f 10");
  expect_bytes(bytes_of(std::array{Refusal::kNone, Refusal::kReadsFailed, Refusal::kNoSuchKey,
                                   Refusal::kNoAccess, Refusal::kClosing, Refusal::kBadMemory}),
               "00 01 02 03 04 05");
  using enum RecordKind;
  expect_bytes(bytes_of(std::array{kFrame, kPooledFrame, kPooledBulk}), "01 02 03");
}

TIMED_TEST(golden, the_session_header_and_the_crc) {
  expect_bytes(bytes_of(SessionHeader{.flags = SessionHeader::kWantsAck, .accepted = 0x04030201}),
               "02 000000 01020304");
  cr_expect(crc32c(from_hex("313233343536373839")) == 0xe3069283);
  cr_expect(crc32c(from_hex("3536373839"), crc32c(from_hex("31323334"))) == 0xe3069283);
  Params params;
  params.integrity = true;
  // The engine's first frame is an ack. On TCP it is logged, and says that ours has been accepted.
  expect_bytes(Forgery(params).peer.line()->frames.at(0),
               "01 000000 01000000  13 00 000000000000 0000000000000000");
  expect_bytes(Forgery(params, LinkKind::kShm).peer.line()->frames.at(0),
               "a6d2ae47  13 00 000000000000 0000000000000000");
}

TIMED_TEST(golden, a_streamed_message) {
  Forgery forgery({}, LinkKind::kShm);
  forgery.hear();
  const std::array iov{iovec_of(noise(200)), iovec_of(noise(100, 1))};
  must(forgery.known().send_queue().enqueue(
      {.header = {.type = FrameType::kEager, .flags = MessageHeader::kTagged, .tag = kGoldenOne},
       .iov = iov,
       .length = 300,
       .report = {&forgery, FI_SEND, true}}));
  const std::vector<Buffer> frames = forgery.hear();
  cr_assert(frames.size() == 3);
  expect_bytes(frames[0], "07 01 00 00 00 000000 1112131415161718 0000000000000000 2c01000000000000");
  for (size_t i = 0; i < iov.size(); ++i)
    cr_expect(frames[1 + i] == flatten({from_hex("0f 00 04 0000000000"), bytes_in(iov[i])}, {}));
}

TIMED_TEST(golden, a_start_that_is_pushed) {
  const Buffer data = from_hex("a1a2a3");
  const Segments segments{{0, 3, {}}};
  expect_bytes(
      flatten({}, RtsBody(kGoldenOne, 1, 2, segments, std::array{iovec_of(Bytes(data))}, true).iov()),
      "1112131415161718 0100 01 01 02000000 "
      "0000000000000000 0300000000000000 00000000000000000000000000000000");
}

TIMED_TEST(golden, the_requests_that_an_engine_sends) {
  Params params;
  params.eager_max = 8;
  params.read_align = 4;
  Forgery forgery(params);
  // It starts one byte past an aligned address.
  const Buffer memory = from_hex("00 a1a2a3 a4a5a6a7 a8a9");
  const Bytes data = Bytes(memory).subspan(1);
  const auto ranges = [](uint64_t length) {
    return std::array{RemoteRange{.address = kGoldenOne, .length = length, .key = kGoldenTwo}};
  };
  const MessageHeader tagged{.type = FrameType::kEager,
                             .flags = MessageHeader::kTagged | MessageHeader::kHasData,
                             .tag = kGoldenOne,
                             .data = kGoldenTwo};
  expect_bytes(forgery.post(tagged, data.first(2)),
               "01 07 00 00 00 000000 1112131415161718 2122232425262728  a1a2");
  expect_bytes(forgery.post(tagged, data),
               "02 03 00 00 00 000000 1112131415161718 2122232425262728 "
               "0100000000000000 0400 0100 01000000 "
               "0100000000000000 0900000000000000 00000000000000000000000000000000  a1a2a3 a8a9");
  expect_bytes(forgery.post({.type = FrameType::kWrite}, data.first(2), ranges(2)),
               "03 04 01 00 00 000000 0000000000000000 0000000000000000 "
               "1112131415161718 0200000000000000 2122232425262728  a1a2");
  const Buffer write_start = forgery.post({.type = FrameType::kWrite}, data, ranges(9));
  expect_bytes(Bytes(write_start).first(48),
               "04 00 01 00 00 000000 0000000000000000 0000000000000000 "
               "1112131415161718 0900000000000000 2122232425262728");
  expect_bytes(
      Bytes(write_start).subspan(56),  // after its name for the rendezvous
      "0400 0100 01000000 0100000000000000 0900000000000000 00000000000000000000000000000000  a1a2a3 a8a9");
  expect_bytes(forgery.post({.type = FrameType::kRead}, {}, ranges(5)),
               "05 00 01 00 00 000000 0000000000000000 0000000000000000 "
               "1112131415161718 0500000000000000 2122232425262728");
  const MessageHeader swap{.type = FrameType::kAtomic,
                           .flags = MessageHeader::kFetches,
                           .operation = FI_CSWAP,
                           .datatype = FI_UINT16};
  expect_bytes(forgery.post(swap, data.first(4), ranges(2)),
               "06 08 01 0c 03 000000 0000000000000000 0000000000000000 "
               "1112131415161718 0200000000000000 2122232425262728  a1a2 a3a4");
}

TIMED_TEST(golden, the_replies_that_an_engine_sends) {
  Params params;
  params.eager_max = 8;
  Forgery forgery(params);
  copy_bytes(forgery.region.data(), from_hex("b0b1b2b3"));
  forgery.hear();
  const auto reply_to = [&](std::string_view header, std::string_view rest) {
    forgery.peer.send(flatten({from_hex(header, 24), from_hex(rest)}, {}));
    return forgery.hear().at(0);
  };
  expect_bytes(reply_to("05 00 01", "0100000000000000 0200000000000000 0000000000000000"),
               "14 00 000000000000 0100000000000000  b1b2");
  expect_bytes(reply_to("05 00 01", "0100000000000000 0200000000000000 0700000000000000"),
               "14 02 000000000000 0200000000000000");
  expect_bytes(reply_to("05 00 01", "0000000000000000 0900000000000000 0000000000000000"),
               "15 00 000000000000 0300000000000000  0100000000000000 0100 01 01 01000000 "
               "0000000000000000 0900000000000000 00000000000000000000000000000000");
  // A compare and swap of one 16-bit word.
  expect_bytes(reply_to("06 08 01 0c 03", "0200000000000000 0200000000000000 0000000000000000  c2c3 b2b3"),
               "14 00 000000000000 0400000000000000  b2b3");
  expect_bytes(Bytes(forgery.region).first(4), "b0b1c2c3");
}

TIMED_TEST(golden, the_other_frames) {
  using enum FrameType;
  expect_bytes(bytes_of(FinFrame{.refusal = Refusal::kReadsFailed, .transfer = kGoldenOne}),
               "10 01 000000000000 1112131415161718");
  expect_bytes(bytes_of(FinFrame{.type = kWithdrawal, .refusal = Refusal::kClosing, .transfer = kGoldenOne}),
               "11 04 000000000000 1112131415161718");
  expect_bytes(bytes_of(CreditFrame{.headers_only = 1, .messages = kGoldenOne, .bytes = kGoldenTwo}),
               "12 01 000000000000 1112131415161718 2122232425262728");
  expect_bytes(bytes_of(AnswerFrame{.type = kAck, .accepted = kGoldenOne}),
               "13 00 000000000000 1112131415161718");
  expect_bytes(bytes_of(AnswerFrame{.type = kClosing, .accepted = kGoldenOne}),
               "16 00 000000000000 1112131415161718");
  expect_bytes(bytes_of(AnswerFrame{.type = kGoodbye, .accepted = kGoldenOne}),
               "17 00 000000000000 1112131415161718");
  expect_bytes(bytes_of(CtsFrame{.transfer = kGoldenOne, .label = kGoldenTwo, .offset = 3, .length = 4}),
               "20 00000000000000 1112131415161718 2122232425262728 0300000000000000 0400000000000000");
  cr_expect(CtsFrame::kOptional == 1 && CtsFrame::kFromCopy == 2 && offsetof(CtsFrame, flags) == 1);
  expect_bytes(bytes_of(CopiedPieceFrame{.label = kGoldenOne}), "21 00000000000000 1112131415161718");
  expect_bytes(bytes_of(PieceFrame{.refusal = Refusal::kBadMemory, .flags = MessageHeader::kWantsAck}),
               "0f 05 04 0000000000");
  for (unsigned type = 1; type <= 38; ++type)
    cr_expect(is_replayed(static_cast<FrameType>(type)) == (type <= 22));
}

TIMED_TEST(golden, the_frames_of_rails_and_rests) {
  expect_bytes(bytes_of(KeyFrame{.label = kGoldenOne, .address = kGoldenTwo, .key = {{3, 4}}}),
               "23 00000000000000 1112131415161718 2122232425262728 0300000000000000 0400000000000000");
  expect_bytes(bytes_of(RecallFrame{FrameType::kRecall}), "24 00000000000000");
  expect_bytes(bytes_of(RecallFrame{FrameType::kRecalled}), "25 00000000000000");
  expect_bytes(bytes_of(RestFrame{.rail = 5, .pause = 0x04030201}), "26 05 0000 01020304");
  cr_expect(CtsFrame::kStriped == 4 && CtsFrame::kWantsKey == 8);
  cr_expect(Terms::kRail == 128 && Terms::kPinned == 256);
}

TIMED_TEST(golden, a_rail_has_no_session_header) {
  Forgery forgery;
  ForgedPeer rail = forgery.peer.rail(1, 1);
  cr_assert(rail.connect(LinkKind::kTcp) == Verdict::kAccepted);
  rail.deliver(from_hex("24 00000000000000"));
  expect_bytes(rail.line()->frames.at(0), "25 00000000000000");
}

TIMED_TEST(golden, an_invitation) {
  const auto gid_from = [](std::string_view hex) {
    Gid gid{};
    copy_bytes(gid.data(), from_hex(hex));
    return gid;
  };
  const Invitation invitation{.ticket = kGoldenOne,
                              .queue_pair = {.gid = gid_from("a0a1a2a3a4a5a6a7a8a9aaabacadaeaf"),
                                             .number = 0x030201,
                                             .first_packet = 0x060504,
                                             .lid = 0x0807,
                                             .mtu = 5,
                                             .read_depth = 16,
                                             .is_ethernet = 1,
                                             .reserved = {}},
                              .cm_ip = gid_from("00000000000000000000ffff c0000201"),
                              .cm_port = 0xabcd,
                              .is_answer = 1,
                              .choice = 2};
  constexpr std::string_view kGolden =
      "1112131415161718 a0a1a2a3a4a5a6a7a8a9aaabacadaeaf 01020300 04050600 0708 05 10 01 000000 "
      "00000000000000000000ffffc0000201 cdab 01 02 00000000";
  const WireHello wire = invitation.as_hello(Purpose::kConnection, kGoldenTwo).encode();
  expect_bytes(bytes_of(wire).first(40),
               "54455448 0300 0e 01 00000000 00000000 0000000000000000 00000000 00000000 2122232425262728");
  expect_bytes(bytes_of(wire).subspan(104, 4), "0000 4000");
  expect_bytes(bytes_of(wire).subspan(160, 64), kGolden);

  auto hello = Hello::decode(wire);
  cr_assert(hello.has_value());
  const auto decoded = Invitation::in(*hello);
  cr_assert(decoded.has_value());
  expect_bytes(bytes_of(*decoded), kGolden);
  hello->data.pop_back();
  cr_expect(!Invitation::in(*hello), "63 bytes are an invitation");
  cr_expect(!Invitation::in({.data = PrivateData(64)}), "a request is an invitation");
}

TIMED_TEST(golden, a_packed_hello) {
  // Words 0 to 10, 12, 13, 15, 26, 27 and 40 are set.
  constexpr std::string_view kGolden =
      "ffb7000c0001 00000000000000 "
      "54455448 03000101 03000000 01020304 1112131415161718 00010000 00000200 2122232425262728 "
      "0101cdab 8877665544332211 c0000201 34120300 41994cad 68692100";
  expect_bytes(pack_hello(golden_acceptance()), kGolden);

  const Buffer packed = from_hex(kGolden);
  const Buffer followed = flatten({packed, from_hex("e0e1")}, {});
  Bytes rest = followed;
  const auto hello = unpack_hello(rest);
  cr_expect(hello && same_bytes(bytes_of(*hello), bytes_of(golden_acceptance())));
  expect_bytes(rest, "e0e1");
  for (size_t length = 0; length < packed.size(); ++length) {
    Bytes cut = Bytes(packed).first(length);
    cr_expect(!unpack_hello(cut), "%zu bytes are a whole hello", length);
  }
}

TIMED_TEST(golden, the_pieces_of_a_queue_pair) {
  using enum PieceKind;
  constexpr struct {
    PieceHeader header;
    uint32_t word;
  } kCases[] = {
      {{kNothing, false, 0, 0, 0}, 0x00000000},     {{kNothing, false, 0, 0x7f0, 0}, 0x00fe0000},
      {{kFrame, true, 4224, 0, 0}, 0x00010809},     {{kBulk, false, 0x1fff, 0, 0}, 0x0001fff2},
      {{kRingOffer, false, 16, 16, 0}, 0x00020103}, {{kRingRetire, false, 0, 1024, 1}, 0x01800004},
      {{kRingRetired, false, 0, 0, 0}, 0x00000005}, {{kYield, false, 0, 0, 255}, 0xff000006},
  };
  for (const auto& [header, word] : kCases) {
    const PieceHeader decoded = PieceHeader::decode(word);
    cr_expect(header.encode() == word, "encoding %08x", word);
    cr_expect(decoded.kind == header.kind && decoded.has_more == header.has_more &&
                  decoded.length == header.length && decoded.returned_lines == header.returned_lines &&
                  decoded.credit == header.credit,
              "decoding %08x", word);
  }
  expect_bytes(bytes_of(RingOffer{.address = kGoldenOne, .key = kGoldenTwo}),
               "1112131415161718 2122232425262728");
  expect_bytes(
      bytes_of(GrantFrame{.rights = 3, .key = kGoldenOne, .start = kGoldenTwo, .segment = {1, 2, {{3, 4}}}}),
      "2203000000000000 1112131415161718 2122232425262728 0100000000000000 0200000000000000 "
      "0300000000000000 0400000000000000");
  cr_expect(kLeastPieceCredit == 16 && kLargestPiece == 4224 && kInboxRingLines == 1024 &&
            kInboxRingLine == 64);
}

TIMED_TEST(golden, the_layout_of_shared_memory) {
  cr_expect(sizeof(HomeMemory) == 17829888 && sizeof(PairMemory) == 176128 && sizeof(Ring) == 17792);
  cr_expect(offsetof(HomeMemory, doorbell) == 0 && offsetof(HomeMemory, pool) == 4096);
  cr_expect(offsetof(PairMemory, reserves) == 36864 && kChunkBytes == 69632);
  cr_expect(offsetof(Ring, consumed) == 0 && offsetof(Ring, reader_gone) == 8 &&
            offsetof(Ring, bell) == 128 && offsetof(Ring, slots) == 256);
  cr_expect(kRingSlots == 256 && kLongestRun == 18 && kAsleep == 0x8000000000000000);
  expect_bytes(bytes_of(PoolReference{.offset = 1, .length = 2}), "01000000 02000000");

  const auto ring = std::make_unique<Ring>();
  std::atomic<uint64_t> doorbell = 0;
  RingWriter writer(*ring, doorbell, {});
  writer.publish(RecordKind::kFrame, 57);
  copy_bytes(writer.next_record(), from_hex("0102030405060708 aa"));
  writer.publish(RecordKind::kPooledBulk, 9);
  const Bytes memory = std::as_bytes(std::span(ring.get(), 1));
  expect_bytes(memory.subspan(256, 8), "01000000 39000001");
  expect_bytes(memory.subspan(256 + 128, 17), "03000000 09000003 0102030405060708 aa");
}

}  // namespace tether
