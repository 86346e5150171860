// Cross-memory attach among processes that stop, exec, die or hide their memory.
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cinttypes>
#include <csignal>
#include <deque>
#include <latch>
#include <thread>

#include "harness/filter.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(attach);

namespace {

constexpr size_t kExecBytes = 32 * kKiB;
// It lies in the stack of any program that is started without address randomisation.
unsigned char* exec_buffer = nullptr;

unsigned char* find_top_of_fixed_stack() {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(popen("setarch -R grep -F '[stack]' /proc/self/maps", "r"),
                                                   pclose);
  uintptr_t top = 0;
  if (maps == nullptr || std::fscanf(maps.get(), "%*x-%" SCNxPTR, &top) != 1) return nullptr;
  return reinterpret_cast<unsigned char*>(top);
}

void send_twice_and_exec(const Channel& parent) {
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
  const iovec message{exec_buffer, kExecBytes};
  write_pattern({exec_buffer, kExecBytes}, 1);
  Operation sends[2];
  for (Operation& send : sends) check_ok(try_send(endpoint.ep(), peer, {&message, 1}, {}, &send), "sending");
  Send(endpoint, peer, 0, {.tag = 1}).finish();
  sends[0].wait();
  personality(ADDR_NO_RANDOMIZE);
  execlp("sleep", "sleep", "60", nullptr);
  fail("cannot run sleep");
}

// Whether the process has other bytes at the buffer's address by now.
bool has_replaced_buffer(pid_t sender) {
  unsigned char byte = 1;
  const iovec into{&byte, 1};
  const iovec from{exec_buffer, 1};
  unsigned char sent = 0;
  write_pattern({&sent, 1}, 1);
  return process_vm_readv(sender, &into, 1, &from, 1, 0) == 1 && byte != sent;
}

constexpr int kStreamed = 20;

// Each read of this process waits a little, so that a sender that would take part in it has the time to.
void delay_cross_memory_reads() {
  if (seccomp_api_get() < 6) skip("this kernel's seccomp cannot hold a system call back");
  Filter filter;
  filter.add(SCMP_ACT_NOTIFY, SCMP_SYS(process_vm_readv));
  const int listener = filter.load_with_listener();
  if (listener < 0) skip("this process may not have a seccomp listener");
  static std::latch started(1);  // A fork must not catch the thread in the allocator.
  std::thread([listener] {
    started.count_down();
    for (;;) {
      seccomp_notif call{};
      if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
      usleep(5000);
      seccomp_notif_resp answer{call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
      ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
  }).detach();
  started.wait();
}

// Stops when the stream is over, with one send unfinished, or as soon as it writes into another process.
void stream_and_stop(const Channel& parent) {
  std::signal(SIGSYS, [](int) { raise(SIGSTOP); });
  filter_call(SCMP_SYS(process_vm_writev), SCMP_ACT_TRAP);
  Endpoint endpoint({.caps = kAccessCaps});
  const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
  const Buffer message(kMiB);
  for (int i = 0;; ++i) {
    Operation operation;
    post([&] {
      return fi_write(endpoint.ep(), message.data(), kMiB, nullptr, peer, 0, kRegionKey, &operation);
    });
    if (i == kStreamed) raise(SIGSTOP);
    progress_until([&] { return operation.done.load(); }, "a write");
    if (operation.entry.err != 0) _exit(EXIT_SUCCESS);
  }
}

bool has_stopped(const Child& child) {
  int status = 0;
  if (waitpid(child.pid(), &status, WUNTRACED | WNOHANG) == 0) return false;
  check(WIFSTOPPED(status), "the child ended before it stopped");
  return true;
}

// Memory that the process can use, but that the kernel will not pin.
class SecretMemory {
 public:
  static constexpr size_t kSize = 100'000;

  SecretMemory() {
    const int file = static_cast<int>(syscall(SYS_memfd_secret, 0));
    if (file < 0) return;
    if (ftruncate(file, kSize) == 0)
      memory_ = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
  }
  SecretMemory(const SecretMemory&) = delete;
  SecretMemory& operator=(const SecretMemory&) = delete;
  ~SecretMemory() {
    if (exists()) munmap(memory_, kSize);
  }

  [[nodiscard]] bool exists() const { return memory_ != MAP_FAILED; }
  [[nodiscard]] std::span<unsigned char> bytes() const {
    return {static_cast<unsigned char*>(memory_), kSize};
  }

 private:
  void* memory_ = MAP_FAILED;
};

}  // namespace

Test(attach, a_sender_that_calls_exec_is_dead_and_its_successors_bytes_are_no_message) {
  use_manual_progress();
  skip_unless_tested(kShm);
  unsigned char* const top = find_top_of_fixed_stack();
  if (top == nullptr) cr_skip_test("address randomisation cannot be turned off (setarch -R)");
  exec_buffer = top - 2 * kExecBytes;
  if (mmap(exec_buffer, kExecBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
           -1, 0) != exec_buffer)
    cr_skip_test("this process has its own stack where the buffer must lie");
  run_in({kShm, "get"}, [] {
    const Domain loads_the_plugin;
    // The second read must come before the receiver has noticed the hang-up, which is a race.
    for (int round = 0; round < unless_slowed(30, 5); ++round) {
      Child child(send_twice_and_exec);
      Endpoint endpoint;
      endpoint.peer(child.exchange(endpoint));
      Receive(endpoint, 0, {.tag = 1}).wait();
      for (int i = 0; i < 5000; ++i) endpoint.poll();  // After these it seldom looks at its sockets.
      Receive(endpoint, kExecBytes).expect(kExecBytes, {.seed = 1});
      endpoint.pause();
      progress_until([&] { return has_replaced_buffer(child.pid()); }, "the exec");
      endpoint.resume();
      const StderrCapture hides_the_warning;
      Receive(endpoint, kExecBytes).wait(FI_ECONNRESET);
    }
  });
}

Test(attach, a_long_message_from_a_sender_that_has_died_fails_as_a_death) {
  on_each_reading_link("get", [] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
      const Send unfinished(endpoint, peer, kLarge);
      Send(endpoint, peer, 0, {.tag = 1}).finish();
      parent.wait();
    });
    Endpoint endpoint;
    endpoint.peer(child.exchange(endpoint));
    Receive(endpoint, 0, {.tag = 1}).wait();
    const StderrCapture hides_the_warning;
    child.kill();
    Receive(endpoint, kLarge).wait(FI_ECONNRESET);
  });
}

// A receiver's process id can be a stranger's by the time of any write, so there must be none.
Test(attach, a_sender_never_writes_into_another_process) {
  use_manual_progress();
  skip_unless_tested(kShm);
  delay_cross_memory_reads();
  run_in({kShm}, [] {
    Child child([](const Channel& parent) {
      std::signal(SIGSYS, [](int) { fail("the sender called process_vm_writev"); });
      filter_call(SCMP_SYS(process_vm_writev), SCMP_ACT_TRAP);
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
      const Buffer message(kMiB);
      for (int i = 0; i < kStreamed; ++i) {
        Operation send;
        check_ok(try_send(endpoint.ep(), peer, message.iov(), {}, &send), "sending");
        if (i == 1) {  // It is late once, so that the receiver reads.
          endpoint.pause();
          parent.wait();
          endpoint.resume();
        }
        send.wait();
      }
    });
    Endpoint endpoint;
    endpoint.peer(child.exchange(endpoint));
    const Buffer target(kMiB);
    for (int i = 0; i < kStreamed; ++i) {
      Operation receive;
      check_ok(try_receive(endpoint.ep(), target.iov(), {}, &receive), "posting a receive");
      receive.wait();
      if (i == 1) child.notify();
    }
    child.join();
    check(endpoint.close().reads > 0, "no one-sided read ran");
  });
}

Test(attach, closing_does_not_wait_for_a_stopped_peer_and_nothing_lands_afterwards) {
  if (is_tested(kShm)) delay_cross_memory_reads();
  on_each_link([] {
    for (const bool closes_endpoint : {true, false}) {
      const Case name(closes_endpoint ? "closing the endpoint" : "closing the region");
      Child child(stream_and_stop);
      Endpoint endpoint({.caps = kAccessCaps});
      Region region(endpoint, kMiB);
      endpoint.peer(child.exchange(endpoint));
      progress_until([&] { return has_stopped(child); }, "the writer to stop");
      endpoint.poll();
      std::signal(SIGALRM, [](int) { fail("fi_close waits for a peer that is stopped"); });
      alarm(20);
      if (closes_endpoint) {
        endpoint.close();
      } else {
        region.mr.reset();
      }
      alarm(0);
      write_pattern({region.bytes(), kMiB}, 1);
      child.carry_on();
      child.join();
      check_pattern({region.bytes(), kMiB}, 1);
    }
  });
}

Test(attach, memory_that_the_kernel_will_not_pin_is_copied) {
  if (!SecretMemory().exists()) cr_skip_test("this kernel gives no memory by memfd_secret");
  in_each_bulk_mode([] {
    constexpr size_t kSize = SecretMemory::kSize;
    const SecretMemory secret;
    const iovec hidden{secret.bytes().data(), kSize};
    Pair pair({.caps = kAccessCaps});
    const fi_addr_t receiver = pair.sender.peer(pair.receiver);
    // The ways of moving a long message take turns.
    for (uint64_t seed = 1; seed <= 20; seed += 2) {
      write_pattern(secret.bytes(), seed);
      Operation send;
      check_ok(try_send(pair.sender.ep(), receiver, {&hidden, 1}, {}, &send), "sending");
      Receive(pair.receiver, kSize).expect(kSize, {.seed = seed});
      send.wait();

      Operation receive;
      check_ok(try_receive(pair.receiver.ep(), {&hidden, 1}, {}, &receive), "posting a receive");
      Send(pair.sender, receiver, kSize, {.seed = seed + 1}).finish();
      check_pattern(secret.bytes().first(receive.wait().len), seed + 1);
    }
    check_eq(pair.receiver.close().retransmits, 0, "retransmits");
  });
}

Test(attach, a_read_of_a_region_that_closes_under_it_is_refused_however_late_the_target_says_so) {
  use_manual_progress();
  on_each_reading_link("get", [] {
    Pair pair({.caps = kAccessCaps});
    Region region(pair.receiver, kMiB);
    pair.flush();
    const Access read(pair.sender, pair.receiver, kMiB, {region.all()}, {.kind = FI_READ});
    pair.sender.pause();
    progress_for();
    // These fill the link, so that word of the closing has to wait behind them.
    std::deque<Send> ahead;
    for (int i = 0; i < 300; ++i) ahead.emplace_back(pair.receiver, pair.sender, 8);
    region.mr.reset();
    pair.receiver.pause();
    pair.sender.resume();
    progress_for();
    pair.receiver.resume();
    read.wait(FI_EKEYREJECTED);
    for (Send& send : ahead) Receive(pair.sender, 8).expect(send);
  });
}
