// What a forged peer can do with rails and rests: the calls that are refused, the frames that cut it off, and
// the pieces that come too late.
#include <thread>

#include "test/unit/forged.hpp"
#include "wire/grant.hpp"

namespace tether {
namespace {

constexpr size_t kStripedLength = 8192;
constexpr AnswerFrame kEmptyAck{.type = FrameType::kAck, .accepted = 0};

// Each stream's first piece then has 1 KiB, or 2 KiB if it has a lane.
Params striping_short_transfers() {
  Params params;
  params.longest_unstriped = 1000;
  params.stripe_piece = 16 << 10;
  return params;
}

template <class Frame>
std::vector<Frame> frames_of_type(FrameType type, const std::vector<Buffer>& frames) {
  std::vector<Frame> found;
  for (Bytes frame : frames) {
    if (type_of(frame) == type) found.push_back(take<Frame>(frame).value());
  }
  return found;
}

bool is_all(Bytes bytes, std::byte value) {
  return std::cmp_equal(std::ranges::count(bytes, value), bytes.size());
}

// The session still has its first link, and that answers.
void expect_untouched(Forgery& forgery, const char* name) {
  forgery.hear();
  cr_assert(forgery.is_connected() && forgery.peer.link() != nullptr, "%s: the link has gone", name);
  cr_expect(forgery.session().epoch() == 1 && forgery.session().generation() == 0, "%s", name);
  cr_expect(forgery.subject.engine.manager().session_count() == 1, "%s: it has made a session", name);
  forgery.peer.send(access_of({FrameType::kRead}, 1, 8));
  cr_expect(frames_of_type<AnswerFrame>(FrameType::kReply, forgery.hear()).size() == 1, "%s: no reply", name);
}

// A session with a rail of number 1 on exit 1.
struct RailForgery : Forgery {
  explicit RailForgery(LinkKind kind = LinkKind::kTcp, const Params& params = striping_short_transfers())
      : Forgery(params, kind) {
    cr_assert(rail.connect(kind) == Verdict::kAccepted && rail.link() != nullptr);
  }

  bool has_rail() {
    hear();
    return rail.link() != nullptr;
  }

  // Begins a striped receive into `buffer`. Gives the CTS that has come on the rail.
  CtsFrame begin_receive() {
    const iovec iov = iovec_of(buffer);
    subject.engine.receive_queue().post(
        {.tagged = false, .pattern = {}, .iov = {&iov, 1}, .report = {this, FI_RECV, true}});
    peer.send(flatten({bytes_of(MessageHeader{FrameType::kRts}), bytes_of(RtsHeader{1, 1, 1, 0, 1}),
                       bytes_of(Segment{0, buffer.size(), {}})},
                      {}));
    const std::vector<CtsFrame> asked = frames_of_type<CtsFrame>(FrameType::kCts, rail.listen());
    cr_assert(asked.size() == 1 && (asked[0].flags & CtsFrame::kStriped) != 0);
    return asked[0];
  }

  // Answers each CTS on the session's own stream, but for one that covers `withheld`. Gives whether that
  // came.
  bool serve_stream(std::optional<uint64_t> withheld = {}) {
    bool has_come = false;
    for (const CtsFrame& cts : frames_of_type<CtsFrame>(FrameType::kCts, hear())) {
      const bool is_withheld = withheld && cts.offset <= *withheld && *withheld < cts.offset + cts.length;
      has_come = has_come || is_withheld;
      if (!is_withheld) peer.link()->deliver_bulk(cts.label, cts.length);
    }
    return has_come;
  }

  void finish_on_stream() {
    repeat_until([this] { serve_stream(); }, [this] { return !subject.completions.empty(); });
    cr_expect(subject.completions.front().error == 0 && is_all(buffer, kForgedByte));
  }

  // In each of the ways in which a rail can answer a CTS.
  void answer_on_rail(const CtsFrame& cts) {
    rail.link()->deliver_bulk(cts.label, cts.length);
    rail.send(bytes_of(CopiedPieceFrame{.label = cts.label}), std::array{iovec_of(noise(100))});
    if (rail.link()->lane() == nullptr) return;
    rail.send(bytes_of(KeyFrame{.label = cts.label, .address = 0, .key = {{1, 1}}}));
    cr_expect(!rail.link()->finish_read({}), "a late key has begun a read");
  }

  Buffer buffer = Buffer(kStripedLength);
  ForgedPeer rail = peer.rail(1, 1);
};

}  // namespace

// Otherwise the stream that asks first takes the others' last share, and ends a piece after them.
TIMED_TEST(rails, a_piece_that_is_due_counts_as_come_and_only_that_one) {
  Gauge gauge;
  gauge.add(3000);
  gauge.measure(1000);
  gauge.remove(1000);
  while (gauge.still_to_come(1000) > 1000) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  cr_expect(gauge.still_to_come(1000) == 1000 && gauge.outstanding() == 2000);
}

TIMED_TEST(rails, a_right_call_is_accepted) {
  for (const LinkKind kind : {LinkKind::kTcp, LinkKind::kVerbs}) {
    RailForgery forgery(kind);
    cr_expect(forgery.peer.rail(2, 2).connect(kind) == Verdict::kAccepted);
    cr_expect(forgery.session().explain_link().ends_with(R"( over "fake0", "fake1", "fake2")"));
    expect_untouched(forgery, "two rails");
  }
}

TIMED_TEST(rails, a_call_that_does_not_name_the_link_is_refused) {
  using enum Verdict;
  const struct {
    const char* name;
    void (*spoil)(Hello&);
    std::optional<Verdict> verdict;  // none: it is hung up on
  } cases[] = {
      {"another callee", [](Hello& h) { ++h.callee; }, kStranger},
      {"no callee", [](Hello& h) { h.callee = kUnknownId; }, kStranger},
      {"an unknown id at the peer's IPs", [](Hello& h) { h.sender.id = 77; }, kEnded},
      {"a sender without an id", [](Hello& h) { h.sender.id = kUnknownId; }, std::nullopt},
      {"an unknown sender", [](Hello& h) { h.sender = forged_address(2); }, kEnded},
      {"the callee as its sender", [](Hello& h) { h.sender.id = h.callee; }, kEnded},
      {"a key that the callee lacks", [](Hello& h) { h.terms.features |= Terms::kKeyed; }, kWrongKey},
      {"no epoch", [](Hello& h) { h.terms.epoch = 0; }, std::nullopt},
      {"a later epoch", [](Hello& h) { ++h.terms.epoch; }, kEnded},
      {"an earlier generation", [](Hello& h) { --h.terms.generation; }, kEnded},
      {"a later generation", [](Hello& h) { ++h.terms.generation; }, kEnded},
      {"no number", [](Hello& h) { h.data.clear(); }, kEnded},
      {"the number 0", [](Hello& h) { h.data.front() = {}; }, kEnded},
      {"the purpose of a connection", [](Hello& h) { h.purpose = Purpose::kConnection; }, kStranger},
  };
  for (const auto& [name, spoil, verdict] : cases) {
    RailForgery forgery;
    // It has the number of the open rail, which a right call would replace.
    ForgedPeer caller = forgery.peer.rail(1, 2);
    caller.call(LinkKind::kTcp);
    Hello hello = caller.hello(kRequest);
    spoil(hello);
    caller.say(caller.encode(hello));
    cr_expect((caller.heard ? std::optional(caller.heard->verdict) : std::nullopt) == verdict, "%s", name);
    cr_expect(!caller.line()->is_alive() && forgery.has_rail(), "%s", name);
    expect_untouched(forgery, name);
  }
}

TIMED_TEST(rails, an_endpoint_that_admits_anyone_still_wants_its_id) {
  Subject subject({}, true);
  ForgedPeer peer(subject, 1);
  cr_assert(peer.connect(LinkKind::kTcp) == Verdict::kAccepted);
  peer.send(bytes_of(kEmptyAck));
  ForgedPeer caller = peer.rail(1, 1);
  caller.call(LinkKind::kTcp);
  Hello hello = caller.hello(Verdict::kRequest);
  hello.callee = kUnknownId;
  caller.say(caller.encode(hello));
  cr_expect(caller.heard.value().verdict == Verdict::kEnded && !caller.line()->is_alive());
  cr_expect(caller.connect(LinkKind::kTcp) == Verdict::kAccepted);
}

TIMED_TEST(rails, a_call_with_a_wrong_key_or_none_is_refused) {
  Params params;
  params.key = key_or_skip("open sesame");
  RailForgery forgery(LinkKind::kTcp, params);
  for (const bool has_key : {false, true}) {
    ForgedPeer caller = forgery.peer.rail(1, 2);
    caller.call(LinkKind::kTcp);
    Hello hello = caller.hello(Verdict::kRequest);
    if (!has_key) hello.terms.features = Terms::kRail;
    caller.say(hello.encode());
    if (has_key) caller.say(hello.encode(key_or_skip("open barley"), caller.heard.value().nonce));
    cr_expect(caller.heard.value().verdict == Verdict::kWrongKey && !caller.line()->is_alive());
    cr_expect(forgery.has_rail());
    expect_untouched(forgery, has_key ? "a wrong key" : "no key");
  }
}

TIMED_TEST(rails, a_call_for_which_there_is_no_place_is_refused) {
  using enum LinkKind;
  const struct {
    const char* name;
    size_t rails;
    std::optional<size_t> max_links;
    LinkKind kind;
    uint32_t exit;
    Verdict verdict;
  } cases[] = {
      {"another kind of link", 8, {}, kShm, 2, Verdict::kEnded},
      {"the stream's interface", 8, {}, kTcp, 0, Verdict::kDuplicate},
      {"a rail's interface", 8, {}, kTcp, 1, Verdict::kDuplicate},
      {"past FI_TETHER_RAILS", 2, {}, kTcp, 2, Verdict::kDuplicate},
      {"past FI_TETHER_MAX_LINKS", 8, 2, kTcp, 2, Verdict::kDuplicate},
  };
  for (const auto& [name, rails, max_links, kind, exit, verdict] : cases) {
    Params params;
    params.rails = rails;
    params.max_links = max_links;
    RailForgery forgery(kTcp, params);
    ForgedPeer caller = forgery.peer.rail(2, exit);
    cr_expect(caller.connect(kind) == verdict && !caller.line()->is_alive() && forgery.has_rail(), "%s",
              name);
    expect_untouched(forgery, name);
  }
}

TIMED_TEST(rails, there_is_none_beside_shared_memory_or_with_a_limit_of_1) {
  for (const LinkKind kind : {LinkKind::kShm, LinkKind::kTcp}) {
    Params params;
    if (kind == LinkKind::kTcp) params.rails = 1;
    Forgery forgery(params, kind);
    cr_expect(forgery.peer.rail(1, 1).connect(kind) == Verdict::kEnded);
    expect_untouched(forgery, kind == LinkKind::kShm ? "shared memory" : "a limit of 1");
  }
}

TIMED_TEST(rails, a_call_with_the_number_of_an_open_one_replaces_it) {
  RailForgery forgery;
  ForgedPeer next = forgery.peer.rail(1, 1);
  cr_expect(next.connect(LinkKind::kTcp) == Verdict::kAccepted);
  cr_expect(!forgery.has_rail() && next.link() != nullptr);
  expect_untouched(forgery, "a replaced rail");
}

TIMED_TEST(rails, they_end_with_the_link_and_its_epoch_is_then_refused) {
  RailForgery forgery;
  cr_assert(forgery.peer.connect(LinkKind::kTcp) ==
            std::nullopt);  // it is answered once the old link is gone
  forgery.hear();
  cr_assert(forgery.is_connected() && forgery.session().epoch() == 2);
  cr_expect(!forgery.has_rail());
  cr_expect(forgery.rail.connect(LinkKind::kTcp) == Verdict::kEnded);
  cr_expect(forgery.peer.rail(1, 1).connect(LinkKind::kTcp) == Verdict::kAccepted);
}

TIMED_TEST(rails, any_frame_but_those_of_striping_cuts_the_peer_off) {
  using enum FrameType;
  constexpr std::array kAllowed{kCts, kCopiedPiece, kKey, kRecall, kRecalled};
  for (unsigned number = 0; number <= static_cast<unsigned>(kRest) + 1; ++number) {
    const auto type = static_cast<FrameType>(number);
    RailForgery forgery(LinkKind::kVerbs);
    Buffer frame(sizeof(GrantFrame));
    frame.front() = static_cast<std::byte>(number);
    forgery.rail.send(frame);
    if (std::ranges::count(kAllowed, type) > 0) {
      cr_expect(forgery.is_connected() && forgery.has_rail(), "type %u is refused", number);
      forgery.rail.send(Bytes(frame).first(7));
    }
    cr_expect(forgery.is_cut_off() && !forgery.has_rail(), "type %u", number);
  }
}

TIMED_TEST(rails, a_piece_lands_where_its_cts_says) {
  RailForgery forgery;
  const CtsFrame cts = forgery.begin_receive();
  forgery.rail.link()->deliver_bulk(cts.label, cts.length);
  cr_expect(is_all(Bytes(forgery.buffer).subspan(cts.offset, cts.length), kForgedByte));
  cr_expect(std::cmp_equal(std::ranges::count(forgery.buffer, kForgedByte), cts.length));
  forgery.finish_on_stream();
}

TIMED_TEST(rails, a_piece_that_is_longer_than_its_cts_cuts_the_peer_off) {
  RailForgery forgery;
  const CtsFrame cts = forgery.begin_receive();
  forgery.rail.link()->deliver_bulk(cts.label, cts.length + 1);
  cr_expect(forgery.is_cut_off() && is_all(forgery.buffer, {}));
}

TIMED_TEST(rails, a_piece_that_comes_after_its_recall_is_not_written) {
  for (const LinkKind kind : {LinkKind::kTcp, LinkKind::kVerbs}) {
    RailForgery forgery(kind);
    const CtsFrame cts = forgery.begin_receive();
    bool is_asked_again = false;
    repeat_until([&] { is_asked_again = forgery.serve_stream(cts.offset); }, [&] { return is_asked_again; });
    cr_assert(frames_of_type<RecallFrame>(FrameType::kRecall, forgery.rail.listen()).size() == 1);
    const Buffer before = forgery.buffer;
    forgery.answer_on_rail(cts);
    cr_expect(forgery.buffer == before && forgery.subject.completions.empty() && forgery.is_connected());
  }
}

TIMED_TEST(rails, a_piece_that_comes_after_its_receive_has_completed_is_not_written) {
  for (const LinkKind kind : {LinkKind::kTcp, LinkKind::kVerbs}) {
    RailForgery forgery(kind);
    const CtsFrame cts = forgery.begin_receive();
    forgery.finish_on_stream();
    std::ranges::fill(forgery.buffer, std::byte{});
    forgery.answer_on_rail(cts);
    cr_expect(is_all(forgery.buffer, {}) && forgery.is_connected() && forgery.subject.holds_nothing());
  }
}

TIMED_TEST(rails, a_withdrawn_receive_waits_for_the_read_on_its_rail) {
  RailForgery forgery(LinkKind::kVerbs);
  const CtsFrame cts = forgery.begin_receive();
  cr_assert((cts.flags & CtsFrame::kWantsKey) != 0);
  forgery.rail.send(bytes_of(KeyFrame{.label = cts.label, .address = 0, .key = {{1, 1}}}));
  forgery.peer.send(
      bytes_of(FinFrame{.type = FrameType::kWithdrawal, .refusal = Refusal::kClosing, .transfer = 1}));
  forgery.hear();
  cr_expect(forgery.subject.completions.empty());
  cr_assert(forgery.rail.link()->finish_read({}));
  cr_expect(!forgery.subject.completions.empty() && forgery.subject.holds_nothing());
}

TIMED_TEST(rails, a_key_is_a_violation_anywhere_but_on_the_lane_that_was_asked) {
  for (const bool is_on_stream : {true, false}) {
    for (const LinkKind kind : {LinkKind::kTcp, LinkKind::kVerbs}) {
      RailForgery forgery(kind);
      const KeyFrame key{.label = forgery.begin_receive().label, .address = 0, .key = {{1, 1}}};
      ForgedPeer other = forgery.peer.rail(2, 2);
      cr_assert(other.connect(kind) == Verdict::kAccepted);
      (is_on_stream ? forgery.peer : kind == LinkKind::kTcp ? forgery.rail : other).send(bytes_of(key));
      cr_expect(forgery.is_cut_off() && is_all(forgery.buffer, {}));
    }
  }
}

TIMED_TEST(rails, a_transfer_keeps_no_keys_of_rails_that_are_gone) {
  RailForgery forgery(LinkKind::kVerbs);
  const CtsFrame cts{.flags = CtsFrame::kStriped | CtsFrame::kWantsKey,
                     .transfer = offer_of(forgery, kStripedLength),
                     .label = 1,
                     .offset = 0,
                     .length = 64};
  for (int round = 0; round < 200; ++round) {
    runs_out_of_memory(2048, [&] { forgery.rail.send(bytes_of(cts)); });
    cr_assert(frames_of_type<KeyFrame>(FrameType::kKey, forgery.rail.listen()).size() == 1, "round %d",
              round);
    cr_assert(forgery.rail.connect(LinkKind::kVerbs) == Verdict::kAccepted && forgery.is_connected());
  }
}

TIMED_TEST(rests, a_rest_closes_the_link_and_its_rails_and_a_call_resumes_the_session) {
  RailForgery forgery;
  forgery.hear();
  forgery.peer.send(bytes_of(RestFrame{.pause = 0}));
  cr_expect(!forgery.has_rail() && forgery.peer.link() == nullptr);
  cr_expect(forgery.session().state() == Session::State::kResting);
  cr_expect(forgery.rail.connect(LinkKind::kTcp) == Verdict::kEnded);
  cr_expect(forgery.peer.connect(LinkKind::kTcp) == Verdict::kAccepted && forgery.is_connected());
  cr_expect(forgery.session().reconnects() == 0);
}

TIMED_TEST(rests, a_rest_on_plain_shared_memory_is_a_violation) {
  Forgery forgery({}, LinkKind::kShm);
  forgery.peer.send(bytes_of(RestFrame{.pause = 0}));
  cr_expect(forgery.is_cut_off());
}

TIMED_TEST(rests, a_rest_on_a_connection_is_a_violation) {
  struct Observer final : ConnectionObserver {
    void on_established(const PrivateData& /*data*/) override {}
    void on_refused(Status /*cause*/, const PrivateData& /*data*/) override {}
    void on_shut_down() override { is_shut_down = true; }
    bool is_shut_down = false;
  } observer;
  setenv("FI_LOG_LEVEL", "warn", 1);  // warnings then go to libfabric's log, which is not open
  Subject subject({});
  ForgedPeer peer(subject, 1);
  const std::shared_ptr<Line> line = subject.tcp.make_line(peer.address().ips.front());
  peer.use(line);
  ConnectionRequest call;
  call.request = peer.hello(Verdict::kRequest);
  call.carrier = subject.tcp.carrier_for(line);
  Session& session = subject.engine.make_only_peer().session();
  must(session.accept(call, 4001, {}, observer));
  peer.send(bytes_of(kEmptyAck));
  subject.loop.poll();
  cr_assert(session.state() == Session::State::kConnected);
  peer.send(bytes_of(RestFrame{.pause = 0}));
  subject.loop.poll();
  cr_expect(session.cause().error() == EPROTO && observer.is_shut_down);
}

}  // namespace tether
