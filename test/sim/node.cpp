// One endpoint and its worker, without their libfabric objects, on a simulated host.
#include "test/sim/node.hpp"

#include <rdma/fi_domain.h>

namespace tether::sim {
namespace {

constexpr uint64_t kWrongKey = 999;

void describe_access(const Operation& operation, SendArguments& arguments) {
  MessageHeader& header = arguments.header;
  if (operation.kind == Operation::kRead || operation.kind == Operation::kFetchAdd) {
    arguments.results = operation.local.iov();
    header.flags = 0;
  }
  arguments.report.flags = arguments.results.empty() ? FI_WRITE : FI_READ;
  if (operation.kind == Operation::kWrite) {
    header.type = FrameType::kWrite;
  } else if (operation.kind == Operation::kRead) {
    header.type = FrameType::kRead;
    arguments.iov = {};
    arguments.length = 0;
  } else {
    header.type = FrameType::kAtomic;
    header.flags = MessageHeader::kHasData | (arguments.results.empty() ? 0 : MessageHeader::kFetches);
    header.datatype = FI_UINT64;
    header.operation = FI_SUM;
  }
}

}  // namespace

Node::Node(Host& host, Load& load) : host_(host), engine_(loop_, host.plan().params, regions_, pools_) {
  const Plan& plan = host.net().plan();
  loop_.add(host_);
  if (host.plan().computing_spells > 0) standby_.emplace(worker_);
  engine_.manager().go_live(host.net().address_of(index()), host.transports(), plan.has_bare_addresses);
  const Completer own{&completions_, &counter_};
  const Completer other{&completions_};
  engine_.completers() = {own, other, own, own, other, other};
  register_memory(load);
  if (plan.is_connection) {
    start_connection();
  } else {
    engine_.use_addresses(table_);
    table_.add(address_observer_);
    host.listen(kPort, engine_.manager().acceptor());
  }
}

Node::~Node() {
  for (const Statistics& statistics : engine_.manager().statistics().values) {
    count(Total::kReconnects, statistics.reconnects);
    count(Total::kReplayed, statistics.replayed);
    count(Total::kMismatches, statistics.mismatches);
    count(Total::kStreamed, statistics.streamed);
    count(Total::kReads, statistics.reads);
    count(Total::kPulls, statistics.pulls);
    count(Total::kBounceReads, statistics.bounce_reads);
    count(Total::kRetransmits, statistics.retransmits);
    count(Total::kRests, statistics.rests);
  }
  for (const auto& [place, rail] : engine_.manager().rail_statistics()) {
    count(Total::kRails, rail.opened);
    count(Total::kLostRails, rail.lost);
    count(Total::kBytesOnRails, rail.opened > 0 ? rail.received : 0);
  }
}

void Node::register_memory(Load& load) {
  const auto add = [&](MutableBytes memory, uint64_t key) {
    REQUIRE(regions_.add({memory, FI_REMOTE_READ | FI_REMOTE_WRITE}, key).ok(), "a key is taken");
  };
  for (size_t origin = 0; origin < kMostNodes; ++origin)
    add(std::as_writable_bytes(std::span(&load.counters[index()][origin], 1)), origin);
  for (const Operation& operation : load.operations) {
    if (operation.to == index() && !operation.remote.iov().empty())
      add(bytes_in(operation.remote.iov().front()), operation.key());
  }
}

fi_addr_t Node::entry_of(size_t node) const {
  const Plan& plan = host_.net().plan();
  return plan.has_bare_addresses ? plan.site_of(node) : node;
}

void Node::meet(size_t node) {
  Net& net = host_.net();
  if (entry_of(node) == node)
    table_.insert(net.plan().has_bare_addresses ? net.bare_address_of(node) : net.address_of(node));
  ++known_;
}

void Node::meet_again(size_t node) {
  TRACE("node %zu removes and inserts node %zu", index(), node);
  const Address address = *table_.at(node);
  REQUIRE(table_.remove(node) && table_.insert(address) == node, "an address does not get its place again");
}

Session* Node::session_with(size_t node) {
  const Plan& plan = host_.net().plan();
  const bool is_entry_shared = plan.sequel == Sequel::kRestart && plan.share_entry(plan.victim, plan.sites) &&
                               plan.site_of(node) == plan.victim;
  Peer* const known = is_entry_shared ? nullptr : engine_.known_peer_at(node);
  // A bare address does not name a session that has ended.
  return known != nullptr ? &known->session() : engine_.manager().find(host_.net().address_of(node));
}

// The listener has an id of its own. It starts first, since a connection is dialled only once.
void Node::start_connection() {
  is_ready_ = false;
  Session& session = engine_.make_only_peer().session();
  Address listener = host_.net().address_of(1);
  listener.id ^= 2;
  if (index() == 0) {
    listener.ips = {host_.net().way_to(1)->ip};
    return session.connect_once(listener, {}, *this);
  }
  passive_.emplace(loop_, host_.plan().params, Purpose::kConnection,
                   Callback<ConnectionRequest&>::to<&Node::accept>(this));
  passive_->open(listener.id, host_.transports(), false);
  host_.listen(kPort, *passive_);
}

void Node::accept(ConnectionRequest& call) {
  count(Total::kConnections);
  host_.listen(kResumePort, engine_.manager().acceptor());
  const Status status = engine_.peer_at(0)->session().accept(call, kResumePort, {}, *this);
  REQUIRE(status.ok(), "the connection is not accepted: %s", status.text());
}

void Node::on_refused(Status cause, const PrivateData& /*data*/) {
  fail("the connection is refused: %s", cause.text());
}

void Node::on_shut_down() {
  REQUIRE(!std::exchange(is_shut_down_, true), "the connection is shut down twice");
}

Status Node::post(Operation& operation) {
  Status status;
  const Status escaped = guarded([&] { status = send(operation); });
  return escaped.ok() ? status : escaped;
}

Status Node::send(Operation& operation) {
  const uint8_t flags = MessageHeader::kHasData | (operation.is_tagged ? MessageHeader::kTagged : 0);
  SendArguments arguments{
      .header = {.type = FrameType::kEager, .flags = flags, .tag = operation.tag, .data = operation.id},
      .iov = operation.local.iov(),
      .length = operation.length,
      .report = {&operation, FI_SEND, !operation.is_silent},
      .level = operation.level,
      .inject = operation.is_injected,
      .fence = operation.is_fenced};
  SendQueue& send_queue = engine_.peer_at(entry_of(operation.to))->send_queue();
  if (operation.kind == Operation::kMessage) {
    const Status status = send_queue.send(arguments);
    if (status.error() != FI_EAGAIN || !operation.is_injected || !standby_) return status;
    count(Total::kBackloggedInjects);
    return send_queue.enqueue(arguments, SendQueue::Backlog::kJoin);
  }

  describe_access(operation, arguments);
  const uint64_t key = operation.has_wrong_key ? kWrongKey
                       : operation.is_atomic() ? index()
                                               : operation.key();
  const RemoteRange range{0, operation.length, key};
  arguments.ranges = {&range, 1};
  const uint64_t operand = operation.operand();
  const iovec operands = iovec_of(bytes_of(operand));
  if (operation.is_atomic()) arguments.iov = {&operands, 1};
  return send_queue.access(arguments);
}

ReceiveArguments Node::describe(Receive& receive, uint64_t flags) {
  const bool is_directed = receive.source && (flags & FI_CLAIM) == 0;
  Peer* const peer = is_directed ? engine_.peer_at(entry_of(*receive.source)) : nullptr;
  if (peer != nullptr && flags == 0) peer->session().want_link();
  const Source* const source = peer != nullptr ? &peer->source() : nullptr;
  return {.tagged = receive.is_tagged,
          .pattern = {{source, receive.tag.value_or(0)}, receive.tag ? 0 : ~uint64_t{0}},
          .iov = (flags & FI_PEEK) == 0 ? receive.buffer.iov() : Iov(),
          .report = {&receive, FI_RECV | flags, true},
          .multi_minimum = receive.multi_minimum};
}

Status Node::post(Receive& receive) {
  return guarded([&] { engine_.receive_queue().post(describe(receive, 0)); });
}

Status Node::peek(Receive& receive) {
  using enum ReceiveQueue::AfterPeek;
  const ReceiveQueue::AfterPeek after = receive.probe == Receive::kPost      ? kLeave
                                        : receive.probe == Receive::kDiscard ? kDiscard
                                                                             : kClaim;
  return guarded([&] { engine_.receive_queue().peek(describe(receive, FI_PEEK), after); });
}

Status Node::take_claimed(Receive& receive) {
  const bool discards = receive.probe == Receive::kClaimAndDiscard;
  return guarded([&] {
    const Status status = engine_.receive_queue().take_claimed(
        describe(receive, FI_CLAIM | (discards ? FI_PEEK : 0)), discards);
    REQUIRE(status.ok(), "a claim of node %zu is forgotten", index());
  });
}

}  // namespace tether::sim
