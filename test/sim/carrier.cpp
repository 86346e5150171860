// A carrier over a simulated wire.
#include "test/sim/carrier.hpp"

#include <cinttypes>

#include "test/sim/chance.hpp"
#include "test/sim/link.hpp"
#include "test/sim/memory.hpp"
#include "test/sim/net.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {

FakeCarrier::~FakeCarrier() {
  if (end_ != nullptr) release().hang_up();
}

End& FakeCarrier::release() {
  end_->user = nullptr;
  return *std::exchange(end_, nullptr);
}

std::optional<Ip> FakeCarrier::remote_ip() const {
  return end_->kind != LinkKind::kShm ? std::optional(end_->other->ip) : std::nullopt;
}

Status FakeCarrier::attach(CarrierSink& sink) {
  sink_ = &sink;
  end_->user = this;
  end_->wake(opens_at_);
  end_->wake_for_input();
  return {};
}

CarrierSink& FakeCarrier::detach() {
  end_->user = nullptr;
  return *std::exchange(sink_, nullptr);
}

Status FakeCarrier::send(const WireHello& hello) {
  const Running running(Running::kSimulator);
  TRACE("node %zu says hello on wire %zu: verdict %d, epoch %u, generation %u, accepted %" PRIu64,
        end_->host.node(), end_->wire, static_cast<int>(hello.verdict), hello.terms.epoch,
        hello.terms.generation, hello.terms.accepted);
  if (end_->is_broken() && dice.one_in(2)) return end_->cause;
  if (hello.terms.has(Terms::kRail) && end_->other != nullptr) end_->is_rail = end_->other->is_rail = true;
  if (hello.verdict == Verdict::kDuplicate && !end_->is_rail) count(Total::kCrossedDials);
  if (hello.verdict == Verdict::kTryAgain) count(Total::kCallsWithoutRoom);
  if (hello.verdict == Verdict::kLinkBarred) count(Total::kBarredCalls);
  if (end_->other != nullptr) {
    end_->send({Packet::kHello, flatten({bytes_of(hello)}, {})});
    return {};
  }
  static const WireHello refusal = Hello{.verdict = Verdict::kStranger}.encode();
  count(Total::kStrangers);
  end_->input.push_back(
      {.kind = Packet::kHello, .bytes = flatten({bytes_of(refusal)}, {}), .arrival = now() + end_->latency});
  end_->wake_for_input();
  return {};
}

Result<std::unique_ptr<Stream>> FakeCarrier::into_link(StreamSink& sink) {
  pretend_to_allocate();
  const Running running(Running::kSimulator);
  return {std::make_unique<FakeLink>(release(), sink)};
}

void FakeCarrier::serve() {
  const Running running(Running::kProvider);
  if (opens_at_ != kNever) {
    if (now() < opens_at_) return end_->wake(opens_at_);
    opens_at_ = kNever;
    return sink_->on_open();
  }
  if (!end_->has_arrival()) {
    if (end_->is_broken()) detach().on_broken(end_->cause);
    return;
  }
  const Packet packet = end_->take();
  if (packet.kind == Packet::kHangUp) return detach().on_broken(Status(FI_ECONNRESET));
  REQUIRE(packet.kind == Packet::kHello, "wire %zu has a frame where a hello belongs", end_->wire);
  Bytes bytes = packet.bytes;
  detach().on_hello(*take<WireHello>(bytes));
}

}  // namespace tether::sim
