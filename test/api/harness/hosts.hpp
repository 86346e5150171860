// Hosts in one process: network namespaces that are joined by veth pairs.
//
// An Endpoint, a Stream or a Side belongs to the host that its thread was inside when it was made, and enters
// that host whenever it polls, posts or closes. A call straight to libfabric needs an Inside of its own.
#pragma once

#include "process.hpp"

namespace tether::test {

constexpr Need kHosts{"ip, and veth devices", [] { return shell_succeeds("ip link add probe type veth"); }};

// A new network namespace, with loopback up. Only the body of in_network_with() may make one.
class Host {
 public:
  Host();
  ~Host();
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  // Each runs a batch of that tool's commands, which newlines or semicolons separate.
  void ip(const std::string& commands, Where where = Where::current()) const;
  void tc(const std::string& commands, Where where = Where::current()) const;
  void nft(const std::string& commands, Where where = Where::current()) const;

  void run(const std::string& shell_command, Where where = Where::current()) const;

  // Constructs an object inside this host, as in `Endpoint endpoint = host.make<Endpoint>(options)`.
  template <class Object, class... Arguments>
  [[nodiscard]] Object make(Arguments&&... arguments) const;

  [[nodiscard]] int fd() const { return fd_; }

 private:
  int fd_;
};

// Keeps the calling thread inside a host for as long as it lives. Null means outside them all.
class Inside {
 public:
  explicit Inside(const Host* host);
  explicit Inside(const Host& host) : Inside(&host) {}
  ~Inside();
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;

 private:
  const Host* outer_;
};

template <class Object, class... Arguments>
Object Host::make(Arguments&&... arguments) const {
  const Inside inside(this);
  return Object(std::forward<Arguments>(arguments)...);
}

struct Hosts {
  // Adds a veth pair, and returns when both ends have a carrier. They get no address, not even a link-local
  // one. An empty `far_name` means the same name on both hosts.
  void join(const std::string& name, const std::string& far_name = {}) const;

  // The same, and gives `near` the address 10.`network`.0.1/24 and `far` 10.`network`.0.2/24.
  void join_on(int network, const std::string& name, const std::string& far_name = {}) const;

  // Runs a batch of ip on both, where each @ is 1 on `near` and 2 on `far`, and each ~ is the other number.
  void ip(const std::string& commands, Where where = Where::current()) const;

  Host near;
  Host far;
};

}  // namespace tether::test
