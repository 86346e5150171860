// What a test can ask of its host: the resources that a process holds, and its output.
#pragma once

#include <string_view>

#include "process.hpp"

namespace tether::test {

// ASan pads and quarantines each allocation, so resident memory then says nothing about the provider.
constexpr bool kMemoryIsMeasurable = !kIsSanitized;

struct Footprint {
  static Footprint now();

  Footprint operator-(const Footprint& earlier) const {
    return {resident - earlier.resident, descriptors - earlier.descriptors};
  }

  int64_t resident;  // In bytes.
  int64_t descriptors;
};

// Prints a measurement with the name of the link. Unlike Criterion's log, it works in a child process.
[[gnu::format(printf, 1, 2)]] void print_figure(const char* format, ...);

// Zeroed memory that later children share. It lasts as long as the process.
void* map_for_children(size_t size);

bool has_rdma_device();

size_t lines_with(std::string_view text, std::string_view part);

// Like on_each_link(), but all at once and each in a new process: for bodies that mostly wait, that measure
// their process, or that change it for good.
void on_each_link_apart(Body body);

// Where the fields of a native address are; see tether-wire(7).
constexpr size_t kAddressCountsAt = 1;
constexpr size_t kAddressPortAt = 2;
constexpr size_t kAddressIdAt = 8;
constexpr size_t kAddressIpsAt = 20;

}  // namespace tether::test
