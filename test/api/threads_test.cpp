// Endpoints that are used from several threads.
#include <thread>
#include <vector>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(threads);

namespace {

constexpr uint64_t kThreads = 4;

size_t size_in_round(uint64_t round) { return round % 10 == 9 ? kLarge : round * 13 % 2000; }

void in_threads(const auto& work) {
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (uint64_t i = 0; i < kThreads; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

// Every thread polls both CQs, so any of them may pick up another's completion.
Test(threads, share_thread_safe_endpoints_and_their_queues) {
  in_each_bulk_mode([] {
    Pair pair({.threading = FI_THREAD_SAFE});
    Endpoint* const ends[] = {&pair.sender, &pair.receiver};
    const fi_addr_t other[] = {pair.sender.peer(pair.receiver), pair.receiver.peer(pair.sender)};
    in_threads([&](uint64_t thread) {
      const uint64_t side = thread % 2;
      for (uint64_t round = 0; round < unless_emulated(500U, 40); ++round) {
        const size_t size = size_in_round(round);
        Send first(*ends[side], other[side], size, {.tag = thread});
        const Receive early(*ends[1 - side], size, {.tag = thread});
        Send second(*ends[side], other[side], kSmall, {.form = Form::kInject, .tag = thread});
        early.expect(first);
        Receive(*ends[1 - side], kSmall, {.tag = thread, .from = other[1 - side]}).expect(second);
      }
    });
  });
}

Test(threads, change_the_av_and_register_memory_while_others_send) {
  on_each_link([] {
    Pair pair({.threading = FI_THREAD_SAFE});
    const fi_addr_t receiver = pair.sender.peer(pair.receiver);
    const Options safe{.threading = FI_THREAD_SAFE};
    const Endpoint strangers[] = {Endpoint(safe), Endpoint(safe)};
    in_threads([&](uint64_t thread) {
      for (uint64_t round = 0; round < unless_emulated(500U, 40); ++round) {
        if (thread >= std::size(strangers)) {
          const Receive receive(pair.receiver, kLarge, {.tag = thread});
          Send send(pair.sender, receiver, size_in_round(round), {.tag = thread});
          receive.expect(send);
          continue;
        }
        fi_addr_t entry = FI_ADDR_NOTAVAIL;
        check_eq(fi_av_insert(pair.sender.av(), strangers[thread].address().bytes, 1, &entry, 0, nullptr), 1,
                 "fi_av_insert");
        fid_mr* region = nullptr;
        check_ok(
            fi_mr_reg(pair.sender.domain(), &entry, sizeof entry, FI_SEND, 0, thread, 0, &region, nullptr),
            "fi_mr_reg");
        progress();
        check_ok(fi_close(&region->fid), "closing the region");
        check_ok(fi_av_remove(pair.sender.av(), &entry, 1, 0), "fi_av_remove");
      }
    });
  });
}

Test(threads, each_drive_a_domain_of_their_own_without_locks) {
  use_manual_progress();
  in_each_bulk_mode([] {
    Endpoint ring[kThreads];
    for (Endpoint& endpoint : ring) endpoint.pause();
    std::atomic<uint64_t> finished = 0;
    in_threads([&](uint64_t thread) {
      Endpoint& own = ring[thread];
      const auto poll_until = [&](const auto& holds) {
        progress_until([&] { return own.poll(), holds(); }, "a neighbour");
      };
      for (uint64_t round = 0; round < unless_emulated(50U, 20); ++round) {
        const Receive receive(own, size_in_round(round));
        Send send(own, ring[(thread + 1) % kThreads], size_in_round(round), {.seed = round + 1});
        poll_until([&] { return send.done && receive.done; });
        receive.expect(send);
      }
      ++finished;
      poll_until([&] { return finished == kThreads; });
    });
  });
}
