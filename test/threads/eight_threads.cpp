// Eight threads share one endpoint with automatic progress, on each link. Meant to run under ThreadSanitizer.
//
// Each thread sends to itself at a second endpoint, and reads, writes and adds in that one's memory. Any
// thread may take any other's completion from the queues.
//
// Shorter runs follow: control calls beside transfers under FI_THREAD_DOMAIN, a flag that a peer raises, and
// workers that come and go on one queue and one counter.
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t kThreads = 8;
constexpr size_t kRounds = 40;
constexpr size_t kSizes[] = {8, 1000, 70'001};  // The last is a rendezvous on every link.
constexpr size_t kSlot = 70'008;
constexpr size_t kSumOffset = kThreads * kSlot;
constexpr uint64_t kKey = 1;
constexpr unsigned kTimeLimitSeconds = 180;

using Bytes = std::vector<unsigned char>;

void check(bool holds, const char* what) {
  if (holds) return;
  std::printf("eight-threads: %s, on %s\n", what, std::getenv("FI_TETHER_LINKS"));
  std::fflush(stdout);
  _exit(EXIT_FAILURE);
}

void check_ok(ssize_t result, const char* call) {
  if (result != 0)
    check(false, (call + (": " + std::string(fi_strerror(static_cast<int>(-result))))).c_str());
}

struct Operation {
  fi_context2 context{};
  std::atomic<bool> done =
      false;  // Set by whichever thread reads the entry, and read by the one that posted.
};

struct Side {
  explicit Side(fi_threading threading = FI_THREAD_SAFE, fi_progress progress = FI_PROGRESS_AUTO) {
    fi_info* const hints = fi_allocinfo();
    hints->caps = FI_TAGGED | FI_RMA | FI_ATOMIC;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->prov_name = strdup("tether");
    hints->domain_attr->threading = threading;
    hints->domain_attr->data_progress = progress;
    check_ok(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints, &info), "fi_getinfo");
    fi_freeinfo(hints);
    check_ok(fi_fabric(info->fabric_attr, &fabric, nullptr), "fi_fabric");
    check_ok(fi_domain(fabric, info, &domain, nullptr), "fi_domain");
    fi_av_attr av_attributes{};
    check_ok(fi_av_open(domain, &av_attributes, &av, nullptr), "fi_av_open");
    fi_cq_attr cq_attributes{};
    cq_attributes.format = FI_CQ_FORMAT_CONTEXT;
    cq_attributes.wait_obj = FI_WAIT_UNSPEC;
    check_ok(fi_cq_open(domain, &cq_attributes, &cq, nullptr), "fi_cq_open");
    fi_cntr_attr counter_attributes{};
    counter_attributes.wait_obj = FI_WAIT_UNSPEC;
    check_ok(fi_cntr_open(domain, &counter_attributes, &writes, nullptr), "fi_cntr_open");
    check_ok(fi_endpoint(domain, info, &ep, nullptr), "fi_endpoint");
    check_ok(fi_ep_bind(ep, &av->fid, 0), "binding the AV");
    check_ok(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
    check_ok(fi_ep_bind(ep, &writes->fid, FI_WRITE), "binding the counter");
    check_ok(fi_enable(ep), "fi_enable");
  }

  ~Side() {
    for (fid* object : {&ep->fid, &writes->fid, &cq->fid, &av->fid, &domain->fid, &fabric->fid})
      check_ok(fi_close(object), "fi_close");
    fi_freeinfo(info);
  }

  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;

  fi_addr_t insert(const Side& other) const {
    alignas(8) char name[64];
    size_t length = sizeof name;
    check_ok(fi_getname(&other.ep->fid, name, &length), "fi_getname");
    fi_addr_t entry = FI_ADDR_NOTAVAIL;
    check(fi_av_insert(av, name, 1, &entry, 0, nullptr) == 1, "fi_av_insert failed");
    return entry;
  }

  fid_mr* expose(void* memory, size_t length, uint64_t key) const {
    fid_mr* region = nullptr;
    check_ok(fi_mr_reg(domain, memory, length, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &region, nullptr),
             "fi_mr_reg");
    return region;
  }

  // The timeout is short because another thread may take this one's entry.
  void wait(const Operation& operation) const {
    while (!operation.done) {
      fi_cq_entry entry{};
      const ssize_t result = fi_cq_sread(cq, &entry, 1, nullptr, 1);
      if (result == -FI_EAGAIN) continue;
      check(result == 1, "an operation failed");
      check(!static_cast<Operation*>(entry.op_context)->done.exchange(true), "an operation completed twice");
    }
  }

  // Posts until there is room, which automatic progress must make, and waits for the completion.
  void perform(const char* name, auto call) const {
    Operation operation;
    ssize_t result = 0;
    while ((result = call(&operation)) == -FI_EAGAIN) std::this_thread::yield();
    check_ok(result, name);
    wait(operation);
  }

  fi_info* info = nullptr;
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_av* av = nullptr;
  fid_cq* cq = nullptr;
  fid_cntr* writes = nullptr;
  fid_ep* ep = nullptr;
};

struct Run {
  Side near;
  Side far;
  fi_addr_t to = FI_ADDR_NOTAVAIL;
  std::atomic<uint64_t> writes_posted = 0;
  std::array<uint64_t, kThreads * kRounds> fetched{};
};

void do_round(Run& run, size_t thread, size_t round) {
  const size_t size = kSizes[(thread + round) % std::size(kSizes)];
  Bytes sent(size);
  for (size_t i = 0; i < size; ++i) sent[i] = static_cast<unsigned char>(i % 251 + thread * 31 + round);
  fid_ep* const ep = run.near.ep;

  Bytes received(size);
  Operation receive;
  check_ok(fi_trecv(run.far.ep, received.data(), size, nullptr, FI_ADDR_UNSPEC, thread, 0, &receive),
           "fi_trecv");
  run.near.perform("fi_tsend", [&](void* context) {
    return fi_tsend(ep, sent.data(), size, nullptr, run.to, thread, context);
  });
  run.far.wait(receive);
  check(received == sent, "a message is wrong");

  const uint64_t threshold = ++run.writes_posted;
  run.near.perform("fi_write", [&](void* context) {
    return fi_write(ep, sent.data(), size, nullptr, run.to, thread * kSlot, kKey, context);
  });
  check_ok(fi_cntr_wait(run.near.writes, threshold, -1), "fi_cntr_wait");
  Bytes read(size);
  run.near.perform("fi_read", [&](void* context) {
    return fi_read(ep, read.data(), size, nullptr, run.to, thread * kSlot, kKey, context);
  });
  check(read == sent, "what was written is not what was read");

  const uint64_t one = 1;
  run.near.perform("fi_fetch_atomic", [&](void* context) {
    return fi_fetch_atomic(ep, &one, 1, nullptr, &run.fetched[thread * kRounds + round], nullptr, run.to,
                           kSumOffset, kKey, FI_UINT64, FI_SUM, context);
  });
}

void run_threads() {
  Bytes memory(kSumOffset + sizeof(uint64_t));
  Run run;
  fid_mr* const region = run.far.expose(memory.data(), memory.size(), kKey);
  run.to = run.near.insert(run.far);

  std::array<std::thread, kThreads> threads;
  for (size_t thread = 0; thread < kThreads; ++thread) {
    threads[thread] = std::thread([&run, thread] {
      for (size_t round = 0; round < kRounds; ++round) do_round(run, thread, round);
    });
  }
  for (std::thread& thread : threads) thread.join();

  check(fi_cntr_read(run.near.writes) == kThreads * kRounds, "the count of writes is wrong");
  std::ranges::sort(run.fetched);
  for (size_t i = 0; i < run.fetched.size(); ++i) check(run.fetched[i] == i, "a fetched value is wrong");
  check_ok(fi_close(&region->fid), "closing the region");
}

// One thread writes to its own region without a pause, so the others keep taking the domain away from it.
void run_control_calls() {
  const Side side(FI_THREAD_DOMAIN, FI_PROGRESS_MANUAL);
  uint64_t word = 0;
  fid_mr* const region = side.expose(&word, sizeof word, kKey);
  const fi_addr_t self = side.insert(side);
  std::array<std::thread, 2> threads;
  std::atomic<size_t> running = threads.size();  // Relaxed, so that it hides no race.
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::thread([&, thread] {
      for (size_t round = 0; round < kRounds; ++round) {
        usleep(10'000);
        fi_addr_t entry = side.insert(side);
        check_ok(fi_close(&side.expose(&entry, sizeof entry, kKey + 1 + thread)->fid), "closing a region");
        check_ok(fi_av_remove(side.av, &entry, 1, 0), "fi_av_remove");
      }
      running.fetch_sub(1, std::memory_order_relaxed);
    });
  }
  for (uint64_t value = 1; running.load(std::memory_order_relaxed) > 0; ++value) {
    side.perform("fi_write", [&](void* context) {
      return fi_write(side.ep, &value, sizeof value, nullptr, self, 0, kKey, context);
    });
    check(word == value, "a write is lost");
  }
  for (std::thread& thread : threads) thread.join();
  check_ok(fi_close(&region->fid), "closing the region");
}

// Only the order of the target's atomics tells the reader that the data before the flag is there.
void run_flag(fi_op raising) {
  struct {
    uint64_t data = 0;
    std::atomic<uint64_t> flag = 0;
  } memory;
  const Side near;
  const Side far;
  fid_mr* const region = far.expose(&memory, sizeof memory, kKey);
  const fi_addr_t to = near.insert(far);
  std::thread reader([&] {
    // Acquire: it pairs with the atomic operation in the target's progress thread.
    while (memory.flag.load(std::memory_order_acquire) == 0) usleep(100);
    check(memory.data == 1, "the flag came before its data");
  });
  const uint64_t one = 1;
  check_ok(fi_inject_atomic(near.ep, &one, 1, to, 0, kKey, FI_UINT64, FI_ATOMIC_WRITE), "fi_inject_atomic");
  near.perform("fi_atomic", [&](void* context) {
    return fi_atomic(near.ep, &one, 1, nullptr, to, sizeof memory.data, kKey, FI_UINT64, raising, context);
  });
  reader.join();
  check_ok(fi_close(&region->fid), "closing the region");
}

// An endpoint with a receive queue of its own, and so with a worker of its own, writes to a new region. All
// else is `side`'s.
void write_from_new_worker(const Side& side, uint64_t key) {
  fid_cq* receives = nullptr;
  fi_cq_attr attributes{};
  check_ok(fi_cq_open(side.domain, &attributes, &receives, nullptr), "fi_cq_open");
  fid_ep* ep = nullptr;
  check_ok(fi_endpoint(side.domain, side.info, &ep, nullptr), "fi_endpoint");
  check_ok(fi_ep_bind(ep, &side.av->fid, 0), "binding the AV");
  check_ok(fi_ep_bind(ep, &receives->fid, FI_RECV), "binding its own CQ");
  check_ok(fi_ep_bind(ep, &side.cq->fid, FI_TRANSMIT), "binding the shared CQ");
  check_ok(fi_ep_bind(ep, &side.writes->fid, FI_WRITE), "binding the counter");
  check_ok(fi_enable(ep), "fi_enable");
  fi_addr_t to = side.insert(side);
  for (const size_t size : kSizes) {
    const Bytes sent(size, static_cast<unsigned char>(key));
    Bytes written(size);
    fid_mr* const region = side.expose(written.data(), size, key);
    side.perform("fi_write", [&](void* context) {
      return fi_write(ep, sent.data(), size, nullptr, to, 0, key, context);
    });
    check_ok(fi_close(&region->fid), "closing a region");
    check(written == sent, "a write is lost");
  }
  check_ok(fi_av_remove(side.av, &to, 1, 0), "fi_av_remove");
  for (fid* object : {&ep->fid, &receives->fid}) check_ok(fi_close(object), "fi_close");
}

void run_workers(fi_progress progress) {
  constexpr size_t kWriters = 3;
  constexpr size_t kLives = 10;
  const Side side(FI_THREAD_SAFE, progress);
  std::array<std::jthread, kWriters> threads;
  for (size_t thread = 0; thread < kWriters; ++thread) {
    threads[thread] = std::jthread([&side, thread] {
      for (size_t life = 0; life < kLives; ++life) write_from_new_worker(side, kKey + thread);
    });
  }
  check_ok(fi_cntr_wait(side.writes, kWriters * kLives * std::size(kSizes), -1), "fi_cntr_wait");
}

}  // namespace

int main() {
  alarm(kTimeLimitSeconds);
  setenv("FI_PROVIDER", "tether", 1);
  setenv("FI_TETHER_IFACE", "lo", 1);
  setenv("FI_TETHER_STATS", "1", 1);
  for (const char* link : {"shm", "tcp"}) {
    setenv("FI_TETHER_LINKS", link, 1);  // With no other link allowed, the data can only take this one.
    run_threads();
    for (const fi_op raising : {FI_SUM, FI_ATOMIC_WRITE}) run_flag(raising);
    run_control_calls();
    for (const fi_progress progress : {FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO}) run_workers(progress);
  }
  return EXIT_SUCCESS;
}
