// FI_TETHER_INTEGRITY, against a device that damages what it moves.
#include <cstring>

#include "guest.hpp"
#include "interposer.hpp"

using namespace tether::test;

GUEST_SUITE(damage);

namespace {

bool arrives_intact_despite_damage(Pair& pair, size_t size) {
  Buffer wanted(size);
  wanted.fill(1);
  pair.flush();
  const Receive receive(pair.receiver, size);
  damage_next_long_request();
  Send(pair.sender, pair.receiver, size, {.seed = 1}).finish();
  return receive.wait().len == size && std::memcmp(receive.buffer().data(), wanted.data(), size) == 0;
}

}  // namespace

Test(damage, reaches_the_buffer_only_without_integrity) {
  constexpr struct {
    const char* name;
    const char* bulk;
    size_t size;
  } kCases[] = {
      {"an eager message", "auto", 4 * kKiB}, {"a READ", "get", kLarge}, {"pulled data", "pipeline", kLarge}};
  for (const auto& [what, bulk, size] : kCases) {
    for (const bool is_checked : {false, true}) {
      const Case name("%s, integrity %d", what, is_checked);
      const Variable mode("FI_TETHER_BULK", bulk);
      const Variable integrity("FI_TETHER_INTEGRITY", is_checked ? "1" : nullptr);
      Pair pair;
      check_eq(arrives_intact_despite_damage(pair, size), is_checked, "whether the buffer is right");
      check_eq(verbs_statistics(pair.receiver).mismatches, is_checked, "mismatches");
      if (is_checked) check_eq(verbs_statistics(pair.receiver).reads, 0, "reads, which nothing would check");
    }
  }
}
