// The atomic operations: which exist, and applying them with this CPU.
#include "engine/atomics.hpp"

#include <rdma/fi_domain.h>

#include <array>
#include <atomic>
#include <bit>
#include <complex>
#include <mutex>
#include <tuple>

namespace tether {
namespace {

// In the order of fi_datatype.
using Datatypes = std::tuple<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t, float,
                             double, std::complex<float>, std::complex<double>, long double,
                             std::complex<long double>, __int128_t, __uint128_t>;

template <class T>
concept Ordered = std::totally_ordered<T>;
template <class T>
concept Integer = requires(T value) { ~value; };

// Integers wrap, where signed arithmetic would be undefined.
template <class T>
auto widened(T value) {
  if constexpr (!Integer<T>) {
    return value;
  } else {
    return static_cast<std::conditional_t<(sizeof(T) > sizeof(uint64_t)), __uint128_t, uint64_t>>(value);
  }
}

template <class T>
bool truth(T value) {
  return value != T{};
}

// In the order of fi_op. Each gives the new value from the target's, the operand and the comparand, and
// exists for the types that it accepts.
constexpr std::tuple kOperations{
    []<Ordered T>(T t, T o, T) { return o < t ? o : t; },
    []<Ordered T>(T t, T o, T) { return o > t ? o : t; },
    [](auto t, auto o, auto) { return widened(t) + widened(o); },
    [](auto t, auto o, auto) { return widened(t) * widened(o); },
    [](auto t, auto o, auto) { return truth(t) || truth(o); },
    [](auto t, auto o, auto) { return truth(t) && truth(o); },
    []<Integer T>(T t, T o, T) { return t | o; },
    []<Integer T>(T t, T o, T) { return t & o; },
    [](auto t, auto o, auto) { return truth(t) != truth(o); },
    []<Integer T>(T t, T o, T) { return t ^ o; },
    [](auto t, auto, auto) { return t; },
    [](auto, auto o, auto) { return o; },
    [](auto t, auto o, auto c) { return c == t ? o : t; },
    [](auto t, auto o, auto c) { return c != t ? o : t; },
    []<Ordered T>(T t, T o, T c) { return c <= t ? o : t; },
    []<Ordered T>(T t, T o, T c) { return c < t ? o : t; },
    []<Ordered T>(T t, T o, T c) { return c >= t ? o : t; },
    []<Ordered T>(T t, T o, T c) { return c > t ? o : t; },
    []<Integer T>(T t, T o, T c) { return (o & c) | (t & ~c); },
};

constexpr size_t kDatatypeCount = std::tuple_size_v<Datatypes>;
constexpr size_t kOperationCount = std::tuple_size_v<decltype(kOperations)>;
static_assert(kDatatypeCount == FI_UINT128 + 1 && kOperationCount == FI_MSWAP + 1);

constexpr size_t kLargestElement = sizeof(std::complex<long double>);
using Element = std::array<std::byte, kLargestElement>;
// Replaces `value` by the result. The others are null where the operation ignores them.
using Step = void (*)(std::byte* value, const std::byte* operand, const std::byte* comparand);

template <class T>
T load(const std::byte* bytes) {
  T value{};
  if (bytes != nullptr) std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T, size_t operation>
constexpr Step step_for() {
  if constexpr (!std::invocable<std::tuple_element_t<operation, decltype(kOperations)>, T, T, T>) {
    return nullptr;
  } else {
    return [](std::byte* value, const std::byte* operand, const std::byte* comparand) {
      // Assigning to a copy of the old value keeps a long double's padding as it was, and our stack out of
      // it.
      alignas(T) Element result;
      std::memcpy(result.data(), value, sizeof(T));
      *std::launder(reinterpret_cast<T*>(result.data())) = static_cast<T>(
          std::get<operation>(kOperations)(load<T>(value), load<T>(operand), load<T>(comparand)));
      std::memcpy(value, result.data(), sizeof(T));
    };
  }
}

struct Datatype {
  size_t size;
  std::array<Step, kOperationCount> steps;
};

template <class T, size_t... operations>
constexpr Datatype row_for(std::index_sequence<operations...> /*all*/) {
  return {sizeof(T), {step_for<T, operations>()...}};
}

constexpr auto kSteps = std::apply(
    [](auto... samples) {
      return std::array{row_for<decltype(samples)>(std::make_index_sequence<kOperationCount>())...};
    },
    Datatypes());

// Other domains, and other processes that share the memory, may be at the same word. Relaxed: the frames
// that lead here and away order everything else.
template <class Word>
void apply_to_word(std::byte* target, Step step, const std::byte* operand, const std::byte* comparand,
                   Element& old) {
  const std::atomic_ref word(*reinterpret_cast<Word*>(target));
  Word before = word.load(std::memory_order_relaxed);
  Word after = 0;
  do {
    after = before;
    step(reinterpret_cast<std::byte*>(&after), operand, comparand);
  } while (after != before && !word.compare_exchange_weak(before, after, std::memory_order_relaxed));
  std::memcpy(old.data(), &before, sizeof before);
}

// For what no instruction covers. It is atomic among the domains of this process.
void apply_under_lock(MutableBytes target, Step step, const std::byte* operand, const std::byte* comparand,
                      Element& old) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  copy_bytes(old.data(), target);
  Element value = old;
  step(value.data(), operand, comparand);
  // A region that peers may only read can be in read-only memory.
  if (value != old) copy_bytes(target.data(), std::span(value).first(target.size()));
}

}  // namespace

bool AtomicKind::exists_in(AtomicClass family) const {
  if (datatype >= kDatatypeCount || operation >= kOperationCount ||
      kSteps[datatype].steps[operation] == nullptr)
    return false;
  return compares() ? family == AtomicClass::kCompare
                    : family == AtomicClass::kFetch || (family == AtomicClass::kBase && has_operand());
}

bool AtomicKind::has_operand() const { return operation != FI_ATOMIC_READ; }
bool AtomicKind::compares() const { return operation >= FI_CSWAP; }
size_t AtomicKind::element_size() const { return kSteps[datatype].size; }

void AtomicKind::apply(MutableBytes target, const std::byte* operands, const std::byte* comparands,
                       std::byte* old_values) const {
  const size_t size = element_size();
  const Step step = kSteps[datatype].steps[operation];
  const bool is_word = size <= sizeof(uint64_t) && address_of(target.data()) % size == 0;
  constexpr std::array kByWidth{apply_to_word<uint8_t>, apply_to_word<uint16_t>, apply_to_word<uint32_t>,
                                apply_to_word<uint64_t>};
  for (size_t at = 0; at < target.size(); at += size) {
    const std::byte* const operand = has_operand() ? operands + at : nullptr;
    const std::byte* const comparand = compares() ? comparands + at : nullptr;
    Element old{};
    if (is_word) {
      kByWidth[static_cast<size_t>(std::countr_zero(size))](&target[at], step, operand, comparand, old);
    } else {
      apply_under_lock(target.subspan(at, size), step, operand, comparand, old);
    }
    std::memcpy(old_values + at, old.data(), size);
  }
}

}  // namespace tether
