// Admission: waits for each caller's hello, and turns away those who have no business here.
#pragma once

#include <list>

#include "base/callback.hpp"
#include "base/params.hpp"
#include "link/reactor.hpp"
#include "link/transport.hpp"

namespace tether {

// A caller that is admitted, and awaits its answer.
struct Call {
  // Fills in what `reply` owes to the request: whom it is for, and the proof of our key.
  Status answer(Hello reply) const;

  Hello request;
  std::unique_ptr<Carrier> carrier;
  Key key;
};

class Door final : public CallSink {
 public:
  // Of those who have yet to send a hello, and again of those who have yet to answer a challenge.
  static constexpr size_t kMostVisitors = 128;

  // `on_admitted` answers the call, or takes it to answer later.
  Door(Reactor& reactor, const Params& params, Purpose purpose, Callback<Call&> on_admitted);

  // With `admits_anyone`, host and port suffice to get in; without, a caller must know our id.
  void open(EndpointId own, const Transports& transports, bool admits_anyone);
  void on_call(std::unique_ptr<Carrier> carrier) override;

 private:
  struct Visitor;                   // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
  using Line = std::list<Visitor>;  // oldest first

  // A connection that has yet to be admitted.
  struct Visitor final : CarrierSink {
    Visitor(Door& its_door, std::unique_ptr<Carrier> its_carrier)
        : door(its_door), carrier(std::move(its_carrier)) {}

    void on_open() override {}
    void on_hello(const WireHello& wire) override { door.on_hello(*this, wire); }
    void on_broken(Status status) override;
    void run_out_of_time() { door.dismiss(*this, {.verdict = Verdict::kTryAgain}); }

    Door& door;
    std::unique_ptr<Carrier> carrier;
    Line::iterator place;
    std::optional<Nonce> challenge;
    Task deadline{Callback<>::to<&Visitor::run_out_of_time>(this)};
  };

  void on_hello(Visitor& visitor, const WireHello& wire);
  Verdict screen(const Visitor& visitor, const Hello& hello, const WireHello& wire) const;
  Verdict screen_invitation(const Visitor& visitor, const WireHello& wire) const;
  void challenge(Visitor& visitor);
  void pass_on_invitation(Visitor& visitor, const Hello& hello);
  void make_room_in(Line& line);
  void dismiss(Visitor& visitor, const Hello& answer);
  void remove(Visitor& visitor) { (visitor.challenge ? challenged_ : silent_).erase(visitor.place); }
  void report_refusal(const Visitor& visitor, const Hello& hello, Verdict verdict);

  Reactor& reactor_;
  Duration patience_;
  Key key_;
  Purpose purpose_;
  Callback<Call&> on_admitted_;
  EndpointId own_ = kUnknownId;
  Transports transports_;
  bool admits_anyone_ = false;
  // Two lines, so that a flood of silent callers cannot push out one that knows our id.
  Line silent_;
  Line challenged_;
  std::vector<EndpointId> reported_;  // callers whose refusal is in the log
};

}  // namespace tether
