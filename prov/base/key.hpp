// A shared secret, and proofs of knowing it, by libsodium.
#pragma once

#include <array>

#include "base/bytes.hpp"
#include "base/status.hpp"

namespace tether {

inline constexpr size_t kLongestKey = 1024;

using Nonce = std::array<uint64_t, 2>;
using Proof = std::array<unsigned char, 32>;

// It keeps only a digest of the user's bytes, so no log can show them.
class Key {
 public:
  Key() = default;
  // Warns of the reason when it fails.
  static Result<Key> from(Bytes secret);

  explicit operator bool() const { return digest_.has_value(); }
  friend bool operator==(const Key&, const Key&) = default;
  // These two need a key.
  Proof prove(const Nonce& challenge, Bytes message) const;
  bool is_proof(const Proof& proof, const Nonce& challenge, Bytes message) const;

 private:
  std::optional<std::array<unsigned char, 32>> digest_;
};

}  // namespace tether
