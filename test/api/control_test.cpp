// Control calls from any thread, at every threading level.
#include <cstring>
#include <thread>

#include "harness/filter.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(control);

namespace {

constexpr uint64_t kControlThreads = 2;

Address address_with_id(Address address, uint64_t id) {
  std::memcpy(address.bytes + kAddressIdAt, &id, sizeof id);
  return address;
}

// Fills the endpoint's tables with entries that no other thread has, checks them, and takes them out.
void change_the_tables(const Endpoint& endpoint, uint64_t thread, size_t count) {
  const uint64_t first = (thread + 1) << 32;
  std::vector<fi_addr_t> entries(count);
  std::vector<Owned<fid_mr>> regions;
  for (size_t i = 0; i < count; ++i) {
    const Address address = address_with_id(endpoint.address(), first + i);
    check_eq(fi_av_insert(endpoint.av(), address.bytes, 1, &entries[i], 0, nullptr), 1, "fi_av_insert");
    fid_mr* region = nullptr;
    check_ok(fi_mr_reg(endpoint.domain(), &entries[i], sizeof entries[i], kRemoteAccess, 0, first + i, 0,
                       &region, nullptr),
             "fi_mr_reg");
    regions.emplace_back(region);
  }
  for (size_t i = 0; i < count; ++i) {
    Address found{.size = sizeof found.bytes};
    check_ok(fi_av_lookup(endpoint.av(), entries[i], found.bytes, &found.size), "fi_av_lookup");
    check(found == address_with_id(endpoint.address(), first + i), "an entry has another thread's address");
  }
  check_ok(fi_av_remove(endpoint.av(), entries.data(), count, 0), "fi_av_remove");
}

// This thread transfers for as long as others do `work`.
void transfer_beside(Pair& pair, const auto& work) {
  const Region region(pair.receiver, kLarge);
  pair.flush();
  std::atomic<uint64_t> running = kControlThreads;  // Sequentially consistent; the joins order the rest.
  std::vector<std::jthread> threads;
  threads.reserve(kControlThreads);
  for (uint64_t thread = 0; thread < kControlThreads; ++thread) {
    threads.emplace_back([&, thread] {
      work(thread);
      --running;
    });
  }
  for (uint64_t round = 1; running > 0; ++round) {
    pair.transfer(kSmall, kSmall, Arrival::kExpected, {.form = Form::kInject});
    Access(pair.sender, pair.receiver, kSmall, {region.range(0, kSmall)}, {.kind = FI_WRITE, .seed = round})
        .finish();
    if (round % 64 == 0)
      Access(pair.sender, pair.receiver, kLarge, {region.all()}, {.kind = FI_WRITE, .seed = round}).finish();
  }
}

// The pauses let the thread that transfers have the domain to itself again and again.
void change_the_tables_beside_transfers(Pair& pair) {
  transfer_beside(pair, [&](uint64_t thread) {
    change_the_tables(pair.receiver, thread, unless_slowed(5000U, 300));
    for (int round = 0; round < unless_emulated(30, 5); ++round) {
      usleep(1000);
      change_the_tables(round % 2 == 0 ? pair.sender : pair.receiver, thread, 10);
    }
  });
}

}  // namespace

Test(control, threads_change_the_av_and_the_regions_beside_transfers) {
  on_each_link([] {
    for (const fi_threading threading : {FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_SAFE}) {
      const Case name("threading %d", threading);
      Pair pair({.caps = kAccessCaps, .threading = threading});
      change_the_tables_beside_transfers(pair);
    }
  });
}

Test(control, they_do_so_in_a_sandbox_that_denies_membarrier) {
  on_each_link_apart([] {
    Pair opened_before({.caps = kAccessCaps});
    for (int i = 0; i < unless_emulated(500, 150); ++i) opened_before.flush();
    filter_call(SCMP_SYS(membarrier), SCMP_ACT_ERRNO(EPERM));
    change_the_tables_beside_transfers(opened_before);
    Pair opened_after({.caps = kAccessCaps});
    change_the_tables_beside_transfers(opened_after);
  });
}

Test(control, threads_open_and_close_endpoints_on_a_queue_that_is_being_read) {
  on_each_link([] {
    Pair pair({.caps = kAccessCaps});
    const Endpoint& host = pair.receiver;
    transfer_beside(pair, [&](uint64_t /*thread*/) {
      const Owned<fi_info> info(fi_dupinfo(&host.info()));
      for (int round = 0; round < unless_emulated(200, 3); ++round) {
        fid_ep* opened = nullptr;
        check_ok(fi_endpoint(host.domain(), info.get(), &opened, nullptr), "fi_endpoint");
        const Owned<fid_ep> endpoint(opened);
        check_ok(fi_ep_bind(opened, &host.av()->fid, 0), "binding the AV");
        check_ok(fi_ep_bind(opened, &host.cq()->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
        check_ok(fi_enable(opened), "fi_enable");
      }
    });
  });
}
