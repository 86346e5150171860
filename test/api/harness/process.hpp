// Child processes, the channel to them, and the namespaces that they can enter.
#pragma once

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

  void send_address(const Endpoint& mine) const;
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

 private:
  pid_t pid_;
};

// Sets this process's soft limit on descriptors, as far as the hard limit allows, and returns the old one.
size_t limit_descriptors(size_t wanted);

// Runs `body` in a child with new namespaces of the given CLONE_NEW* kinds, or skips the test if this user
// may not make them. A new network namespace has loopback, up, and no other interface.
void in_namespaces(int kinds, void (*body)(const Channel& parent));

}  // namespace tether::test
