// Who gets in: ids, keys and users. And where a key must never be seen.
#include <dlfcn.h>
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>

#include "harness/connection.hpp"
#include "harness/host.hpp"
#include "harness/party.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(admission);

namespace {

constexpr char kSecret[] = "Xylophone-Quartz-7Jackdaws";
constexpr char kOtherSecret[] = "xylophone-quartz-7jackdaws";
constexpr size_t kLongestKey = 1024;
constexpr uid_t kNobody = 65534;

void check_keeps_the_secret(const std::string& text, Where where = Where::current()) {
  for (const char* part : {"ylophone", "ackdaws", "796c6f70686f6e65", "796C6F70686F6E65"})
    check(text.find(part) == std::string::npos, "a part of the key is there to be read", where);
}

void check_admitted(fi_ep_type type, const Keys& of_caller, const Keys& of_callee) {
  Party callee(type, of_callee);
  Party caller(type, of_caller);
  check_ok(-caller.call(callee, callee.listen()), "the call");
  caller.send(callee, kLarge);
  if (caller.cut_link()) {
    callee.send(caller, kLarge);
    caller.send(callee, kSmall);
  }
  check_keeps_the_secret(caller.log() + callee.log());
}

// Uses the key from each of its places, rightly and wrongly. Returns what the refusals logged.
std::string use_the_secret_everywhere() {
  std::string log;
  for (const fi_ep_type type : kPartyTypes) {
    for (const Keys& keys : {Keys{.endpoint = kSecret}, {.domain = kSecret}, {.variable = kSecret}}) {
      check_admitted(type, keys, keys);
      Party callee(type, keys);
      Party caller(type, {kOtherSecret});
      check_eq(caller.call(callee, callee.listen()), FI_EPERM, "the call's error");
      log += caller.log() + callee.log();
      log += fi_tostr(get_info(hints_with(keys, type).get()).info.get(), FI_TYPE_INFO);
    }
  }
  return log;
}

void trade_with_another_user(const Channel& other, bool calls) {
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(other.exchange(endpoint));
  if (calls) Send(endpoint, peer, kLarge, {.seed = 1}).finish();
  Receive(endpoint, kLarge).expect(kLarge, {.seed = 1});
  if (!calls) Send(endpoint, peer, kLarge, {.seed = 1}).finish();
  const Statistics statistics = endpoint.close();
  check_text(statistics.links, "tcp");
  check_eq(statistics.reads, 0, "one-sided reads");
}

// In a user namespace without a map, every user appears as the same one.
template <bool is_nobody, bool unmapped>
void act_as_a_user(const Channel& other) {
  if (is_nobody) check_ok(setuid(kNobody), "setuid");
  if (unmapped) check_ok(unshare(CLONE_NEWUSER), "entering a user namespace");
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A change of user clears it.
  for (const bool nobody_calls : {false, true}) trade_with_another_user(other, is_nobody == nobody_calls);

  const Variable key("FI_TETHER_AUTH_KEY", is_nobody ? kOtherSecret : kSecret);
  const StderrCapture hides_the_warnings;
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(other.exchange(endpoint));
  if (is_nobody) Send(endpoint, peer, kSmall).wait(FI_EPERM);
  other.notify();
  other.wait();
}

template <bool unmapped>
void meet_another_user(const Channel& /*parent*/) {
  Child child(act_as_a_user<true, unmapped>);
  act_as_a_user<false, unmapped>(child);
  child.join();
}

}  // namespace

Test(admission, the_same_key_admits_from_any_of_its_places_and_again_after_a_cut) {
  on_each_link([] {
    const std::string longest(kLongestKey, 'k');
    const struct {
      const char* name;
      Keys caller;
      Keys callee;
    } cases[] = {
        {"endpoint and domain", {.endpoint = kSecret}, {.domain = kSecret}},
        {"domain and variable", {.domain = kSecret}, {.variable = kSecret}},
        {"variable and endpoint", {.variable = kSecret}, {.endpoint = kSecret}},
        {"blanks around the variable", {.variable = " Two Words\t"}, {.endpoint = "Two Words"}},
        {"the endpoint's comes first", {kSecret, "b", "c"}, {kSecret, "d", "e"}},
        {"the domain's comes second", {"", kSecret, "c"}, {"", kSecret, "e"}},
        {"the shortest", {.endpoint = "k"}, {.variable = "k"}},
        {"the longest", {.endpoint = longest}, {.variable = longest}},
    };
    for (const fi_ep_type type : kPartyTypes) {
      for (const auto& test : cases) {
        const Case name("type %d, %s", type, test.name);
        check_admitted(type, test.caller, test.callee);
      }
    }
  });
}

Test(admission, a_wrong_key_or_id_is_refused_with_one_line_and_keeps_nobody_else_out) {
  use_manual_progress();
  on_each_link([] {
    const std::string stem(kLongestKey - 1, 'k');
    const struct {
      const char* name;
      Keys caller;
      Keys callee;
      bool wrong_id = false;
    } cases[] = {
        {"another key", {"something else"}, {kSecret}},
        {"another case", {.variable = kOtherSecret}, {.variable = kSecret}},
        {"another last byte", {stem + "a"}, {stem + "b"}},
        {"a prefix", {stem}, {stem + "b"}},
        {"no key at the caller", {}, {.domain = kSecret}},
        {"no key at the callee", {.domain = kSecret}, {}},
        {"a wrong id", {}, {}, true},
        {"a wrong id with the right key", {kSecret}, {kSecret}, true},
    };
    for (const fi_ep_type type : kPartyTypes) {
      for (const auto& test : cases) {
        const Case name("type %d, %s", type, test.name);
        Party callee(type, test.callee);
        const Address address = callee.listen();
        {
          // Only a wrong id is dialled again until the timeout.
          const bool is_repeated = test.wrong_id && type == FI_EP_RDM;
          const Variable timeout("FI_TETHER_TIMEOUT", is_repeated ? "100ms" : "1h");
          Address dialled = address;
          if (test.wrong_id) dialled.bytes[kAddressIdAt] ^= 1;
          check_eq(Party(type, test.caller).call(callee, dialled), test.wrong_id ? FI_ECONNREFUSED : FI_EPERM,
                   "the call's error");
        }
        check_ok(-Party(type, test.callee).call(callee, address), "a rightful call");
        if (lines_with(callee.log(), "tether: ") != 1) fail("expected one line in: " + callee.log());
        check_contains(callee.log(), test.wrong_id ? " id" : "key");
      }
    }
  });
}

Test(admission, only_the_first_64_refusals_are_logged) {
  use_manual_progress();
  on_each_link([] {
    Party callee(FI_EP_RDM, {kSecret});
    Party caller(FI_EP_RDM, {kOtherSecret});
    const Address address = callee.listen();
    for (int i = 0; i < unless_emulated(80, 66); ++i)
      check_eq(caller.call(callee, address), FI_EPERM, "the call's error");
    check_ok(-Party(FI_EP_RDM, {kSecret}).call(callee, address), "a rightful call");
    check_eq(lines_with(callee.log(), "tether: "), 64, "lines");
  });
}

Test(admission, a_key_of_1025_bytes_is_refused_and_not_shown) {
  std::string key = kSecret;
  key.resize(kLongestKey + 1, 'k');
  StderrCapture capture;
  for (const Keys& keys : {Keys{.endpoint = key}, {.domain = key}}) {
    const Owned<fi_info> hints = hints_with(keys);
    check_eq(get_info(hints.get()).result, -FI_ENODATA, "fi_getinfo");

    // A program may also put its key into what fi_getinfo has returned.
    const Domain domain;
    const auto take_key = [](auto& to, auto& from) {
      std::swap(to.auth_key, from.auth_key);
      std::swap(to.auth_key_size, from.auth_key_size);
    };
    take_key(*domain.info->ep_attr, *hints->ep_attr);
    take_key(*domain.info->domain_attr, *hints->domain_attr);
    fid_ep* endpoint = nullptr;
    fid_domain* keyed = nullptr;
    check_eq(keys.domain.empty() ? fi_endpoint(domain.domain.get(), domain.info.get(), &endpoint, nullptr)
                                 : fi_domain(domain.fabric.get(), domain.info.get(), &keyed, nullptr),
             -FI_EINVAL, "opening with the key");
  }
  const Variable variable("FI_TETHER_AUTH_KEY", key.c_str());
  check_eq(get_info(make_hints().get()).result, -FI_ENODATA, "fi_getinfo");
  const std::string log = capture.finish();
  check_contains(log, "FI_TETHER_AUTH_KEY");
  check_contains(log, "1024");
  check_keeps_the_secret(log);
}

Test(admission, the_key_is_in_no_log) {
  const Variable level("FI_LOG_LEVEL", "debug");
  const Variable providers("FI_LOG_PROV", "core,tether");
  const Variable key_at_start_up("FI_TETHER_AUTH_KEY", kSecret);
  StderrCapture capture;
  on_each_link([] { check_keeps_the_secret(use_the_secret_everywhere()); });
  const std::string log = capture.finish();
  for (const char* source : {":core:", ":tether:"}) check_contains(log, source);
  check_keeps_the_secret(log);
}

Test(admission, the_key_is_in_no_output_of_fi_info) {
  if (!shell_succeeds("command -v fi_info >/dev/null")) cr_skip_test("it needs fi_info");
  std::string settings = "export IPATH_NO_BACKTRACE=1 FI_LOG_LEVEL=debug FI_TETHER_AUTH_KEY=";
  settings += kSecret;
  // A sanitized plugin needs ASan loaded first, and that program's leaks are not ours.
  if (Dl_info asan{}; dladdr(dlsym(RTLD_DEFAULT, "__asan_init"), &asan) != 0)
    settings += std::string(" ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD=") + asan.dli_fname;
  StderrCapture capture;
  run_shell(settings + "; exec >&2; fi_info -e && fi_info -g TETHER && fi_info -p tether -v");
  const std::string output = capture.finish();
  check_eq(lines_with(output, "# FI_TETHER_IFACE"), 2, "listings of another variable");
  check_eq(lines_with(output, "# FI_TETHER_AUTH_KEY"), 0, "listings of the key's variable");
  check_contains(output, "prov_name: tether");
  check_keeps_the_secret(output);
}

Test(admission, the_key_crosses_no_wire) {
  in_namespaces(CLONE_NEWNET, [](const Channel&) {
    run_in({kTcp}, [] {
      const int tap = socket(AF_PACKET, SOCK_DGRAM, htons(ETH_P_IP));
      check(tap >= 0, "cannot watch the namespace's loopback");
      std::string seen;
      const auto collect = [&] {
        char packet[4096];
        for (ssize_t size = 0; (size = recv(tap, packet, sizeof packet, MSG_DONTWAIT)) > 0;)
          seen.append(packet, static_cast<size_t>(size));
      };
      std::string payload(kSmall, '\0');
      write_pattern({reinterpret_cast<unsigned char*>(payload.data()), kSmall}, kSmall);
      for (const fi_ep_type type : kPartyTypes) {
        Party callee(type, {kSecret});
        Party caller(type, {.variable = kSecret});
        const Address address = callee.listen();
        check_eq(Party(type, {kOtherSecret}).call(callee, address), FI_EPERM, "the call's error");
        check_ok(-caller.call(callee, address), "the call");
        collect();
        check(caller.cut_link(), "the link cannot be cut");
        caller.send(callee, 1);
        collect();
        check(seen.find(payload) != std::string::npos, "the tap missed a message");
        check_keeps_the_secret(seen);
        seen.clear();
      }
    });
  });
}

Test(admission, another_user_is_a_remote_caller) {
  if (geteuid() != 0) cr_skip_test("only root can start a process of another user");
  skip_unless_tested(kShm);
  const Variable links("FI_TETHER_LINKS", "shm,tcp");
  const Domain loads_the_plugin;  // The other user may be unable to read it.
  Child(meet_another_user<false>).join();
  in_namespaces(CLONE_NEWNET, meet_another_user<true>);
}

Test(admission, an_accepting_endpoint_cannot_have_a_key_that_its_listener_did_not_check) {
  on_each_link([] {
    Side server;
    Side client;
    client.connect(server.listen());
    const Event request = server.expect(client, FI_CONNREQ);
    const Owned<fi_info> keyed(fi_dupinfo(request.info.get()));
    keyed->ep_attr->auth_key = reinterpret_cast<uint8_t*>(strdup(kSecret));
    keyed->ep_attr->auth_key_size = strlen(kSecret);
    fid_ep* refused = nullptr;
    check_eq(fi_endpoint(server.domain.domain.get(), keyed.get(), &refused, nullptr), -FI_EINVAL,
             "fi_endpoint");

    check_ok(fi_accept(server.open(request.info.get()), nullptr, 0), "fi_accept");
    server.expect(client, FI_CONNECTED);
    client.expect(server, FI_CONNECTED);
    pass_message(client, server, kSmall);
  });
}
