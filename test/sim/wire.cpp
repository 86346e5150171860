// A connection as two kernels keep it: packets on their way, packets that nobody has read, and its end.
#include "test/sim/wire.hpp"

#include "test/sim/chance.hpp"
#include "test/sim/memory.hpp"
#include "test/sim/net.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {

void End::wake_for_input() {
  wake(breaks_at);
  if (!input.empty()) wake(input.front().arrival);
}

void End::send(Packet packet) {
  if (other->is_closed) other->is_deaf = true;
  if (packet.kind != Packet::kHello)
    host.net().weather().on_frame(*this, std::max(packet.bytes.size(), packet.left));
  if (other->is_deaf) return;
  packet.arrival = other->last_arrival = std::max(other->last_arrival, now() + dice.up_to(latency));
  other->wake(packet.arrival);
  other->input.push_back(std::move(packet));
  if (other->input.back().kind != Packet::kHangUp) host.net().weather().on_packet(*this);
}

Packet End::take() {
  if (other != nullptr && input.size() >= window) other->wake(now() + latency);
  Packet packet = std::move(input.front());
  input.pop_front();
  return packet;
}

void End::deafen() {
  is_deaf = true;
  for (; !input.empty() && input.back().arrival > now(); input.pop_back()) {
    const Packet& lost = input.back();
    if (lost.kind == Packet::kHello) count(Total::kLostHellos);
    if (lost.kind == Packet::kBulk) count(Total::kCutBulk);
  }
}

void End::break_at(Time time, Status why) {
  if (time >= breaks_at) return;
  breaks_at = time;
  cause = why;
  wake(time);
}

void End::hang_up() {
  const Running running(Running::kSimulator);
  if (std::exchange(is_closed, true)) return;
  exposures.clear();
  listener = nullptr;
  if (other == nullptr || other == this) return;
  TRACE("node %zu hangs up wire %zu", host.node(), wire);
  const bool has_unread = !input.empty();
  if (last_arrival > now()) deafen();
  other->wake(now() + latency);
  // Unread input makes it a reset, which overtakes what is on its way.
  if (kind != LinkKind::kShm && has_unread && !other->is_deaf && dice.one_in(2)) {
    other->deafen();
    other->break_at(now() + latency, Status(FI_ECONNRESET));
  }
  send({Packet::kHangUp});
}

}  // namespace tether::sim
