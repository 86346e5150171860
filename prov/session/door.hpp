// Admission: waits for each caller's hello, and turns away those who have no business here.
#pragma once

#include <list>

#include "base/callback.hpp"
#include "link/transport.hpp"

namespace tether {

class Door final : public CallSink {
 public:
  // It answers the hello, or takes the carrier to answer later.
  using Handler = Callback<const Hello&, std::unique_ptr<Carrier>&>;

  Door(Purpose purpose, Handler on_admitted) : purpose_(purpose), on_admitted_(on_admitted) {}

  // With `admits_anyone`, host and port suffice to get in; without, a caller must know our id.
  void open(EndpointId own, const Transports& transports, bool admits_anyone);
  void on_call(std::unique_ptr<Carrier> carrier) override;

 private:
  // A connection whose hello has yet to arrive.
  struct Call final : CarrierSink {
    Call(Door& its_door, std::unique_ptr<Carrier> its_carrier)
        : door(its_door), carrier(std::move(its_carrier)) {}

    void on_open() override {}
    void on_hello(const WireHello& wire) override { door.on_hello(*this, wire); }
    void on_broken(Status /*status*/) override { door.calls_.erase(place); }

    Door& door;
    std::unique_ptr<Carrier> carrier;
    std::list<Call>::iterator place;
  };

  void on_hello(Call& call, const WireHello& wire);
  Verdict screen(const Hello& hello, LinkKind kind) const;

  Purpose purpose_;
  Handler on_admitted_;
  EndpointId own_ = kUnknownId;
  Transports transports_;
  bool admits_anyone_ = false;
  std::list<Call> calls_;
};

}  // namespace tether
