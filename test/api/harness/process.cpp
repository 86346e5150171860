// Forks, talks to, and reaps the other processes of a test.
#include "process.hpp"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

namespace tether::test {
namespace {

void send_packet(int fd, const void* bytes, size_t size) {
  check_eq(send(fd, bytes, size, MSG_NOSIGNAL), size, "writing to the other process");
}

void receive_packet(int fd, void* bytes, size_t size, Where where) {
  ssize_t received = 0;
  progress_until(
      [&] {
        received = recv(fd, bytes, size, MSG_DONTWAIT);
        return received >= 0 || errno != EAGAIN;
      },
      "the other process", where);
  check(received == static_cast<ssize_t>(size), "the other process ended early; see its stderr", where);
}

bool write_file(const char* path, const std::string& text) {
  const int fd = open(path, O_WRONLY);
  if (fd < 0) return false;
  const bool written = write(fd, text.data(), text.size()) >= 0;
  close(fd);
  return written;
}

bool enter_user_namespace() {
  const std::string user = "0 " + std::to_string(geteuid()) + " 1";
  const std::string group = "0 " + std::to_string(getegid()) + " 1";
  return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
         write_file("/proc/self/uid_map", user) && write_file("/proc/self/gid_map", group);
}

bool enter_namespaces(int kinds) {
  if (unshare(kinds) != 0 && (!enter_user_namespace() || unshare(kinds) != 0)) return false;
  if ((kinds & CLONE_NEWNS) != 0 && mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)
    return false;
  return (kinds & CLONE_NEWNET) == 0 || raise_loopback();
}

constexpr int kNeedNotMet = 255;

// The error that a process meets when it enters the namespaces, or kNeedNotMet, or 0.
int probe_namespaces(int kinds, const Need* need) {
  const pid_t pid = fork();
  if (pid == 0) {
    if (!enter_namespaces(kinds)) _exit(errno);
    _exit(need == nullptr || need->is_met() ? 0 : kNeedNotMet);
  }
  int status = 0;
  check(pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status), "cannot run a child process");
  return WEXITSTATUS(status);
}

void skip_unless_possible(int kinds, const Need* need) {
  if ((kinds & CLONE_NEWNET) != 0 && is_tested(kVerbs))
    skip("it needs a network namespace, which has no RDMA device");
  const int error = probe_namespaces(kinds, need);
  if (error == 0) return;
  if (need != nullptr && error == kNeedNotMet) skip(std::string("it needs ") + need->what);
  skip(std::string("this user may not make namespaces: ") + std::strerror(error));
}

uint16_t port_for_services = 9228;

uint16_t find_free_port() {
  sockaddr_in place{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t length = sizeof place;
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  if (fd < 0) fail("cannot open a socket");
  check_ok(bind(fd, reinterpret_cast<sockaddr*>(&place), length), "bind");
  check_ok(getsockname(fd, reinterpret_cast<sockaddr*>(&place), &length), "getsockname");
  close(fd);
  return ntohs(place.sin_port);
}

}  // namespace

bool raise_loopback() {
  ifreq request{};
  std::memcpy(request.ifr_name, "lo", 3);
  request.ifr_flags = IFF_UP;
  const int fd = socket(AF_INET, SOCK_DGRAM, 0);
  if (fd < 0) return false;
  const bool raised = ioctl(fd, SIOCSIFFLAGS, &request) == 0;
  close(fd);
  return raised;
}

void Channel::notify() const { send_packet(fd_, "", 1); }

void Channel::wait(Where where) const {
  char byte = 0;
  receive_packet(fd_, &byte, 1, where);
}

void Channel::sleep_until_closed() const {
  char byte = 0;
  check(recv(fd_, &byte, 1, 0) <= 0, "the other process spoke to one that sleeps");
}

void Channel::send_address(const Address& mine) const { send_packet(fd_, &mine, sizeof mine); }

Address Channel::receive_address(Where where) const {
  Address theirs;
  receive_packet(fd_, &theirs, sizeof theirs, where);
  return theirs;
}

Address Channel::exchange(const Endpoint& mine, Where where) const {
  send_address(mine);
  return receive_address(where);
}

Child::Child(void (*body)(const Channel& parent), int namespaces) {
  int ends[2];
  check_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), "socketpair");
  pid_ = fork();
  check(pid_ >= 0, "fork failed");
  if (pid_ == 0) {
    close(ends[0]);
    check(namespaces == 0 || enter_namespaces(namespaces), "cannot enter new namespaces");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    forget_endpoints();
    body(Channel(ends[1]));
    _exit(EXIT_SUCCESS);
  }
  close(ends[1]);
  fd_ = ends[0];
}

Child::~Child() {
  if (pid_ > 0) kill();
  close(fd_);
}

void Child::join(Where where) {
  int status = 0;
  progress_until([&] { return waitpid(pid_, &status, WNOHANG) == pid_; }, "the child to exit", where);
  pid_ = 0;
  check_ok(status, "the child's wait status (see its stderr)", where);
}

void Child::kill(Where where) {
  int status = 0;
  check_ok(::kill(pid_, SIGKILL), "kill", where);
  check_eq(waitpid(pid_, &status, 0), pid_, "waitpid", where);
  pid_ = 0;
  check(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "the child ended before it was killed", where);
}

void Child::stop() const {
  int status = 0;
  check_ok(::kill(pid_, SIGSTOP), "kill");
  check(waitpid(pid_, &status, WUNTRACED) == pid_ && WIFSTOPPED(status), "the child ended before it stopped");
}

void Child::carry_on() const { check_ok(::kill(pid_, SIGCONT), "kill"); }

size_t limit_descriptors(size_t wanted) {
  rlimit limit{};
  check_ok(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  const size_t previous = limit.rlim_cur;
  limit.rlim_cur = std::min<rlim_t>(wanted, limit.rlim_max);
  check_ok(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
  return previous;
}

void in_namespaces(int kinds, void (*body)(const Channel& parent)) {
  skip_unless_possible(kinds, nullptr);
  Child(body, kinds).join();
}

void with_ports_to_itself(void (*body)(const Channel& parent)) {
  if (!is_tested(kVerbs)) return in_namespaces(CLONE_NEWNET, body);
  port_for_services = find_free_port();
  Child(body).join();
}

const char* service_port() {
  static const std::string text = std::to_string(port_for_services);
  return text.c_str();
}

bool shell_succeeds(const std::string& command) {
  return std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()) == 0;
}

void run_shell(const std::string& command, Where where) {
  if (!shell_succeeds(command)) fail("this failed: " + command, where);
}

void in_network_with(const Need& need, void (*body)(const Channel& parent)) {
  skip_unless_possible(CLONE_NEWNET, &need);
  Child(body, CLONE_NEWNET).join();
}

// A packet that is dropped on its way out would give its sender an error.
Blackout::Blackout() {
  run_shell(
      "nft 'add table inet blackout; "
      "add chain inet blackout arrivals { type filter hook input priority 0; policy drop; }'");
}

Blackout::~Blackout() { run_shell("nft delete table inet blackout"); }

}  // namespace tether::test
