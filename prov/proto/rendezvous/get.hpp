// Rendezvous GET: the receiver reads the sender's memory through the lane, while the sender may compute.
//
//  1. The sender exposes its buffers, and its RTS carries their keys.
//  2. The receiver posts a read for each TX descriptor.
//  3. Each read comes back, and has landed, has failed, or must go another way.
//  4. The sender retires the keys at the FIN, or revokes them when it takes the buffers back.
#pragma once

#include "proto/rendezvous/transfer.hpp"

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

// Keys are good only on the link that gave them.
inline bool is_possible(const Session& session, const IncomingTransfer& transfer) {
  return session.lane() != nullptr && session.lane()->can_read() && transfer.epoch == session.epoch();
}

inline void post(Session& session, TxDescriptor& descriptor, const RegionTable& regions) {
  const Read& read = descriptor.read;
  const MutableBytes target(descriptor.landing, read.length);
  session.lane()->get({target, read.address, descriptor.transfer.source[read.segment].key,
                       Callback<Status>::to<&TxDescriptor::on_read>(&descriptor)},
                      regions.holder_of(target, descriptor.transfer.descs));
}

inline TxDescriptor::Outcome outcome_of(Session& session, TxDescriptor& descriptor, Status status) {
  using enum TxDescriptor::Outcome;
  if (status.error() == FI_EOPNOTSUPP) descriptor.transfer.epoch = 0;
  if (!status.ok() && (status.error() == FI_ECONNABORTED || !is_possible(session, descriptor.transfer)))
    return kReturned;
  ++session.statistics().reads;
  if (descriptor.read.bounce) ++session.statistics().bounce_reads;
  return status.ok() ? kLanded : kFailed;
}

enum class Reader { kMayGoOn, kIsDone };

inline void revoke(Session& session, const OutgoingTransfer& transfer, Reader reader) {
  if (session.lane() == nullptr || transfer.epoch != session.epoch())
    return;  // the keys went with their link
  for (const Segment& segment : transfer.segments)
    reader == Reader::kIsDone ? session.lane()->retire(segment.key) : session.lane()->revoke(segment.key);
}

}  // namespace tether::get
