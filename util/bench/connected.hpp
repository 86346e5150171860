// The base of the workloads that run on a provider: an endpoint that knows every rank, under the case's load.
#pragma once

#include <deque>
#include <vector>

#include "util/bench/endpoint.hpp"
#include "util/bench/workload.hpp"

namespace tether::bench {

class Connected : public Workload {
 public:
  [[nodiscard]] std::string provider() const final { return endpoint_.provider(); }
  void flush() final { endpoint_.wait(); }
  void poll() final { endpoint_.poll(); }

 protected:
  // `caps` are those beyond tagged messages.
  Connected(const Case& subject, const Team& team, std::uint64_t caps = 0);

  static Needs needs_of(const Case& subject, const Team& team, std::uint64_t caps);

  [[nodiscard]] Endpoint& endpoint() { return endpoint_; }
  [[nodiscard]] fi_addr_t peer(std::size_t rank) const { return peers_[rank]; }
  // In a team of two, the other.
  [[nodiscard]] fi_addr_t partner() const { return partner_; }

  // Another endpoint of this process, in a domain of its own.
  Endpoint& open_another();

 private:
  template <typename Record>
  Record trade(const Record& ours) {
    return team().gather(ours, [this] { poll(); })[team().partner()];
  }

  void apply(Load load);
  void add_silent_peers(std::size_t count);
  void post_unmatched(std::size_t count);
  void send_unexpected(std::size_t count);

  Endpoint endpoint_;
  std::vector<fi_addr_t> peers_;
  fi_addr_t partner_ = FI_ADDR_NOTAVAIL;
  std::deque<Endpoint> others_;
};

}  // namespace tether::bench
