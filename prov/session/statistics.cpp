// What an endpoint has done on each kind of link.
#include "session/statistics.hpp"

#include <span>
#include <utility>

namespace tether {

// Scripts read these lines, and struct fi_tether_stats has the same order: a new field goes at the end.
constexpr auto kFields = std::to_array<std::pair<const char*, uint64_t Statistics::*>>({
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
    {"work_requests", &Statistics::work_requests},
    {"signalled", &Statistics::signalled},
    {"registrations", &Statistics::registrations},
    {"ring_writes", &Statistics::ring_writes},
    {"pinned", &Statistics::pinned},
    {"by_tcp", &Statistics::by_tcp},
    {"by_datagram", &Statistics::by_datagram},
    {"by_cm", &Statistics::by_cm},
    {"streamed", &Statistics::streamed},
});
// The counts of work, from this field on, are on the line for verbs alone.
constexpr size_t kFirstWorkCount = 12;
constexpr size_t kWorkCounts = sizeof(WorkCounts) / sizeof(uint64_t);

std::vector<uint64_t> values_of(const Statistics& statistics) {
  std::vector<uint64_t> values;
  values.reserve(kFields.size());
  for (const auto& [name, field] : kFields) values.push_back(statistics.*field);
  return values;
}

std::string describe(const PerLinkKind<Statistics>& statistics) {
  std::string text;
  for (const LinkKind kind : kLinkKinds) {
    if (statistics[kind].eager + statistics[kind].streamed + statistics[kind].rendezvous == 0) continue;
    text.append("tether: link=").append(name_of(kind));
    for (size_t index = 0; index < kFields.size(); ++index) {
      if (index == kFirstWorkCount && kind != LinkKind::kVerbs) index += kWorkCounts;
      const auto& [name, field] = kFields[index];
      text.append(" ").append(name).append("=").append(std::to_string(statistics[kind].*field));
    }
    text += '\n';
  }
  return text;
}

}  // namespace tether
