// The hello: the first bytes in each direction of every connection.
#include "wire/hello.hpp"

#include "base/crc.hpp"

namespace tether {

uint32_t WireHello::expected_checksum() const {
  WireHello covered = *this;
  covered.checksum = 0;
  return crc32c(bytes_of(covered));
}

bool WireHello::is_proven(const Key& key, const Nonce& challenge) const {
  WireHello covered = *this;
  covered.checksum = 0;
  covered.proof = {};
  return key.is_proof(proof, challenge, bytes_of(covered));
}

std::optional<Hello> Hello::decode(const WireHello& wire) {
  if (wire.magic != WireHello::kMagic) return std::nullopt;
  WireHello as_ours = wire;
  as_ours.version = WireHello::kVersion;
  const bool sum_fits = as_ours.expected_checksum() == wire.checksum;
  if (wire.version != WireHello::kVersion) {
    if (sum_fits) return std::nullopt;  // one of ours, damaged in that very field
    return Hello{.verdict = Verdict::kIncompatible, .version = wire.version};
  }
  if (!sum_fits || wire.verdict > Verdict::kCannotPass) return std::nullopt;
  if (wire.purpose > Purpose::kConnection || wire.data_length > wire.data.size()) return std::nullopt;

  Hello hello{.verdict = wire.verdict,
              .purpose = wire.purpose,
              .callee = wire.callee,
              .terms = wire.terms,
              .resume_port = wire.resume_port,
              .nonce = wire.nonce,
              .data = {wire.data.begin(), wire.data.begin() + wire.data_length}};
  if (!hello.names_sender()) return hello;
  const auto sender = Address::decode(wire.sender);
  if (!sender || sender->id == kUnknownId) return std::nullopt;
  if (wire.verdict <= Verdict::kAccepted && wire.terms.epoch == 0) return std::nullopt;
  hello.sender = *sender;
  if (!wire.terms.has(Terms::kHasParent)) return hello;
  Bytes data(hello.data.data(), hello.data.size());
  hello.sender.parent = take<ParentName>(data).value_or(ParentName{});
  if (!hello.sender.has_parent() || hello.sender.parent.id == hello.sender.id) return std::nullopt;
  return hello;
}

WireHello Hello::encode(const Key& key, const Nonce& challenge) const {
  WireHello wire{.magic = WireHello::kMagic,
                 .version = WireHello::kVersion,
                 .verdict = verdict,
                 .purpose = purpose,
                 .terms = terms,
                 .callee = callee,
                 .sender = names_sender() ? sender.encode<LongAddress>() : LongAddress{},
                 .resume_port = resume_port,
                 .data_length = static_cast<uint16_t>(data.size()),
                 .checksum = 0,
                 .nonce = nonce,
                 .proof = {},
                 .data = {}};
  copy_bytes(wire.data.data(), {data.data(), data.size()});
  if (key) wire.proof = key.prove(challenge, bytes_of(wire));
  wire.checksum = wire.expected_checksum();
  return wire;
}

}  // namespace tether
