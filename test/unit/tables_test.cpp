// The engine's small pieces of bookkeeping: pools, the address table, and the choice of a way for bulk.
#include "base/pool.hpp"
#include "proto/address_table.hpp"
#include "proto/rendezvous/bulk_choice.hpp"
#include "test/unit/support.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

struct Removals {
  void note(fi_addr_t index) { indexes.push_back(index); }
  std::vector<fi_addr_t> indexes;
};

// Runs transfers on a machine where `faster` wins, and gives how many of them went that way.
int run_transfers(BulkChoice& choice, uint64_t length, BulkWay faster, int count) {
  int wins = 0;
  for (int i = 0; i < count; ++i) {
    const BulkChoice::Pick pick = choice.pick(length, true);
    if (pick.is_trial) choice.record_trial(length, pick.way, pick.way == faster ? 100us : 200us);
    wins += pick.way == faster ? 1 : 0;
  }
  return wins;
}

}  // namespace

TIMED_TEST(pool, objects_keep_their_place_and_handle_as_it_grows) {
  Pool<size_t> pool;
  std::vector<size_t*> objects(1000);
  for (size_t i = 0; i < objects.size(); ++i) objects[i] = &pool.acquire(i);
  cr_assert(pool.in_use() == objects.size());
  for (size_t i = 0; i < objects.size(); ++i) {
    cr_assert(*objects[i] == i && pool.find(Pool<size_t>::handle_of(*objects[i])) == objects[i]);
  }
}

TIMED_TEST(pool, a_stale_or_made_up_handle_finds_nothing) {
  Pool<size_t> pool;
  cr_expect(pool.find(0) == nullptr);
  size_t& first = pool.acquire(1U);
  const Handle stale = Pool<size_t>::handle_of(first);
  pool.release(first);
  cr_expect(pool.find(stale) == nullptr && pool.find(stale + (Handle{1} << 32)) == nullptr);
  cr_assert(&pool.acquire(2U) == &first, "the slot is used again");
  for (const Handle handle : {stale, Handle{0}, Handle{1}, stale + 1, stale + 1'000'000, ~Handle{0}}) {
    cr_expect(pool.find(handle) == nullptr, "%lx", handle);
  }
}

TIMED_TEST(pool, each_object_is_destroyed_once_by_release_or_with_the_pool) {
  const auto counted = std::make_shared<int>();
  {
    Pool<std::shared_ptr<int>> pool;
    for (int i = 0; i < 100; ++i) pool.acquire(counted);
    int visits = 0;
    pool.for_each([&](std::shared_ptr<int>& object) {
      if (++visits % 2 == 0) pool.release(object);
    });
    cr_expect(visits == 100 && pool.in_use() == 50 && counted.use_count() == 51);
  }
  cr_expect(counted.use_count() == 1);
}

TIMED_TEST(address_table, the_lowest_free_index_is_taken_and_removals_are_announced) {
  AddressTable table;
  Removals removals;
  AddressTable::Observer observer{Callback<fi_addr_t>::to<&Removals::note>(&removals), {}};
  table.add(observer);
  for (fi_addr_t i = 0; i < 4; ++i) cr_assert(table.insert({100 + i, 1, {loopback()}}) == i);
  uint64_t version = table.version();
  cr_assert(table.remove(2) && table.remove(1));
  cr_expect(std::exchange(version, table.version()) != table.version());
  cr_expect(!table.remove(1) && !table.remove(4) && !table.remove(FI_ADDR_NOTAVAIL));
  cr_expect(table.at(1) == nullptr && table.at(4) == nullptr && table.at(3)->id == 103);
  cr_expect((removals.indexes == std::vector<fi_addr_t>{2, 1}));
  for (const fi_addr_t index : {1U, 2U, 4U}) cr_expect(table.insert({7, 1, {loopback()}}) == index);
  cr_expect(table.version() != version);
}

TIMED_TEST(address_table, a_peer_is_found_by_its_id_and_else_by_a_bare_location) {
  AddressTable table;
  const Address peer{7, 80, {loopback(1), loopback(2)}};
  table.insert({8, 80, peer.ips});               // another endpoint that was there once
  table.insert(Address::at({loopback(2), 81}));  // another port
  const fi_addr_t bare = table.insert(Address::at({loopback(2), 80}));
  const fi_addr_t first = table.insert(peer);
  const fi_addr_t second = table.insert(peer);
  for (const fi_addr_t index : {first, second, bare}) {
    cr_assert(table.find(peer) == index);
    table.remove(index);
  }
  cr_assert(table.find(peer) == FI_ADDR_NOTAVAIL);
}

TIMED_TEST(bulk_choice, each_size_settles_on_its_own_faster_way) {
  BulkChoice choice;
  int pulls = 0;
  int reads = 0;
  for (int i = 0; i < 2000; ++i) {
    pulls += run_transfers(choice, 64 << 10, BulkWay::kCopy, 1);
    reads += run_transfers(choice, uint64_t{5} << 30, BulkWay::kGet, 1);
  }
  cr_expect(pulls > 1960 && reads > 1960, "%d and %d of 2000", pulls, reads);
}

TIMED_TEST(bulk_choice, a_change_of_winner_is_noticed_however_late) {
  BulkChoice choice;
  run_transfers(choice, 1 << 20, BulkWay::kGet, 100'000);
  run_transfers(choice, 1 << 20, BulkWay::kCopy, 10'000);
  cr_expect(run_transfers(choice, 1 << 20, BulkWay::kCopy, 1000) > 980);
}

TIMED_TEST(bulk_choice, a_sender_that_stays_away_is_seldom_asked_and_a_hiccup_costs_two_reads) {
  BulkChoice choice;
  int pulls = 0;
  for (int i = 0; i < 1000; ++i) {
    if (choice.pick(1 << 20, false).way == BulkWay::kGet) continue;
    ++pulls;
    choice.record_late_cts(BulkChoice::kPatience);
  }
  cr_expect(pulls <= 4, "%d pulls", pulls);

  for (int served = 0; served < 20;) {
    if (choice.pick(1 << 20, false).way == BulkWay::kGet) continue;
    ++served;
    choice.record_served_cts();
  }
  choice.record_late_cts(BulkChoice::kPatience);
  for (const BulkWay way : {BulkWay::kGet, BulkWay::kGet, BulkWay::kCopy})
    cr_expect(choice.pick(1 << 20, false).way == way);
}

TIMED_TEST(bulk_choice, a_wait_that_the_receiver_spent_away_ends_pulling_for_long) {
  BulkChoice choice;
  choice.record_late_cts(1ms);
  for (int i = 0; i < 100; ++i) cr_assert(choice.pick(1 << 20, true).way == BulkWay::kGet);
}

TIMED_TEST(bulk_choice, one_disturbed_trial_does_not_decide) {
  BulkChoice choice;
  int pulls = 0;
  for (auto pick = choice.pick(1 << 20, true); pick.is_trial; pick = choice.pick(1 << 20, true)) {
    const Duration taken = pick.way == BulkWay::kGet ? 200us : ++pulls == 2 ? 100us : 50ms;
    choice.record_trial(1 << 20, pick.way, taken);
  }
  cr_expect(choice.pick(1 << 20, true).way == BulkWay::kCopy);
}

TIMED_TEST(bulk_choice, a_transfer_that_shares_the_link_is_no_trial) {
  BulkChoice choice;
  cr_expect(!choice.pick(1 << 20, false).is_trial && choice.pick(1 << 20, true).is_trial);
}

}  // namespace tether
