// A carrier over a simulated wire.
#pragma once

#include "test/sim/wire.hpp"

namespace tether::sim {

inline Exit exit_at(LinkKind kind, uint32_t place) { return {kind, place, std::to_string(place)}; }

class FakeCarrier final : public Carrier, private EndUser {
 public:
  // `opens_at` is for the side that dials.
  explicit FakeCarrier(End& end, Time opens_at = kNever) : end_(&end), opens_at_(opens_at) {}
  ~FakeCarrier() override;

  End& release();

  LinkKind kind() const override { return end_->kind; }
  std::optional<Ip> remote_ip() const override;
  Exit exit() const override { return exit_at(end_->kind, end_->exit); }
  Status attach(CarrierSink& sink) override;
  Status send(const WireHello& hello) override;
  Result<std::unique_ptr<Stream>> into_link(StreamSink& sink) override;

 private:
  void serve() override;
  CarrierSink& detach();

  End* end_;
  Time opens_at_;
  CarrierSink* sink_ = nullptr;
};

}  // namespace tether::sim
