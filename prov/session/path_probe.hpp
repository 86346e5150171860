// For a session on a fallback link: tries the better one now and then, and says when it works.
#pragma once

#include "session/attempt.hpp"

namespace tether {

// It only opens a carrier, which proves the path, and says no hello. So the link in use is not disturbed.
class PathProbe final : public CarrierSink {
 public:
  PathProbe(const Caller& caller, Callback<> on_found) : caller_(caller), on_found_(on_found) {}

  // For each new link: which kind would be better, if any. Among RDMA ports a session returns only to the one
  // that it began on. The two sides may rank their ports differently, but they agree on that.
  std::optional<LinkKind> better_than(const StreamLimits& link, const Terms& theirs, Status without_shm) {
    const bool is_verbs = link.kind == LinkKind::kVerbs;
    if (is_verbs && !first_verbs_rank_) first_verbs_rank_ = link.rank;
    destination_.worst_rank = is_verbs ? *first_verbs_rank_ : UINT32_MAX;
    awaits_shared_memory_ =
        link.kind != LinkKind::kShm &&
        (awaits_shared_memory_ || without_shm.is_out_of_descriptors() || without_shm.error() == ETOOMANYREFS);
    const bool awaits_verbs =
        is_verbs ? link.rank > *first_verbs_rank_ : link.kind == LinkKind::kTcp && theirs.has(Terms::kVerbs);
    const LinkKind better = awaits_shared_memory_ ? LinkKind::kShm : LinkKind::kVerbs;
    if ((awaits_shared_memory_ || awaits_verbs) && caller_.transports[better] != nullptr) return better;
    pause_ = kFirstPause;
    return std::nullopt;
  }

  // Whether the session's first link on RDMA was an earlier one on this port.
  bool is_first_port(const StreamLimits& link) const {
    return link.kind == LinkKind::kVerbs && link.rank == first_verbs_rank_;
  }

  void start(LinkKind kind, const Address& peer) {
    transport_ = caller_.transports[kind];
    destination_ = {{peer.ips.front(), peer.port}, peer.id, peer.ud_address, Purpose::kSession, false,
                    destination_.worst_rank};
    wait();
  }
  void stop() {
    carrier_.reset();
    set_out_.cancel();
  }

 private:
  static constexpr Duration kFirstPause = std::chrono::milliseconds(500);
  static constexpr Duration kLongestPause = std::chrono::minutes(1);

  void wait() {
    carrier_.reset();
    caller_.loop.at(now() + pause_, set_out_);
  }

  // It sets out again unless a carrier is on its way, whatever may fail.
  void set_out() {
    wait();
    auto carrier = transport_->dial(destination_);
    if (!carrier.ok() || !(*carrier)->attach(*this).ok()) return;
    set_out_.cancel();
    carrier_ = std::move(*carrier);
    pause_ = std::min(2 * pause_, kLongestPause);
  }

  void on_open() override {
    wait();
    on_found_();
  }
  void on_hello(const WireHello& /*refusal*/) override { wait(); }
  void on_broken(Status /*status*/) override { wait(); }

  const Caller& caller_;
  Callback<> on_found_;
  bool awaits_shared_memory_ = false;  // only a shortage of descriptors kept it from being the link
  std::optional<uint32_t> first_verbs_rank_;
  Transport* transport_ = nullptr;
  Destination destination_;
  Duration pause_ = kFirstPause;  // it grows with each try that costs the peer something
  std::unique_ptr<Carrier> carrier_;
  Task set_out_{Callback<>::to<&PathProbe::set_out>(this)};
};

}  // namespace tether
