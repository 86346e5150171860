// The atomic operations: which exist, and applying them with this CPU.
#include "proto/atomics.hpp"

#include <pthread.h>
#include <rdma/fi_domain.h>

#include <array>
#include <atomic>
#include <bit>
#include <complex>
#include <memory>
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

// What one call applies. Operands and comparands are null where the operation ignores them.
struct Batch {
  MutableBytes target;
  const std::byte* operands;
  const std::byte* comparands;
  std::byte* old_values;
};

template <class T>
T load(const std::byte* bytes, size_t at) {
  T value{};
  if (bytes != nullptr) std::memcpy(&value, bytes + at, sizeof value);
  return value;
}

template <class T, size_t operation>
T result_of(T old, const Batch& batch, size_t at) {
  return static_cast<T>(
      std::get<operation>(kOperations)(old, load<T>(batch.operands, at), load<T>(batch.comparands, at)));
}

template <size_t size>
using WordOf =
    std::tuple_element_t<std::countr_zero(size), std::tuple<uint8_t, uint16_t, uint32_t, uint64_t>>;

// Other domains, and other processes that share the memory, may be at the same word. Every access is
// sequentially consistent, and pairs with the program's own loads and stores: FI_ORDER_ATOMIC_* and FI_FENCE
// promise that it sees a peer's accesses in their order.
template <class Word>
std::atomic_ref<Word> word_at(const Batch& batch, size_t at) {
  return std::atomic_ref(*reinterpret_cast<Word*>(&batch.target[at]));
}

// A locked instruction waits for every earlier store, so the old values stay in registers until the last.
template <class Word, size_t... index>
void add_to_group(const Batch& batch, size_t at, std::index_sequence<index...> /*group*/) {
  const auto add = [&](size_t place) {
    return word_at<Word>(batch, place).fetch_add(load<Word>(batch.operands, place));
  };
  const std::array before{add(at + index * sizeof(Word))...};
  (std::memcpy(batch.old_values + at + index * sizeof(Word), &before[index], sizeof(Word)), ...);
}

template <class Word>
void add_to_words(Batch batch) {
  constexpr size_t kGroup = 8;
  size_t at = 0;
  for (; at + kGroup * sizeof(Word) <= batch.target.size(); at += kGroup * sizeof(Word))
    add_to_group<Word>(batch, at, std::make_index_sequence<kGroup>());
  for (; at < batch.target.size(); at += sizeof(Word))
    add_to_group<Word>(batch, at, std::index_sequence<0>());
}

template <class T, size_t operation>
void apply_to_words(Batch batch) {
  using Word = WordOf<sizeof(T)>;
  if constexpr (Integer<T> && operation == FI_SUM) return add_to_words<Word>(batch);
  for (size_t at = 0; at < batch.target.size(); at += sizeof(T)) {
    const std::atomic_ref word = word_at<Word>(batch, at);
    Word before = word.load();
    Word after = 0;
    do {
      after = std::bit_cast<Word>(result_of<T, operation>(std::bit_cast<T>(before), batch, at));
    } while (after != before && !word.compare_exchange_weak(before, after));
    std::memcpy(batch.old_values + at, &before, sizeof before);
  }
}

std::mutex atomics_mutex;
// A thread that holds it at a fork does not exist in the child.
[[gnu::constructor]] void free_atomics_mutex_in_children() {
  pthread_atfork(nullptr, nullptr, [] { std::construct_at(&atomics_mutex); });
}

// For what no instruction covers. It is atomic among the domains of this process.
template <class T, size_t operation>
void apply_under_lock(const Batch& batch) {
  const std::scoped_lock lock(atomics_mutex);
  // The two fences give these plain accesses their place in the order of those in word_at().
  std::atomic_thread_fence(std::memory_order_seq_cst);
  copy_bytes(batch.old_values, batch.target);
  for (size_t at = 0; at < batch.target.size(); at += sizeof(T)) {
    // Assigning to a copy of the old value keeps a long double's padding as it was, and our stack out of it.
    alignas(T) std::array<std::byte, sizeof(T)> value;
    std::memcpy(value.data(), batch.old_values + at, sizeof(T));
    *std::launder(reinterpret_cast<T*>(value.data())) =
        result_of<T, operation>(load<T>(batch.old_values, at), batch, at);
    // A region that peers may only read can be in read-only memory.
    if (std::memcmp(value.data(), batch.old_values + at, sizeof(T)) != 0)
      copy_bytes(&batch.target[at], value);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

using Step = void (*)(const Batch& batch);

template <class T, size_t operation>
constexpr Step step_for() {
  if constexpr (!std::invocable<std::tuple_element_t<operation, decltype(kOperations)>, T, T, T>) {
    return nullptr;
  } else if constexpr (sizeof(T) > sizeof(uint64_t)) {
    return apply_under_lock<T, operation>;
  } else {
    return [](const Batch& batch) {
      address_of(batch.target.data()) % sizeof(T) == 0 ? apply_to_words<T, operation>(batch)
                                                       : apply_under_lock<T, operation>(batch);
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
  kSteps[datatype].steps[operation](
      {target, has_operand() ? operands : nullptr, compares() ? comparands : nullptr, old_values});
}

}  // namespace tether
