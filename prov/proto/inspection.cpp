// An endpoint as tether-stat sees it.
#include "proto/inspection.hpp"

namespace tether {
namespace {

std::string number_field(const char* name, uint64_t value) {
  return " " + (name + ("=" + std::to_string(value)));
}

std::string traffic_fields(const Statistics& counts) {
  return number_field("frames", counts.frames) + number_field("bytes", counts.bytes) +
         number_field("reconnects", counts.reconnects) + number_field("damaged", counts.mismatches);
}

// The name ends the line, so it needs no quotes.
std::string interface_fields(LinkKind kind, std::string name) {
  std::ranges::replace(name, '\n', '?');
  return std::string(" link=") + name_of(kind) + " name=" + name + "\n";
}

void inspect(const Peer& peer, const AddressTable* table, std::string& lines) {
  const Session& session = peer.session();
  lines += "peer address=" + session.address().where() + " state=" + name_of(session.state());
  const fi_addr_t index = table != nullptr ? peer.source().find_in(*table) : FI_ADDR_NOTAVAIL;
  if (index != FI_ADDR_NOTAVAIL) lines += number_field("index", index);
  lines += traffic_fields(session.tally().total()) + "\n";
  const char* use = "stream";
  for (const Exit& exit : session.exits_in_use())
    lines += std::string("path use=") + std::exchange(use, "rail") + interface_fields(exit.kind, exit.name);
  for (const Exit& exit : session.history().down())
    lines += "path use=down" + interface_fields(exit.kind, exit.name);
}

}  // namespace

void inspect(Engine& engine, const AddressTable* table, bool with_waits, std::string& lines) {
  const PerLinkKind<Statistics> totals = engine.manager().statistics();
  for (const LinkKind kind : kLinkKinds) {
    if (totals[kind].peers > 0)
      lines += std::string("total link=") + name_of(kind) + traffic_fields(totals[kind]) + "\n";
  }
  for (const auto& [place, counts] : engine.manager().rail_statistics()) {
    lines += "interface" + number_field("outages", counts.outages) + number_field("damaged", counts.damaged) +
             number_field("sent", counts.sent) + number_field("received", counts.received) +
             interface_fields(place.first, place.second);
  }
  for (Peer& peer : engine.peers()) {
    const bool is_unused = peer.session().state() == Session::State::kIdle && !peer.session().link_kind();
    if (!is_unused && &peer.real() == &peer) inspect(peer, table, lines);
  }
  if (!with_waits) return;
  for (const std::string& wait : split(engine.describe_waits(), "\n")) lines += "wait name=" + wait + "\n";
}

}  // namespace tether
