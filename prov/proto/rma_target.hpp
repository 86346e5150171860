// Serves one peer's reads, writes and atomics on our regions.
#pragma once

#include <variant>

#include "proto/direct/target.hpp"
#include "proto/rendezvous/receiver.hpp"
#include "proto/rendezvous/sender.hpp"

namespace tether {

class RmaTarget;

// A peer's request, decoded and checked.
struct Access {
  MessageHeader header;
  uint64_t sequence;  // its number among the peer's requests
  fi_addr_t source;   // the peer's place in the address vector
  Reservation room;   // for the entry that remote CQ data raises
  RemoteRanges ranges = {};
  uint64_t length = 0;
  IovCopy memory = {};
};

// The one record of a read or write that is served by rendezvous. The others are over within their poll.
struct AccessRequest final : RegionUser {
  AccessRequest(RmaTarget& its_target, Access&& its_access, const RegionTable& regions)
      : RegionUser(access.ranges),
        target(its_target),
        access(std::move(its_access)),
        descs(regions.descs_of(access.ranges)) {}
  void evict() override;
  void finish(Status status);

  RmaTarget& target;
  Access access;
  DescsCopy descs;
  std::variant<std::monostate, OutgoingTransfer, IncomingTransfer> transfer;
};

// What the targets of an endpoint's peers have in common. The first two are its worker's.
struct TargetContext {
  RegionTable& regions;
  Pool<AccessRequest>& pool;
  const Completers& completers;
};

class RmaTarget {
 public:
  RmaTarget(Session& session, TargetContext& context, const ProtocolTable& protocols, ControlQueue& control,
            RendezvousSender& sender, RendezvousReceiver& receiver)
      : session_(session),
        context_(context),
        protocols_(protocols),
        control_(control),
        sender_(sender),
        receiver_(receiver) {}

  // False for a request that no honest peer sends.
  bool on_request(const MessageHeader& header, Bytes body, uint64_t sequence, fi_addr_t source);

  DirectTarget& direct() { return direct_; }

 private:
  friend struct AccessRequest;

  bool admit(Access& access, uint64_t rights);
  bool write(Access& access, Bytes body);
  bool write_by_rendezvous(Access& access, Bytes body);
  bool read(Access& access, Bytes body);
  void reply_by_rendezvous(AccessRequest& request, Protocol protocol);
  bool apply_atomic(Access& access, Bytes body);
  AccessRequest& keep(Access& access);
  void report(const Access& access);

  Session& session_;
  TargetContext& context_;
  const ProtocolTable& protocols_;
  ControlQueue& control_;
  RendezvousSender& sender_;
  RendezvousReceiver& receiver_;
  size_t open_requests_ = 0;
  DirectTarget direct_{session_, context_.regions, context_.completers, control_};
};

}  // namespace tether
