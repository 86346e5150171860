// The hello: the first bytes in each direction of every connection.
#pragma once

#include <boost/container/static_vector.hpp>

#include "wire/address.hpp"

namespace tether {

enum class Verdict : uint8_t {
  kRequest,      // the dialler's hello; every other verdict answers one
  kAccepted,     // this connection is now the link
  kDuplicate,    // another connection between the two endpoints is the link, or is about to be
  kRejected,     // the application that listens here says no
  kStranger,     // this is not the endpoint that you want, or you are not admitted
  kLinkBarred,   // FI_TETHER_LINKS bars this link here
  kIncompatible  // a different wire version
};

// What a call is for: FI_EP_RDM's one link to a peer, or an FI_EP_MSG connection.
enum class Purpose : uint8_t { kSession, kConnection };

inline constexpr size_t kLargestPrivateData = 256;
using PrivateData = boost::container::static_vector<std::byte, kLargestPrivateData>;

struct WireHello {
  static constexpr std::array<char, 4> kMagic{'T', 'E', 'T', 'H'};
  static constexpr uint16_t kVersion = 1;

  std::array<char, 4> magic;  // these two fields stay where they are in every version
  uint16_t version;
  Verdict verdict;
  Purpose purpose;
  uint32_t features;  // none is defined; unknown ones are ignored
  uint32_t epoch;     // of the connection between these two endpoints; the first is 1
  uint64_t accepted;  // frames accepted in earlier epochs
  EndpointId callee;  // whom the sender takes the other side to be, if it knows
  NativeAddress sender;
  uint64_t data_length;
  std::array<std::byte, kLargestPrivateData> data;  // the application's
};
static_assert(sizeof(WireHello) == 360 && FixedLayout<WireHello>);

struct Hello {
  Verdict verdict = Verdict::kRequest;
  EndpointId callee = kUnknownId;
  Address sender;  // empty in an answer to a caller that is not admitted
  Purpose purpose = Purpose::kSession;
  PrivateData data = {};

  // Another version's hello comes back as kIncompatible, and anything else that is malformed as nothing.
  static std::optional<Hello> decode(const WireHello& wire);
  WireHello encode() const;

  bool names_sender() const { return verdict <= Verdict::kRejected; }
};

}  // namespace tether
