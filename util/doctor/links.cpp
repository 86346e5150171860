// Tries the links: each one within this process, or the best one to a doctor on another host.
#include <algorithm>
#include <cstdio>
#include <thread>

#include "base/text.hpp"
#include "util/doctor/checks.hpp"
#include "util/doctor/echo.hpp"
#include "util/doctor/environment.hpp"
#include "util/doctor/settings.hpp"
#include "util/doctor/shell.hpp"

namespace tether::doctor {
namespace {

using namespace std::chrono_literals;

// Nobody waits half a minute for a diagnosis, but a shorter time that the user has set stands.
Override shorter_timeout() {
  const auto set = parse_duration(variable("FI_TETHER_TIMEOUT").value_or(""));
  return {"FI_TETHER_TIMEOUT",
          set && *set < kPatience ? variable("FI_TETHER_TIMEOUT") : std::to_string(kPatience.count())};
}

bool passes_self_test(Findings& findings, const std::string& link, const char* remedy) {
  const Override only("FI_TETHER_LINKS", link);
  const Warnings warnings;
  try {
    Echo echo;
    Trial trial({}, [&] { echo.serve(); });
    const std::string chosen = trial.greet(echo.station().name().data());
    if (!chosen.starts_with(link)) throw std::runtime_error("the link was " + chosen);
    for (const size_t size : {size_t{8}, Trial::kLongest - 3}) trial.bounce(size, 0ms);
    trial.finish();
  } catch (const std::runtime_error& failure) {
    const std::string cause = warnings.last_or(failure.what());
    findings.add({Verdict::kWarning, "self-test", link + " fails: " + cause,
                  remedy_for_full_range(cause).value_or(remedy)});
    return false;
  }
  findings.add({Verdict::kOk, "self-test", link + " carries short and long messages intact"});
  return true;
}

// The other doctor, as this one calls it.
struct Callee {
  std::string ip;
  std::string port;
  std::string own_interface;  // empty unless this host has that IP too
};

Callee callee_of(const Station& station, const std::string& port) {
  const std::string ip = station.ip_in(station.info().dest_addr);
  const std::vector<OwnAddress> addresses = station.own_addresses();
  const auto own = std::ranges::find(addresses, ip, &OwnAddress::ip);
  return {ip, port, own != addresses.end() ? own->interface : ""};
}

Finding why_unreached(const TransferFailed& failure, const std::string& cause, const Callee& callee) {
  const auto finding = [](const std::string& text, const std::string& remedy) {
    return Finding{Verdict::kError, "peer", text, remedy};
  };
  switch (failure.error) {
    case FI_EPERM:
      return finding(cause, "set FI_TETHER_AUTH_KEY to the same value on both hosts, or on neither");
    case FI_ENETUNREACH:
      if (const std::string allowed{trim(variable("FI_TETHER_IFACE").value_or(""))}; !allowed.empty())
        return finding(
            "no route leads to " + callee.ip + " from what FI_TETHER_IFACE=" + in_quotes(allowed) + " allows",
            "allow the interface that leads there in FI_TETHER_IFACE, or add a route");
      return finding("no route leads to " + callee.ip,
                     "add a route, or call another of the addresses that `tether-doctor --listen` prints");
    case FI_EHOSTUNREACH:
      return finding(
          "no host answers for " + callee.ip + " on its network, or a router or a firewall says so",
          "check the address, that its host is up and on that network (`ip neighbour`), and that no "
          "firewall rejects port " +
              callee.port);
    case FI_ETIMEDOUT:
      return finding("nothing came back from " + callee.ip +
                         ": a firewall drops the calls, or the answers have no route",
                     "let TCP through between the hosts, to port " + callee.port +
                         "; for jobs, open a range of ports and set FI_TETHER_PORTS to it");
    case FI_ECONNREFUSED:
      if (cause.find("FI_TETHER_LINKS") != std::string::npos)
        return finding(cause, "allow a link that both hosts have");
      if (cause.find("wire format") != std::string::npos)
        return finding(cause, "install the same build on both hosts");
      if (!callee.own_interface.empty())
        return finding(
            "the call was refused by this host, which has " + callee.ip + " itself, on " +
                callee.own_interface,
            "call another address of the other host; if both have this one, as on a container bridge, "
            "exclude that interface with a ^ in FI_TETHER_IFACE");
      return finding("the call was refused: nobody listens at that address, or a firewall rejects it",
                     "start `tether-doctor --listen` there, and let TCP through to the port that it prints");
    case FI_ECRC:
      return finding(cause, "have the network checked");
    default:
      return finding(cause, "see what the doctor on the other host says");
  }
}

// A job would try every address of this host. These are no findings, since the JSON comes only at the end.
void announce(const std::string& name, const std::vector<std::string>& ips) {
  std::fprintf(stderr, "On the other host, run: tether-doctor %s\n", shell_word(name).c_str());
  const bool is_v6 = name.starts_with('[');
  for (const std::string& ip : ips) {
    const std::string other = ip + name.substr(name.rfind(':'));
    if (other != name && is_v6 == (ip.find(':') != std::string::npos))
      std::fprintf(stderr, "or, on another network: tether-doctor %s\n", shell_word(other).c_str());
  }
}

void add_figure(Findings& findings, const char* check, const char* key, double value, const char* words) {
  std::array<char, 32> number{};
  std::snprintf(number.data(), number.size(), value < 100 ? "%.2f " : "%.0f ", value);
  findings.add({Verdict::kOk, check, std::string(number.data()) + words, {}, {{key, value}}});
}

}  // namespace

void test_links(Findings& findings, bool has_rdma) {
  const Override timeout = shorter_timeout();
  constexpr std::array<std::pair<const char*, const char*>, 3> kRemedies{
      {{"shm", "allow this process Unix sockets and memfd_create, or leave shm out of FI_TETHER_LINKS"},
       {"verbs", "check the port with ibv_rc_pingpong, or choose another with FI_TETHER_DEVICE"},
       {"tcp",
        "let this host's firewall pass TCP to its own addresses, or choose others with FI_TETHER_IFACE"}}};
  bool any = false;
  for (const auto& [link, remedy] : kRemedies) {
    if (is_allowed(link) && (has_rdma || std::string_view(link) != "verbs"))
      any = passes_self_test(findings, link, remedy) || any;
  }
  if (!any) findings.add({Verdict::kError, "self-test", "no link works", "follow the remedies above"});
}

void await_other_host(Findings& findings, std::uint16_t port) {
  const std::string settings = own_settings();
  const Override timeout = shorter_timeout();
  const std::string service = std::to_string(port);
  const std::vector<std::string> ips =
      Station().ips();  // first, since FI_TETHER_PORTS may have only one port
  const bool has_only_v6 = ips.front().find(':') != std::string::npos;
  Echo echo(
      {.by_port = true, .node = has_only_v6 ? "::" : nullptr, .service = service.c_str(), .flags = FI_SOURCE},
      settings);
  announce(echo.station().name_as_text(), ips);
  while (!echo.serve()) std::this_thread::sleep_for(1ms);
  findings.add({Verdict::kOk, "link", echo.link()});
  for (auto heard = std::chrono::steady_clock::now(); !echo.is_finished();) {
    const auto time = std::chrono::steady_clock::now();
    if (echo.serve()) heard = time;
    if (time - heard > 2 * kPatience)
      return findings.add({Verdict::kError, "peer", "the caller has fallen silent",
                           "see what the doctor on the other host says"});
  }
  compare_settings(findings, settings, echo.settings_of_caller());
}

void call_other_host(Findings& findings, const std::string& host, const std::string& port) {
  const std::string settings = own_settings();
  const Override timeout = shorter_timeout();
  const Place place{.by_port = true, .node = host.c_str(), .service = port.c_str()};
  const Warnings warnings;
  if (!find_tether(place)) {
    return findings.add({Verdict::kError, "peer", in_quotes(host) + " has no address that this host can use",
                         "give the address that `tether-doctor --listen` prints on the other host"});
  }
  Trial trial(place);
  try {
    findings.add({Verdict::kOk, "link", trial.greet(trial.station().info().dest_addr)});
    compare_settings(findings, settings, trial.swap_settings(settings));
    add_figure(findings, "latency", "microseconds", 1e6 * trial.bounce(8, 200ms), "us one way, for 8 B");
    add_figure(findings, "bandwidth", "megabytes_per_second",
               Trial::kLongest / trial.bounce(Trial::kLongest, 300ms) / 1e6,
               "MB/s, for one message of 1 MiB at a time");
    const std::string rails = trial.station().describe_rails();
    findings.add({Verdict::kOk, "rails",
                  rails.empty() ? "one rail joins the two hosts" : "long messages are striped: " + rails});
    trial.finish();
  } catch (const TransferFailed& failure) {
    findings.add(why_unreached(failure, warnings.last_or(failure.what()), callee_of(trial.station(), port)));
  }
}

}  // namespace tether::doctor
