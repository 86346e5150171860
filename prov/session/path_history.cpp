// What has become of the interfaces that lead to one peer, and which of it is an incident.
#include "session/path_history.hpp"

#include "base/log.hpp"

namespace tether {

// A peer's death shows at the next dial.
constexpr Duration kTimeToTurnOutDead = std::chrono::seconds(1);

// As when either side has closed the link.
static bool may_be_meant(Status cause) {
  return cause.error() == FI_ECONNRESET || cause.error() == FI_ECONNABORTED;
}

static void warn_of_no_memory() { warn_if_exhausted(Status(FI_ENOMEM), "report a link's failure"); }

template <class Detail>
void PathHistory::say(Incident::Kind kind, const Exit& exit, Detail detail, Time time) const try {
  RailStatistics& counts = caller_.rail_statistics[{exit.kind, exit.name}];
  counts.outages += kind == Incident::Kind::kOutage;
  counts.damaged += kind == Incident::Kind::kDamage;
  if (caller_.incidents != nullptr) caller_.incidents->add({kind, exit, peer_.where(), detail(), time});
} catch (const std::bad_alloc&) {
  warn_of_no_memory();
}

void PathHistory::add_break(const Exit& exit, Status cause, bool has_deadline) try {
  if (std::ranges::count(breaks_, exit, &Break::exit) > 0) return;
  breaks_.push_back({exit, cause, now()});
  if (has_deadline && !deadline_.pending()) await_sign_of_death();
} catch (const std::bad_alloc&) {
  warn_of_no_memory();
}

void PathHistory::await_sign_of_death() { caller_.loop.at(now() + kTimeToTurnOutDead, deadline_); }

// If it comes far too late, nobody has polled, and the dial has not had its time.
void PathHistory::on_deadline() {
  const bool is_late = now() - deadline_.due() > kTimeToTurnOutDead;
  is_late && !std::exchange(has_waited_again_, true) ? await_sign_of_death() : say_outages();
}

// Damage has had its line.
void PathHistory::on_link_lost(const Exit& exit, Status cause, bool can_call) {
  if (cause.ok() || cause.error() == FI_ECRC) return;
  add_break(exit, cause, can_call && !may_be_meant(cause));
  const auto found = std::ranges::find(breaks_, exit, &Break::exit);
  if (found != breaks_.end()) of_stream_ = found - breaks_.begin();
}

// The peer resets a rail that it has no room for.
void PathHistory::on_rail_lost(const Exit& exit, Status cause) {
  if (cause.error() == FI_ECRC) return on_damage(exit);
  if (!may_be_meant(cause)) add_break(exit, cause, true);
}

void PathHistory::on_link(const Exit& exit, bool is_first_port) {
  if (const auto place = std::exchange(of_stream_, std::nullopt); place && breaks_[*place].exit != exit) {
    const Break& lost = breaks_[*place];
    const bool is_better = exit.kind < lost.exit.kind || is_first_port;
    if (is_better && !lost.is_said && may_be_meant(lost.cause)) {
      breaks_.erase(breaks_.begin() + static_cast<ptrdiff_t>(*place));  // it was closed for this one
    } else {
      say_outages();
      say(Incident::Kind::kFailover, exit, [&] {
        return std::string("it takes the place of ") + name_of(lost.exit.kind) + " on " +
               in_quotes(lost.exit.name);
      });
    }
  }
  on_use(exit);
}

void PathHistory::on_use(const Exit& exit) {
  const auto found = std::ranges::find(breaks_, exit, &Break::exit);
  if (found == breaks_.end()) return;
  say_outages();
  const auto lasted = std::chrono::duration_cast<std::chrono::milliseconds>(now() - found->time);
  say(Incident::Kind::kReturn, exit,
      [&] { return "it works again after " + std::to_string(lasted.count()) + " ms"; });
  breaks_.erase(found);
}

void PathHistory::say_outages() {
  deadline_.cancel();
  has_waited_again_ = false;
  for (Break& each : breaks_) {
    if (!std::exchange(each.is_said, true))
      say(Incident::Kind::kOutage, each.exit, [&] { return each.cause.text(); }, each.time);
  }
}

void PathHistory::on_damage(const Exit& exit) {
  say(Incident::Kind::kDamage, exit, [] { return "data failed its CRC, and was not delivered"; });
}

void PathHistory::end() {
  deadline_.cancel();
  std::erase_if(breaks_, std::not_fn(&Break::is_said));
  of_stream_.reset();
}

std::vector<Exit> PathHistory::down() const {
  std::vector<Exit> exits;
  for (const Break& each : breaks_) {
    if (each.is_said) exits.push_back(each.exit);
  }
  return exits;
}

}  // namespace tether
