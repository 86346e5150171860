// Tables for the operations that an object has none of. Callers use them without looking.
#pragma once

#include <rdma/fi_errno.h>

#include <utility>

namespace tether {

// Fits any slot of a table.
template <int error>
struct Refuser {
  template <class Return, class... Args>
  using Function = Return (*)(Args...);

  template <class Return, class... Args>
  constexpr operator Function<Return, Args...>() const {  // NOLINT(google-explicit-constructor)
    return [](Args... /*arguments*/) -> Return { return -error; };
  }
};

// A table is its size, and then its slots.
template <class Table, int error = FI_EOPNOTSUPP>
inline constexpr Table kRefusing = []<size_t... slots>(std::index_sequence<slots...> /*all*/) {
  return Table{sizeof(Table), (void(slots), Refuser<error>())...};
}(std::make_index_sequence<sizeof(Table) / sizeof(void*) - 1>());

// Points `slot` of an object to such a table.
template <int error = FI_EOPNOTSUPP, class Table>
void refuse_all(Table*& slot) {
  static Table table = kRefusing<Table, error>;
  slot = &table;
}

}  // namespace tether
