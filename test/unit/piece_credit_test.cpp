// The credit that keeps the senders to one RDMA port from using up its receives.
#include "link/verbs/piece_credit.hpp"

#include <deque>
#include <random>

#include "test/unit/support.hpp"

namespace tether {
namespace {

struct PacedLink {
  explicit PacedLink(CreditPool& pool) : account(pool) {}

  void send_all() {
    for (; balance.allows_data(); ++unread) balance.spend();
  }
  void read(size_t most) {
    for (; most > 0 && unread > 0; --most, --unread) {
      account.on_data();
      while (account.is_due()) balance.add(account.take());
    }
  }

  CreditAccount account;
  CreditBalance balance;
  size_t unread = 0;
};

}  // namespace

TIMED_TEST(piece_credit, senders_never_pass_the_receives_and_never_starve_and_quiet_ones_repay) {
  constexpr uint32_t kPool = 256;
  CreditPool pool(kPool);
  std::deque<PacedLink> links;
  std::mt19937 dice(1);
  while (links.size() < 64) {
    links.emplace_back(pool);
    for (int step = 0; step < 200; ++step) {
      size_t unread = 0;
      for (PacedLink& link : links) {
        link.send_all();
        cr_assert(link.unread > 0, "a sender has no credit, and none will come");
        unread += link.unread;
      }
      cr_assert(unread <= kPool + links.size() * kLeastPieceCredit);
      links[dice() % links.size()].read(dice() % 200);
    }
    if (links.size() == 1) cr_expect(pool.free == kPool / 2, "a stream gets no more than the least");
  }
  for (PacedLink& link : links) {
    link.read(SIZE_MAX);
    for (int tick = 0; tick < 8; ++tick) {
      link.balance.on_tick();
      link.account.on_quiet(link.balance.has_idle_credit() ? link.balance.yield() : 0);
    }
  }
  cr_expect(pool.free == kPool && pool.borrowers == 0, "%u are free", pool.free);
}

TIMED_TEST(piece_credit, a_sender_that_hears_nothing_goes_on_without_until_credit_comes) {
  CreditPool pool(0);
  PacedLink link(pool);
  link.send_all();
  for (int tick = 0; tick < 4; ++tick) {
    cr_expect(!link.balance.allows_data());
    link.balance.on_tick();
  }
  for (int i = 0; i < 100; ++i) link.balance.spend();
  cr_expect(link.balance.allows_data());
  link.balance.add(8);
  cr_expect(!link.balance.allows_data());
}

}  // namespace tether
