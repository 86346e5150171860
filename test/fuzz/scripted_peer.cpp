// A peer of the engine target: makes frames from a script, in answer to those that it has heard.
#include "test/fuzz/scripted_peer.hpp"

#include "proto/atomics.hpp"

namespace tether {
namespace {

constexpr RemoteKey kForgedKey{{1, 1}};

// No more than a frame holds.
Bytes forged_bytes(uint64_t length) {
  static const FrameCopy bytes(kLargestFrame - 256, kForgedByte);
  return Bytes(bytes).first(std::min<uint64_t>(length, bytes.size()));
}

void extend(FrameCopy& frame, Bytes bytes) { frame.insert(frame.end(), bytes.begin(), bytes.end()); }

Refusal refusal_from(FuzzInput& script) { return static_cast<Refusal>(script.below(6)); }

}  // namespace

void ScriptedPeer::choose_stream(FuzzInput& script) {
  chosen_ = script.below(ends_.size());
  if (!ends_[chosen_]) ends_[chosen_].emplace(trunk().rail(0, 0));
}

// The pulls of its earlier line stay, so that their pieces can come late.
void ScriptedPeer::prepare_line(FuzzInput& script) {
  if (chosen_ == 0) return;
  const uint8_t options = script.byte();
  ends_[chosen_].emplace(
      End{trunk().rail(options & 15, (options >> 4) % kFakeExits), std::move(end().pulls)});
}

void ScriptedPeer::spoil(FuzzInput& script) {
  damage_.push_back({script.below(8) == 7, script.byte(), script.byte()});
}

void ScriptedPeer::damage(MutableBytes bytes, bool is_outside) const {
  for (const Damage& change : damage_) {
    if (change.is_outside == is_outside && change.offset < bytes.size())
      bytes[change.offset] = std::byte{change.value};
  }
}

void ScriptedPeer::send(Bytes header, Bytes body) {
  FrameCopy frame = flatten({header, body}, {});
  damage(frame, false);
  FrameCopy wrapped = forged().wrap(frame, frame.size() % 2 == 0 ? 0 : SessionHeader::kWantsAck);
  damage(wrapped, true);
  damage_.clear();
  forged().deliver(wrapped);
}

void ScriptedPeer::greet(FuzzInput& script, Verdict verdict) {
  const uint8_t options = script.byte();
  forged().features = static_cast<uint16_t>(options & (Terms::kResumable | Terms::kIntegrity)) |
                      (has_bit(options, 6) ? Terms::kUnchecked : 0);
  if (has_bit(options, 7)) forged().features |= Terms::kPinned;
  forged().credit = has_bit(options, 2) ? OpeningCredit{2, 100} : OpeningCredit{256, 128 << 10};
  Hello hello = forged().hello(verdict);
  if (has_bit(options, 3)) hello.callee = kUnknownId;
  if (has_bit(options, 4)) hello.terms.epoch += static_cast<uint32_t>(script.value<int8_t>());
  if (has_bit(options, 5)) hello.terms.accepted += static_cast<uint64_t>(script.value<int8_t>());
  if (has_bit(options, 7) && forged().is_rail())
    hello.terms.generation += static_cast<uint16_t>(script.value<int8_t>());
  if (has_bit(options, 2) && has_bit(options, 6) && !forged().is_rail()) {
    // It says that it is a transmit context of one of the two peers.
    const Address parent = forged_address(has_bit(options, 0) ? 1 : 200);
    const ParentName name{parent.id, parent.port};
    hello.terms.features |= Terms::kHasParent;
    hello.data.assign(bytes_of(name).begin(), bytes_of(name).end());
  }
  WireHello wire = forged().encode(hello);
  const MutableBytes bytes = std::as_writable_bytes(std::span(&wire, 1));
  damage(bytes, false);
  if (!damage_.empty()) wire.checksum = wire.expected_checksum();
  damage(bytes, true);
  damage_.clear();
  forged().say(wire);
}

void ScriptedPeer::listen() {
  for (std::optional<End>& each : ends_) {
    if (!each) continue;
    for (const FrameCopy& frame : each->peer.listen()) hear(*each, frame);
  }
}

void ScriptedPeer::hear(End& at, Bytes frame) {
  const FrameType type = type_of(frame);
  require(!at.peer.is_rail() ||
              (type >= FrameType::kCts && type != FrameType::kGrant && type != FrameType::kRest),
          "a rail carries only the frames of striping");
  if (is_request(type)) return hear_request(frame);
  if (type == FrameType::kReplyRts && take<AnswerFrame>(frame)) return hear_start(frame);
  if (type != FrameType::kCts) return;
  if (const auto pull = take<CtsFrame>(frame)) at.pulls.push_back(*pull);
}

void ScriptedPeer::hear_request(Bytes frame) {
  const MessageHeader header = take<MessageHeader>(frame).value_or(MessageHeader{});
  ++requests_;
  uint64_t length = 0;
  for (size_t i = 0; i < header.range_count; ++i)
    length += take<RemoteRange>(frame).value_or(RemoteRange{}).length;
  if (header.type == FrameType::kRts || header.type == FrameType::kWriteRts) return hear_start(frame);
  const bool wants_data = header.type == FrameType::kRead || header.has(MessageHeader::kFetches);
  if (!is_message(header.type) && header.type != FrameType::kStreamed)
    asked_.push_back({requests_, wants_data ? length : 0});
}

void ScriptedPeer::hear_start(Bytes body) {
  if (const auto start = Rts::decode(body)) offered_.push_back({start->transfer, start->length});
}

FrameCopy ScriptedPeer::make_start(FuzzInput& script, uint64_t length) {
  const uint8_t options = script.byte();
  const auto count = static_cast<uint8_t>(1 + options % kIovLimit);
  const auto alignment = std::array<uint16_t, 4>{1, 4, 64, 4096}[options >> 3 & 3];
  const uint32_t epoch = (trunk().heard ? trunk().heard->terms.epoch : 0) - (has_bit(options, 5) ? 1 : 0);
  // A handle that is in use already is a lie, too.
  if (!has_bit(options, 6)) ++last_send_;
  const bool is_pushed = has_bit(options, 7);
  if (is_pushed)
    end().pulls.push_back({.transfer = last_send_, .label = kPushedLabel, .offset = 0, .length = length});
  FrameCopy body = flatten({bytes_of(RtsHeader{last_send_, alignment, count, is_pushed, epoch})}, {});
  const bool has_keys = trunk().line() != nullptr && trunk().line()->kind == LinkKind::kVerbs;
  uint64_t edge_bytes = 0;
  for (size_t i = 1; i <= count; ++i) {
    const Segment segment{script.byte(), i < count ? std::min<uint64_t>(script.length(), length) : length,
                          has_keys ? kForgedKey : RemoteKey{}};
    length -= segment.length;
    edge_bytes += segment.length - parts_of(segment, alignment).body;
    extend(body, bytes_of(segment));
  }
  extend(body, forged_bytes(edge_bytes));
  return body;
}

void ScriptedPeer::message(FuzzInput& script, FrameType type) {
  const uint8_t options = script.byte();
  const MessageHeader header{.type = type,
                             .flags = static_cast<uint8_t>(options & 7),
                             .tag = has_bit(options, 0) ? options >> 3 & 3U : 0};
  const size_t length = script.length();
  if (type == FrameType::kEager && has_bit(options, 7)) {
    left_to_stream_ = length;
    StreamedFrame frame{header, length};
    frame.header.type = FrameType::kStreamed;
    return send(bytes_of(frame));
  }
  type == FrameType::kEager ? send(bytes_of(header), forged_bytes(length))
                            : send(bytes_of(header), make_start(script, length));
}

void ScriptedPeer::access(FuzzInput& script, FrameType type) {
  const uint8_t options = script.byte();
  MessageHeader header{.type = type, .flags = static_cast<uint8_t>(options & 15)};
  header.range_count = has_bit(options, 4) ? static_cast<uint8_t>(script.below(kIovLimit + 1)) : 1;
  AtomicKind kind{};
  if (type == FrameType::kAtomic) {
    kind = {header.datatype = script.byte() % 17, header.operation = script.byte() % 20};
  }
  const bool is_known = kind.exists_in(AtomicClass::kFetch) || kind.exists_in(AtomicClass::kCompare);
  FrameCopy body;
  uint64_t length = 0;
  for (size_t i = 0; i < header.range_count; ++i) {
    const RemoteRange range{script.length(), script.length() * (is_known ? kind.element_size() : 1),
                            script.below(4)};
    length += range.length;
    extend(body, bytes_of(range));
  }
  if (type == FrameType::kWriteRts) extend(body, make_start(script, length));
  if (type == FrameType::kWrite || (type == FrameType::kAtomic && kind.has_operand()))
    extend(body, forged_bytes(length * (kind.compares() ? 2 : 1)));
  send(bytes_of(header), body);
}

void ScriptedPeer::answer(FuzzInput& script) {
  using enum FrameType;
  AnswerFrame frame{.type = script.one_of({kAck, kReply, kReplyRts, kReply, kClosing, kGoodbye}),
                    .accepted = asked_.empty() ? requests_ : asked_.front().sequence - 1};
  if ((frame.type != kReply && frame.type != kReplyRts) || asked_.empty()) return send(bytes_of(frame));
  const Asked asked = asked_.front();
  asked_.pop_front();
  frame.accepted = asked.sequence;
  if (frame.type == kReplyRts) return send(bytes_of(frame), make_start(script, asked.length));
  frame.refusal = refusal_from(script);
  send(bytes_of(frame), forged_bytes(frame.refusal == Refusal::kNone ? asked.length : 0));
}

void ScriptedPeer::credit(FuzzInput& script) {
  send(bytes_of(CreditFrame{.headers_only = static_cast<uint8_t>(script.below(2)),
                            .messages = script.byte(),
                            .bytes = script.length()}));
}

void ScriptedPeer::pull(FuzzInput& script, uint8_t flags) {
  const Offered offer = offered_.empty() ? Offered{} : offered_[script.below(offered_.size())];
  flags |= static_cast<uint8_t>(script.below(4));
  const uint64_t offset = std::min<uint64_t>(script.length(), offer.length);
  const uint64_t length = offer.length - offset - std::min<uint64_t>(script.length(), offer.length - offset);
  send(bytes_of(
      CtsFrame{.flags = flags, .transfer = offer.transfer, .label = 1, .offset = offset, .length = length}));
}

void ScriptedPeer::transient(FuzzInput& script) {
  switch (script.below(5)) {
    case 0:
      return pull(script, script.byte());
    case 1:
      return key(script);
    case 2:
      return send(bytes_of(RecallFrame{FrameType::kRecall}));
    case 3:
      return send(bytes_of(RecallFrame{FrameType::kRecalled}));
    default:
      return send(
          bytes_of(RestFrame{.rail = script.byte(), .pause = script.one_of({0U, 1500U, UINT32_MAX})}));
  }
}

std::deque<CtsFrame>& ScriptedPeer::pulls_to_answer(bool of_another_stream) {
  for (std::optional<End>& other : ends_) {
    if (of_another_stream && other && &*other != &end() && !other->pulls.empty()) return other->pulls;
  }
  return end().pulls;
}

void ScriptedPeer::key(FuzzInput& script) {
  const uint8_t options = script.byte();
  std::deque<CtsFrame>& pulls = pulls_to_answer(has_bit(options, 6));
  KeyFrame frame{.label = options % 4U, .address = script.byte(), .key = kForgedKey};
  if (!pulls.empty()) {
    const auto pull = pulls.begin() + static_cast<ptrdiff_t>(options % 4 % pulls.size());
    frame.label = pull->label;
    if (!has_bit(options, 3)) pulls.erase(pull);
  }
  send(bytes_of(frame));
}

void ScriptedPeer::fin(FuzzInput& script) {
  if (offered_.empty()) return;
  const auto offer = offered_.begin() + static_cast<ptrdiff_t>(script.below(offered_.size()));
  const FinFrame frame{.refusal = refusal_from(script), .transfer = offer->transfer};
  if (script.below(4) != 3) offered_.erase(offer);
  send(bytes_of(frame));
}

void ScriptedPeer::withdraw(FuzzInput& script) {
  send(bytes_of(FinFrame{.type = FrameType::kWithdrawal,
                         .refusal = refusal_from(script),
                         .transfer = last_send_ - script.below(4)}));
}

void ScriptedPeer::serve(FuzzInput& script) {
  if (left_to_stream_ > 0) {
    const Refusal refusal = script.below(8) == 7 ? refusal_from(script) : Refusal::kNone;
    const Bytes piece = forged_bytes(std::min<uint64_t>(script.length(), left_to_stream_));
    left_to_stream_ -= refusal == Refusal::kNone ? piece.size() : left_to_stream_;
    return send(bytes_of(PieceFrame{.refusal = refusal}), piece);
  }
  if (pulls_to_answer(true).empty() || forged().link() == nullptr) return;
  const uint8_t options = script.byte();
  std::deque<CtsFrame>& pulls = pulls_to_answer(has_bit(options, 6));
  if (pulls.empty()) return;
  const auto pull = pulls.begin() + static_cast<ptrdiff_t>(options % 4 % pulls.size());
  const CtsFrame asked = *pull;
  const uint64_t length = has_bit(options, 2) ? script.length() : asked.length;
  pull->length -= std::min(length, asked.length);
  if (pull->length == 0 && !has_bit(options, 3)) pulls.erase(pull);
  if (has_bit(options, 4))
    return send(bytes_of(CopiedPieceFrame{.label = asked.label}), forged_bytes(length));
  forged().link()->deliver_bulk(asked.label, length, has_bit(options, 5));
}

}  // namespace tether
