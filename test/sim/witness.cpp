// Notes what each node says aloud and how its sessions fare, and holds each end of one to the rules.
#include "test/sim/witness.hpp"

namespace tether::sim {
namespace {

// Each IP is 10.0.SITE.INDEX.
std::optional<size_t> site_named_in(std::string_view text) {
  constexpr std::string_view kNetwork = "10.0.";
  const size_t at = text.find(kNetwork);
  return at != std::string_view::npos ? std::optional<size_t>(text[at + kNetwork.size()] - '0')
                                      : std::nullopt;
}

bool has_nothing_under_way(Peer& peer) {
  const auto* const log = dynamic_cast<const ReplayLog*>(peer.session().stream());
  return log != nullptr && log->unacknowledged() == 0 && !peer.is_awaited();
}

}  // namespace

void Witness::watch(Node& node) {
  for (const std::string& warning : take_warnings()) hear(node.host(), warning);
  for (Peer& peer : node.engine().peers()) {
    const Session& session = peer.session();
    if (session.epoch() == 0 || (session.state() == Session::State::kConnected && session.reconnects() == 0))
      continue;
    look_at(node.host(), peer, records_[{node.index(), session.address().id, session.generation()}]);
  }
}

void Witness::hear(const Host& host, std::string_view warning) {
  const auto says = [&](std::string_view words) { return warning.find(words) != std::string_view::npos; };
  const size_t node = host.node();
  REQUIRE(!says("past a limit"), "node %zu cuts off an honest peer", node);
  if (says("MTU") && plan_.fate == Fate::kNarrowPath) count(Total::kMtuHints);
  const std::optional<size_t> site = site_named_in(warning);
  if (!site) return;
  if (says(" lost") || says("operations fail") || says("is cut off") || says("cannot reach") ||
      says("cannot be reached"))
    has_said_loss_[node][*site] = true;
  if (!says("is cut off, since this process is out of memory")) return;
  count(Total::kCutOffForMemory);
  has_cut_off_[node][*site] = true;
  REQUIRE(++cut_offs_[node] <= host.failed_allocations,
          "node %zu cuts off more peers than its shortages touched", node);
}

void Witness::look_at(const Host& host, Peer& peer, Record& record) {
  const bool has_resumed =
      std::exchange(record.reconnects, peer.session().reconnects()) != peer.session().reconnects();
  if (!record.troubled_since && (has_resumed || peer.session().state() == Session::State::kResuming))
    record.troubled_since = now() < host.paused_until() ? 0s : host.running_time();
  if (record.troubled_since && has_nothing_under_way(peer)) record.troubled_since.reset();
  if (peer.session().state() == Session::State::kDead && !std::exchange(record.has_ended, true))
    check_death(host, peer, record);
}

void Witness::check_death(const Host& host, const Peer& peer, const Record& record) const {
  const size_t node = host.node();
  const size_t site = *site_named_in(peer.session().address().where());
  REQUIRE(
      peer.session().cause().error() == FI_ECONNRESET || peer.is_winding_down() || has_said_loss_[node][site],
      "node %zu gives up on site %zu in silence: %s", node, site, peer.session().cause().text());
  if (peer.session().cause().error() != FI_ETIMEDOUT) return;
  count(Total::kGiveUps);
  // After a reset, a peer that cannot be called gets only the short timeout.
  const bool cannot_call = plan_.is_client(site) || plan_.nodes[site].is_behind_nat;
  const Params& params = host.plan().params;
  const Duration deadline = cannot_call ? params.connect_timeout : params.timeout;
  REQUIRE(record.troubled_since && host.running_time() >= *record.troubled_since + deadline,
          "node %zu gives up on site %zu before its deadline", node, site);
}

}  // namespace tether::sim
