// A shared secret, and proofs of knowing it, by libsodium.
#include "base/key.hpp"

#ifdef HAVE_SODIUM
#include <sodium.h>
#endif

#include "base/log.hpp"

namespace tether {

#ifdef HAVE_SODIUM

namespace {

const unsigned char* octets_of(Bytes bytes) { return reinterpret_cast<const unsigned char*>(bytes.data()); }

}  // namespace

Result<Key> Key::from(Bytes secret) {
  if (secret.empty() || secret.size() > kLongestKey) {
    log_warning("the key (auth_key or FI_TETHER_AUTH_KEY) has %zu bytes; allowed: 1 to %zu", secret.size(),
                kLongestKey);
    return Status(FI_EINVAL);
  }
  if (sodium_init() < 0) {
    log_warning("libsodium does not start, so no key can be used");
    return Status(FI_EIO);
  }
  Key key;
  auto& digest = key.digest_.emplace();
  crypto_generichash(digest.data(), digest.size(), octets_of(secret), secret.size(), nullptr, 0);
  return key;
}

Proof Key::prove(const Nonce& challenge, Bytes message) const {
  Proof proof;
  crypto_generichash_state state;
  crypto_generichash_init(&state, digest_->data(), digest_->size(), proof.size());
  for (const Bytes part : {bytes_of(challenge), message})
    crypto_generichash_update(&state, octets_of(part), part.size());
  crypto_generichash_final(&state, proof.data(), proof.size());
  return proof;
}

bool Key::is_proof(const Proof& proof, const Nonce& challenge, Bytes message) const {
  return crypto_verify_32(proof.data(), prove(challenge, message).data()) == 0;
}

#else

Result<Key> Key::from(Bytes /*secret*/) {
  log_warning("a key (auth_key or FI_TETHER_AUTH_KEY) needs libsodium, and this build lacks it");
  return Status(FI_ENOSYS);
}

Proof Key::prove(const Nonce& /*challenge*/, Bytes /*message*/) const { return {}; }
bool Key::is_proof(const Proof& /*proof*/, const Nonce& /*challenge*/, Bytes /*message*/) const {
  return false;
}

#endif

}  // namespace tether
