// The atomic operations: which exist, and applying them with this CPU.
#pragma once

#include <cstdint>

#include "base/bytes.hpp"

namespace tether {

// Of the target of one operation.
inline constexpr size_t kLargestAtomic = 4096;

enum class AtomicClass { kBase, kFetch, kCompare };

// Datatypes and operations have libfabric's numbers. Any number may be asked about.
struct AtomicKind {
  uint32_t datatype;
  uint32_t operation;

  bool exists_in(AtomicClass family) const;
  bool has_operand() const;
  bool compares() const;

  // The rest is for a kind that exists.
  size_t element_size() const;
  // `target` holds whole elements, and the others as many or none. Nothing need be aligned.
  void apply(MutableBytes target, const std::byte* operands, const std::byte* comparands,
             std::byte* old_values) const;
};

}  // namespace tether
