// What all of an endpoint's verbs links and carriers have in common.
#include "link/verbs/home.hpp"

#include "base/log.hpp"
#include "base/random.hpp"

namespace tether {

VerbsHome::VerbsHome(const Params& params, DeviceTable& devices, std::vector<RdmaPort> ports, Transport& tcp)
    : devices_(devices),
      tcp_(tcp),
      handshake_(params.handshake),
      key_(params.key),
      depth_(static_cast<uint32_t>(params.verbs_depth.value_or(kUsualVerbsDepth))),
      ports_(std::move(ports)),
      nics_(ports_.size()) {
  if (auto nonce = random_value<Nonce>(); nonce.ok()) nonce_ = *nonce;
}

WireHello VerbsHome::encode(const Invitation& invitation, Purpose purpose, EndpointId callee) const {
  Hello hello = invitation.as_hello(purpose, callee);
  if (invitation.is_answer == 0) hello.nonce = nonce_;
  return Invitation::encode_with_proof(hello, key_);
}

Status VerbsHome::start(EventLoop& loop, OpenNics& workers_nics) {
  loop_ = &loop;
  workers_nics_ = &workers_nics;
  for (std::shared_ptr<Nic>& nic : nics_) {
    if (!nic) continue;
    if (const Status status = nic->start(loop); !status.ok()) return status;
    std::shared_ptr<Nic> shared = workers_nic(nic->rank());
    (shared ? own_nics_ : workers_nics).push_back(nic);
    if (shared) nic = std::move(shared);
  }
  return {};
}

WorkCounts VerbsHome::counts_with_registrations() const {
  WorkCounts counts = counts_;
  for (const OpenNics* nics : {&nics_, &own_nics_}) {
    for (const std::shared_ptr<Nic>& nic : *nics) {
      if (!nic) continue;
      counts.registrations += nic->registrar().registrations();
      counts.pinned += nic->registrar().pinned_bytes();
    }
  }
  return counts;
}

// Null if it has none that was opened with this endpoint's settings.
std::shared_ptr<Nic> VerbsHome::workers_nic(uint32_t rank) const {
  const auto found = std::ranges::find_if(*workers_nics_, [&](const std::shared_ptr<Nic>& nic) {
    return nic->name() == ports_[rank].name() && nic->rank() == rank && nic->depth() == depth_;
  });
  return found != workers_nics_->end() ? *found : nullptr;
}

Result<std::shared_ptr<Nic>> VerbsHome::open_nic(uint32_t rank) {
  if (loop_ == nullptr) return Nic::open(devices_, ports_[rank], rank, depth_);
  if (std::shared_ptr<Nic> shared = workers_nic(rank)) return shared;
  auto nic = Nic::open(devices_, ports_[rank], rank, depth_);
  if (const Status status = nic.ok() ? (*nic)->start(*loop_) : nic.status(); !status.ok()) return status;
  workers_nics_->push_back(*nic);
  return nic;
}

Result<VerbsHome::Way> VerbsHome::way_at(uint32_t rank, const Gid& peer) {
  if (!nics_[rank]) {
    auto nic = open_nic(rank);
    if (!nic.ok()) {
      if (!warn_if_exhausted(nic.status(), "open an RDMA device"))
        log_warning("cannot open %s: %s", ports_[rank].name().c_str(), nic.status().text());
      return nic.status();
    }
    nics_[rank] = std::move(*nic);
  }
  auto port = nics_[rank]->address_towards(peer);
  if (!port.ok()) return port.status();
  return Way{nics_[rank].get(), *port};
}

// RoCE is set up for IPv4 far more often than for IPv6, whichever the peer was found by.
Result<VerbsHome::Way> VerbsHome::next_way(uint32_t& next_rank, uint32_t worst_rank, const Ip& peer) {
  Result<Way> way = Status(FI_ENETDOWN);
  while (!way.ok() && next_rank < ports_.size() && next_rank <= worst_rank)
    way = way_at(next_rank++, gid_of(peer.family() == AF_INET ? peer : Ip::any(AF_INET)));
  return way;
}

Result<VerbsHome::Way> VerbsHome::way_to(const QueuePairAddress& peer) {
  Result<Way> best = Status(FI_ENETDOWN);
  for (uint32_t rank = 0; rank < ports_.size(); ++rank) {
    if (ports_[rank].is_ethernet != (peer.is_ethernet != 0)) continue;
    auto way = way_at(rank, peer.gid);
    if (way.ok() && way->port.affinity_to(peer) > (best.ok() ? best->port.affinity_to(peer) : std::nullopt))
      best = way;
  }
  return best;
}

}  // namespace tether
