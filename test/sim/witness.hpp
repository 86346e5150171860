// Notes what each node says aloud and how its sessions fare, and holds each end of one to the rules.
#pragma once

#include <map>

#include "test/sim/node.hpp"

namespace tether::sim {

class Witness {
 public:
  explicit Witness(const Plan& plan) : plan_(plan) {}

  // After anything that `node` has done.
  void watch(Node& node);
  // For when every session that has ended is to begin anew.
  void forget_losses() { has_said_loss_ = has_cut_off_ = {}; }

  // Whether `node` has warned that operations between it and `other` fail or are lost.
  bool has_said_loss(size_t node, size_t other) const { return has_said_loss_[node][plan_.site_of(other)]; }
  // Whether one of the two has cut the other off, for lack of memory.
  bool are_parted(size_t node, size_t other) const {
    return has_cut_off_[node][plan_.site_of(other)] || has_cut_off_[other][plan_.site_of(node)];
  }
  bool are_any_parted() const { return has_cut_off_ != BySite{}; }

 private:
  using BySite = std::array<std::array<bool, kMostNodes>, kMostNodes>;  // by node, then by the other's site

  struct Record {
    uint32_t reconnects = 0;
    // The node's running time at the first loss of a link since nothing was last left to get through.
    std::optional<Duration> troubled_since;
    bool has_ended = false;
  };

  void hear(const Host& host, std::string_view warning);
  void look_at(const Host& host, Peer& peer, Record& record);
  void check_death(const Host& host, const Peer& peer, const Record& record) const;

  const Plan& plan_;
  BySite has_said_loss_{};
  BySite has_cut_off_{};
  std::array<size_t, kMostNodes> cut_offs_{};
  std::map<std::tuple<size_t, EndpointId, uint16_t>, Record> records_;  // by node, peer and generation
};

}  // namespace tether::sim
