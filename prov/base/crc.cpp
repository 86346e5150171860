// CRC32C at the speed of memory, by ISA-L.
#include "base/crc.hpp"

#ifdef HAVE_ISAL
#include <isa-l/crc.h>
#endif

namespace tether {

#ifdef HAVE_ISAL

bool has_crc32c() { return true; }

uint32_t crc32c(Bytes bytes, uint32_t before) {
  auto* const data = const_cast<unsigned char*>(reinterpret_cast<const unsigned char*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~before);
}

#else

bool has_crc32c() { return false; }
uint32_t crc32c(Bytes /*bytes*/, uint32_t /*before*/) { return 0; }

#endif

}  // namespace tether
