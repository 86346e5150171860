// A hello without its zero words, for the private data of rdma_cm: a bit for each word, then those that are
// set.
#pragma once

#include <vector>

#include "wire/hello.hpp"

namespace tether {

using HelloWords = std::array<uint32_t, sizeof(WireHello) / sizeof(uint32_t)>;
using HelloWordMap = std::array<uint8_t, std::tuple_size_v<HelloWords> / 8>;

inline std::vector<std::byte> pack_hello(const WireHello& hello) {
  const auto words = std::bit_cast<HelloWords>(hello);
  std::vector<std::byte> packed(sizeof(HelloWordMap));
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == 0) continue;
    packed[i / 8] |= std::byte{1} << i % 8;
    packed.insert(packed.end(), bytes_of(words[i]).begin(), bytes_of(words[i]).end());
  }
  return packed;
}

// Takes it off the front of `packed`.
inline std::optional<WireHello> unpack_hello(Bytes& packed) {
  const auto map = take<HelloWordMap>(packed);
  if (!map) return std::nullopt;
  HelloWords words{};
  for (size_t i = 0; i < words.size(); ++i) {
    const auto word = ((*map)[i / 8] >> i % 8 & 1) != 0 ? take<uint32_t>(packed) : 0;
    if (!word) return std::nullopt;
    words[i] = *word;
  }
  return std::bit_cast<WireHello>(words);
}

}  // namespace tether
