// The limits that only a forged peer can pass. Each test goes up to one unharmed, and then a step further.
#include "test/unit/forged.hpp"

namespace tether {
namespace {

template <class... Parts>
Buffer frame_of(const Parts&... parts) {
  return flatten({bytes_of(parts)...}, {});
}

Buffer eager_of(size_t length) {
  return flatten({bytes_of(MessageHeader{.type = FrameType::kEager}), noise(length)}, {});
}

Buffer start_body_of(Handle send, uint64_t length) {
  return frame_of(RtsHeader{send, 1, 1, 0, 1}, Segment{0, length, {}});
}

// Sends `frame` for as long as credit of that kind is left, and receives nothing. Gives how often.
int64_t spend(Forgery& forgery, int64_t Amount::* kind, Bytes frame, int64_t cost) {
  const OpeningCredit opening = forgery.peer.heard->terms.credit;
  Amount credit{opening.messages, opening.bytes};
  for (int64_t sent = 0;; ++sent) {
    for (const Buffer& heard : forgery.hear()) {
      Bytes bytes = heard;
      const auto more = type_of(bytes) == FrameType::kCredit ? take<CreditFrame>(bytes) : std::nullopt;
      if (more) credit += {static_cast<int64_t>(more->messages), static_cast<int64_t>(more->bytes)};
    }
    if (credit.*kind <= sent * cost) return sent;
    forgery.peer.send(frame);
  }
}

void expect_last_straw(Forgery& forgery, Bytes frame, const char* name = "") {
  cr_assert(forgery.is_connected(), "%s: it is cut off too soon", name);
  forgery.peer.send(frame);
  cr_expect(forgery.is_cut_off(), "%s: it is not cut off, or something leaks", name);
}

}  // namespace

TIMED_TEST(forgery, a_message_beyond_the_credit_for_messages) {
  Params params;
  params.unexpected_messages = 2000;
  for (const Buffer& frame :
       {eager_of(0), flatten({frame_of(MessageHeader{FrameType::kRts}), start_body_of(1, 99)}, {})}) {
    Forgery forgery(params);
    const int64_t sent = spend(forgery, &Amount::messages, frame, 1);
    cr_expect(sent >= 2000 && sent <= 2000 + 256 + 2000 / 4, "%ld were taken", sent);
    expect_last_straw(forgery, frame);
  }
}

TIMED_TEST(forgery, a_message_of_more_than_64_bytes_beyond_the_credit_for_bytes) {
  Params params;
  params.unexpected_bytes = 1 << 20;
  Forgery forgery(params);
  const int64_t bytes = 10'000 * spend(forgery, &Amount::bytes, eager_of(10'000), 10'000);
  cr_expect(bytes >= 1 << 20 && bytes <= (1024 + 128 + 1024 / 4) << 10, "%ld were taken", bytes);
  forgery.peer.send(eager_of(64));
  expect_last_straw(forgery, eager_of(65));
}

TIMED_TEST(forgery, more_than_1024_open_bulk_accesses) {
  for (const bool writes : {false, true}) {
    const auto access = [&](Handle send) {
      return writes ? access_of({FrameType::kWriteRts}, 1, 100'000, start_body_of(send, 100'000))
                    : access_of({FrameType::kRead}, 1, 100'000);
    };
    Forgery forgery;
    for (Handle send = 1; send <= 1024; ++send) forgery.peer.send(access(send));
    cr_expect(forgery.subject.pools.accesses.in_use() == 1024);
    expect_last_straw(forgery, access(1025));
  }
}

TIMED_TEST(forgery, more_than_64_mib_of_unread_answers) {
  constexpr size_t kCostOfReply = sizeof(AnswerFrame) + 4096 + 64;
  const Buffer read = access_of({FrameType::kRead}, 1, 4096);
  Forgery forgery;
  forgery.peer.link()->fill();
  for (size_t unread = 0; unread <= 64 << 20; unread += kCostOfReply) forgery.peer.send(read);
  expect_last_straw(forgery, read);
}

TIMED_TEST(forgery, more_than_4096_pulls) {
  Forgery forgery;
  const CtsFrame pull{.transfer = offer_of(forgery, 100'000), .label = 1, .offset = 0, .length = 1};
  forgery.peer.link()->fill();
  for (int i = 0; i < 4096; ++i) forgery.peer.send(bytes_of(pull));
  expect_last_straw(forgery, bytes_of(pull));
}

TIMED_TEST(forgery, a_grant_on_a_link_that_reaches_no_region) {
  Forgery forgery;
  expect_last_straw(forgery, bytes_of(GrantFrame{.rights = GrantFrame::kWrite, .key = 1}));
}

TIMED_TEST(forgery, a_streamed_message_that_breaks_a_rule) {
  const auto header_of = [](uint64_t length) {
    return frame_of(StreamedFrame{{FrameType::kStreamed}, length});
  };
  const auto piece_of = [](size_t length) { return flatten({bytes_of(PieceFrame{}), noise(length)}, {}); };
  const struct {
    const char* name;
    std::vector<Buffer> allowed;
    Buffer refused;
  } cases[] = {
      {"no length", {}, header_of(0)},
      {"its length",
       {header_of(kLargestStreamed), frame_of(PieceFrame{.refusal = Refusal::kClosing})},
       header_of(kLargestStreamed + 1)},
      {"a piece of nothing", {header_of(9), piece_of(9)}, piece_of(1)},
      {"a byte too many", {header_of(9), piece_of(8)}, piece_of(2)},
      {"a message within it", {header_of(9), frame_of(CreditFrame{.messages = 1, .bytes = 1})}, eager_of(0)},
      {"a read within it", {header_of(9)}, access_of({FrameType::kRead}, 1, 9)}};
  for (const auto& test : cases) {
    Forgery forgery;
    forgery.hear();
    for (const Buffer& frame : test.allowed) forgery.peer.send(frame);
    expect_last_straw(forgery, test.refused, test.name);
  }
  Params params;
  params.unexpected_bytes = params.most_unexpected_bytes = 1000;
  Forgery forgery(params);
  forgery.peer.send(header_of(600));
  forgery.peer.send(piece_of(600));
  expect_last_straw(forgery, header_of(401), "its credit");
}

TIMED_TEST(forgery, what_is_left_after_damaged_bulk_is_asked_for_from_a_copy) {
  Forgery forgery;
  const auto next_cts = [&] { return load_at<CtsFrame>(forgery.hear().at(0), 0); };
  forgery.hear();
  forgery.peer.send(access_of({FrameType::kWriteRts}, 1, 10'000, start_body_of(1, 10'000)));
  const CtsFrame first = next_cts();
  forgery.peer.link()->deliver_bulk(first.label, 4096);
  forgery.peer.link()->deliver_bulk(first.label, 4096, true);
  const CtsFrame second = next_cts();
  cr_assert(first.flags == 0 && second.flags == CtsFrame::kFromCopy && second.offset == 4096 &&
            second.length == 5904);
  forgery.peer.send(
      flatten({bytes_of(CopiedPieceFrame{.label = second.label}), Buffer(5904, kForgedByte)}, {}));
  cr_expect(type_of(forgery.hear().at(0)) == FrameType::kFin &&
            std::ranges::count(forgery.region, kForgedByte) == 10'000);
}

TIMED_TEST(forgery, a_pull_of_what_is_not_offered) {
  const struct {
    const char* name;
    void (*spoil)(CtsFrame&);
  } cases[] = {{"a byte past the end", [](CtsFrame& pull) { ++pull.length; }},
               {"an offset that wraps", [](CtsFrame& pull) { pull.offset = UINT64_MAX; }},
               {"no byte", [](CtsFrame& pull) { pull.length = 0; }},
               {"another rendezvous", [](CtsFrame& pull) { ++pull.transfer; }}};
  for (const auto& test : cases) {
    Forgery forgery;
    CtsFrame pull{.transfer = offer_of(forgery, 100'000), .label = 1, .offset = 99'990, .length = 10};
    forgery.peer.send(bytes_of(pull));
    test.spoil(pull);
    expect_last_straw(forgery, bytes_of(pull), test.name);
  }
}

TIMED_TEST(forgery, a_frame_that_is_a_byte_short) {
  using enum FrameType;
  for (const Buffer& frame :
       {eager_of(0), flatten({frame_of(MessageHeader{kRts}), start_body_of(1, 9)}, {}),
        access_of({kWrite}, 1, 9, noise(9)), access_of({kWriteRts}, 1, 9, start_body_of(2, 9)),
        access_of({kRead}, 1, 9), access_of({kAtomic}, 1, 9, noise(9)), frame_of(FinFrame{.transfer = 1}),
        frame_of(FinFrame{.type = kWithdrawal, .refusal = Refusal::kClosing, .transfer = 1}),
        frame_of(CreditFrame{.messages = 1, .bytes = 1}), frame_of(AnswerFrame{.type = kAck, .accepted = 0}),
        frame_of(CopiedPieceFrame{.label = 1}, uint8_t{0})}) {
    Forgery forgery;
    forgery.peer.send(frame);
    expect_last_straw(forgery, Bytes(frame).first(frame.size() - 1),
                      std::to_string(static_cast<int>(frame[0])).c_str());
  }
}

TIMED_TEST(forgery, a_frame_past_a_limit_on_size) {
  using enum FrameType;
  constexpr uint64_t kMostCredit = uint64_t{1} << 48;
  const struct {
    const char* name;
    Buffer allowed;
    Buffer refused;
  } cases[] = {
      {"ranges", access_of({kRead}, 8, 1), access_of({kRead}, 9, 1)},
      {"their length", access_of({kRead}, 2, kLargestMessage / 2),
       access_of({kRead}, 2, kLargestMessage / 2 + 1)},
      {"an atomic", access_of({kAtomic}, 1, 4096, noise(4096)), access_of({kAtomic}, 1, 4097, noise(4097))},
      {"a write", access_of({kWrite}, 1, 9, noise(9)), access_of({kWrite}, 1, 9, noise(10))},
      {"a write start", access_of({kWriteRts}, 1, 9, start_body_of(1, 9)),
       access_of({kWriteRts}, 1, 9, start_body_of(2, 10))},
      {"credit", frame_of(CreditFrame{.messages = 1, .bytes = 1}),
       frame_of(CreditFrame{.messages = 1, .bytes = kMostCredit + 1})},
      {"a balance", frame_of(CreditFrame{.messages = kMostCredit, .bytes = 0}),
       frame_of(CreditFrame{.messages = 1, .bytes = 0})},
      {"the type", from_hex("21", 40), from_hex("22", 40)}};
  for (const auto& test : cases) {
    Forgery forgery;
    forgery.peer.send(test.allowed);
    expect_last_straw(forgery, test.refused, test.name);
  }
}

TIMED_TEST(forgery, more_bulk_than_was_pulled) {
  Forgery forgery;
  forgery.hear();
  forgery.peer.send(access_of({FrameType::kWriteRts}, 1, 100, start_body_of(1, 100)));
  const Buffer frame = forgery.hear().at(0);
  Bytes bytes = frame;
  const Handle label = take<CtsFrame>(bytes).value().label;
  forgery.peer.link()->deliver_bulk(label, 99);
  cr_assert(forgery.is_connected());
  forgery.peer.link()->deliver_bulk(label, 2);
  cr_expect(forgery.is_cut_off() && forgery.region[98] == kForgedByte && forgery.region[100] != kForgedByte);
}

TIMED_TEST(forgery, two_rendezvous_of_one_name_cannot_keep_a_region_from_closing) {
  Forgery forgery;
  Buffer target(100);
  forgery.subject.engine.receive_queue().post(
      {.tagged = false, .pattern = {}, .iov = std::array{iovec_of(target)}, .report = {}});
  forgery.peer.send(flatten({frame_of(MessageHeader{FrameType::kRts}), start_body_of(1, 100)}, {}));
  forgery.peer.send(access_of({FrameType::kWriteRts}, 1, 100, start_body_of(1, 100)));
  forgery.subject.regions.remove(0);
  forgery.hear();
  cr_expect(!forgery.subject.regions.is_evicting());
}

TIMED_TEST(forgery, an_ack_for_a_request_that_was_never_sent) {
  Forgery forgery;
  forgery.post({.type = FrameType::kEager}, noise(8));
  forgery.peer.send(bytes_of(AnswerFrame{.type = FrameType::kAck, .accepted = 1}));
  expect_last_straw(forgery, bytes_of(AnswerFrame{.type = FrameType::kAck, .accepted = 2}));
}

TIMED_TEST(forgery, a_count_of_frames_that_were_never_sent_or_one_that_goes_back) {
  for (const uint64_t change : {uint64_t{1}, UINT64_MAX}) {
    Forgery forgery;
    forgery.hear();
    forgery.peer.send({});
    forgery.peer.accepted += change;
    expect_last_straw(forgery, {});
  }
}

TIMED_TEST(forgery, a_hello_that_counts_frames_that_were_never_sent_resumes_nothing) {
  Forgery forgery;
  forgery.hear();
  forgery.peer.link()->end(Status(FI_ECONNRESET));
  cr_assert(!forgery.is_connected());
  ++forgery.peer.accepted;
  cr_expect(forgery.peer.connect(LinkKind::kTcp) == Verdict::kDuplicate);
  --forgery.peer.accepted;
  cr_expect(forgery.peer.connect(LinkKind::kTcp) == Verdict::kAccepted && forgery.is_connected());
}

TIMED_TEST(forgery, the_last_epoch_does_not_wrap_in_the_next_dial) {
  // It comes with a new link, or with the refusal of one.
  for (const Verdict verdict : {Verdict::kAccepted, Verdict::kDuplicate}) {
    Forgery forgery(only_on(LinkKind::kTcp));
    ForgedPeer& peer = forgery.peer;
    const auto epoch_of_next_dial = [&] {
      if (peer.link() != nullptr) peer.link()->end(Status(FI_ECONNRESET));
      repeat_until([&] { forgery.hear(); }, [&] { return peer.pick_up(LinkKind::kTcp); });
      return peer.heard.value().terms.epoch;
    };
    forgery.post({.type = FrameType::kEager}, noise(8));
    cr_assert(epoch_of_next_dial() == 2);
    Hello answer = peer.hello(verdict);
    answer.terms.epoch = UINT32_MAX;
    peer.say(peer.encode(answer));
    cr_assert(forgery.is_connected() == (verdict == Verdict::kAccepted));
    cr_expect(epoch_of_next_dial() == UINT32_MAX);
  }
}

}  // namespace tether
