// CRC32C at the speed of memory, by ISA-L.
#pragma once

#include <isa-l/crc.h>

#include "base/bytes.hpp"

namespace tether {

// Of less than 2 GiB. `before` is the CRC of the bytes that precede these.
inline uint32_t crc32c(Bytes bytes, uint32_t before = 0) {
  auto* const data = const_cast<unsigned char*>(reinterpret_cast<const unsigned char*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~before);
}

}  // namespace tether
