// The fixed layouts: what they look like, that they come back as they went, and what is refused.
#include "test/unit/support.hpp"
#include "wire/hello.hpp"
#include "wire/rts.hpp"

namespace tether {
namespace {

Ip v4(uint8_t host) { return Ip(bytes_of(std::array<uint8_t, 4>{192, 0, 2, host})); }
Ip v6(uint8_t host) {
  return Ip(bytes_of(std::array<uint8_t, 16>{0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host}));
}

Address sample_address() { return {0x1122334455667788, 0xabcd, {v4(1), v4(2), v6(3)}}; }

bool same(const Address& left, const Address& right) {
  return left.id == right.id && left.port == right.port && left.ips == right.ips;
}

WireHello encoded_hello(Verdict verdict) {
  return Hello{.verdict = verdict, .callee = 42, .sender = sample_address(), .terms = {.epoch = 1}}.encode();
}

// An RTS's body before it is flattened: 3 bytes of head, two words, and 5 bytes of tail.
struct StartParts {
  RtsHeader header{.transfer = 7, .alignment = 64, .segment_count = 1, .is_pushed = 0, .epoch = 1};
  std::vector<Segment> segments{Segment{0x1000 - 3, 3 + 128 + 5, {{1, 2}}}};
  size_t edge_bytes = 8;

  void set(size_t count, const Segment& segment) {
    header.segment_count = static_cast<uint8_t>(count);
    segments.assign(count, segment);
    edge_bytes = 0;
  }

  Buffer flatten() const {
    const std::array parts{iovec_of(bytes_of(header)), iovec_of(std::as_bytes(std::span(segments))),
                           iovec_of(noise(edge_bytes))};
    Buffer body(total_length(parts));
    gather(body.data(), parts);
    return body;
  }
};

}  // namespace

TIMED_TEST(address, stored_bytes_keep_their_meaning) {
  // clang-format off
  constexpr std::array<uint8_t, 64> kGolden{
      1, 0x12, 0xcd, 0xab, 0, 0, 0, 0,                             // version, counts, port, reserved
      0x88, 0x77, 0x66, 0x55, 0x44, 0x33, 0x22, 0x11, 0, 0, 0, 0,  // id, UD
      192, 0, 2, 1, 192, 0, 2, 2,
      0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3};
  // clang-format on
  cr_expect(same_bytes(bytes_of(sample_address().encode<LongAddress>()), bytes_of(kGolden)));
  const auto decoded = Address::decode(std::bit_cast<LongAddress>(kGolden));
  cr_expect(decoded && same(*decoded, sample_address()));

  std::array<uint8_t, 48> shorter{2};
  std::copy(kGolden.begin() + 1, kGolden.begin() + shorter.size(), shorter.begin() + 1);
  cr_expect(same_bytes(bytes_of(sample_address().encode<NativeAddress>()), bytes_of(shorter)));
  const auto again = Address::decode(std::bit_cast<NativeAddress>(shorter));
  cr_expect(again && same(*again, sample_address()) && !again->is_cut_short);
}

TIMED_TEST(address, the_native_form_has_the_best_ips_and_says_that_there_are_more) {
  Address given{9, 80, {}};
  for (uint8_t i = 0; i < 7; ++i) given.ips.push_back(v4(i));
  cr_expect(given.encode<NativeAddress>().counts == 0x07);
  given.ips.push_back(v4(7));
  cr_expect(given.encode<NativeAddress>().counts == 0x87);
  given.ips.push_back(v6(0));
  const auto decoded = Address::decode(given.encode<NativeAddress>());
  cr_expect(decoded && decoded->is_cut_short && same(*decoded, {9, 80, {v4(0), v4(1), v4(2), v6(0)}}));
}

TIMED_TEST(hello, a_transmit_context_names_another_endpoint_as_its_parent) {
  const auto with_data = [](Bytes data) {
    return Hello::decode(Hello{
        .sender = sample_address(),
        .terms = {.features = Terms::kHasParent, .epoch = 1},
        .data = {data.begin(),
                 data.end()}}.encode());
  };
  const ParentName parent{7, 8080};
  const auto hello = with_data(bytes_of(parent));
  cr_expect(hello && same(hello->sender.of_parent(), {7, 8080, sample_address().ips}));
  cr_expect(!with_data(bytes_of(parent).first(sizeof parent - 1)) &&
            !with_data(bytes_of(ParentName{kUnknownId, 1})) &&
            !with_data(bytes_of(ParentName{sample_address().id, 1})));
}

TIMED_TEST(address, as_many_candidates_as_fit_survive_a_round_trip) {
  const struct {
    uint8_t v4_given, v6_given, v4_kept, v6_kept;
  } cases[] = {{1, 0, 1, 0}, {0, 1, 0, 1}, {20, 0, 11, 0}, {0, 5, 0, 2}, {20, 5, 7, 1}, {3, 5, 3, 2}};
  for (const auto& test : cases) {
    Address given{9, 80, {}};
    Address kept = given;
    for (uint8_t i = 0; i < test.v6_given; ++i) given.ips.insert(given.ips.end(), 2, v6(i));
    for (uint8_t i = 0; i < test.v4_given; ++i) given.ips.push_back(v4(i));
    for (uint8_t i = 0; i < test.v4_kept; ++i) kept.ips.push_back(v4(i));
    for (uint8_t i = 0; i < test.v6_kept; ++i) kept.ips.push_back(v6(i));
    const auto decoded = Address::decode(given.encode<LongAddress>());
    cr_expect(decoded && same(*decoded, kept), "%d IPv4 and %d IPv6", test.v4_given, test.v6_given);
  }
}

TIMED_TEST(address, malformed_bytes_are_refused) {
  const struct {
    const char* name;
    uint8_t version;
    uint8_t counts;
  } cases[] = {{"version 0", 0, 0x01}, {"a later version", 2, 0x01}, {"no IP", 1, 0},
               {"12 IPv4", 1, 0x0c},   {"3 IPv6", 1, 0x30},          {"too many together", 1, 0x24}};
  for (const auto& test : cases) {
    auto native = sample_address().encode<LongAddress>();
    native.version = test.version;
    native.counts = test.counts;
    cr_expect(!Address::decode(native), "%s", test.name);
  }
  for (const int counts : {0x00, 0x80, 0x08, 0x20, 0x14}) {
    auto native = sample_address().encode<NativeAddress>();
    native.counts = static_cast<uint8_t>(counts);
    cr_expect(!Address::decode(native), "counts %#x", counts);
  }
}

TIMED_TEST(hello, a_request_and_an_admission_name_their_sender) {
  for (const Verdict verdict : {Verdict::kRequest, Verdict::kAccepted, Verdict::kDuplicate}) {
    const auto hello = Hello::decode(encoded_hello(verdict));
    cr_expect(hello && hello->verdict == verdict && hello->callee == 42 &&
              same(hello->sender, sample_address()));
  }
}

TIMED_TEST(hello, a_refusal_reveals_no_id) {
  const EndpointId id = sample_address().id;
  for (const Verdict verdict : {Verdict::kStranger, Verdict::kLinkBarred, Verdict::kIncompatible}) {
    const WireHello wire = encoded_hello(verdict);
    cr_expect(memmem(&wire, sizeof wire, &id, sizeof id) == nullptr);
    const auto hello = Hello::decode(wire);
    cr_expect(hello && hello->verdict == verdict);
  }
}

TIMED_TEST(hello, another_version_is_incompatible_whatever_follows) {
  WireHello wire = encoded_hello(Verdict::kRequest);
  ++wire.version;
  wire.sender = {};
  const auto hello = Hello::decode(wire);
  cr_expect(hello && hello->verdict == Verdict::kIncompatible);
}

TIMED_TEST(hello, a_malformed_one_is_refused) {
  const struct {
    const char* name;
    void (*spoil)(WireHello&);
  } cases[] = {
      {"another protocol", [](WireHello& wire) { wire.magic = {'G', 'E', 'T', ' '}; }},
      {"an unknown verdict", [](WireHello& wire) { wire.verdict = Verdict{200}; }},
      {"epoch 0", [](WireHello& wire) { wire.terms.epoch = 0; }},
      {"a sender without an id", [](WireHello& wire) { wire.sender.id = kUnknownId; }},
      {"a sender with too many IPs", [](WireHello& wire) { wire.sender.counts = 0xff; }},
  };
  for (const auto& test : cases) {
    WireHello wire = encoded_hello(Verdict::kRequest);
    test.spoil(wire);
    wire.checksum = wire.expected_checksum();
    cr_expect(!Hello::decode(wire), "%s", test.name);
  }
}

TIMED_TEST(start, a_whole_frame_decodes_and_no_prefix_of_it_does) {
  const Buffer body = StartParts().flatten();
  const auto start = Rts::decode(body);
  cr_assert(start && start->transfer == 7 && start->alignment == 64 && start->length == 136);
  cr_expect(start->segments.at(0).key.words[1] == 2 && same_bytes(start->edges, noise(8)));
  for (size_t length = 0; length < body.size(); ++length) {
    cr_expect(!Rts::decode(Bytes(body).first(length)), "%zu bytes", length);
  }
}

TIMED_TEST(start, a_malformed_one_is_refused) {
  const struct {
    const char* name;
    void (*spoil)(StartParts&);
  } cases[] = {
      {"a byte too many", [](StartParts& s) { ++s.edge_bytes; }},
      {"alignment 0", [](StartParts& s) { s.set(0, {}), s.header.alignment = 0; }},
      {"alignment 48", [](StartParts& s) { s.set(0, {}), s.header.alignment = 48; }},
      {"words beyond a bounce buffer", [](StartParts& s) { s.set(0, {}), s.header.alignment = 8192; }},
      {"too many segments", [](StartParts& s) { s.set(kIovLimit + 1, {0, 64, {}}); }},
      {"a segment that wraps", [](StartParts& s) { s.set(1, {UINT64_MAX - 63, 128, {}}); }},
      {"too long", [](StartParts& s) { s.set(1, {0, kLargestMessage + 64, {}}); }},
      {"lengths whose sum wraps", [](StartParts& s) { s.set(4, {0, kLargestMessage, {}}); }},
  };
  for (const auto& test : cases) {
    StartParts parts;
    test.spoil(parts);
    cr_expect(!Rts::decode(parts.flatten()), "%s", test.name);
  }
}

}  // namespace tether
