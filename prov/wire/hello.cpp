// The hello: the first bytes in each direction of every connection.
#include "wire/hello.hpp"

namespace tether {
namespace {

constexpr uint32_t kFirstEpoch = 1;

}  // namespace

std::optional<Hello> Hello::decode(const WireHello& wire) {
  if (wire.magic != WireHello::kMagic) return std::nullopt;
  if (wire.version != WireHello::kVersion) return Hello{Verdict::kIncompatible, kUnknownId, {}};
  if (wire.verdict > Verdict::kIncompatible || wire.epoch != kFirstEpoch) return std::nullopt;

  Hello hello{wire.verdict, wire.callee, {}};
  if (!hello.names_sender()) return hello;
  const auto sender = Address::decode(wire.sender);
  if (!sender || sender->id == kUnknownId) return std::nullopt;
  hello.sender = *sender;
  return hello;
}

WireHello Hello::encode() const {
  return {WireHello::kMagic,
          WireHello::kVersion,
          verdict,
          0,
          0,
          kFirstEpoch,
          0,
          callee,
          names_sender() ? sender.encode() : NativeAddress{}};
}

}  // namespace tether
