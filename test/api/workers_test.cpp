// Endpoints that share a worker through their completion queue, and queues and counters that several workers
// share.
#include <malloc.h>
#include <poll.h>
#include <rdma/fi_tagged.h>

#include <deque>
#include <fstream>
#include <ranges>
#include <thread>

#include "harness/connection.hpp"
#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(workers);

namespace {

// Connections between two sides, each of which has one queue for all of them.
struct ManyConnections {
  using Ends = std::pair<Owned<fid_ep>, Owned<fid_ep>>;

  ~ManyConnections() {
    while (!all.empty()) close_newest();
  }

  void add() {
    establish(client, server, address);
    all.emplace_back(std::move(client.ep), std::move(server.ep));
  }

  void pass_both_ways(Ends& ends, size_t size) {
    swap_with(ends);
    pass_message(client, server, size);
    pass_message(server, client, size);
    swap_with(ends);
  }

  void close_newest() {
    swap_with(all.back());
    all.pop_back();
    client.close();
    server.expect(client, FI_SHUTDOWN);
    server.close();
  }

  void swap_with(Ends& ends) {
    std::swap(client.ep, ends.first);
    std::swap(server.ep, ends.second);
  }

  Side client;
  Side server;
  Address address = server.listen();
  std::deque<Ends> all;
};

int64_t mapped_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * getpagesize();
}

// A page that both ends map counts once. The pools of long frames are left out, since they are the workers'.
int64_t resident_bytes_outside_pools() {
  std::ifstream mappings("/proc/self/smaps");
  int64_t kibibytes = 0;
  bool counts = false;
  for (std::string line; std::getline(mappings, line);) {
    // The share of a library's pages changes as other processes come and go.
    if (line.find('-') < line.find(':'))
      counts = line.find('/') == line.find("/memfd:") && line.find("tether-home") == std::string::npos;
    if (line.starts_with("Pss:") && counts) kibibytes += std::stol(line.substr(4));
  }
  return kibibytes << 10;
}

// An endpoint with a receive queue of its own, and so with a worker of its own, that sends to itself.
struct Context {
  Context(const Domain& domain, fid_av* av, fid_cq* sends)
      : receives(domain.open_cq()), ep(domain.open_endpoint()) {
    check_ok(fi_ep_bind(ep.get(), &av->fid, 0), "binding the AV");
    check_ok(fi_ep_bind(ep.get(), &sends->fid, FI_TRANSMIT), "binding the shared CQ");
    check_ok(fi_ep_bind(ep.get(), &receives->fid, FI_RECV), "binding its own CQ");
    check_ok(fi_enable(ep.get()), "fi_enable");
    check_eq(fi_av_insert(av, name_of(ep.get()).bytes, 1, &self, 0, nullptr), 1, "fi_av_insert");
  }

  ~Context() {
    StderrCapture capture;
    ep.reset();
    record_statistics(capture.finish());
  }

  // It reads only its own queue. The send's entry has this object as its context.
  void send_to_self() {
    check_ok(try_receive(ep.get(), bytes.iov(), {}, &bytes), "posting a receive");
    check_ok(try_send(ep.get(), self, {}, {}, this), "posting a send");
    check_ok(next_entry(receives.get()).err, "the receive");
  }

  Owned<fid_cq> receives;
  Owned<fid_ep> ep;
  fi_addr_t self = FI_ADDR_NOTAVAIL;
  Buffer bytes{kSmall};
};

struct SharedQueue {
  Domain domain{{.threading = FI_THREAD_SAFE, .wait_object = FI_WAIT_FD}};
  Owned<fid_av> av = domain.open_av();
  Owned<fid_cq> sends = domain.open_cq();
};

}  // namespace

Test(workers, an_idle_connection_costs_one_descriptor_32_kib_and_1_mib_of_address_space_at_most) {
  on_each_link_apart([] {
    mallopt(M_ARENA_MAX, 1);  // Or a progress thread's first allocation maps 64 MiB, once.
    // A worker's pools are bounded. Its receives are all there after the first connections, and with these it
    // needs no others.
    const Variable cache("FI_TETHER_MR_CACHE", "0");
    const Variable bulk("FI_TETHER_BULK", configuration().link == kVerbs ? "get" : nullptr);
    const int64_t count = unless_emulated(200, 12);
    ManyConnections connections;
    const auto add_after_traffic = [&] {
      connections.add();
      for (const size_t size : {4 * kKiB, kLarge}) connections.pass_both_ways(connections.all.back(), size);
    };
    const auto pinned = [&] {
      progress_for(unless_emulated(0.02, 0.3));  // The last buffer is unpinned when its window has been shut.
      return live_statistics(connections.all.front().second.get()).pinned;
    };
    for (int i = 0; i < 20; ++i) add_after_traffic();
    const int64_t descriptors_before = Footprint::now().descriptors;
    const int64_t resident_before = resident_bytes_outside_pools();
    const int64_t mapped_before = mapped_bytes();
    const uint64_t pinned_before = pinned();
    for (int64_t i = 0; i < count; ++i) add_after_traffic();

    const int64_t ends = 2 * count;
    const int64_t resident = (resident_bytes_outside_pools() - resident_before) / ends;
    const int64_t mapped = (mapped_bytes() - mapped_before) / ends;
    print_figure("an end of a connection has %ld bytes resident and %ld mapped", resident, mapped);
    check(Footprint::now().descriptors - descriptors_before <= ends, "an end has more than one descriptor");
    check_eq(pinned(), pinned_before, "pinned bytes");
    if (!kMemoryIsMeasurable) return;
    // Soft-RoCE maps each queue pair's ring of work requests into the process.
    const size_t queue_pair = configuration().link == kVerbs ? 48 * kKiB : 0;
    check(resident < static_cast<int64_t>(32 * kKiB + queue_pair), "an end takes too much memory");
    check(mapped < static_cast<int64_t>(kMiB), "an end takes too much address space");
  });
}

Test(workers, each_connection_of_a_worker_resumes_after_the_passive_endpoint_and_another_have_closed) {
  on_each_link([] {
    ManyConnections connections;
    for (int i = 0; i < 4; ++i) connections.add();
    connections.server.listener.reset();
    connections.close_newest();
    const bool can_break = configuration().link != kShm;
    for (ManyConnections::Ends& ends : connections.all) {
      if (can_break) cut_link(ends.first.get(), 0);
    }
    for (ManyConnections::Ends& ends : connections.all) {
      connections.pass_both_ways(ends, kLarge);
      check_eq(live_statistics(ends.second.get()).reconnects, can_break ? 1 : 0, "reconnects");
    }
  });
}

// The first client has not polled, so it still writes to the connection that the server has closed.
Test(workers, a_sleeper_wakes_for_one_connection_after_another_has_closed) {
  on_each_link([] {
    Side server;
    const Address address = server.listen();
    std::array<Side, 2> clients;
    establish(clients[0], server, address);
    Owned<fid_ep> kept = std::move(server.ep);
    establish(clients[1], server, address);
    Buffer target(kSmall);
    check_ok(try_receive(kept.get(), target.iov(), {}, &target), "posting a receive");
    const auto arm = [&] {
      fid* queue = &server.cq->fid;
      return fi_cq_read(server.cq.get(), nullptr, 0) == -FI_EAGAIN &&
             fi_trywait(server.domain.fabric.get(), &queue, 1) == 0;
    };
    progress_until(arm, "a quiet queue");
    server.close();
    server.ep = std::move(kept);
    pollfd readable{-1, POLLIN, 0};
    check_ok(fi_control(&server.cq->fid, FI_GETWAIT, &readable.fd), "FI_GETWAIT");
    progress_until([&] { return arm() && poll(&readable, 1, 20) == 0; }, "an undisturbed sleep");

    for (const Side& client : clients | std::views::reverse)
      std::ignore = fi_tinject(client.ep.get(), nullptr, 0, FI_ADDR_UNSPEC, 0);
    check_eq(poll(&readable, 1, 10'000), 1, "descriptors that are readable");
    server.complete(clients[0]);
  });
}

Test(workers, each_of_600_endpoints_on_one_queue_may_have_a_wait_object_of_its_own) {
  if (limit_descriptors(4096) < 4096) skip("the hard limit on descriptors is too low");
  const Side side;
  std::vector<Owned<fid_cntr>> counters;
  std::vector<Owned<fid_ep>> endpoints;
  for (int i = 0; i < 600; ++i) {
    fid_ep* const ep = endpoints.emplace_back(side.domain.open_endpoint()).get();
    check_ok(fi_ep_bind(ep, &side.eq->fid, 0), "binding the EQ");
    check_ok(fi_ep_bind(ep, &side.cq->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
    check_ok(fi_ep_bind(ep, &counters.emplace_back(side.domain.open_counter())->fid, FI_SEND),
             "binding a counter");
    check_ok(fi_enable(ep), "fi_enable");
  }
}

Test(workers, a_queue_of_several_workers_has_all_their_entries_even_of_an_endpoint_that_has_closed) {
  on_each_link([] {
    const SharedQueue shared;
    std::deque<Context> contexts;
    std::vector<const void*> expected;
    for (int i = 0; i < 3; ++i) {
      Context& context = contexts.emplace_back(shared.domain, shared.av.get(), shared.sends.get());
      context.send_to_self();
      expected.push_back(&context);
    }
    contexts.pop_back();
    while (!expected.empty())
      check_eq(std::erase(expected, next_entry(shared.sends.get()).op_context), 1,
               "entries with that context");
    check_no_entry(shared.sends.get());
  });
}

Test(workers, a_sleeper_on_a_queue_of_several_workers_wakes_for_each_and_for_a_newcomer) {
  on_each_link([] {
    const SharedQueue shared;
    std::deque<Context> contexts;
    for (int i = 0; i < 2; ++i) contexts.emplace_back(shared.domain, shared.av.get(), shared.sends.get());
    for (size_t i = 0; i < 3; ++i) {
      fi_cq_tagged_entry entry{};
      std::jthread sleeper(
          [&] { check_eq(fi_cq_sread(shared.sends.get(), &entry, 1, nullptr, -1), 1, "fi_cq_sread"); });
      usleep(20'000);
      if (i == contexts.size()) contexts.emplace_back(shared.domain, shared.av.get(), shared.sends.get());
      contexts[i].send_to_self();
      sleeper.join();
      check(entry.op_context == &contexts[i], "the entry is another's");
    }
  });
}
