// Rare turns of events, each brought about step by step: nothing may be left waiting, or be lost in silence.
#include "test/unit/forged.hpp"

namespace tether {
namespace {

// The next frame of that type, after any others.
template <class Frame>
Frame await_frame(Forgery& forgery, FrameType type) {
  std::optional<Frame> found;
  repeat_until(
      [&] {
        for (const Buffer& frame : forgery.hear()) {
          Bytes bytes = frame;
          if (!found && type_of(bytes) == type) found = take<Frame>(bytes);
        }
      },
      [&] { return found.has_value(); });
  return found.value();
}

void post_receive(Subject& subject, MutableBytes target) {
  subject.engine.receive_queue().post({.tagged = false,
                                       .pattern = {},
                                       .iov = std::array{iovec_of(target)},
                                       .report = {&subject, FI_RECV, true}});
}

void send_a_byte(Subject& subject) {
  const iovec iov = iovec_of(noise(1));
  must(subject.engine.peer_at(0)->send_queue().enqueue(
      {.header = {FrameType::kEager}, .iov = {&iov, 1}, .length = 1, .report = {&subject, FI_SEND, true}}));
}

// Has the subject dial a peer that has yet to answer.
struct Dialling {
  explicit Dialling(const Params& params = {}) : subject(params) {
    unsetenv("FI_LOG_LEVEL");
    subject.table.insert(peer.address());
  }

  void poll_until(const std::function<bool()>& done) {
    repeat_until([&] { subject.loop.poll_everything(); }, done);
  }
  void answer(LinkKind kind, Verdict verdict) {
    poll_until([&] { return peer.pick_up(kind); });
    peer.say(peer.encode(peer.hello(verdict)));
  }
  LinkKind link() { return subject.engine.peer_at(0)->session().stream()->limits().kind; }

  Subject subject;
  ForgedPeer peer{subject, 1};
};

}  // namespace

TIMED_TEST(mishap, a_push_that_is_withdrawn_before_its_match_fails_the_receive) {
  Forgery forgery;
  const FinFrame withdrawal{.type = FrameType::kWithdrawal, .refusal = Refusal::kClosing, .transfer = 7};
  const RtsHeader start{.transfer = 7, .alignment = 1, .segment_count = 1, .is_pushed = 1, .epoch = 1};
  forgery.peer.send(flatten(
      {bytes_of(MessageHeader{FrameType::kRts}), bytes_of(start), bytes_of(Segment{0, 100, {}})}, {}));
  forgery.peer.send(bytes_of(withdrawal));
  forgery.hear();

  Buffer target(100);
  post_receive(forgery.subject, target);
  cr_expect(await_frame<CtsFrame>(forgery, FrameType::kCts).transfer == 7);
  forgery.peer.send(bytes_of(withdrawal));
  forgery.hear();
  const CompletionQueue& completions = forgery.subject.completions;
  cr_expect(completions.size() == 1 && completions.front().error == FI_ESHUTDOWN);
}

TIMED_TEST(mishap, a_task_that_runs_out_of_memory_strands_none_behind_it) {
  struct Work {
    void grow() { grown.resize(grown.size() + 1); }
    Buffer grown;
    Task task{Callback<>::to<&Work::grow>(this)};
  } first, second;
  EventLoop loop{Fd()};
  loop.soon(first.task);
  loop.soon(second.task);
  cr_assert(runs_out_of_memory(0, [&] { loop.poll(); }));
  loop.poll();
  cr_expect(first.grown.empty() && second.grown.size() == 1);
}

TIMED_TEST(mishap, a_link_that_breaks_while_memory_is_short_is_dialled_later) {
  Forgery forgery(only_on(LinkKind::kTcp));
  forgery.hear();
  forgery.peer.link()->end(Status(FI_ECONNRESET));
  cr_assert(!runs_out_of_memory(0, [&] { forgery.subject.loop.poll(); }));
  cr_assert(forgery.session().state() == Session::State::kResuming && !forgery.peer.pick_up(LinkKind::kTcp));
  repeat_until([&] { forgery.subject.loop.poll_everything(); },
               [&] { return forgery.peer.pick_up(LinkKind::kTcp); });
  forgery.peer.say(forgery.peer.encode(forgery.peer.hello(Verdict::kAccepted)));
  cr_expect(forgery.is_connected());
}

TIMED_TEST(mishap, posted_receives_complete_without_memory_for_the_queue) {
  constexpr size_t kCount = 200;
  Forgery forgery;
  forgery.hear();
  for (size_t i = 0; i < kCount; ++i) post_receive(forgery.subject, {});
  const FrameCopy message = forgery.peer.wrap(bytes_of(MessageHeader{FrameType::kEager}));
  // The fake link copies each frame, which takes less than one entry.
  cr_assert(!runs_out_of_memory(message.size(), [&] {
    for (size_t i = 0; i < kCount; ++i) forgery.peer.deliver(message);
  }));
  cr_expect(forgery.subject.completions.size() == kCount && forgery.is_connected());
}

TIMED_TEST(mishap, another_version_of_the_wire_is_refused_by_name) {
  Dialling dialling(only_on(LinkKind::kTcp));
  WireHello answer = Hello{.verdict = Verdict::kIncompatible}.encode();
  answer.version = 2;
  answer.checksum = answer.expected_checksum();
  const std::string log = stderr_of([&] {
    send_a_byte(dialling.subject);
    dialling.poll_until([&] {
      if (dialling.peer.pick_up(LinkKind::kTcp)) dialling.peer.say(answer);
      return !dialling.subject.completions.empty();
    });
  });
  cr_expect(dialling.subject.completions.front().error == FI_ECONNREFUSED);
  cr_expect(log.find("version 2 of Tether's wire, and this process version 3") != std::string::npos, "%s",
            log.c_str());
}

TIMED_TEST(mishap, a_passing_shortage_of_descriptors_in_flight_keeps_shared_memory) {
  Dialling dialling;
  const std::string log = stderr_of([&] {
    send_a_byte(dialling.subject);
    for (int i = 0; i < 3; ++i) dialling.answer(LinkKind::kShm, Verdict::kCannotPass);
    dialling.answer(LinkKind::kShm, Verdict::kAccepted);
  });
  cr_expect(dialling.link() == LinkKind::kShm && log.empty(), "%s", log.c_str());
}

TIMED_TEST(mishap, a_fallback_for_lack_of_descriptors_is_warned_of_and_undone) {
  Dialling dialling;
  const std::string log = stderr_of([&] {
    send_a_byte(dialling.subject);
    dialling.answer(LinkKind::kShm, Verdict::kOutOfDescriptors);
    dialling.answer(LinkKind::kTcp, Verdict::kAccepted);
  });
  cr_assert(dialling.link() == LinkKind::kTcp);
  cr_expect(log.find("shared memory") != std::string::npos, "%s", log.c_str());
  dialling.peer.listen();

  dialling.poll_until([&] { return dialling.peer.pick_up(LinkKind::kShm); });  // the path probe
  dialling.answer(LinkKind::kShm, Verdict::kAccepted);
  cr_expect(dialling.link() == LinkKind::kShm);
}

}  // namespace tether
