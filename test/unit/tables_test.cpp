// The engine's small pieces of bookkeeping: pools, the address table, and the lengths of pieces.
#include "base/pool.hpp"
#include "proto/address_table.hpp"
#include "proto/select.hpp"
#include "test/unit/support.hpp"

namespace tether {
namespace {

struct Removals {
  void note(fi_addr_t index) { indexes.push_back(index); }
  std::vector<fi_addr_t> indexes;
};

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

TIMED_TEST(pieces, they_are_about_equal_and_within_the_limits) {
  const StreamLimits limits{.kind = LinkKind::kShm,
                            .eager_max = 0,
                            .shortest_piece = 8 << 10,
                            .largest_bulk = 0,
                            .commit_is_arrival = true};
  for (const auto& [length, piece] : {std::pair<size_t, size_t>{1, 64},
                                      {8193, 8256},
                                      {16384, 8192},
                                      {65536, 16384},
                                      {200'000, 50'000},
                                      {200'001, 40'064}}) {
    const size_t found = piece_length(length, limits, 50'000);
    cr_expect(found == piece, "%zu bytes go in pieces of %zu", length, found);
  }
}

TIMED_TEST(buffer_pool, it_gives_a_buffer_again_and_keeps_no_more_than_8_mib) {
  BufferPool pool;
  for (const size_t length : {size_t{1}, size_t{768}, size_t{769}, size_t{65'600}, size_t{256 << 10}}) {
    BufferPool::Buffer buffer = pool.take(length);
    cr_assert(buffer.empty() && buffer.capacity() >= length && buffer.capacity() < 2 * length + 768);
    buffer.resize(length);
    pool.give(std::exchange(buffer, {}));
    cr_expect(!runs_out_of_memory(0, [&] { buffer = pool.take(length); }) && buffer.empty(), "%zu bytes",
              length);
  }
  std::vector<BufferPool::Buffer> buffers(40);
  for (BufferPool::Buffer& buffer : buffers) buffer = pool.take(256 << 10);
  for (BufferPool::Buffer& buffer : buffers) pool.give(std::move(buffer));
  size_t kept = 0;
  cr_assert(runs_out_of_memory(0, [&] {
    for (;; ++kept) pool.take(256 << 10);
  }));
  cr_expect(kept == 31);
}

}  // namespace tether
