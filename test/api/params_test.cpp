// The FI_TETHER_* variables: what they take, and how they refuse.
#include <dlfcn.h>
#include <sched.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(params);

namespace {

// libfabric has the path built in, and no call that gives it. Empty if it reads no such file.
std::filesystem::path path_of_libfabric_conf() {
  Dl_info library{};
  check(dladdr(dlsym(RTLD_DEFAULT, "fi_version"), &library) != 0, "cannot find libfabric");
  std::ostringstream stream;
  stream << std::ifstream(library.dli_fname).rdbuf();
  const std::string bytes = stream.str();
  const size_t name = bytes.find("/libfabric.conf");
  return name != std::string::npos ? &bytes[bytes.rfind('\0', name) + 1] : "";
}

// For a process with a mount namespace of its own, before its first call of libfabric.
void mount_libfabric_conf(const char* text) {
  const std::filesystem::path path = path_of_libfabric_conf();
  check_ok(mount("none", path.parent_path().c_str(), "tmpfs", 0, nullptr), "mount");
  check((std::ofstream(path) << text).good(), "cannot write libfabric.conf");
}

}  // namespace

Test(params, a_bad_value_is_refused_by_name_with_what_is_allowed) {
  constexpr struct {
    const char* name;
    const char* value;
    const char* allowed;
  } kCases[] = {
      {"FI_TETHER_LINKS", "udp", "shm"},
      {"FI_TETHER_LINKS", "shm,tpc", "tcp"},
      {"FI_TETHER_IFACE", "nosuch0", "lo"},
      {"FI_TETHER_EAGER_MAX", "lots", "size"},
      {"FI_TETHER_EAGER_MAX", "-1", "size"},
      {"FI_TETHER_EAGER_MAX", "8 kg", "size"},
      {"FI_TETHER_EAGER_MAX", "65537", "64 KiB"},
      {"FI_TETHER_EAGER_MAX", "99999999999999999999999", "64 KiB"},
      {"FI_TETHER_READ_ALIGN", "0", "power of two"},
      {"FI_TETHER_READ_ALIGN", "48", "power of two"},
      {"FI_TETHER_MAX_RETRANSMITS", "-1", "whole number"},
      {"FI_TETHER_MAX_RETRANSMITS", "2.5", "whole number"},
      {"FI_TETHER_BULK", "fast", "pipeline"},
      {"FI_TETHER_TIMEOUT", "soon", "time"},
      {"FI_TETHER_FAULTS", "bulk=1.5", "from 0 to 1"},
      {"FI_TETHER_FAULTS", "bulk=nan", "from 0 to 1"},
      {"FI_TETHER_FAULTS", "bulk", "bulk=P"},
      {"FI_TETHER_FAULTS", "bluk=0.1", "second_post=P"},
      {"FI_TETHER_STATS", "maybe", "0 or 1"},
      {"FI_TETHER_INTEGRITY", "2", "0 or 1"},
      {"FI_TETHER_UNEXPECTED_BYTES", "0", "1 TiB"},
      {"FI_TETHER_UNEXPECTED_BYTES", "1099511627777", "1 TiB"},
      {"FI_TETHER_UNEXPECTED_MESSAGES", "0", "1000000000"},
      {"FI_TETHER_UNEXPECTED_MESSAGES", "1000000001", "1000000000"},
      {"FI_TETHER_REPLAY_BYTES", "0", "1 GiB"},
      {"FI_TETHER_REPLAY_BYTES", "1073741825", "1 GiB"},
  };
  for (const auto& test : kCases) {
    const Case name("%s=%s", test.name, test.value);
    const Variable variable(test.name, test.value);
    StderrCapture capture;
    const int result = get_info(make_hints().get()).result;
    const std::string message = capture.finish();
    check_eq(result, -FI_ENODATA, "fi_getinfo");
    check_contains(message, test.name);
    check_contains(message, test.value);
    check_contains(message, "allowed: ");
    check_contains(message.substr(message.find("allowed: ")), test.allowed);
    check_eq(message.find('\n'), message.size() - 1, "the end of the first line");
  }
  Pair().transfer(kSmall, kSmall);
}

Test(params, a_link_that_is_not_there_is_refused_by_name) {
  if (has_rdma_device()) skip("this host has every link");
  const Variable links("FI_TETHER_LINKS", "verbs");
  StderrCapture capture;
  const int result = get_info(make_hints().get()).result;
  const std::string message = capture.finish();
  check_eq(result, -FI_ENODATA, "fi_getinfo");
  check_contains(message, "FI_TETHER_LINKS");
  check_contains(message, "verbs");
}

Test(params, the_eager_limit_is_read_as_people_type_it) {
  on_each_link([] {
    constexpr struct {
      const char* text;
      size_t limit;
    } kCases[] = {{"2048", 2048}, {"2k", 2048},   {"2K", 2048},     {"2 KiB", 2048}, {" 2kb ", 2048},
                  {"0.5k", 512},  {"100 B", 100}, {"64KiB", 65536}, {"0", 0}};
    for (const auto& test : kCases) {
      const Case name("\"%s\"", test.text);
      const Variable variable("FI_TETHER_EAGER_MAX", test.text);
      Pair pair;
      check_eq(pair.sender.info().tx_attr->inject_size, std::min(test.limit, 4 * kKiB), "inject_size");
      pair.transfer(test.limit, test.limit);
      pair.transfer(test.limit + 1, test.limit + 1);
      const Statistics statistics = pair.receiver.close();
      check_eq(statistics.eager, 1, "eager messages");
      check_eq(statistics.rendezvous, 1, "rendezvous");
    }
  });
}

Test(params, other_values_are_read_as_people_type_them) {
  constexpr struct {
    const char* name;
    const char* value;
    bool (*took_effect)(const Statistics& receiver);
  } kCases[] = {
      {"FI_TETHER_LINKS", "TCP", [](const Statistics& s) { return s.links == "tcp"; }},
      {"FI_TETHER_LINKS", " tcp, verbs ",
       [](const Statistics& s) { return s.links == "tcp" || s.links == "verbs"; }},
      {"FI_TETHER_LINKS", "tcp,shm", [](const Statistics& s) { return s.links == "shm"; }},
      {"FI_TETHER_LINKS", "", [](const Statistics& s) { return s.links == "shm"; }},
      {"FI_TETHER_IFACE", " lo, ", [](const Statistics& s) { return s.peers == 1; }},
      {"FI_TETHER_BULK", "Pipeline ", [](const Statistics& s) { return s.reads == 0 && s.pulls > 0; }},
      {"FI_TETHER_READ_ALIGN", " 1", [](const Statistics& s) { return s.reads > 0 && s.bounce_reads == 0; }},
      {"FI_TETHER_FAULTS", "Seed = 7, bulk = 50%", [](const Statistics& s) { return s.retransmits > 0; }},
      {"FI_TETHER_STATS", "yes", [](const Statistics& s) { return !s.links.empty(); }},
      {"FI_TETHER_STATS", "Off", [](const Statistics& s) { return s.links.empty(); }},
  };
  const Variable bulk("FI_TETHER_BULK", "get");
  const Variable retransmits("FI_TETHER_MAX_RETRANSMITS", " 100 ");
  for (const auto& test : kCases) {
    const Case name("%s=\"%s\"", test.name, test.value);
    const Variable variable(test.name, test.value);
    Pair pair;
    for (int i = 0; i < 20; ++i) pair.transfer(kLarge, kLarge / 2 + 1);
    check(test.took_effect(pair.receiver.close()), "the value had no effect");
  }
}

Test(params, the_largest_budgets_work) {
  const Variable bytes("FI_TETHER_UNEXPECTED_BYTES", "1 TiB");
  const Variable messages("FI_TETHER_UNEXPECTED_MESSAGES", "1000000000");
  const Variable replay("FI_TETHER_REPLAY_BYTES", "1 GiB");
  on_each_link([] {
    Pair pair;
    // More than the reserve, so that each completes only if credit is given.
    for (size_t i = 0; i < 600; ++i) Send(pair.sender, pair.receiver, kKiB, {.seed = i + 1}).finish();
    for (size_t i = 0; i < 600; ++i) Receive(pair.receiver, kKiB).expect(kKiB, {.seed = i + 1});
  });
}

Test(params, every_variable_is_listed_with_its_help) {
  fi_param* list = nullptr;
  int count = 0;
  check_ok(fi_getparams(&list, &count), "fi_getparams");
  std::string names;
  for (const fi_param& param : std::span(list, static_cast<size_t>(count))) {
    if (param.help_string != nullptr && *param.help_string != '\0') names.append(param.name).append(" ");
  }
  fi_freeparams(list);
  for (const std::string name :
       {"LINKS", "IFACE", "EAGER_MAX", "READ_ALIGN", "MAX_RETRANSMITS", "BULK", "TIMEOUT", "FAULTS", "STATS",
        "INTEGRITY", "UNEXPECTED_BYTES", "UNEXPECTED_MESSAGES", "REPLAY_BYTES"}) {
    check_contains(names, ("FI_TETHER_" + name + " ").c_str());
  }
  check(names.find("FI_TETHER_AUTH_KEY") == std::string::npos, "the key's variable is listed");
}

Test(params, a_key_in_libfabric_conf_is_refused_and_not_shown) {
  if (!std::filesystem::exists(path_of_libfabric_conf().parent_path()))
    skip("this libfabric reads no libfabric.conf, or has no folder for it");
  in_namespaces(CLONE_NEWNS, [](const Channel&) {
    mount_libfabric_conf("FI_TETHER_EAGER_MAX=100\nFI_TETHER_AUTH_KEY=12345Sesame\n");
    const Variable level("FI_LOG_LEVEL", "info");
    StderrCapture capture;
    const int result = get_info(make_hints().get()).result;
    const Variable key("FI_TETHER_AUTH_KEY", "from the environment");
    const Answer with_key = get_info(make_hints().get());
    const std::string log = capture.finish();
    check_eq(result, -FI_ENODATA, "fi_getinfo");
    check_contains(log, "FI_TETHER_AUTH_KEY is set in libfabric.conf");
    check_eq(lines_with(log, "=12345"), lines_with(log, "Read config variable: FI_TETHER_AUTH_KEY"),
             "lines with the key, beside libfabric's own copy of the file");
    check_eq(lines_with(log, "from the environment"), 0, "lines with the key from the environment");
    check_ok(with_key.result, "fi_getinfo with a key in the environment, which comes first");
    check_eq(with_key.info->tx_attr->inject_size, 100, "inject_size, which the file sets");
  });
}

Test(params, a_misspelt_name_gets_one_warning_with_the_nearest_real_name) {
  constexpr struct {
    const char* name;
    const char* nearest;
  } kCases[] = {{"FI_TETHER_LINK", "FI_TETHER_LINKS"},
                {"FI_TEHTER_TIMEOUT", "FI_TETHER_TIMEOUT"},
                {"fi_tether_stats", "FI_TETHER_STATS"},
                {"FI_TETHER_AUTHKEY", "FI_TETHER_AUTH_KEY"},
                {"FI_TETHER_UNEXPECTED_MSGS_MAX", "FI_TETHER_UNEXPECTED_MESSAGES"}};
  for (const auto& test : kCases) setenv(test.name, "Sesame", 1);
  const Variable foreign("FI_TCP_IFACE", "lo");
  StderrCapture capture;
  const Domain first;
  const Domain second;
  const std::string log = capture.finish();
  check_eq(lines_with(log, "tether: "), std::size(kCases), "warnings");
  for (const auto& test : kCases) {
    check_contains(log,
                   ('"' + std::string(test.name) +
                    "\" is no variable of Tether, and has no effect; the nearest is " + test.nearest + "\n")
                       .c_str());
  }
  check_eq(lines_with(log, "Sesame"), 0, "lines with a value");
}
