// Where a session looks for its peer after a break.
#pragma once

#include <algorithm>

#include "session/failure_detector.hpp"
#include "wire/address.hpp"

namespace tether {

class WayBack {
 public:
  // What a handshake has shown.
  struct Sighting {
    const Address& advertised;
    std::optional<Ip> ip;  // the peer's end of the link; none on shared memory
    bool has_answered;     // it listens at that IP
  };

  // The peer's home comes first.
  const Address& address() const { return address_; }
  void start_at(const Address& address, uint16_t port) {
    address_ = address;
    address_.port = port;
  }
  void prefer(const std::optional<Ip>& ip) {
    auto& ips = address_.ips;
    if (const auto found = std::ranges::find(ips, ip); found != ips.end())
      std::rotate(ips.begin(), found, found + 1);
  }
  // After this, note() needs no memory for the addresses that a peer advertises.
  void make_room() { address_.ips.reserve(FailureDetector::kMostCandidates + 1); }

  // For each new link. It also corrects `peer`. `given` is the address that the program has.
  void note(const Address& given, const Sighting& sighting, LinkKind kind,
            FailureDetector::Whereabouts& peer) {
    const auto& [advertised, ip, has_answered] = sighting;
    // What the program gave us comes first: a forwarded port is in no address that the peer advertises.
    if (address_.ips.empty()) address_ = given;
    auto& ips = address_.ips;
    for (const Ip& other : advertised.ips) {
      if (advertised.port == address_.port && std::ranges::count(ips, other) == 0 &&
          ips.size() < FailureDetector::kMostCandidates)
        ips.push_back(other);
    }
    if (has_answered && std::ranges::count(ips, *ip) == 0) ips.push_back(*ip);
    address_.id = advertised.id;
    address_.ud_address = advertised.ud_address;

    if (!ip) return;
    const bool is_at_home = std::ranges::count(ips, ip) > 0;
    peer.is_behind_nat = !is_at_home && kind == LinkKind::kTcp;
    if (peer.is_behind_nat && peer.has_answered_at_home) return;
    peer.has_answered_at_home = has_answered || (peer.has_answered_at_home && peer.home == ip);
    peer.home = is_at_home ? ip : std::nullopt;
    prefer(ip);
  }

 private:
  Address address_;
};

}  // namespace tether
