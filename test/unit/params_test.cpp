// Values as people type them, and the FI_TETHER_* variables that are made of them.
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "test/unit/support.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

template <class T>
struct Spelling {
  const char* text;
  T value;
};

template <class T>
void check(std::optional<T> (*parse)(std::string_view), std::initializer_list<Spelling<T>> good,
           std::initializer_list<const char*> bad) {
  for (const auto& [text, value] : good) cr_expect(parse(text) == value, "\"%s\" is misread", text);
  for (const char* text : bad) cr_expect(!parse(text), "\"%s\" is not refused", text);
}

Result<Params> parse_one(std::string_view name, const char* value) {
  return parse_params([&](const ParamSpec& spec) { return name == spec.name ? value : nullptr; });
}

std::string stderr_of(const std::function<void()>& action) {
  unsetenv("FI_LOG_LEVEL");
  const Fd capture(memfd_create("stderr", 0));
  const Fd original(dup(STDERR_FILENO));
  dup2(capture.get(), STDERR_FILENO);
  action();
  dup2(original.get(), STDERR_FILENO);
  std::array<char, 1024> text{};
  cr_assert(pread(capture.get(), text.data(), text.size() - 1, 0) >= 0);
  return text.data();
}

bool has_links(const Params& params, bool shm, bool verbs, bool tcp) {
  return params.links.values == std::array{shm, verbs, tcp};
}

}  // namespace

TIMED_TEST(text, sizes_take_any_unit_case_and_spacing) {
  check(parse_size,
        {{"0", 0},
         {"8192", 8192},
         {"8k", 8192},
         {" 8 KiB\n", 8192},
         {"8KB", 8192},
         {"0.5M", 512 << 10},
         {"12 bytes", 12},
         {"5g", uint64_t{5} << 30}},
        {"", "k", "-1", "1.5", "8 kk", "8 k b", "1,024", "0x10", "nan", "inf", "1e30", "99999999999g"});
}

TIMED_TEST(text, counts_are_whole_and_fit) {
  check(parse_count, {{"0", 0}, {" 5 ", 5}, {"007", 7}, {"18446744073709551615", UINT64_MAX}},
        {"", "-1", "1.0", "5k", "5 5", "18446744073709551616"});
}

TIMED_TEST(text, a_time_without_a_unit_is_seconds) {
  check(parse_duration, {{"30", 30s}, {"0.5 s", 500ms}, {"500MS", 500ms}, {"2 min", 2min}, {"1h", 1h}},
        {"", "s", "-1", "5m", "1 day", "inf", "1e10 h"});
}

TIMED_TEST(text, a_chance_is_a_fraction_or_a_percentage) {
  check(parse_chance, {{"0", 0}, {"1", 1}, {"0.25", 0.25}, {".5", 0.5}, {"25%", 0.25}, {"100 %", 1}},
        {"", "%", "1.01", "25", "101%", "-0.1", "nan"});
}

TIMED_TEST(text, a_switch_takes_the_usual_words) {
  check(parse_switch, {{"1", true}, {"Yes", true}, {" ON ", true}, {"0", false}, {"FALSE", false}},
        {"", "2", "maybe", "on off"});
}

TIMED_TEST(text, a_quoted_value_cannot_forge_a_line_or_flood_the_log) {
  cr_expect(tether::quoted("a\n\"\x1b") == R"("a\x0a\x22\x1b")");
  cr_expect(tether::quoted(std::string(5000, 'x')).size() < 200);
}

TIMED_TEST(params, a_good_value_sets_its_field) {
  const struct {
    const char* name;
    const char* value;
    bool (*holds)(const Params&);
  } cases[] = {
      {"LINKS", "tcp", [](const Params& p) { return has_links(p, false, false, true); }},
      {"LINKS", " TCP, shm,", [](const Params& p) { return has_links(p, true, false, true); }},
      {"LINKS", "All", [](const Params& p) { return has_links(p, true, true, true); }},
      {"LINKS", "  ", [](const Params& p) { return has_links(p, true, true, true); }},
      {"IFACE", "enP1, lo",
       [](const Params& p) { return p.interfaces.size() == 2 && p.interfaces[0] == "enP1"; }},
      {"EAGER_MAX", "0", [](const Params& p) { return p.eager_max == 0U; }},
      {"EAGER_MAX", "64 KiB", [](const Params& p) { return p.eager_max == 65536U; }},
      {"EAGER_MAX", "", [](const Params& p) { return !p.eager_max; }},
      {"READ_ALIGN", "1", [](const Params& p) { return p.read_align == 1U; }},
      {"READ_ALIGN", "4k", [](const Params& p) { return p.read_align == 4096U; }},
      {"MAX_RETRANSMITS", "0", [](const Params& p) { return p.max_retransmits == 0; }},
      {"MAX_RETRANSMITS", nullptr, [](const Params& p) { return p.max_retransmits == 5; }},
      {"BULK", "GET", [](const Params& p) { return p.bulk == BulkMode::kGet; }},
      {"BULK", "pipeline ", [](const Params& p) { return p.bulk == BulkMode::kPipeline; }},
      {"BULK", "auto", [](const Params& p) { return p.bulk == BulkMode::kAuto; }},
      {"TIMEOUT", "1ms", [](const Params& p) { return p.timeout == 1ms; }},
      {"FAULTS", "bounce=1", [](const Params& p) { return p.faults.bounce == 1 && p.faults.bulk == 0; }},
      {"FAULTS", "Seed=9, bulk = 50%,second_post=0.25",
       [](const Params& p) {
         return p.faults.seed == 9 && p.faults.bulk == 0.5 && p.faults.second_post == 0.25;
       }},
      {"STATS", "1", [](const Params& p) { return p.stats; }},
  };
  for (const auto& test : cases) {
    auto params = parse_one(test.name, test.value);
    cr_expect(params.ok() && test.holds(*params), "%s=%s", test.name, test.value ? test.value : "(unset)");
  }
}

TIMED_TEST(params, a_refusal_names_the_variable_the_value_and_what_is_allowed) {
  const struct {
    const char* name;
    const char* value;
  } cases[] = {
      {"LINKS", "udp"},
      {"LINKS", "shm,tpc"},
      {"LINKS", ","},
      {"IFACE", ","},
      {"EAGER_MAX", "65537"},
      {"EAGER_MAX", "big"},
      {"READ_ALIGN", "0"},
      {"READ_ALIGN", "48"},
      {"READ_ALIGN", "8k"},
      {"MAX_RETRANSMITS", "-1"},
      {"MAX_RETRANSMITS", "1000001"},
      {"BULK", "put"},
      {"TIMEOUT", "0"},
      {"TIMEOUT", "25h"},
      {"FAULTS", "bulk"},
      {"FAULTS", "bulk="},
      {"FAULTS", "bulk=2"},
      {"FAULTS", "luck=1"},
      {"FAULTS", "bulk=1,bulk=0"},
      {"FAULTS", "seed=0.5"},
      {"STATS", "2"},
  };
  for (const auto& test : cases) {
    Status status;
    const std::string said = stderr_of([&] { status = parse_one(test.name, test.value).status(); });
    cr_assert(status.error() == FI_EINVAL, "%s=%s", test.name, test.value);
    const auto spec = std::ranges::find(param_table(), std::string_view(test.name), &ParamSpec::name);
    for (const char* part : {"FI_TETHER_", test.name, test.value, spec->allowed}) {
      cr_expect(said.find(part) != std::string::npos, "\"%s\" is not in: %s", part, said.c_str());
    }
  }
}

}  // namespace tether
