// A rendezvous that cannot succeed ends in errors, and gives back all that it took.
#include "proto/engine.hpp"

#include "session/network.hpp"
#include "test/unit/loop.hpp"
#include "test/unit/support.hpp"

namespace tether {
namespace {

constexpr std::array kBulkModes{BulkMode::kGet, BulkMode::kPipeline, BulkMode::kAuto};

// An endpoint without its libfabric objects. Its one peer is at index 0.
struct EngineNode {
  explicit EngineNode(const Params& params) : engine(*loop, params, regions, request_pools) {
    network = must(Network::open(params, devices, Address::at({loopback(), 0}), Network::Role::kListens));
    must(network->start(links, engine.manager().acceptor()));
    engine.manager().go_live(network->address(), network->transports(), false);
    engine.use_addresses(table);
    engine.completers().send.queue = engine.completers().receive.queue = &completions;
  }

  void send(Iov iov) {
    SendArguments arguments{};
    arguments.header.type = FrameType::kEager;
    arguments.iov = iov;
    arguments.length = total_length(iov);
    arguments.report = report();
    arguments.level = CompletionLevel::kInject;
    must(engine.peer_at(0)->send_queue().send(arguments));
  }

  void receive(Iov iov) {
    ReceiveArguments arguments{};
    arguments.iov = iov;
    arguments.report = report();
    engine.receive_queue().post(arguments);
  }

  Report report() { return {.context = this, .flags = FI_SEND, .on_success = true}; }

  // The error of its one completion.
  int take_outcome() {
    cr_assert(!completions.empty() && completions.front().context == this);
    const int error = completions.front().error;
    completions.pop();
    cr_assert(completions.empty(), "an operation completed twice");
    return error;
  }

  bool holds_nothing() {
    const RequestPools& pools = request_pools;
    return pools.sends.in_use() == 0 && pools.descriptors.in_use() == 0 &&
           pools.bounce_buffers.in_use() == 0 && engine.receive_queue().in_use() == 0;
  }

  DeviceTable devices;
  std::unique_ptr<EventLoop> loop = open_loop();
  SharedLinks links{*loop};
  std::unique_ptr<Network> network;
  AddressTable table;
  RegionTable regions{{}};
  CompletionQueue completions;
  RequestPools request_pools;
  Engine engine;
};

struct Pair {
  Pair(LinkKind kind, BulkMode mode, const FaultChances& faults, uint64_t max_retransmits = 5) {
    Params params = only_on(kind);
    params.bulk = mode;
    params.read_align = 64;
    params.faults = faults;
    params.max_retransmits = max_retransmits;
    sender = std::make_unique<EngineNode>(params);
    receiver = std::make_unique<EngineNode>(params);
    sender->table.insert(receiver->network->address());
  }

  // Cuts the receive at unaligned places, so that it takes bounce reads as well as bulk ones.
  void start(Iov source, MutableBytes target) {
    const size_t last = target.size() - 77;
    receiver->receive(std::array{iovec_of(target.first(1001)), iovec_of(target.subspan(1001, last - 1001)),
                                 iovec_of(target.subspan(last))});
    sender->send(source);
  }

  void poll_until(const std::function<bool()>& done,
                  std::source_location caller = std::source_location::current()) {
    const auto poll = [this] {
      if (sender) sender->loop->poll_everything();
      if (receiver) receiver->loop->poll_everything();
    };
    repeat_until(poll, done, caller);
  }

  void await_both() {
    poll_until([this] { return !sender->completions.empty() && !receiver->completions.empty(); });
  }

  void pass_a_short_message() {
    Buffer target(100);
    receiver->receive(std::array{iovec_of(target)});
    sender->send(std::array{iovec_of(noise(target.size()))});
    await_both();
    cr_assert(sender->take_outcome() == 0 && receiver->take_outcome() == 0);
    cr_assert(same_bytes(target, noise(target.size())));
  }

  std::unique_ptr<EngineNode> sender;
  std::unique_ptr<EngineNode> receiver;
};

}  // namespace

TEST_ON_EACH_LINK(engine, callers_wait_while_peers_that_have_gone_have_left_too_much_behind) {
  Params params = only_on(kind);
  params.unexpected_messages = 1;
  constexpr size_t kMostLeftBehind = 1 + 256;
  EngineNode hub(params);
  std::unique_ptr<EngineNode> client;
  const auto poll = [&] {
    hub.loop->poll_everything();
    client->loop->poll_everything();
  };
  const auto call = [&] {
    client = std::make_unique<EngineNode>(params);
    client->table.insert(hub.network->address());
    client->send(std::array{iovec_of(noise(8))});
  };
  for (size_t i = 0; i <= kMostLeftBehind; ++i) {
    call();
    repeat_until(poll, [&] { return !client->completions.empty(); });
    repeat_until(poll, [&] { return client->engine.wind_down(); });
  }
  repeat_until(poll, [&] { return !hub.engine.budget().has_room_for_a_peer(); });

  call();
  const Time end = now() + std::chrono::milliseconds(50);
  repeat_until(poll, [&] { return now() > end; });
  cr_assert(client->completions.empty());
  Buffer target(8);
  hub.receive(std::array{iovec_of(target)});
  repeat_until(poll, [&] { return !client->completions.empty(); });
  cr_expect(client->take_outcome() == 0);
}

TEST_ON_EACH_LINK(engine, a_certain_fault_fails_both_sides_and_leaks_nothing) {
  const struct {
    const char* name;
    FaultChances faults;
  } cases[] = {{"bulk", {.bulk = 1}}, {"bounce", {.bounce = 1}}, {"second_post", {.second_post = 1}}};
  const Bytes message = noise(200'000, 3);
  Buffer target(message.size());
  for (const auto& test : cases) {
    for (const BulkMode mode : kBulkModes) {
      Pair pair(kind, mode, test.faults);
      pair.start(std::array{iovec_of(message)}, target);
      pair.await_both();
      for (EngineNode* node : {pair.sender.get(), pair.receiver.get()}) {
        cr_expect(node->take_outcome() == FI_EIO, "%s, mode %d", test.name, static_cast<int>(mode));
        cr_expect(node->holds_nothing(), "%s, mode %d", test.name, static_cast<int>(mode));
      }
      Engine& engine = pair.receiver->engine;
      cr_expect(engine.manager().statistics()[kind].retransmits >= engine.params().max_retransmits, "%s",
                test.name);
      pair.pass_a_short_message();
    }
  }
}

TEST_ON_EACH_LINK(engine, occasional_faults_cost_only_retransmits) {
  for (const BulkMode mode : kBulkModes) {
    // Five failures in a row do happen at these chances; fifty do not.
    Pair pair(kind, mode, {.bulk = 0.15, .bounce = 0.15, .second_post = 0.15}, 50);
    for (size_t skew = 0; skew < 20; ++skew) {
      const Bytes message = noise(70'000, skew);
      Buffer target(message.size());
      pair.start(std::array{iovec_of(message)}, target);
      pair.await_both();
      cr_assert(pair.sender->take_outcome() == 0 && pair.receiver->take_outcome() == 0);
      cr_assert(same_bytes(target, message) && pair.sender->holds_nothing() &&
                pair.receiver->holds_nothing());
    }
    const Statistics statistics = pair.receiver->engine.manager().statistics()[kind];
    cr_expect(statistics.retransmits > 0 && statistics.bounce_reads > 0);
  }
}

TEST_ON_EACH_LINK(engine, a_peers_end_in_mid_transfer_fails_the_other_side_and_leaks_nothing) {
  const struct {
    const char* name;
    bool is_sender;
    bool closes;
  } cases[] = {{"the sender dies", true, false},
               {"the sender closes", true, true},
               {"the receiver dies", false, false},
               {"the receiver closes", false, true}};
  // Far more than a link holds, or a few polls move.
  const Bytes part = noise(kLongestNoise);
  const IovCopy source(kIovLimit, iovec_of(part));
  const size_t length = kIovLimit * kLongestNoise;
  for (const auto& test : cases) {
    for (const BulkMode mode : kBulkModes) {
      const auto target = std::make_unique_for_overwrite<std::byte[]>(length);
      std::byte& early = target[5000] = ~part[5000];
      Pair pair(kind, mode, {});
      pair.start(view_of(source), {target.get(), length});
      pair.poll_until([&] { return early == part[5000]; });
      cr_assert(pair.receiver->request_pools.descriptors.in_use() > 0, "the transfer is over too soon");

      std::unique_ptr<EngineNode>& leaver = test.is_sender ? pair.sender : pair.receiver;
      EngineNode& survivor = test.is_sender ? *pair.receiver : *pair.sender;
      if (test.closes) {
        pair.poll_until([&] { return leaver->engine.wind_down(); });
        cr_expect(leaver->holds_nothing() && leaver->completions.empty(), "%s", test.name);
      }
      leaver.reset();
      pair.poll_until([&] { return !survivor.completions.empty(); });
      cr_expect(survivor.take_outcome() != 0, "%s, mode %d", test.name, static_cast<int>(mode));
      cr_expect(survivor.holds_nothing(), "%s, mode %d", test.name, static_cast<int>(mode));
    }
  }
}

}  // namespace tether
