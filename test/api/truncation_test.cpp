// A message longer than its receive fills the receive, touches nothing else, and is reported as FI_ETRUNC.
#include <vector>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(truncation);

namespace {

// Receives that are 1 to 9 bytes short, and receives of 0 to 3 bytes.
std::vector<size_t> short_lengths(size_t size) {
  std::vector<size_t> lengths;
  for (size_t missing = 1; missing <= 9 && missing + 3 < size; ++missing) lengths.push_back(size - missing);
  for (size_t length = 0; length <= 3 && length < size; ++length) lengths.push_back(length);
  return lengths;
}

// Pair::transfer checks err, len, olen, tag, the bytes, the guards and the sender's completion.
void truncate_each_way(Pair& pair, size_t size, size_t source_offset, size_t target_offset) {
  for (const size_t length : short_lengths(size)) {
    const Case name("%zu bytes at offset %zu into %zu at offset %zu", size, source_offset, length,
                    target_offset);
    for (const Arrival arrival : kArrivals) {
      pair.transfer({size, source_offset}, {length, target_offset}, arrival, {.tag = length + 1});
    }
  }
  pair.transfer(size, size);
}

// Each offset comes up once on each side, unless the run is a slow one.
void truncate_at_every_offset(Pair& pair, size_t size) {
  for (size_t source = 0; source < 8; source += unless_slowed(1U, 3))
    truncate_each_way(pair, size, source, (3 * source + 1) % 8);
}

void truncate_at_every_pair_of_offsets(Pair& pair, size_t size) {
  if (is_slowed()) return truncate_at_every_offset(pair, size);
  for (size_t source = 0; source < 8; ++source) {
    for (size_t target = 0; target < 8; ++target) truncate_each_way(pair, size, source, target);
  }
}

}  // namespace

Test(truncation, around_the_slot_inject_and_eager_limits) {
  on_each_link([] {
    Pair pair;
    const size_t inject_size = pair.sender.info().tx_attr->inject_size;
    for (const size_t limit :
         {size_t{2}, size_t{32}, size_t{40}, size_t{64}, inject_size, configuration().link.eager_max}) {
      for (const size_t size : {limit - 1, limit, limit + 1}) truncate_at_every_pair_of_offsets(pair, size);
    }
    const Statistics statistics = pair.receiver.close();
    check(statistics.eager > 0 && statistics.streamed + statistics.rendezvous > 0,
          "the sizes do not span the eager limit");
  });
}

Test(truncation, around_the_sizes_at_which_bulk_is_split) {
  on_each_link([] {
    Pair pair;
    for (size_t limit = 16 * kKiB; limit <= unless_emulated(kMiB, 64 * kKiB); limit *= 2) {
      for (const size_t size : {limit - 1, limit, limit + 1}) {
        // The buffers of the largest sizes take too long to fill at every offset.
        if (limit <= 128 * kKiB) {
          truncate_at_every_offset(pair, size);
        } else {
          truncate_each_way(pair, size, size % 8, 5);
        }
      }
    }
  });
}

Test(truncation, of_a_rendezvous_on_every_path_and_under_every_fault) {
  in_each_configuration([] {
    const Variable unstreamed("FI_TETHER_EAGER_MAX", std::to_string(configuration().link.eager_max).c_str());
    Pair pair;
    truncate_at_every_offset(pair, configuration().link.eager_max + 1);
    truncate_at_every_offset(pair, configuration().link.eager_max + 64);
    check_path(pair.receiver.close(), Cuts::kUnaligned);
  });
}

Test(truncation, of_a_rendezvous_that_is_mostly_head_and_tail) {
  in_each_configuration([] {
    const Variable eager_max("FI_TETHER_EAGER_MAX", "0");
    Pair pair;
    for (const size_t size : {1U, 2U, 3U, 4U, 5U, 7U, 9U, 63U, 64U, 65U, 126U, 128U, 130U, 192U}) {
      truncate_at_every_offset(pair, size);
    }
    check_path(pair.receiver.close(), Cuts::kUnaligned);
  });
}

Test(truncation, keeps_the_cq_data_and_flags_of_either_kind_of_message) {
  on_each_link([] {
    Pair pair;
    for (const Kind& kind : kKinds) {
      for (const size_t size : {kSmall, kMiddling, kLarge}) {
        const Case name("%s, %zu bytes", kind.name, size);
        const Envelope sent{.kind = kind.flag, .form = Form::kData, .tag = 77, .data = ~size};
        for (const Arrival arrival : kArrivals) {
          pair.transfer(size, size - 1, arrival, sent, Form::kPlain);
          pair.transfer(size, scattered({{9, 1}, {size / 2, 2}}), arrival, sent, Form::kVector);
          pair.transfer(size, scattered({}), arrival, sent);
        }
      }
    }
  });
}
