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

// Gives how many of `count` transfers from a sender that never answers in time began as copies.
int copies_from_absent_sender(BulkChoice& choice, uint64_t length, int count) {
  int copies = 0;
  for (int i = 0; i < count; ++i) {
    if (!choice.takes_copy(length)) continue;
    ++copies;
    choice.on_late(BulkChoice::patience(length), BulkChoice::patience(length));
  }
  return copies;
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

TIMED_TEST(bulk_choice, a_sender_that_stays_away_is_seldom_asked) {
  for (const uint64_t length : {16U << 10, 1U << 20}) {
    BulkChoice choice;
    cr_expect(copies_from_absent_sender(choice, length, 1000) <= 8);
  }
}

TIMED_TEST(bulk_choice, after_prompt_copies_a_hiccup_costs_few_reads_and_a_long_message_none) {
  BulkChoice choice;
  copies_from_absent_sender(choice, 1 << 20, 1000);
  for (int copied = 0; copied < 20;) {
    if (!choice.takes_copy(1 << 20)) continue;
    ++copied;
    choice.on_copied();
  }
  choice.on_late(50us, 50us);
  cr_expect(choice.takes_copy(16 << 20));
  for (const bool copies : {false, false, true}) cr_expect(choice.takes_copy(64 << 10) == copies);
}

TIMED_TEST(bulk_choice, a_wait_that_the_receiver_spent_away_ends_copying_for_long) {
  BulkChoice choice;
  choice.on_late(1ms, 50us);
  for (int i = 0; i < 100; ++i) cr_assert(!choice.takes_copy(64 << 10));
}

}  // namespace tether
