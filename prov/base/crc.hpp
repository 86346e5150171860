// CRC32C at the speed of memory, by ISA-L.
#pragma once

#include "base/bytes.hpp"

namespace tether {

// Whether this build has ISA-L. crc32c() is only for one that does.
bool has_crc32c();

// Of less than 2 GiB. `before` is the CRC of the bytes that precede these.
uint32_t crc32c(Bytes bytes, uint32_t before = 0);

}  // namespace tether
