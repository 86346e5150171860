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
  if (wire.purpose > Purpose::kConnection || wire.data_length > wire.data.size()) return std::nullopt;

  Hello hello{
      wire.verdict, wire.callee, {}, wire.purpose, {wire.data.begin(), wire.data.begin() + wire.data_length}};
  if (!hello.names_sender()) return hello;
  const auto sender = Address::decode(wire.sender);
  if (!sender || sender->id == kUnknownId) return std::nullopt;
  hello.sender = *sender;
  return hello;
}

WireHello Hello::encode() const {
  WireHello wire{WireHello::kMagic,
                 WireHello::kVersion,
                 verdict,
                 purpose,
                 0,
                 kFirstEpoch,
                 0,
                 callee,
                 names_sender() ? sender.encode() : NativeAddress{},
                 data.size(),
                 {}};
  copy_bytes(wire.data.data(), {data.data(), data.size()});
  return wire;
}

}  // namespace tether
