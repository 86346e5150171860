// An endpoint's acceptor: how many may wait there, which invitations pass, and how many refusals are logged.
#include "test/unit/forged.hpp"
#include "wire/invitation.hpp"

namespace tether {
namespace {

Params keyed_params() {
  Params params;
  params.key = key_or_skip("open sesame");
  return params;
}

// Each has called. With `asks`, each has also sent its request.
std::deque<ForgedPeer> crowd_at(Subject& subject, size_t count, bool asks) {
  std::deque<ForgedPeer> crowd;
  for (size_t i = 0; i < count; ++i) {
    ForgedPeer& caller = crowd.emplace_back(subject, 1);
    caller.call(LinkKind::kTcp);
    if (asks) caller.say(caller.encode(caller.hello(Verdict::kRequest)));
  }
  return crowd;
}

std::optional<Verdict> last_verdict(ForgedPeer& caller) {
  caller.listen();
  return caller.heard ? std::optional(caller.heard->verdict) : std::nullopt;
}

}  // namespace

TIMED_TEST(acceptor, the_oldest_of_129_callers_makes_room_and_only_in_its_own_line) {
  for (const bool is_challenged : {false, true}) {
    Subject subject(keyed_params());
    // A challenged caller passes through the silent line, which therefore keeps a place free.
    auto others = crowd_at(subject, is_challenged ? 127 : 128, !is_challenged);
    auto crowd = crowd_at(subject, 128, is_challenged);
    cr_assert(subject.living_lines().size() == others.size() + 128);
    const auto latest = crowd_at(subject, 1, is_challenged);
    cr_expect(last_verdict(crowd[0]) == Verdict::kTryAgain && !crowd[0].line()->is_alive());
    cr_expect(subject.living_lines().size() == others.size() + 128);

    ForgedPeer& next = crowd[1];
    for (int i = is_challenged ? 1 : 0; i < 2; ++i) next.say(next.encode(next.hello(Verdict::kRequest)));
    cr_expect(last_verdict(next) == Verdict::kAccepted);
  }
}

TIMED_TEST(acceptor, a_proof_for_another_callers_challenge_is_a_wrong_key) {
  Subject subject(keyed_params());
  auto crowd = crowd_at(subject, 2, true);
  crowd[1].say(crowd[0].encode(crowd[0].hello(Verdict::kRequest)));
  cr_expect(last_verdict(crowd[1]) == Verdict::kWrongKey && subject.engine.peers().empty());
}

// The fake transport takes no invitation, so kLinkDown shows that one has reached it.
TIMED_TEST(acceptor, only_an_invitation_that_proves_the_key_reaches_the_transport) {
  const Params params = keyed_params();
  Subject subject(params);
  const EndpointId callee = ForgedPeer(subject, 1).hello(Verdict::kRequest).callee;
  Transports transports;
  transports[LinkKind::kVerbs] = transports[LinkKind::kTcp] = &subject.tcp;
  subject.engine.manager().acceptor().open(callee, transports, false);
  const auto verdict_on = [&](const Key& key, bool is_altered) {
    ForgedPeer caller(subject, 1);
    const Hello hello = Invitation{.ticket = 1, .queue_pair = {}}.as_hello(Purpose::kSession, callee);
    WireHello wire = Invitation::encode_with_proof(hello, key);
    if (is_altered) wire.data[offsetof(Invitation, queue_pair)] ^= std::byte{1};
    wire.checksum = wire.expected_checksum();
    caller.call(LinkKind::kTcp);
    caller.say(wire);
    return last_verdict(caller);
  };
  const std::string said = stderr_of([&] {
    cr_expect(verdict_on(params.key, false) == Verdict::kLinkDown);
    cr_expect(verdict_on(params.key, true) == Verdict::kWrongKey);
    cr_expect(verdict_on(key_or_skip("open barley"), false) == Verdict::kWrongKey);
    cr_expect(verdict_on(Key(), false) == Verdict::kWrongKey);
  });
  cr_expect(std::ranges::count(said, '\n') == 1, "%s", said.c_str());
}

TIMED_TEST(acceptor, a_caller_with_another_version_of_the_wire_is_refused_by_name) {
  Subject subject{Params()};
  ForgedPeer caller(subject, 1);
  WireHello wire = caller.encode(caller.hello(Verdict::kRequest));
  wire.version = 2;
  wire.checksum = wire.expected_checksum();
  const std::string said = stderr_of([&] {
    caller.call(LinkKind::kTcp);
    caller.say(wire);
    cr_expect(last_verdict(caller) == Verdict::kIncompatible);
  });
  cr_expect(said.find("version 2 of Tether's wire, and this process version 3") != std::string::npos, "%s",
            said.c_str());
}

TIMED_TEST(acceptor, the_first_64_refused_callers_get_one_warning_each) {
  Subject subject{Params()};
  const std::string said = stderr_of([&] {
    for (int round = 0; round < 2; ++round) {
      for (uint8_t host = 1; host <= 70; ++host) {
        ForgedPeer caller(subject, host);
        Hello request = caller.hello(Verdict::kRequest);
        host % 2 == 0 ? void(++request.callee) : void(request.terms.features = Terms::kKeyed);
        caller.call(LinkKind::kTcp);
        caller.say(request.encode());
        cr_assert(last_verdict(caller) == (host % 2 == 0 ? Verdict::kStranger : Verdict::kWrongKey));
      }
    }
  });
  cr_expect(std::ranges::count(said, '\n') == 64, "%s", said.c_str());
  cr_expect(said.find(forged_address(64).where()) != std::string::npos);
  cr_expect(ForgedPeer(subject, 71).connect(LinkKind::kTcp) == Verdict::kAccepted);
}

}  // namespace tether
