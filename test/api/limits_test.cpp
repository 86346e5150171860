// One step past the limits of the manual, and past those of the process.
#include <rdma/fi_atomic.h>
#include <sys/resource.h>

#include <cstring>
#include <deque>

#include "harness/connection.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(limits);

namespace {

// While it lives, the process can have no further descriptor.
class NoDescriptors {
 public:
  static constexpr int kError = FI_EMFILE;
  static constexpr char kLimit[] = "ulimit -n";

  NoDescriptors() {
    for (int copy = 0; (copy = dup(STDERR_FILENO)) >= 0;) hoard_.push_back(copy);
  }

  ~NoDescriptors() {
    for (const int copy : hoard_) close(copy);
    limit_descriptors(usual_);
  }

 private:
  size_t usual_ = limit_descriptors(256);
  std::vector<int> hoard_;
};

// While it lives, the process can neither map nor allocate.
class NoMemory {
 public:
  static constexpr int kError = FI_ENOMEM;
  static constexpr char kLimit[] = "ulimit -v";

  NoMemory() {
    grow_stack();
    check_ok(getrlimit(RLIMIT_AS, &usual_), "getrlimit");
    const rlimit none{0, usual_.rlim_max};
    check_ok(setrlimit(RLIMIT_AS, &none), "setrlimit");
    // The C library keeps freed blocks apart by size, so each size is used up in turn.
    for (size_t size = 2 * kKiB; size >= sizeof(void*); size -= sizeof(void*)) {
      while (void* const block = std::malloc(size))
        *static_cast<void**>(block) = std::exchange(hoard_, block);
    }
  }

  ~NoMemory() {
    setrlimit(RLIMIT_AS, &usual_);
    while (hoard_ != nullptr) std::free(std::exchange(hoard_, *static_cast<void**>(hoard_)));
  }

 private:
  [[gnu::noinline]] static void grow_stack() {
    char room[512 * kKiB];
    explicit_bzero(room, sizeof room);
  }

  rlimit usual_{};
  void* hoard_ = nullptr;
};

// A check that fails during a shortage cannot even allocate its message.
template <void (*body)(const Channel&)>
void run_frugally(const Channel& parent) {
  try {
    body(parent);
  } catch (const std::bad_alloc&) {
    fail("a check failed while there was no memory");
  }
}

// Sends a message and takes one, without allocating.
void trade_frugally(Endpoint& endpoint, fi_addr_t peer) {
  char sent[] = "still here";
  char received[sizeof sent] = "";
  const iovec from{sent, sizeof sent};
  const iovec into{received, sizeof received};
  Operation send;
  Operation receive;
  check_ok(try_receive(endpoint.ep(), {&into, 1}, {}, &receive), "posting a receive");
  check_ok(try_send(endpoint.ep(), peer, {&from, 1}, {}, &send), "posting a send");
  send.wait();
  receive.wait();
  check(std::strcmp(sent, received) == 0, "the echo differs");
}

void echo_once(Endpoint& endpoint, fi_addr_t peer) {
  const Receive receive(endpoint, kSmall);
  doze_until([&] { return receive.done.load(); }, "a message to echo");
  const iovec echo{receive.buffer().data(), receive.wait().len};
  Operation send;
  check_ok(try_send(endpoint.ep(), peer, {&echo, 1}, {}, &send), "posting the echo");
  send.wait();
}

template <class Shortage>
void suffer_a_shortage(const Channel& parent) {
  Endpoint endpoint;
  const fi_addr_t connected = endpoint.peer(parent.exchange(endpoint));
  const fi_addr_t callee = endpoint.peer(parent.receive_address());
  trade_frugally(endpoint, connected);
  Operation dial;
  dial.description.reserve(kKiB);
  StderrCapture capture;
  {
    const Shortage shortage;
    parent.notify();
    const ssize_t result = try_send(endpoint.ep(), callee, {}, {}, &dial);
    if (result == 0) doze_until([&] { return dial.done.load(); }, "the dial to fail");
    check_eq(result == 0 ? -dial.entry.err : result, -Shortage::kError, "the dial's error");
    trade_frugally(endpoint, connected);
    parent.wait();
  }
  check_contains(capture.finish(), Shortage::kLimit);
  parent.notify();
  Send(endpoint, callee, kLarge, {.seed = 1}).finish();
  Receive(endpoint, kLarge).expect(kLarge, {.seed = 2});
}

// The child dials and is dialled in vain, keeps its one peer, and reaches the others afterwards.
template <class Shortage>
void watch_a_shortage() {
  Child child(run_frugally<suffer_a_shortage<Shortage>>);
  Endpoint connected;
  Endpoint callee;
  Endpoint caller;
  const Address address = child.exchange(connected);
  child.send_address(callee);
  echo_once(connected, connected.peer(address));
  child.wait();
  StderrCapture capture;
  const Send refused(caller, caller.peer(address), kSmall);
  doze_until([&] { return refused.done.load(); }, "the dial to fail");
  const std::string log = capture.finish();
  refused.wait(Shortage::kError);
  check_contains(log, Shortage::kLimit);
  echo_once(connected, connected.peer(address));
  child.notify();
  child.wait();
  Receive(callee, kLarge).expect(kLarge, {.seed = 1});
  Send(caller, caller.peer(address), kLarge, {.seed = 2}).finish();
  child.join();
}

void run_out_while_receiving(const Channel& parent) {
  Endpoint endpoint;
  const fi_addr_t bystander = endpoint.peer(parent.exchange(endpoint));
  const fi_addr_t sender = endpoint.peer(parent.receive_address());
  for (const fi_addr_t peer : {bystander, sender}) trade_frugally(endpoint, peer);
  Receive directed(endpoint, kSmall, {.tag = 2, .from = sender});
  directed.description.reserve(kKiB);
  StderrCapture capture;
  {
    const NoMemory shortage;
    parent.notify();
    directed.wait(FI_ENOMEM);
    trade_frugally(endpoint, bystander);
  }
  check_contains(capture.finish(), NoMemory::kLimit);
}

}  // namespace

Test(limits, running_out_of_descriptors_fails_new_peers_by_name_and_spares_the_others) {
  const Variable handshake("FI_TETHER_HANDSHAKE", "tcp");  // A call by datagram takes no descriptor.
  on_each_link_apart(watch_a_shortage<NoDescriptors>);
}

Test(limits, running_out_of_memory_fails_new_or_hungry_peers_by_name_and_spares_the_others) {
  if (!kMemoryIsMeasurable) cr_skip_test("ASan ends a process that runs out of address space");
  on_each_link_apart(watch_a_shortage<NoMemory>);
  on_each_link([] {
    Child child(run_frugally<run_out_while_receiving>);
    Endpoint bystander;
    Endpoint sender;
    const Address address = child.exchange(bystander);
    child.send_address(sender);
    for (Endpoint* endpoint : {&bystander, &sender}) echo_once(*endpoint, endpoint->peer(address));
    child.wait();
    const StderrCapture hides_the_warning;
    std::deque<Send> unexpected;
    for (int i = 0; i < 500; ++i)
      unexpected.emplace_back(sender, sender.peer(address), 4 * kKiB, Envelope{.tag = 1});
    echo_once(bystander, bystander.peer(address));
    child.join();
    sender.close();
  });
}

Test(limits, a_remote_access_that_is_too_long_or_in_too_many_parts_is_refused) {
  on_each_link([] {
    Pair pair({.caps = kAccessCaps});
    fid_ep* const ep = pair.sender.ep();
    const fi_addr_t to = pair.sender.peer(pair.receiver);
    const Region region(pair.receiver, 8 * kKiB);
    const Buffer local(8 * kKiB);
    const std::vector<iovec> bytes(9, {local.data(), 1});
    const std::vector<fi_rma_iov> ranges(9, region.range(0, 1));
    const iovec joined{local.data(), 9};
    const fi_rma_iov joined_range = region.range(0, 9);
    // An entry for any of these would have no context, which fails the test.
    for (const fi_msg_rma& message : {fi_msg_rma{bytes.data(), nullptr, 9, to, &joined_range, 1, nullptr, 0},
                                      fi_msg_rma{&joined, nullptr, 1, to, ranges.data(), 9, nullptr, 0}}) {
      check_eq(fi_writemsg(ep, &message, 0), -FI_EINVAL, "a write in nine parts");
      check_eq(fi_readmsg(ep, &message, 0), -FI_EINVAL, "a read in nine parts");
    }
    const std::vector<fi_ioc> operands(9, {local.data(), 1});
    check_eq(fi_atomicv(ep, operands.data(), nullptr, 9, to, 0, region.key, FI_UINT8, FI_SUM, nullptr),
             -FI_EINVAL, "an atomic in nine parts");
    check_eq(fi_atomic(ep, local.data(), 4097, nullptr, to, 0, region.key, FI_UINT8, FI_SUM, nullptr),
             -FI_EMSGSIZE, "an atomic on 4097 bytes");
    check_eq(fi_inject_write(ep, local.data(), 4097, to, 0, region.key), -FI_EMSGSIZE,
             "an inject of 4097 bytes");
    check_eq(fi_write(ep, local.data(), (size_t{1} << 62) + 1, nullptr, to, 0, region.key, nullptr),
             -FI_EMSGSIZE, "a write beyond 2^62 bytes");
    fid_mr* mr = nullptr;
    check_eq(fi_mr_regv(pair.sender.domain(), bytes.data(), 2, kRemoteAccess, 0, 1, 0, &mr, nullptr),
             -FI_EINVAL, "a region in two parts");
    pair.flush();
    region.buffer.check_blank();
  });
}

Test(limits, the_1025th_unanswered_request_waits_for_room) {
  use_manual_progress();
  on_each_link([] {
    Pair pair({.caps = kAccessCaps});
    Region region(pair.receiver, 8);
    region.buffer.fill(1);
    pair.flush();
    pair.receiver.pause();
    std::deque<Access> reads;
    const auto read = [&] {
      reads.emplace_back(pair.sender, pair.receiver, 8, std::vector{region.all()},
                         Envelope{.kind = FI_READ, .seed = 1});
    };
    while (reads.size() < 1024) read();
    progress_for();
    char byte = 0;
    check_eq(
        fi_read(pair.sender.ep(), &byte, 1, nullptr, pair.sender.peer(pair.receiver), 0, region.key, nullptr),
        -FI_EAGAIN, "one more read");
    pair.receiver.resume();
    read();
    for (const Access& access : reads) access.finish();
  });
}

Test(limits, no_more_is_sent_than_can_be_replayed) {
  use_manual_progress();
  const Variable replay("FI_TETHER_REPLAY_BYTES", "16k");
  on_each_network_link([] {
    Pair pair;
    pair.flush();
    pair.receiver.pause();
    std::deque<Send> sends;
    for (size_t i = 0; i < 100; ++i) sends.emplace_back(pair.sender, pair.receiver, kKiB, Envelope{.tag = i});
    progress_until([&] { return sends[7].done.load(); }, "the first sends");
    progress_for();
    check(!sends[17].done, "a send completed that there is no room to keep a copy of");
    pair.receiver.resume();
    for (Send& send : sends) Receive(pair.receiver, kKiB, {.ignore = kAnyTag}).expect(send);
  });
}

Test(limits, an_answer_to_a_connection_with_257_bytes_of_data_is_refused) {
  on_each_link([] {
    Side server;
    Side client;
    const std::string data(kMostData + 1, 'x');
    client.connect(server.listen());
    const Event request = server.expect(client, FI_CONNREQ);
    check_eq(fi_reject(server.listener.get(), request.info->handle, data.data(), data.size()), -FI_EINVAL,
             "fi_reject");
    check_eq(fi_accept(server.open(request.info.get()), data.data(), data.size()), -FI_EINVAL, "fi_accept");
    check_ok(fi_accept(server.ep.get(), nullptr, 0), "fi_accept");
    server.expect(client, FI_CONNECTED);
    client.expect(server, FI_CONNECTED);
    pass_message(client, server, kSmall);
  });
}
