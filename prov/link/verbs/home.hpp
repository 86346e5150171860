// What all of an endpoint's verbs links and carriers have in common.
#pragma once

#include <set>

#include "link/verbs/new_link.hpp"

namespace tether {

class VerbsHome {
 public:
  using Way = QueuePair::Way;

  VerbsHome(const Params& params, DeviceTable& devices, std::vector<RdmaPort> ports, Transport& tcp);

  // From here on its links use the worker's NICs. One that it has opened before, for the UD listener, becomes
  // the worker's unless that has one like it.
  Status start(EventLoop& loop, OpenNics& workers_nics);

  EventLoop& loop() const { return *loop_; }
  Transport& tcp() const { return tcp_; }
  const Params& params() const { return params_; }
  Handshake handshake() const { return params_.handshake; }
  const Key& key() const { return params_.key; }
  const std::vector<RdmaPort>& ports() const { return ports_; }
  WorkCounts& counts() { return counts_; }
  // Registrations are counted by NIC, so they include those of the worker's other endpoints.
  WorkCounts counts_with_registrations() const;

  // The first way from `next_rank` up to `worst_rank`. It moves `next_rank` past that one.
  Result<Way> next_way(uint32_t& next_rank, uint32_t worst_rank, const Ip& peer);
  // The likeliest way to a peer that has invited us. `choice` picks among those that are as likely.
  Result<Way> way_to(const QueuePairAddress& peer, size_t choice = 0);
  Result<NewLink::Owned> open_link(const Way& way, NewLink::Owner& owner) {
    return NewLink::open(nursery_, way, counts_, owner);
  }
  // An invitation of this endpoint, or an answer to one, with the proof of its key.
  WireHello encode(const Invitation& invitation, Purpose purpose, EndpointId callee) const;

 private:
  Result<Way> way_at(uint32_t rank, const Gid& peer);

  Result<std::shared_ptr<Nic>> open_nic(uint32_t rank);
  std::shared_ptr<Nic> workers_nic(uint32_t rank) const;

  EventLoop* loop_ = nullptr;
  OpenNics* workers_nics_ = nullptr;
  DeviceTable& devices_;
  Transport& tcp_;
  Params params_;
  Nonce nonce_{};  // of all our invitations, so that a listener that refuses them warns once
  WorkCounts counts_;
  std::vector<RdmaPort> ports_;
  OpenNics nics_;  // of each port, once it has been needed
  std::set<std::shared_ptr<const Registrar::Counts>> counts_of_nics_;  // of all that it has had
  NewLink::Nursery nursery_;
};

}  // namespace tether
