// Dialling and answering on loopback: who gets in, over which link, and how a dial ends.
#include <unistd.h>

#include "session/connection_manager.hpp"
#include "session/network.hpp"
#include "test/unit/loop.hpp"
#include "test/unit/support.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

// Longer than a test waits: a dial that is given this must end for another reason.
constexpr Duration kLongTimeout = 1h;

// The length of the frame that confirms a link.
constexpr size_t kGreeting = 3;

class Probe final : public SessionUser {
 public:
  Probe(ConnectionManager& manager, const Address& address) : session(manager, address, *this) {}

  bool connected() const { return session.state() == Session::State::kConnected; }
  void send(size_t length) {
    cr_assert(session.send(FrameKind::kLasting, noise(length)) == Posted::kAccepted);
  }

  Session session;
  int connections = 0;
  int frames = 0;
  std::optional<Status> unreachable;

 private:
  size_t unsent() const override { return 0; }
  std::array<Transit, 2> bulk_transits() const override { return {}; }
  bool needs_link() const override { return false; }
  bool is_serving() const override { return false; }
  void on_connected(OpeningCredit /*credit*/) override {
    ++connections;
    send(kGreeting);
  }
  void on_interrupted(const StreamEnd& /*end*/) override {}
  void on_resumed() override {}
  void on_unreachable(Status why) override { unreachable = why; }
  void on_merged(Session& /*other*/) override {}
  void on_ended() override {}
  void on_frame(Bytes frame) override {
    if (frame.size() != kGreeting) ++frames;
  }
  std::byte* place(uint64_t /*label*/, size_t /*length*/) override { return nullptr; }
  void on_placed(uint64_t /*label*/, size_t /*length*/) override {}
  void on_writable() override {}
  bool is_awaited() override { return false; }
  void on_rail(Rail& /*rail*/) override {}
  void on_rail_frame(Rail& /*rail*/, Bytes /*frame*/) override {}
  void on_rail_writable(Rail& /*rail*/) override {}
  void on_rail_lost(Rail& /*rail*/, const StreamEnd& /*end*/) override {}
};

struct Settings {
  Location location{loopback(), 0};
  Duration timeout = kLongTimeout;
  bool admits_anyone = false;
};

Params with_timeout(Params params, Duration timeout) {
  params.timeout = params.connect_timeout = timeout;
  return params;
}

struct Node {
  explicit Node(Params its_params, const Settings& settings = {})
      : params(with_timeout(std::move(its_params), settings.timeout)),
        manager(*loop, buffers, params, {}, [this](const Address& peer) -> Session& {
          return probes.emplace_back(manager, peer).session;
        }) {
    network = must(Network::open(params, devices, Address::at(settings.location), Network::Role::kListens));
    must(network->start(links, manager.acceptor()));
    manager.go_live(address(), network->transports(), settings.admits_anyone);
  }

  const Address& address() const { return network->address(); }
  Probe& session_for(const Address& peer) {
    const Session* const session = &manager.session_for(peer);
    return *std::ranges::find(probes, session, [](const Probe& probe) { return &probe.session; });
  }
  Probe& dial(const Address& peer) {
    Probe& probe = session_for(peer);
    probe.session.connect();
    return probe;
  }

  Params params;
  DeviceTable devices;
  std::unique_ptr<EventLoop> loop = open_loop();
  SharedLinks links{*loop};
  std::unique_ptr<Network> network;
  BufferPool buffers;
  ConnectionManager manager;
  std::list<Probe> probes;
};

void poll_until(std::initializer_list<Node*> nodes, const std::function<bool()>& done,
                std::source_location caller = std::source_location::current()) {
  repeat_until(
      [&] {
        for (Node* node : nodes) node->loop->poll_everything();
      },
      done, caller);
}

// Both sessions must be the two ends of one link.
void exchange_frames(Node& one, Probe& from_one, Node& other, Probe& from_other) {
  poll_until({&one, &other}, [&] { return from_one.connected() && from_other.connected(); });
  for (Probe* probe : {&from_one, &from_other}) probe->send(8);
  poll_until({&one, &other}, [&] { return from_one.frames == 1 && from_other.frames == 1; });
  cr_assert(from_one.connections == 1 && from_other.connections == 1);
}

}  // namespace

TEST_ON_EACH_LINK(session, a_first_candidate_that_leads_nowhere_costs_no_hang) {
  enum class First { kRefuses, kIsSilent, kIsSomebodyElse };
  for (const First first : {First::kRefuses, First::kIsSilent, First::kIsSomebodyElse}) {
    Node caller(only_on(kind));
    Node callee(only_on(kind));
    const uint16_t port = callee.address().port;
    Node decoy(only_on(kind), {.location = {loopback(2), port}, .admits_anyone = true});
    Address address = callee.address();
    address.ips.insert(address.ips.begin(), loopback(first == First::kRefuses ? 3 : 2));
    Probe& probe = caller.dial(address);
    poll_until({&caller, &callee, first == First::kIsSilent ? &callee : &decoy},
               [&] { return probe.connected(); });
    exchange_frames(caller, probe, callee, callee.session_for(caller.address()));
    cr_expect(decoy.probes.empty());
  }
}

TEST_ON_EACH_LINK(session, a_caller_gets_in_only_with_the_right_id_or_at_a_named_service) {
  const struct {
    const char* name;
    EndpointId (*id)(EndpointId right);
    bool admits_anyone;
    bool admitted;
  } cases[] = {
      {"the right id", [](EndpointId right) { return right; }, false, true},
      {"a wrong id", [](EndpointId right) { return right ^ 2; }, false, false},
      {"no id", [](EndpointId) { return kUnknownId; }, false, false},
      {"no id, at a service", [](EndpointId) { return kUnknownId; }, true, true},
      {"a wrong id, at a service", [](EndpointId right) { return right ^ 2; }, true, false},
  };
  for (const auto& test : cases) {
    Node caller(only_on(kind), {.timeout = test.admitted ? kLongTimeout : 20ms});
    Node callee(only_on(kind), {.admits_anyone = test.admits_anyone});
    Address address = callee.address();
    address.id = test.id(address.id);
    Probe& probe = caller.dial(address);
    poll_until({&caller, &callee}, [&] { return probe.connected() || probe.unreachable; });
    cr_expect(probe.connected() == test.admitted, "%s", test.name);
    cr_expect(callee.probes.empty() != test.admitted, "%s", test.name);
    cr_expect((probe.session.address().id == callee.address().id) == test.admitted, "%s", test.name);
  }
}

TEST_ON_EACH_LINK(session, the_one_link_that_either_side_allows_is_chosen) {
  for (const bool caller_is_strict : {true, false}) {
    Node caller(caller_is_strict ? only_on(kind) : Params());
    Node callee(caller_is_strict ? Params() : only_on(kind));
    Probe& probe = caller.dial(callee.address());
    exchange_frames(caller, probe, callee, callee.session_for(caller.address()));
    cr_expect(probe.session.stream()->limits().kind == kind);
  }
}

TIMED_TEST(session, shared_memory_is_chosen_with_no_settings) {
  Node caller{Params()};
  Node callee{Params()};
  Probe& probe = caller.dial(callee.address());
  poll_until({&caller, &callee}, [&] { return probe.connected(); });
  cr_expect(probe.session.stream()->limits().kind == LinkKind::kShm);
}

TIMED_TEST(session, a_barred_link_ends_the_dial_without_waiting_for_the_timeout) {
  Node caller(only_on(LinkKind::kTcp));
  Node callee(only_on(LinkKind::kShm));
  Probe& probe = caller.dial(callee.address());
  poll_until({&caller, &callee}, [&] { return probe.unreachable.has_value(); });
  cr_expect(!probe.unreachable->ok() && callee.probes.empty());
}

TIMED_TEST(session, a_hello_of_version_1_is_answered_as_incompatible_whatever_its_length) {
  for (const size_t length : {size_t{6}, size_t{100}, sizeof(WireHello)}) {
    Node callee(only_on(LinkKind::kTcp));
    const Fd caller(socket(AF_INET, SOCK_STREAM, 0));
    const SocketAddress address({loopback(), callee.address().port});
    cr_assert(connect(caller.get(), address.get(), address.length()) == 0);
    cr_assert(send(caller.get(), from_hex("54455448 0100", length).data(), length, 0) ==
              static_cast<ssize_t>(length));
    Buffer answer(sizeof(WireHello));
    poll_until({&callee}, [&] { return recv(caller.get(), answer.data(), answer.size(), MSG_DONTWAIT) > 0; });
    Buffer expected = from_hex("54455448 0300 07", answer.size());
    copy_bytes(&expected[108], from_hex("26175184"));
    cr_expect(same_bytes(answer, expected) && callee.probes.empty(), "%zu bytes", length);
  }
}

TEST_ON_EACH_LINK(session, a_peer_that_is_slow_to_poll_outlasts_the_timeout) {
  Node caller(only_on(kind), {.timeout = 1ms});
  Node callee(only_on(kind));
  Probe& probe = caller.dial(callee.address());
  const Time end = now() + 600ms;  // two rounds of the dial
  poll_until({&caller}, [&] { return usleep(1000), now() > end; });
  cr_assert(!probe.unreachable);
  exchange_frames(caller, probe, callee, callee.session_for(caller.address()));
}

TEST_ON_EACH_LINK(session, crossed_dials_end_in_one_link) {
  // The bits of `order` say who polls at each of the first steps. Ids are random, so either may be the lower.
  for (const bool by_id : {true, false}) {
    for (unsigned order = 0; order < 64; ++order) {
      Node one(only_on(kind), {.admits_anyone = !by_id});
      Node other(only_on(kind), {.admits_anyone = !by_id});
      const auto name = [&](Node& node) {
        return by_id ? node.address() : Address::at({loopback(), node.address().port});
      };
      Probe& from_one = one.dial(name(other));
      Probe& from_other = other.dial(name(one));
      for (unsigned step = 0; step < 6; ++step)
        ((order >> step & 1) != 0 ? one : other).loop->poll_everything();
      exchange_frames(one, from_one, other, from_other);
      cr_assert(one.probes.size() == 1 && other.probes.size() == 1);
    }
  }
}

TEST_ON_EACH_LINK(session, an_endpoint_reaches_itself) {
  Node node(only_on(kind));
  Probe& probe = node.dial(node.address());
  poll_until({&node}, [&] { return probe.connected(); });
  cr_assert(probe.session.stream()->send(FrameKind::kLasting, noise(8), {}) == Posted::kAccepted);
  poll_until({&node}, [&] { return probe.frames == 1; });
}

}  // namespace tether
