// Fuzzes the decoders of addresses, hellos, invitations and the headers of pieces. An input is a byte of
// options, and then a hello, whole or packed.
#include "base/iov.hpp"
#include "test/fuzz/target.hpp"
#include "wire/invitation.hpp"
#include "wire/packed_hello.hpp"
#include "wire/piece.hpp"

namespace tether {
namespace {

enum HelloOption : unsigned { kKeepsChecksum = 1, kHasKey = 2, kRepairsProof = 4, kIsPacked = 8 };

constexpr Nonce kFuzzChallenge{1, 2};

Key key_from(uint8_t secret) {
  auto key = Key::from(bytes_of(secret));
  return key.ok() ? *key : Key();
}

template <class T>
bool same_layout(const T& left, const T& right) {
  return std::ranges::equal(bytes_of(left), bytes_of(right));
}

// Encoding may reorder the IPs and drop repeats.
void require_same_address(const Address& first, const Address& again) {
  require(first.id == again.id && first.port == again.port, "an address keeps its id and port");
  for (const Ip& ip : again.ips) require(std::ranges::count(first.ips, ip) > 0, "an address gains no IP");
  for (const Ip& ip : first.ips) require(std::ranges::count(again.ips, ip) == 1, "an address keeps its IPs");
}

template <class Form>
void check_address(const Form& native) {
  const auto address = Address::decode(native);
  if (!address) return;
  require(!address->ips.empty() && !address->where().empty(), "an address leads somewhere");
  const auto encoded = address->template encode<Form>();
  const auto again = Address::decode(encoded);
  require(again.has_value(), "an address that we encode decodes");
  require_same_address(*address, *again);
  require(same_layout(again->template encode<Form>(), encoded), "encoding an address again changes nothing");
}

void check_hello(const Hello& hello, const Key& key) {
  const WireHello encoded = hello.encode(key, kFuzzChallenge);
  const auto again = Hello::decode(encoded);
  require(again.has_value(), "a hello that we encode decodes");
  require(again->verdict == hello.verdict && again->purpose == hello.purpose &&
              again->callee == hello.callee && same_layout(again->terms, hello.terms) &&
              again->resume_port == hello.resume_port && again->nonce == hello.nonce &&
              again->data == hello.data,
          "a hello keeps its fields");
  require_same_address(hello.sender, again->sender);
  require(hello.names_sender() || same_layout(encoded.sender, {}), "a refusal names nobody");
  if (!key) return;
  static const Key other_key = key_from(2);
  require(encoded.is_proven(key, kFuzzChallenge), "our own proof holds");
  require(!encoded.is_proven(key, {}) && !encoded.is_proven(other_key, kFuzzChallenge),
          "a proof holds for one key and one challenge");
}

void check_invitation(const Hello& hello) {
  const auto invitation = Invitation::in(hello);
  require(invitation.has_value() ==
              (hello.verdict == Verdict::kInvitation && hello.data.size() >= sizeof(Invitation)),
          "an invitation has its verdict and all of its bytes");
  if (!invitation) return;
  const auto carrier = Hello::decode(invitation->as_hello(hello.purpose, hello.callee).encode());
  const auto again = carrier ? Invitation::in(*carrier) : std::nullopt;
  require(again && same_layout(*again, *invitation), "an invitation keeps its fields");
}

void check_piece_header(uint32_t word) {
  require(PieceHeader::decode(word).encode() == word, "each bit of a piece's header is in one field");
}

void check_packing(const WireHello& wire) {
  const std::vector<std::byte> packed = pack_hello(wire);
  Bytes whole = packed;
  Bytes cut = whole.first(whole.size() - 1);
  const auto again = unpack_hello(whole);
  require(again && same_layout(*again, wire) && whole.empty(), "a hello that we pack unpacks");
  require(!unpack_hello(cut), "a packed hello that is cut short does not unpack");
}

WireHello unpacked_or_blank(Bytes packed) { return unpack_hello(packed).value_or(WireHello{}); }

void fuzz_hello(Bytes bytes) {
  static const Key shared_key = key_from(1);
  FuzzInput input(bytes);
  const uint8_t options = input.byte();
  const Key key = (options & kHasKey) != 0 ? shared_key : Key();
  auto wire = (options & kIsPacked) != 0 ? unpacked_or_blank(input.rest()) : input.value<WireHello>();
  check_packing(wire);
  for (const uint32_t word : std::bit_cast<HelloWords>(wire)) check_piece_header(word);
  const bool repairs_proof = key && (options & kRepairsProof) != 0;
  if (repairs_proof) {
    WireHello covered = wire;
    covered.checksum = 0;
    covered.proof = {};
    wire.proof = key.prove(kFuzzChallenge, bytes_of(covered));
  }
  if ((options & kKeepsChecksum) == 0) wire.checksum = wire.expected_checksum();

  check_address(wire.sender);
  check_address(load_at<NativeAddress>(bytes_of(wire.sender), 0));
  const bool is_proven = key && wire.is_proven(key, kFuzzChallenge);
  require(is_proven || !repairs_proof, "a good proof holds");
  const auto hello = Hello::decode(wire);
  if (!hello) return;
  require(wire.version == WireHello::kVersion ? wire.checksum == wire.expected_checksum()
                                              : hello->verdict == Verdict::kIncompatible,
          "a hello that decodes is whole, or is of another version");
  check_hello(*hello, key);
  check_invitation(*hello);
}

Seeds hello_seeds() {
  const Ip v4(bytes_of(std::array<uint8_t, 4>{192, 0, 2, 1}));
  const Ip v6(bytes_of(std::array<uint8_t, 16>{0x20, 0x01, 0x0d, 0xb8, 1}));
  Seeds seeds;
  for (const Verdict verdict : {Verdict::kRequest, Verdict::kRejected, Verdict::kChallenge}) {
    const Hello hello{.verdict = verdict,
                      .callee = 7,
                      .sender = {9, 4000, {v4, v6}},
                      .terms = {.epoch = 1, .credit = {256, 4096}},
                      .data = PrivateData(3)};
    for (const uint8_t options : {uint8_t{0}, uint8_t{kKeepsChecksum | kHasKey}})
      seeds.push_back(flatten({bytes_of(options), bytes_of(hello.encode(key_from(1), kFuzzChallenge))}, {}));
  }
  const Invitation invitation{.ticket = 5, .queue_pair = {}, .cm_port = 4001, .is_answer = 1};
  const WireHello wire = invitation.as_hello(Purpose::kConnection, 7).encode();
  seeds.push_back(flatten({bytes_of(uint8_t{0}), bytes_of(wire)}, {}));
  seeds.push_back(flatten({bytes_of(uint8_t{kIsPacked}), pack_hello(wire)}, {}));
  return seeds;
}

}  // namespace

const FuzzTarget kHelloTarget{"hello", fuzz_hello, hello_seeds};

}  // namespace tether
