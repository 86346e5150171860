// Values as people type them, and the FI_TETHER_* variables that are made of them.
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

bool has_ports(const Params& params, uint16_t first, uint16_t last) {
  return params.ports && params.ports->first == first && params.ports->last == last;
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
         {"0.1G", 107'374'182},
         {"5g", uint64_t{5} << 30}},
        {"", "k", "-1", "1.5", "8 kk", "8 k b", "1,024", "0x10", "nan", "inf", "1e30", "99999999999g"});
}

TIMED_TEST(text, counts_are_whole_and_fit) {
  check(parse_count, {{"0", 0}, {" 5 ", 5}, {"007", 7}, {"18446744073709551615", UINT64_MAX}},
        {"", "-1", "1.0", "5k", "5 5", "18446744073709551616"});
}

TIMED_TEST(params, the_settings_of_rdma_take_their_usual_spellings_and_refuse_what_is_ambiguous) {
  for (const char* key : {"0x8001", " 0X0001 ", "0x1"})
    cr_expect(must(parse_one("PKEY", key)).partition == 1U, "%s", key);
  for (const char* value : {"106", "0x6A"})
    cr_expect(must(parse_one("TRAFFIC_CLASS", value)).traffic_class == 106U);
  for (const char* none : {"0", "Off"}) cr_expect(must(parse_one("MR_CACHE", none)).mr_cache == 0U);
  cr_expect(must(parse_one("MR_CACHE", "2 gib")).mr_cache == size_t{2} << 30);
  constexpr std::pair<const char*, const char*> kRefused[] = {
      {"PKEY", "8001"},         {"PKEY", "0x8000"},      {"PKEY", "0x10001"},      {"PKEY", "0x"},
      {"TRAFFIC_CLASS", "256"}, {"SERVICE_LEVEL", "16"}, {"GID_INDEX", "-1"},      {"RETRY_TIMEOUT", "0"},
      {"MR_CACHE", "1"},        {"MR_CACHE", "on"},      {"RELAXED_ORDERING", "2"}};
  for (const auto& [name, value] : kRefused) {
    const std::string warning =
        stderr_of([&] { cr_expect(!parse_one(name, value).ok(), "%s=%s", name, value); });
    cr_expect(warning.find(name) != std::string::npos, "%s=%s", name, value);
  }
}

TIMED_TEST(params, a_bad_limit_on_rails_or_links_is_refused_by_name) {
  constexpr std::pair<const char*, const char*> kRefused[] = {
      {"RAILS", "0"},         {"RAILS", "17"},      {"RAILS", "-1"},     {"RAILS", "2.5"},
      {"RAILS", "eth0,eth1"}, {"MAX_LINKS", "0"},   {"MAX_LINKS", "-1"}, {"MAX_LINKS", "1,024"},
      {"MAX_LINKS", "1e10"},  {"MAX_LINKS", "many"}};
  for (const auto& [name, value] : kRefused) {
    const std::string warning =
        stderr_of([&] { cr_expect(!parse_one(name, value).ok(), "%s=%s", name, value); });
    cr_expect(warning.find(name) != std::string::npos, "%s=%s", name, value);
  }
}

TIMED_TEST(params, no_ptracer_is_allowed_unless_the_variable_says_so) {
  for (const char* off : {"", "0", "No"}) cr_expect(!must(parse_one("PTRACER", off)).ptracer, "%s", off);
  for (const char* on : {"1", " ON "}) cr_expect(must(parse_one("PTRACER", on)).ptracer, "%s", on);
  const std::string warning = stderr_of([] { cr_expect(!parse_one("PTRACER", "4711").ok()); });
  cr_expect(warning.find("FI_TETHER_PTRACER") != std::string::npos);
}

TIMED_TEST(text, an_amount_takes_the_multiples_of_a_size) {
  check(parse_amount, {{"7", 7}, {"128k", 128 << 10}, {" 1 M ", 1 << 20}, {"1.5K", 1536}, {"1e6", 1'000'000}},
        {"", "k", "-1", "1.5", "65,536", "1 MiB", "1e30"});
}

TIMED_TEST(text, a_time_without_a_unit_is_seconds) {
  check(parse_duration,
        {{"30", 30s},
         {"0.5 s", 500ms},
         {"500MS", 500ms},
         {"2 min", 2min},
         {"5m", 5min},
         {"1h", 1h},
         {"1 day", 24h}},
        {"", "s", "-1", "1 week", "inf", "1e10 h"});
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
  cr_expect(tether::in_quotes("a\n\"\x1b") == R"("a\x0a\x22\x1b")");
  cr_expect(tether::in_quotes(std::string(5000, 'x')).size() < 200);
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
       [](const Params& p) {
         return p.interfaces.wanted.size() == 2 && p.interfaces.wanted[0].text == "enP1";
       }},
      {"PORTS", "20100-20200", [](const Params& p) { return has_ports(p, 20100, 20200); }},
      {"PORTS", " 20100 - 20200\n", [](const Params& p) { return has_ports(p, 20100, 20200); }},
      {"PORTS", "1:65535", [](const Params& p) { return has_ports(p, 1, 65535); }},
      {"PORTS", "20100", [](const Params& p) { return has_ports(p, 20100, 20100); }},
      {"PORTS", " ", [](const Params& p) { return !p.ports; }},
      {"RAILS", "1", [](const Params& p) { return p.rails == 1; }},
      {"RAILS", " 16\n", [](const Params& p) { return p.rails == 16; }},
      {"RAILS", "", [](const Params& p) { return p.rails == 8; }},
      {"MAX_LINKS", "1", [](const Params& p) { return p.max_links == 1U; }},
      {"MAX_LINKS", " 500 ", [](const Params& p) { return p.max_links == 500U; }},
      {"MAX_LINKS", "4K", [](const Params& p) { return p.max_links == 4096U; }},
      {"MAX_LINKS", "1e6", [](const Params& p) { return p.max_links == 1'000'000U; }},
      {"MAX_LINKS", "", [](const Params& p) { return !p.max_links; }},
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
      {"UNEXPECTED_BYTES", "1", [](const Params& p) { return p.unexpected_bytes == 1; }},
      {"UNEXPECTED_BYTES", " 64 MB ", [](const Params& p) { return p.unexpected_bytes == 64 << 20; }},
      {"UNEXPECTED_BYTES", "1.5g", [](const Params& p) { return p.unexpected_bytes == 1536 << 20; }},
      {"UNEXPECTED_BYTES", "1TiB", [](const Params& p) { return p.unexpected_bytes == size_t{1} << 40; }},
      {"UNEXPECTED_BYTES", "", [](const Params& p) { return p.unexpected_bytes == 32 << 20; }},
      {"UNEXPECTED_MESSAGES", " 1\n", [](const Params& p) { return p.unexpected_messages == 1; }},
      {"UNEXPECTED_MESSAGES", "1000000000",
       [](const Params& p) { return p.unexpected_messages == 1'000'000'000; }},
      {"UNEXPECTED_MESSAGES", nullptr, [](const Params& p) { return p.unexpected_messages == 65536; }},
      {"REPLAY_BYTES", "1 byte", [](const Params& p) { return p.replay_bytes == 1; }},
      {"REPLAY_BYTES", "256K", [](const Params& p) { return p.replay_bytes == 256 << 10; }},
      {"REPLAY_BYTES", "1 GiB", [](const Params& p) { return p.replay_bytes == 1 << 30; }},
      {"REPLAY_BYTES", nullptr, [](const Params& p) { return p.replay_bytes == 4 << 20; }},
      {"AUTH_KEY", " ", [](const Params& p) { return !p.key; }},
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
      {"IFACE", "10.0.0.0/33"},
      {"PORTS", "20200-20100"},
      {"PORTS", "0-100"},
      {"PORTS", "65000-65536"},
      {"PORTS", "20100-"},
      {"PORTS", "-20100"},
      {"PORTS", "20100 20200"},
      {"PORTS", "20100,20200"},
      {"PORTS", "1-2-3"},
      {"PORTS", "high"},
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
      {"UNEXPECTED_BYTES", "0"},
      {"UNEXPECTED_BYTES", "1025 GiB"},
      {"UNEXPECTED_BYTES", "unlimited"},
      {"UNEXPECTED_MESSAGES", "0"},
      {"UNEXPECTED_MESSAGES", "-1"},
      {"UNEXPECTED_MESSAGES", "65,536"},
      {"UNEXPECTED_MESSAGES", "1000000001"},
      {"REPLAY_BYTES", "0"},
      {"REPLAY_BYTES", "1073741825"},
      {"REPLAY_BYTES", "4 Mbit"},
      {"INTEGRITY", "crc32c"},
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

TIMED_TEST(params, integrity_is_on_off_or_left_to_the_link) {
  for (const char* text : {"1", " Yes", "TRUE"})
    cr_expect(must(parse_one("INTEGRITY", text)).integrity == true, "%s", text);
  for (const char* text : {"0", "Off"})
    cr_expect(must(parse_one("INTEGRITY", text)).integrity == false, "%s", text);
  cr_expect(!must(parse_one("INTEGRITY", "")).integrity.has_value());
}

TIMED_TEST(params, a_key_is_its_exact_text_without_the_space_around_it) {
  const Proof expected = key_or_skip("Open sesame").prove({}, {});
  const auto is_same = [&](const char* text) {
    return must(parse_one("AUTH_KEY", text)).key.prove({}, {}) == expected;
  };
  for (const char* text : {"Open sesame", " Open sesame\n"}) cr_expect(is_same(text), "%s", text);
  for (const char* text : {"open sesame", "Open  sesame", "Open"}) cr_expect(!is_same(text), "%s", text);
}

TIMED_TEST(params, a_key_that_is_too_long_is_refused_without_being_shown) {
  key_or_skip("any");
  cr_expect(parse_one("AUTH_KEY", std::string(1024, 'z').c_str()).ok());
  Status status;
  const std::string said =
      stderr_of([&] { status = parse_one("AUTH_KEY", std::string(1025, 'z').c_str()).status(); });
  cr_expect(status.error() == FI_EINVAL && said.find("FI_TETHER_AUTH_KEY") != std::string::npos);
  cr_expect(said.find("1 to 1024") != std::string::npos && said.find("zz") == std::string::npos, "%s",
            said.c_str());
}

}  // namespace tether
