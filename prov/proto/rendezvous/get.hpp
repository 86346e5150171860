// Rendezvous GET: the receiver reads the sender's memory through the lane, while the sender may compute.
//
//  1. The sender exposes its buffers, and its RTS carries their keys.
//  2. The receiver posts a read for each TX descriptor.
//  3. Each read comes back, and has landed, has failed, or must go another way.
//  4. The sender retires the keys at the FIN, or revokes them when it takes the buffers back.
//
// A rail has keys of its own, which the receiver asks for with a CTS.
#pragma once

#include "proto/rendezvous/stripes.hpp"

namespace tether::get {

inline void expose(Session& session, OutgoingTransfer& transfer, const RegionTable& regions) {
  transfer.epoch = session.epoch();
  transfer.segments.reserve(transfer.memory.size());
  for (const iovec& entry : transfer.memory) {
    const Bytes memory = bytes_in(entry);
    const RemoteKey key = session.lane() != nullptr
                              ? session.lane()->expose(memory, regions.holder_of(memory, transfer.descs))
                              : RemoteKey{};
    // A peer that cannot read our memory has no business knowing where it lies.
    const uint64_t address = address_of(entry.iov_base);
    transfer.segments.push_back(
        {key != RemoteKey{} ? address : address % ProtocolTable::alignment(session), entry.iov_len, key});
  }
}

// Nothing if the range is to be copied instead.
inline std::optional<KeyFrame> expose_on_rail(Stripe& stripe, OutgoingTransfer& transfer, const CtsFrame& cts,
                                              const RegionTable& regions) {
  const Bytes range = contiguous_at(transfer.memory, cts.offset);
  if (stripe.rail == nullptr || stripe.lane() == nullptr || range.size() < cts.length) return std::nullopt;
  const iovec& segment = *std::ranges::find_if(transfer.memory, [&](const iovec& entry) {
    return entry.iov_len >= range.size() && bytes_in(entry).last(range.size()).data() == range.data();
  });
  auto known = std::ranges::find_if(transfer.rail_keys, [&](const OutgoingTransfer::RailKey& each) {
    return each.stripe == stripe.serial && each.segment == &segment;
  });
  if (known == transfer.rail_keys.end()) {
    known = transfer.rail_keys.insert(known, {stripe.serial, &segment, {}});
    known->key =
        stripe.lane()->expose(bytes_in(segment), regions.holder_of(bytes_in(segment), transfer.descs));
  }
  if (known->key == RemoteKey{}) return std::nullopt;
  return KeyFrame{.label = cts.label, .address = address_of(range.data()), .key = known->key};
}

// Keys are good only on the link that gave them.
inline bool is_possible(const Session& session, const IncomingTransfer& transfer) {
  return session.lane() != nullptr && session.lane()->can_read() && transfer.epoch == session.epoch();
}

inline void post(Lane& lane, TxDescriptor& descriptor, uint64_t address, const RemoteKey& key,
                 const RegionTable& regions) {
  const MutableBytes target(descriptor.landing, descriptor.read.length);
  const Iov memory = descriptor.transfer.memory;
  lane.get({target, address, key, Callback<Status>::to<&TxDescriptor::on_read>(&descriptor),
            descriptor.stripe != nullptr && memory.size() == 1 ? bytes_in(memory.front()) : Bytes()},
           regions.holder_of(target, descriptor.transfer.descs));
}

inline bool is_on_rail(const TxDescriptor& descriptor) {
  return descriptor.stripe != nullptr && descriptor.stripe->rail != nullptr;
}

inline TxDescriptor::Outcome outcome_of(Session& session, TxDescriptor& descriptor, Status status) {
  using enum TxDescriptor::Outcome;
  const bool has_rail = is_on_rail(descriptor);
  if (status.error() == FI_EOPNOTSUPP && !has_rail) descriptor.transfer.epoch = 0;
  if (!status.ok() &&
      (status.error() == FI_ECONNABORTED ||
       !(has_rail ? descriptor.stripe->lane()->can_read() : is_possible(session, descriptor.transfer))))
    return kReturned;
  ++session.statistics().reads;
  if (descriptor.read.bounce) ++session.statistics().bounce_reads;
  return status.ok() ? kLanded : kFailed;
}

enum class Reader { kMayGoOn, kIsDone };

// The keys of a link that has gone went with it.
inline void revoke(Session& session, Stripes& stripes, const OutgoingTransfer& transfer, Reader reader) {
  const auto take_back = [&](Lane& lane, const RemoteKey& key) {
    reader == Reader::kIsDone ? lane.retire(key) : lane.revoke(key);
  };
  if (session.lane() != nullptr && transfer.epoch == session.epoch()) {
    for (const Segment& segment : transfer.segments) take_back(*session.lane(), segment.key);
  }
  for (const OutgoingTransfer::RailKey& opened : transfer.rail_keys) {
    const auto stripe = std::ranges::find(stripes, opened.stripe, &Stripe::serial);
    if (stripe != stripes.end() && stripe->lane() != nullptr) take_back(*stripe->lane(), opened.key);
  }
}

}  // namespace tether::get
