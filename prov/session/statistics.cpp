// What an endpoint has done on each kind of link.
#include "session/statistics.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace tether {

struct StatisticsField {
  const char* name;
  uint64_t Statistics::* value;
  bool is_only_of_verbs = false;
};

// Scripts read these lines, and struct fi_tether_stats has the same order: a new field goes at the end.
constexpr auto kFields = std::to_array<StatisticsField>({
    {"peers", &Statistics::peers},
    {"frames", &Statistics::frames},
    {"bytes", &Statistics::bytes},
    {"eager", &Statistics::eager},
    {"rendezvous", &Statistics::rendezvous},
    {"reads", &Statistics::reads},
    {"bounce_reads", &Statistics::bounce_reads},
    {"retransmits", &Statistics::retransmits},
    {"reconnects", &Statistics::reconnects},
    {"pulls", &Statistics::pulls},
    {"replayed", &Statistics::replayed},
    {"mismatches", &Statistics::mismatches},
    {"work_requests", &Statistics::work_requests, true},
    {"signalled", &Statistics::signalled, true},
    {"registrations", &Statistics::registrations, true},
    {"ring_writes", &Statistics::ring_writes, true},
    {"pinned", &Statistics::pinned, true},
    {"by_tcp", &Statistics::by_tcp, true},
    {"by_datagram", &Statistics::by_datagram, true},
    {"by_cm", &Statistics::by_cm, true},
    {"streamed", &Statistics::streamed},
    {"direct", &Statistics::direct, true},
    {"cache_hits", &Statistics::cache_hits, true},
    {"cache_misses", &Statistics::cache_misses, true},
    {"commands", &Statistics::commands, true},
    {"rests", &Statistics::rests},
});

void Statistics::operator+=(const Statistics& other) {
  for (const StatisticsField& field : kFields) this->*field.value += other.*field.value;
}

std::vector<uint64_t> values_of(const Statistics& statistics) {
  std::vector<uint64_t> values;
  values.reserve(kFields.size());
  for (const StatisticsField& field : kFields) values.push_back(statistics.*field.value);
  return values;
}

std::string describe(const PerLinkKind<Statistics>& statistics) {
  std::string text;
  for (const LinkKind kind : kLinkKinds) {
    if (statistics[kind].eager + statistics[kind].streamed + statistics[kind].rendezvous == 0) continue;
    text.append("tether: link=").append(name_of(kind));
    for (const StatisticsField& field : kFields) {
      if (field.is_only_of_verbs && kind != LinkKind::kVerbs) continue;
      text.append(" ").append(field.name).append("=").append(std::to_string(statistics[kind].*field.value));
    }
    text += '\n';
  }
  return text;
}

std::string describe(const RailTable& rails) {
  std::string text;
  if (std::ranges::none_of(rails, [](const auto& entry) { return entry.second.opened > 0; })) return text;
  for (const auto& [place, rail] : rails) {
    if (!rail.has_striped()) continue;
    text += "tether: rail=" + in_quotes(place.second) + " kind=" + name_of(place.first) +
            " opened=" + std::to_string(rail.opened) + " lost=" + std::to_string(rail.lost) +
            " sent=" + std::to_string(rail.sent) + " received=" + std::to_string(rail.received) + "\n";
  }
  return text;
}

}  // namespace tether
