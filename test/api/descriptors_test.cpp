// Tether's descriptors in a process that forks, or has closed its standard streams.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(descriptors);

namespace {

// More than this process has open.
constexpr int kReusedNumbers = 100;

void run_forked(pid_t (*make_child)(), auto&& body, Where where = Where::current()) {
  const pid_t child = make_child();
  if (child == 0) {
    body();
    _exit(EXIT_SUCCESS);
  }
  int status = 0;
  check(child > 0 && waitpid(child, &status, 0) == child, "cannot run a child process", where);
  check_ok(status, "the child's wait status (see its stderr)", where);
}

// Closes all but the standard streams, as a daemon does, and opens one file under each of those numbers.
void reuse_every_number() {
  for (int number = STDERR_FILENO + 1; number < kReusedNumbers; ++number) close(number);
  const int file = memfd_create("output", 0);
  for (int number = file; number < kReusedNumbers - 1;) check((number = dup(file)) >= 0, "dup failed");
}

void check_every_number_is_the_file() {
  for (int number = STDERR_FILENO + 1; number < kReusedNumbers; ++number) {
    const Case name("descriptor %d", number);
    const off_t before = lseek(STDERR_FILENO + 1, 0, SEEK_END);
    check_eq(write(number, "12345678", 8), 8, "bytes written");
    check_eq(lseek(STDERR_FILENO + 1, 0, SEEK_END), before + 8, "the length of the file");
  }
}

bool is_any_standard_stream_open() {
  return fcntl(STDIN_FILENO, F_GETFD) >= 0 || fcntl(STDOUT_FILENO, F_GETFD) >= 0 ||
         fcntl(STDERR_FILENO, F_GETFD) >= 0;
}

}  // namespace

Test(descriptors, a_daemons_files_survive_its_second_fork) {
  on_each_link([] {
    Pair pair({.wait_object = FI_WAIT_FD});
    pair.transfer(kLarge, kLarge);
    for (const auto make_child : {fork, _Fork}) {
      run_forked(make_child, [] {
        reuse_every_number();
        run_forked(fork, check_every_number_is_the_file);
      });
    }
    pair.transfer(kLarge, kLarge);
  });
}

Test(descriptors, closing_an_inherited_queue_leaves_the_childs_files_alone) {
  const Domain domain({.wait_object = FI_WAIT_FD});
  Owned<fid_cq> cq = domain.open_cq();
  run_forked(fork, [&] {
    reuse_every_number();
    fi_cq_signal(cq.get());
    fi_close(&cq.release()->fid);
    check_eq(lseek(STDERR_FILENO + 1, 0, SEEK_END), 0, "bytes that were written to the child's file");
    check_every_number_is_the_file();
  });
}

Test(descriptors, a_forked_child_has_endpoints_of_its_own_whose_descriptors_its_children_lose) {
  on_each_link([] {
    Pair inherited;
    inherited.transfer(kSmall, kSmall);
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      Send(endpoint, endpoint.peer(parent.exchange(endpoint)), kSmall).finish();
      if (fork() != 0) parent.notify();
      parent.sleep_until_closed();
      _exit(EXIT_SUCCESS);
    });
    Endpoint endpoint;
    const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
    Receive(endpoint, kSmall).wait();
    child.wait();
    const Receive directed(endpoint, kSmall, {.from = peer});
    const StderrCapture hides_the_warning;
    child.kill();
    directed.wait(FI_ECONNRESET);
  });
}

Test(descriptors, closed_standard_streams_stay_closed) {
  on_each_link_apart([] {
    const Domain loads_the_plugin;
    const int log = dup(STDERR_FILENO);
    if (log < 0) fail("dup failed");
    for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(number);
    Pair pair({.wait_object = FI_WAIT_FD});
    pair.transfer(kLarge, kLarge);
    const bool was_taken = is_any_standard_stream_open();
    const pid_t child = fork();
    if (child == 0) _exit(is_any_standard_stream_open() ? EXIT_FAILURE : EXIT_SUCCESS);
    for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(log, number);
    check(!was_taken, "a descriptor has the number of a standard stream");
    int status = 0;
    check(waitpid(child, &status, 0) == child && status == 0, "in a child, a descriptor has such a number");
    pair.transfer(kLarge, kLarge);
  });
}
