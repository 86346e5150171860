// Every atomic operation on every datatype, held against the pseudo-code of the manual.
#include <rdma/fi_atomic.h>

#include <array>
#include <complex>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(atomic_types);

namespace {

constexpr size_t kSamples = 5;
constexpr size_t kCount = kSamples * kSamples * kSamples;  // Every target, operand and comparand.
constexpr size_t kMostBytes = 4096;

enum class Number { kInteger, kReal, kComplex };

template <typename T, Number number>
T sample(size_t index) {
  if constexpr (number == Number::kInteger) {
    const auto large = static_cast<T>(T{0x5A} << (8 * sizeof(T) - 8));  // Its sums and products wrap.
    return std::array<T, kSamples>{0, 1, static_cast<T>(-3), 100, large}[index];
  } else if constexpr (number == Number::kReal) {
    return std::array<T, kSamples>{0, 1, -3, 100.5, 0.25}[index];
  } else {
    return std::array<T, kSamples>{T(0, 0), T(1, 0), T(0, -3), T(1, 2), T(100.5, 0.25)}[index];
  }
}

template <typename T, Number number>
T reference(fi_op op, T target, T operand, T compare) {
  if constexpr (number == Number::kInteger) {
    T wrapped = 0;
    if (op == FI_SUM) __builtin_add_overflow(target, operand, &wrapped);
    if (op == FI_PROD) __builtin_mul_overflow(target, operand, &wrapped);
    if (op == FI_SUM || op == FI_PROD) return wrapped;
    if (op == FI_BOR) return target | operand;
    if (op == FI_BAND) return target & operand;
    if (op == FI_BXOR) return target ^ operand;
    if (op == FI_MSWAP) return static_cast<T>((operand & compare) | (target & ~compare));
  } else {
    if (op == FI_SUM) return target + operand;
    if (op == FI_PROD) return target * operand;
  }
  bool swaps = op == FI_ATOMIC_WRITE || (op == FI_CSWAP && compare == target) ||
               (op == FI_CSWAP_NE && compare != target);
  if constexpr (number != Number::kComplex) {
    swaps = swaps || (op == FI_MIN && operand < target) || (op == FI_MAX && operand > target) ||
            (op == FI_CSWAP_LE && compare <= target) || (op == FI_CSWAP_LT && compare < target) ||
            (op == FI_CSWAP_GE && compare >= target) || (op == FI_CSWAP_GT && compare > target);
  }
  if (op == FI_LOR) return target != T(0) || operand != T(0) ? T(1) : T(0);
  if (op == FI_LAND) return target != T(0) && operand != T(0) ? T(1) : T(0);
  if (op == FI_LXOR) return (target != T(0)) != (operand != T(0)) ? T(1) : T(0);
  return swaps ? operand : target;
}

struct Type {
  fi_datatype datatype;
  Number number;
  size_t size;
  void (*store)(void* element, size_t sample);
  // Whether `element` is the result of `op` on these samples.
  bool (*holds)(const void* element, fi_op op, size_t target, size_t operand, size_t compare);
};

template <typename T, Number number = Number::kInteger>
constexpr Type type(fi_datatype datatype) {
  return {datatype, number, sizeof(T),
          [](void* element, size_t index) { *static_cast<T*>(element) = sample<T, number>(index); },
          [](const void* element, fi_op op, size_t target, size_t operand, size_t compare) {
            constexpr auto kValue = sample<T, number>;
            return *static_cast<const T*>(element) ==
                   reference<T, number>(op, kValue(target), kValue(operand), kValue(compare));
          }};
}

constexpr Type kTypes[] = {
    type<int8_t>(FI_INT8),
    type<uint8_t>(FI_UINT8),
    type<int16_t>(FI_INT16),
    type<uint16_t>(FI_UINT16),
    type<int32_t>(FI_INT32),
    type<uint32_t>(FI_UINT32),
    type<int64_t>(FI_INT64),
    type<uint64_t>(FI_UINT64),
    type<__int128_t>(FI_INT128),
    type<__uint128_t>(FI_UINT128),
    type<float, Number::kReal>(FI_FLOAT),
    type<double, Number::kReal>(FI_DOUBLE),
    type<long double, Number::kReal>(FI_LONG_DOUBLE),
    type<std::complex<float>, Number::kComplex>(FI_FLOAT_COMPLEX),
    type<std::complex<double>, Number::kComplex>(FI_DOUBLE_COMPLEX),
    type<std::complex<long double>, Number::kComplex>(FI_LONG_DOUBLE_COMPLEX),
};

constexpr Kind kFamilies[] = {{"base", 0}, {"fetch", FI_FETCH_ATOMIC}, {"compare", FI_COMPARE_ATOMIC}};

bool exists(const Type& type, fi_op op, uint64_t family) {
  const bool is_bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
  const bool needs_order = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);
  if (is_bitwise && type.number != Number::kInteger) return false;
  if (needs_order && type.number == Number::kComplex) return false;
  if (op == FI_ATOMIC_READ) return family == FI_FETCH_ATOMIC;
  return (op >= FI_CSWAP) == (family == FI_COMPARE_ATOMIC);
}

void check_queries(const Endpoint& endpoint, const Type& type, fi_op op, uint64_t family) {
  const int expected = exists(type, op, family) ? 0 : -FI_EOPNOTSUPP;
  const auto valid = family == 0                 ? fi_atomicvalid
                     : family == FI_FETCH_ATOMIC ? fi_fetch_atomicvalid
                                                 : fi_compare_atomicvalid;
  size_t count = 0;
  fi_atomic_attr attributes{};
  check_eq(valid(endpoint.ep(), type.datatype, op, &count), expected, "the *valid call");
  check_eq(fi_query_atomic(endpoint.domain(), type.datatype, op, &attributes, family), expected,
           "fi_query_atomic");
  if (expected != 0) return;
  check_eq(count, kMostBytes / type.size, "the count that is valid");
  check_eq(attributes.count, count, "the count of the query");
  check_eq(attributes.size, type.size, "the size of the query");
}

void check_operation(Pair& pair, const Type& type, fi_op op, uint64_t family) {
  const Region region(pair.receiver, kMostBytes);
  alignas(16) unsigned char operands[kMostBytes]{};
  alignas(16) unsigned char compares[kMostBytes]{};
  alignas(16) unsigned char results[kMostBytes]{};
  for (size_t i = 0; i < kCount; ++i) {
    type.store(region.bytes() + i * type.size, i % kSamples);
    type.store(operands + i * type.size, i / kSamples % kSamples);
    type.store(compares + i * type.size, i / kSamples / kSamples);
  }
  fid_ep* const ep = pair.sender.ep();
  const fi_addr_t to = pair.sender.peer(pair.receiver);
  Operation operation;
  const auto call = [&] {
    if (family == 0)
      return fi_atomic(ep, operands, kCount, nullptr, to, 0, region.key, type.datatype, op, &operation);
    if (family == FI_FETCH_ATOMIC) {
      return fi_fetch_atomic(ep, op == FI_ATOMIC_READ ? nullptr : operands, kCount, nullptr, results, nullptr,
                             to, 0, region.key, type.datatype, op, &operation);
    }
    return fi_compare_atomic(ep, operands, kCount, nullptr, compares, nullptr, results, nullptr, to, 0,
                             region.key, type.datatype, op, &operation);
  };
  if (!exists(type, op, family)) return check_eq(call(), -FI_EOPNOTSUPP, "posting what does not exist");
  post(call);
  check_eq(operation.wait().flags, FI_ATOMIC | (family == 0 ? FI_WRITE : FI_READ), "flags");
  for (size_t i = 0; i < kCount; ++i) {
    const Case name("element %zu", i);
    check(type.holds(region.bytes() + i * type.size, op, i % kSamples, i / kSamples % kSamples,
                     i / kSamples / kSamples),
          "the target is wrong");
    check(family == 0 || type.holds(results + i * type.size, FI_ATOMIC_READ, i % kSamples, 0, 0),
          "the fetched value is wrong");
  }
  check_eq(region.bytes()[kCount * type.size], kBlank, "the byte after the target");
}

}  // namespace

Test(atomic_types, every_operation_agrees_with_the_manual_and_with_the_queries) {
  on_each_link([] {
    Pair pair({.caps = kAccessCaps});
    for (const Type& type : kTypes) {
      for (int op = FI_MIN; op <= FI_MSWAP; ++op) {
        for (const Kind& family : kFamilies) {
          const Case name("%s, datatype %d, operation %d", family.name, type.datatype, op);
          check_queries(pair.sender, type, static_cast<fi_op>(op), family.flag);
          check_operation(pair, type, static_cast<fi_op>(op), family.flag);
        }
      }
    }
  });
}
