// The lines that tell a job's owner which link has failed.
#include "session/incident_log.hpp"

#include <climits>
#include <ctime>

#include "base/local_socket.hpp"
#include "base/log.hpp"
#include "base/rank.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstSpell = 10s;
constexpr Duration kLongestSpell = 10min;

const char* name_of(Incident::Kind kind) {
  return std::array{"outage", "failover", "return", "damage"}[static_cast<size_t>(kind)];
}

std::string in_utc(Time time) {
  using std::chrono::system_clock;
  const std::time_t seconds = system_clock::to_time_t(system_clock::now() - (now() - time));
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&seconds, &parts))};
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

IncidentLog::IncidentLog(EventLoop& loop) : loop_(loop), rank_(rank_in_job()) {}

IncidentLog::~IncidentLog() {
  for (auto& [subject, spell] : spells_) sum_up(spell);
}

void IncidentLog::add(Incident incident) {
  const auto [place, is_first] =
      spells_.try_emplace({incident.kind, incident.exit.kind, incident.exit.name}, Spell{kFirstSpell});
  Spell& spell = place->second;
  if (is_first) {
    spell.end = now() + spell.length;
    end_spells();
    if (takes_floor(spell, incident)) say(incident, "");
    return;
  }
  ++spell.repeats;
  spell.peers.insert(incident.peer);
  spell.latest = std::move(incident);
}

// After a quiet one, the next incident is a first again.
void IncidentLog::end_spells() {
  std::erase_if(spells_,
                [](const auto& entry) { return entry.second.end <= now() && entry.second.repeats == 0; });
  Time next = kNever;
  for (auto& [subject, spell] : spells_) {
    if (spell.end <= now()) {
      sum_up(spell);
      spell.length = std::min(2 * spell.length, kLongestSpell);
      spell.end = now() + spell.length;
    }
    next = std::min(next, spell.end);
  }
  if (next != kNever) loop_.at(next, end_spells_);
}

void IncidentLog::sum_up(Spell& spell) const try {
  const size_t repeats = std::exchange(spell.repeats, 0);
  const size_t peers = std::exchange(spell.peers, {}).size();
  if (repeats > 0 && takes_floor(spell, spell.latest))
    say(spell.latest, " repeats=" + std::to_string(repeats) + " peers=" + std::to_string(peers));
} catch (const std::bad_alloc&) {
  warn_if_exhausted(Status(FI_ENOMEM), "report a link's failure");
}

// A job's ranks on one host see the same cable fail. They have one parent, and only one of them can bind a
// name.
bool IncidentLog::takes_floor(Spell& spell, const Incident& incident) const {
  if (!rank_ || spell.floor.valid()) return true;
  Fd floor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const Status status =
      AbstractName("tether-says:" + std::to_string(geteuid()) + ":" + std::to_string(getppid()) + ":" +
                   name_of(incident.kind) + ":" + incident.exit.name)
          .bind(floor);
  if (status.ok()) spell.floor = std::move(floor);
  return status.error() != FI_EADDRINUSE;
}

void IncidentLog::say(const Incident& incident, const std::string& counts) const {
  log_new_warning("%s host=%s%s event=%s peer=%s link=%s interface=%s%s: %s", in_utc(incident.time).c_str(),
                  in_quotes(host_name()).c_str(), rank_ ? (" rank=" + std::to_string(*rank_)).c_str() : "",
                  name_of(incident.kind), incident.peer.c_str(), name_of(incident.exit.kind),
                  in_quotes(incident.exit.name).c_str(), counts.c_str(), incident.detail.c_str());
}

}  // namespace tether
