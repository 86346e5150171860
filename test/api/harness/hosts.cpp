// Makes network namespaces, moves threads between them, and joins them.
#include "hosts.hpp"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <tuple>

namespace tether::test {
namespace {

thread_local const Host* host_of_thread = nullptr;
int outermost_network = -1;  // Open for as long as there is a Host.
int live_hosts = 0;

// Commands inherit the descriptor, which is how ip is told of another host.
int open_own_network() {
  const int fd = open("/proc/thread-self/ns/net", O_RDONLY);
  check(fd >= 0, "cannot open the network namespace");
  return fd;
}

void move_thread_to(const Host* host) {
  check_ok(setns(host != nullptr ? host->fd() : outermost_network, CLONE_NEWNET), "setns");
  host_of_thread = host;
}

std::string as_batch(const char* tool, std::string commands) {
  std::ranges::replace(commands, ';', '\n');
  return tool + (" -batch - <<'END'\n" + commands + "\nEND");
}

bool has_carrier(const Host& host, const std::string& name) {
  const Inside inside(host);
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  const int fd = socket(AF_INET, SOCK_DGRAM, 0);
  if (fd < 0) fail("cannot open a socket");
  check_ok(ioctl(fd, SIOCGIFFLAGS, &request), "SIOCGIFFLAGS");
  close(fd);
  return (request.ifr_flags & IFF_RUNNING) != 0;
}

// The kernel reports a carrier up to a second late if the two ends have the same index.
void add_veth_pair(const Hosts& hosts, const std::string& name, const std::string& other_name, int network) {
  static int last_index = 1000;
  const std::string& far_name = other_name.empty() ? name : other_name;
  const auto raise = [&](const std::string& end, const char* host) {
    return "link set " + end + " addrgenmode none; link set " + end + " up;" +
           (network < 0 ? "" : "address add 10." + std::to_string(network) + ".0." + host + "/24 dev " + end);
  };
  last_index += 2;
  hosts.near.ip("link add " + name + " index " + std::to_string(last_index - 1) + " type veth peer name " +
                far_name + " index " + std::to_string(last_index) + " netns /proc/self/fd/" +
                std::to_string(hosts.far.fd()) + ";" + raise(name, "1"));
  hosts.far.ip(raise(far_name, "2"));
  doze_until([&] { return has_carrier(hosts.near, name) && has_carrier(hosts.far, far_name); }, "a carrier");
}

}  // namespace

const Host* current_host() { return host_of_thread; }

Host::Host() {
  if (live_hosts++ == 0) outermost_network = open_own_network();
  check(unshare(CLONE_NEWNET) == 0 && raise_loopback(), "cannot make a network namespace");
  fd_ = open_own_network();
  move_thread_to(host_of_thread);
}

Host::~Host() {
  close(fd_);
  if (--live_hosts == 0) close(outermost_network);
}

void Host::ip(const std::string& commands, Where where) const { run(as_batch("ip", commands), where); }

void Host::tc(const std::string& commands, Where where) const { run(as_batch("tc", commands), where); }

void Host::nft(const std::string& commands, Where where) const { run("nft '" + commands + "'", where); }

void Host::run(const std::string& shell_command, Where where) const {
  const Inside inside(this);
  run_shell(shell_command, where);
}

Inside::Inside(const Host* host) : outer_(host_of_thread) {
  if (host != outer_) move_thread_to(host);
}

Inside::~Inside() {
  if (host_of_thread != outer_) move_thread_to(outer_);
}

void Hosts::join(const std::string& name, const std::string& far_name) const {
  add_veth_pair(*this, name, far_name, -1);
}

void Hosts::join_on(int network, const std::string& name, const std::string& far_name) const {
  add_veth_pair(*this, name, far_name, network);
}

void Hosts::ip(const std::string& commands, Where where) const {
  for (const auto& [host, own, other] : {std::tuple(&near, '1', '2'), std::tuple(&far, '2', '1')}) {
    std::string batch = commands;
    std::ranges::replace(batch, '@', own);
    std::ranges::replace(batch, '~', other);
    host->ip(batch, where);
  }
}

}  // namespace tether::test
