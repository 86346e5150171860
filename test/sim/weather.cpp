// The faults of the network and the hosts.
#include "test/sim/weather.hpp"

#include "test/sim/chance.hpp"
#include "test/sim/net.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {
namespace {

// A dial fails for a shortage of memory that lasts for longer, as for a limit.
constexpr Duration kLongestShortage = 500ms;
// The longest frame that a narrow path lets through.
constexpr size_t kNarrowPath = 120;

bool is_checked(LinkKind kind, const Params& one, const Params& other) {
  const bool by_default = kind == LinkKind::kTcp;
  return one.integrity.value_or(by_default) || other.integrity.value_or(by_default);
}

}  // namespace

void Weather::start_storm() {
  faults_left_ = net_.plan().faults;
  storm_ends_at_ = now() + kStorm;
}

Time Weather::after_a_while() {
  const Time time = now() + dice.up_to(dice.pick<Duration>({0s, 50us, 50us, 2ms, 2ms, kLongestFault}));
  calm_at_ = std::max(calm_at_, time);
  return time;
}

void Weather::on_packet(End& sender) {
  if (!is_stormy()) return;
  End& receiver = *sender.other;
  const Packet& packet = receiver.input.back();
  if (packet.kind == Packet::kHello) {
    Bytes bytes = packet.bytes;
    const Verdict verdict = take<WireHello>(bytes)->verdict;
    if (verdict == Verdict::kRequest && sender.kind != LinkKind::kShm) requests_.push_back({&sender, packet});
  }
  if (!dice.one_in(sender.is_rail ? 4 : net_.plan().packets_per_fault)) return;
  --faults_left_;
  // Shared memory ends only with its process.
  if (sender.kind == LinkKind::kShm) return pause(dice.one_in(2) ? sender.host : receiver.host);
  switch (dice.below(12)) {
    case 0:
      return pause(dice.one_in(2) ? sender.host : receiver.host);
    case 1:
    case 2:
      return stall(receiver);
    case 3:
      return black_out(receiver.ip);
    case 4:
      return repeat_hello();
    case 5:
    case 6:
    case 7:
      if (is_checked(sender.kind, sender.host.plan().params, receiver.host.plan().params))
        return flip(receiver);
      [[fallthrough]];
    default:
      End& deaf = dice.one_in(2) ? sender : receiver;
      return cut(deaf, !dice.one_in(3));
  }
}

bool Weather::tempts_application() {
  if (!is_stormy() || !dice.one_in(10 * net_.plan().packets_per_fault)) return false;
  --faults_left_;
  calm_at_ = std::max(calm_at_, now() + 1ms);
  return true;
}

void Weather::cut(End& end, bool both_ways) {
  TRACE("wire %zu is cut towards node %zu%s", end.wire, end.host.node(), both_ways ? ", and back" : "");
  count(Total::kCuts);
  end.deafen();
  if (both_ways) end.other->deafen();
  for (End* side : {&end, end.other}) {
    const Time noticed = after_a_while();
    side->break_at(noticed, Status(dice.pick({FI_ECONNRESET, FI_ETIMEDOUT})));
    // What cannot arrive before the break is noticed must not count as safe.
    if (side->last_arrival > noticed) side->deafen();
  }
}

void Weather::stall(End& receiver) {
  TRACE("wire %zu stalls towards node %zu", receiver.wire, receiver.host.node());
  if (receiver.is_rail) count(Total::kStalledRails);
  receiver.input.back().arrival = receiver.last_arrival = std::max(receiver.last_arrival, after_a_while());
}

void Weather::flip(End& receiver) {
  TRACE("wire %zu flips a bit towards node %zu", receiver.wire, receiver.host.node());
  count(Total::kFlips);
  Packet& packet = receiver.input.back();
  if (packet.kind != Packet::kHello && dice.one_in(8)) {
    packet.kind = Packet::kBadPrefix;
  } else {
    const size_t bit = dice.below(8 * packet.bytes.size());
    packet.bytes[bit / 8] ^= std::byte{1} << bit % 8;
    packet.is_damaged = true;
  }
  if (packet.kind != Packet::kBulk) receiver.was_spoilt = true;
  calm_at_ = std::max(calm_at_, packet.arrival + kLongestFault);
}

void Weather::black_out(const Ip& ip) {
  std::vector<Net::Place>& places = net_.places();
  const auto place = std::ranges::find(places, ip, &Net::Place::ip);
  if (place == places.end()) return;
  const bool has_spare = std::ranges::any_of(places, [&](const Net::Place& other) {
    return other.site == place->site && other.ip != ip && other.route == Route::kHome &&
           other.down_until != kNever;
  });
  const bool is_for_good = has_spare && !net_.plan().has_bare_addresses && dice.one_in(2);
  TRACE("%s goes down%s", ip.text().c_str(), is_for_good ? " for good" : "");
  count(Total::kBlackouts);
  has_closed_a_path_ = has_closed_a_path_ || is_for_good;
  place->down_until = std::max(place->down_until, is_for_good ? kNever : after_a_while());
  for (End& end : net_.ends()) {
    if (end.ip == ip && end.other != nullptr && end.kind != LinkKind::kShm && !end.is_closed) cut(end, true);
  }
}

// An old request arrives once more, from a caller that has long hung up.
void Weather::repeat_hello() {
  if (requests_.empty()) return;
  const auto& [original, packet] = requests_[dice.below(requests_.size())];
  Host& callee = original->other->host;
  ListenerSink* const listener = callee.listener_at(net_.plan().is_connection ? kResumePort : kPort);
  if (listener == nullptr || has_outage(original->host.site(), callee.site(), original->kind)) return;
  End& ghost = net_.open_end(original->host, original->kind);
  TRACE("the hello of wire %zu comes again on wire %zu", original->wire, ghost.wire);
  count(Total::kStaleHellos);
  ghost.ip = original->ip;
  End& end = net_.join(ghost, callee, *listener);
  end.ip = original->other->ip;
  end.exit = original->other->exit;
  end.is_rail = original->is_rail;
  end.input.push_back(packet);
  end.input.back().arrival = end.last_arrival = after_a_while();
  ghost.hang_up();
}

void Weather::pause(Host& host) {
  if (dice.one_in(3)) return dice.one_in(3) ? void(suspend_all()) : suspend(host);
  TRACE("node %zu pauses", host.node());
  host.pause_until(after_a_while());
}

Time Weather::after_the_timeouts() {
  const Duration timeout = net_.plan().longest_timeout;
  const Time time = now() + timeout + dice.up_to(timeout);
  calm_at_ = std::max(calm_at_, time);
  return time;
}

void Weather::suspend(Host& host) {
  // The accepting side of a connection cannot tell a client that sleeps from one that has gone.
  if (net_.plan().is_client(host.node())) return;
  TRACE("node %zu is suspended", host.node());
  count(Total::kLongPauses);
  host.pause_until(after_the_timeouts());
  host.has_overslept = true;
}

Time Weather::suspend_all() {
  TRACE("all nodes are suspended");
  count(Total::kJobSuspensions);
  const Time end = after_the_timeouts();
  for (size_t node = 0; node < net_.plan().nodes.size(); ++node) net_.host(node).pause_until(end);
  return end;
}

void Weather::start_shortages() { shortages_left_ = net_.plan().shortages; }

void Weather::on_call_by(Host& host) {
  running_ = &host;
  refusals_left_ = 0;
}

bool Weather::refuses_allocation() {
  if (refusals_left_ == 0) {
    if (!is_short_of_memory() || !dice.one_in(net_.plan().allocations_per_shortage)) return false;
    --shortages_left_;
    shortages_end_at_ = std::min(shortages_end_at_, now() + kLongestShortage);
    calm_at_ = std::max(calm_at_, now() + kLongestFault);
    refusals_left_ = dice.pick<size_t>({1, 1, 2, SIZE_MAX});
  }
  TRACE("node %zu is out of memory", running_->node());
  count(Total::kFailedAllocations);
  --refusals_left_;
  ++running_->failed_allocations;
  return true;
}

bool Weather::leads_to_victim(size_t site, size_t other) const {
  return (site == net_.plan().victim) != (other == net_.plan().victim);
}

bool Weather::has_outage(size_t site, size_t other, LinkKind kind) const {
  return now() < outage_ends_at_ && kind != LinkKind::kShm && leads_to_victim(site, other) &&
         (net_.plan().outage != Outage::kRdmaDown || kind == LinkKind::kVerbs);
}

void Weather::start_outage(Time end) {
  TRACE("node %zu is cut off until %f", net_.plan().victim, end != kNever ? in_seconds(end - kDawn) : -1);
  outage_ends_at_ = end;
  if (end != kNever) calm_at_ = std::max(calm_at_, end);
  for (End& side : net_.ends()) {
    if (side.other != nullptr && !side.is_closed &&
        has_outage(side.host.site(), side.other->host.site(), side.kind))
      cut(side, true);
  }
}

void Weather::heal() {
  TRACE("the network heals");
  outage_ends_at_ = now();
  is_path_narrow_ = false;
}

// All behind a dropped frame waits for it, until the sender's kernel gives up.
void Weather::on_frame(End& sender, size_t length) {
  End& receiver = *sender.other;
  if (!is_path_narrow_ || length <= kNarrowPath || receiver.is_deaf ||
      !leads_to_victim(sender.host.site(), receiver.host.site()))
    return;
  TRACE("wire %zu drops %zu bytes towards node %zu", sender.wire, length, receiver.host.node());
  count(Total::kDroppedLongFrames);
  receiver.is_deaf = true;
  const Time noticed = std::max(now(), receiver.last_arrival) + kLongestFault / 2;
  sender.break_at(noticed, Status(FI_ETIMEDOUT));
  receiver.break_at(noticed + dice.up_to(kLongestFault / 2),
                    Status(dice.pick({FI_ECONNRESET, FI_ETIMEDOUT})));
}

}  // namespace tether::sim
