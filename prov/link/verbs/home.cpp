// What all of an endpoint's verbs links and carriers have in common.
#include "link/verbs/home.hpp"

#include "base/log.hpp"
#include "base/random.hpp"

namespace tether {

VerbsHome::VerbsHome(const Params& params, DeviceTable& devices, std::vector<RdmaPort> ports, Transport& tcp)
    : devices_(devices), tcp_(tcp), params_(params), ports_(std::move(ports)), nics_(ports_.size()) {
  if (auto nonce = random_value<Nonce>(); nonce.ok()) nonce_ = *nonce;
}

WireHello VerbsHome::encode(const Invitation& invitation, Purpose purpose, EndpointId callee) const {
  Hello hello = invitation.as_hello(purpose, callee);
  if (invitation.is_answer == 0) hello.nonce = nonce_;
  return Invitation::encode_with_proof(hello, key());
}

Status VerbsHome::start(EventLoop& loop, OpenNics& workers_nics) {
  loop_ = &loop;
  workers_nics_ = &workers_nics;
  for (std::shared_ptr<Nic>& nic : nics_) {
    if (!nic) continue;
    if (const Status status = nic->start(loop); !status.ok()) return status;
    std::shared_ptr<Nic> shared = workers_nic(nic->rank());
    shared ? void(nic = std::move(shared)) : workers_nics.push_back(nic);
    counts_of_nics_.insert(nic->registrar().counts());
  }
  return {};
}

WorkCounts VerbsHome::counts_with_registrations() const {
  WorkCounts counts = counts_;
  for (const auto& of_nic : counts_of_nics_) {
    counts.registrations += of_nic->registrations;
    counts.pinned += of_nic->pinned;
    counts.cache_hits += of_nic->cache_hits;
    counts.cache_misses += of_nic->cache_misses;
    counts.commands += of_nic->commands;
  }
  return counts;
}

// Null if it has none that was opened with this endpoint's settings.
std::shared_ptr<Nic> VerbsHome::workers_nic(uint32_t rank) const {
  std::erase_if(*workers_nics_, std::mem_fn(&Nic::has_failed));
  const auto found = std::ranges::find_if(*workers_nics_, [&](const std::shared_ptr<Nic>& nic) {
    return nic->name() == ports_[rank].name() && nic->settings() == NicSettings::of(params_, rank);
  });
  return found != workers_nics_->end() ? *found : nullptr;
}

Result<std::shared_ptr<Nic>> VerbsHome::open_nic(uint32_t rank) {
  const NicSettings settings = NicSettings::of(params_, rank);
  if (loop_ == nullptr) return Nic::open(devices_, ports_[rank], settings);
  if (std::shared_ptr<Nic> shared = workers_nic(rank)) return shared;
  auto nic = Nic::open(devices_, ports_[rank], settings);
  if (const Status status = nic.ok() ? (*nic)->start(*loop_) : nic.status(); !status.ok()) return status;
  workers_nics_->push_back(*nic);
  return nic;
}

Result<VerbsHome::Way> VerbsHome::way_at(uint32_t rank, const Gid& peer) {
  if (!nics_[rank] || nics_[rank]->has_failed()) {
    nics_[rank].reset();
    auto nic = open_nic(rank);
    if (!nic.ok()) {
      if (!warn_if_exhausted(nic.status(), "open an RDMA device"))
        log_warning("cannot open %s: %s", ports_[rank].name().c_str(), nic.status().text());
      return nic.status();
    }
    counts_of_nics_.insert((*nic)->registrar().counts());
    nics_[rank] = std::move(*nic);
  }
  auto port = nics_[rank]->lacks_memory() ? Status(FI_ENOMEM) : nics_[rank]->address_towards(peer, params_);
  if (!port.ok()) return port.status();
  return Way{nics_[rank], *port};
}

// RoCE is set up for IPv4 far more often than for IPv6, whichever the peer was found by.
Result<VerbsHome::Way> VerbsHome::next_way(uint32_t& next_rank, uint32_t worst_rank, const Ip& peer) {
  Result<Way> way = Status(FI_ENETDOWN);
  while (!way.ok() && next_rank < ports_.size() && next_rank <= worst_rank)
    way = way_at(next_rank++, gid_of(peer.family() == AF_INET ? peer : Ip::any(AF_INET)));
  return way;
}

Result<VerbsHome::Way> VerbsHome::way_to(const QueuePairAddress& peer, size_t choice) {
  std::vector<Way> best;
  size_t best_affinity = 0;
  for (uint32_t rank = 0; rank < ports_.size(); ++rank) {
    if (ports_[rank].is_ethernet != (peer.is_ethernet != 0)) continue;
    auto way = way_at(rank, peer.gid);
    const std::optional<size_t> affinity = way.ok() ? way->port.affinity_to(peer) : std::nullopt;
    if (affinity < best_affinity || !way->port.has_route_to(peer.gid)) continue;
    if (std::exchange(best_affinity, *affinity) != *affinity) best.clear();
    best.push_back(*way);
  }
  if (best.empty()) return Status(FI_ENETDOWN);
  return best[choice % best.size()];
}

}  // namespace tether
