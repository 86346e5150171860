// The hello: the first bytes in each direction of every connection.
#pragma once

#include "wire/address.hpp"

namespace tether {

enum class Verdict : uint8_t {
  kRequest,      // the dialler's hello; every other verdict answers one
  kAccepted,     // this connection is now the link
  kDuplicate,    // another connection between the two endpoints is the link, or is about to be
  kStranger,     // this is not the endpoint that you want, or you are not admitted
  kLinkBarred,   // FI_TETHER_LINKS bars this link here
  kIncompatible  // a different wire version
};

struct WireHello {
  static constexpr std::array<char, 4> kMagic{'T', 'E', 'T', 'H'};
  static constexpr uint16_t kVersion = 1;

  std::array<char, 4> magic;  // these two fields stay where they are in every version
  uint16_t version;
  Verdict verdict;
  uint8_t reserved;
  uint32_t features;  // none is defined; unknown ones are ignored
  uint32_t epoch;     // of the connection between these two endpoints; the first is 1
  uint64_t accepted;  // frames accepted in earlier epochs
  EndpointId callee;  // whom the sender takes the other side to be, if it knows
  NativeAddress sender;
};
static_assert(sizeof(WireHello) == 96 && FixedLayout<WireHello>);

struct Hello {
  Verdict verdict = Verdict::kRequest;
  EndpointId callee = kUnknownId;
  Address sender;  // empty in an answer to a caller that is not admitted

  // Another version's hello comes back as kIncompatible, and anything else that is malformed as nothing.
  static std::optional<Hello> decode(const WireHello& wire);
  WireHello encode() const;

  bool names_sender() const { return verdict <= Verdict::kDuplicate; }
};

}  // namespace tether
