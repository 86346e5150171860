// Runs test bodies under each configuration, and reads the statistics lines.
#include "configuration.hpp"

#include <cinttypes>
#include <cstdio>
#include <string_view>

namespace tether::test {
namespace {

const Configuration* running = nullptr;
bool link_carried_data = false;

// The fields in their published order. Later ones may follow.
constexpr struct {
  const char* name;
  uint64_t Statistics::* counter;
  bool is_only_of_verbs = false;
} kFields[] = {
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
};

void add_line(Statistics& sum, const std::string& line) {
  if (line.starts_with("tether: rail=")) return;
  char link[16];
  int length = 0;
  if (std::sscanf(line.c_str(), "tether: link=%15s%n", link, &length) != 1) {
    std::fputs(line.c_str(), stderr);
    return;
  }
  const Case reading("%s", line.c_str());
  sum.links.append(sum.links.empty() ? "" : ",").append(link);
  const char* rest = line.c_str();
  const bool is_verbs = std::string_view(link) == kVerbs.name;
  for (const auto& field : kFields) {
    if (field.is_only_of_verbs && !is_verbs) continue;
    rest += length;
    char name[16];
    uint64_t value = 0;
    const int parsed = std::sscanf(rest, " %15[a-z_]=%" SCNu64 "%n", name, &value, &length);
    if (parsed != 2 || std::string(name) != field.name) fail(std::string("expected the field ") + field.name);
    sum.*field.counter += value;
  }
}

const char* or_default(const char* value) { return value != nullptr ? value : "default"; }

}  // namespace

std::vector<Link> tested_links() {
  std::vector<Link> links;
  for (const Link& link : {kShm, kTcp, kVerbs}) {
    if (is_tested(link)) links.push_back(link);
  }
  return links;
}

bool is_tested(const Link& link) { return is_link_tested(link.name); }

void skip_unless_tested(const Link& link) {
  if (!is_tested(link))
    skip(std::string("it is about ") + link.name + ", which TETHER_TEST_LINKS leaves out");
}

Statistics record_statistics(const std::string& output) {
  Statistics sum;
  for (size_t start = 0; start < output.size();) {
    const size_t end = output.find('\n', start);
    check(end != std::string::npos, "stderr ends in the middle of a line");
    add_line(sum, output.substr(start, end + 1 - start));
    start = end + 1;
  }
  if (running != nullptr && !sum.links.empty()) {
    if (sum.links != running->link.name) fail("data went over " + sum.links);
    link_carried_data |= sum.frames > 0;
  }
  return sum;
}

void run_in(const Configuration& configuration, Body body) {
  const Case name("link %s, bulk %s, alignment %s, faults %s", configuration.link.name,
                  or_default(configuration.bulk), or_default(configuration.alignment),
                  or_default(configuration.faults));
  const Variable links("FI_TETHER_LINKS", configuration.link.name);
  const Variable bulk("FI_TETHER_BULK", configuration.bulk);
  const Variable alignment("FI_TETHER_READ_ALIGN", configuration.alignment);
  const Variable faults("FI_TETHER_FAULTS", configuration.faults);
  const Variable retransmits("FI_TETHER_MAX_RETRANSMITS", configuration.faults != nullptr ? "50" : nullptr);
  running = &configuration;
  link_carried_data = false;
  body();
  running = nullptr;
  check(link_carried_data, "no statistics line shows data on the link");
}

const Configuration& configuration() { return *running; }

void check_path(const Statistics& receiver, Cuts cuts, Where where) {
  const std::string_view bulk = or_default(running->bulk);
  const std::string_view faults = or_default(running->faults);
  check(receiver.rendezvous > 0, "no rendezvous ran", where);
  if (!running->link.can_read || bulk == "pipeline") {
    check_eq(receiver.reads, 0, "one-sided reads", where);
    check(receiver.pulls > 0, "nothing was pulled", where);
  } else if (bulk == "get") {
    check(receiver.reads > 0, "no one-sided read ran", where);
    check_eq(receiver.pulls, 0, "pulls", where);
  }
  if (bulk == "get" && cuts == Cuts::kUnaligned)
    check(receiver.bounce_reads > 0, "no bounce read ran", where);
  if (running->faults == nullptr) {
    check_eq(receiver.retransmits, 0, "retransmits", where);
  } else if (cuts == Cuts::kUnaligned || faults.starts_with("bulk")) {
    check(receiver.retransmits > 0, "nothing was retransmitted", where);
  }
}

void on_each_link(Body body) {
  for (const Link& link : tested_links()) run_in({link}, body);
}

void on_each_network_link(Body body) {
  if (!is_tested(kVerbs)) skip_unless_tested(kTcp);
  for (const Link& link : tested_links()) {
    if (link != kShm) run_in({link}, body);
  }
}

void on_each_reading_link(const char* bulk, Body body) {
  if (!is_tested(kVerbs)) skip_unless_tested(kShm);
  for (const Link& link : tested_links()) {
    if (link.can_read) run_in({link, bulk}, body);
  }
}

void in_each_bulk_mode(Body body) {
  for (const Link& link : tested_links()) {
    for (const char* bulk : {"auto", "pipeline", "get"}) run_in({link, bulk}, body);
  }
}

void under_each_fault(Body body) {
  for (const Link& link : tested_links()) {
    for (const char* alignment : {"4", "64"}) {
      for (const char* faults : {"bulk=0.2,seed=1", "bounce=0.2,seed=2", "second_post=0.2,seed=3"}) {
        run_in({link, "get", alignment, faults}, body);
      }
    }
  }
}

void in_each_configuration(Body body) {
  in_each_bulk_mode(body);
  under_each_fault(body);
}

}  // namespace tether::test
