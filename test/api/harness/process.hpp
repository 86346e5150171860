// Child processes, the channel to them, and the namespaces that they can enter.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include "endpoint.hpp"

namespace tether::test {

// One end of a socket pair. Its waits make progress on the endpoints that are not paused.
class Channel {
 public:
  explicit Channel(int fd = -1) : fd_(fd) {}

  void notify() const;
  void wait(Where where = Where::current()) const;

  // Blocks, with no progress, until the other end is closed.
  void sleep_until_closed() const;

  void send_address(const Address& mine) const;
  void send_address(const Endpoint& mine) const { send_address(mine.address()); }
  [[nodiscard]] Address receive_address(Where where = Where::current()) const;

  // Both sides call this, and each gets the address of the other's endpoint.
  [[nodiscard]] Address exchange(const Endpoint& mine, Where where = Where::current()) const;

 protected:
  int fd_;
};

// A forked process that runs `body` and dies with the test at the latest.
class Child : public Channel {
 public:
  explicit Child(void (*body)(const Channel& parent), int namespaces = 0);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // Makes progress until the child has exited, and checks that its checks passed.
  void join(Where where = Where::current());

  // Sends SIGKILL, and returns when the child is gone.
  void kill(Where where = Where::current());

  // SIGSTOP, which returns when the child has stopped, and SIGCONT.
  void stop() const;
  void carry_on() const;

  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  pid_t pid_;
};

// Sets this process's soft limit on descriptors, as far as the hard limit allows, and returns the old one.
size_t limit_descriptors(size_t wanted);

// Runs `body` in a child with new namespaces of the given CLONE_NEW* kinds, or skips the test if this user
// may not make them. A new network namespace has loopback, up, and no other interface. It has no RDMA
// device either, so a test that needs one of these namespaces is skipped when verbs is tested.
void in_namespaces(int kinds, void (*body)(const Channel& parent));

// In the calling thread's network namespace.
[[nodiscard]] bool raise_loopback();

// Runs `body` in a child, where service_port() is free. That is in a new network namespace, in which no other
// program can take a port that is let go, unless verbs is tested: its device would stay outside.
void with_ports_to_itself(void (*body)(const Channel& parent));
const char* service_port();

// Runs a shell command, with the administrator's tools on its path, and says whether it succeeded.
[[nodiscard]] bool shell_succeeds(const std::string& command);
void run_shell(const std::string& command, Where where = Where::current());

// A tool or a part of the kernel that not every host has.
struct Need {
  const char* what;
  bool (*is_met)();  // Asked in a network namespace that is then thrown away.
};

// Runs `body` in a new network namespace, or skips the test if that or the need cannot be had.
void in_network_with(const Need& need, void (*body)(const Channel& parent));

constexpr Need kPacketFilter{"nft, and nftables in the kernel",
                             [] { return shell_succeeds("nft add table inet probe"); }};

// ss lists the sockets that it has destroyed, and passes over the others in silence.
constexpr Need kSocketKiller{"ip, ss, and a kernel with CONFIG_INET_DIAG_DESTROY", [] {
                               return listen(socket(AF_INET, SOCK_STREAM, 0), 1) == 0 &&
                                      shell_succeeds("ip link >/dev/null && ss -HKlt | grep -q LISTEN");
                             }};

// In a namespace that has that need met.
inline void reset_every_connection() { run_shell("ss -HKt state established >/dev/null"); }

// For the body of in_network_with() only: drops every packet that arrives, for as long as it lives.
struct Blackout {
  Blackout();
  ~Blackout();
  Blackout(const Blackout&) = delete;
  Blackout& operator=(const Blackout&) = delete;
};

}  // namespace tether::test
