// Admission: waits for each caller's hello, and turns away those who have no business here.
#pragma once

#include <list>
#include <unordered_map>

#include "base/callback.hpp"
#include "base/params.hpp"
#include "link/transport.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// A caller that is admitted, and awaits its answer.
struct ConnectionRequest {
  // Fills in what `reply` owes to the request: whom it is for, and the proof of our key.
  Status answer(Hello reply) const;

  Hello request;
  std::unique_ptr<Carrier> carrier;
  Key key;
};

class Acceptor final : public ListenerSink {
 public:
  // Of those who have yet to send a hello, and again of those who have yet to answer a challenge. It is
  // fewer under a low limit on descriptors.
  static constexpr size_t kMostIncoming = 128;

  using Directory = std::unordered_map<EndpointId, Acceptor*>;

  // `on_admitted` answers the call, or takes it to answer later.
  Acceptor(EventLoop& loop, const Params& params, Purpose purpose, Callback<ConnectionRequest&> on_admitted);

  // With `admits_anyone`, host and port suffice to get in; without, a caller must know our id.
  void open(EndpointId own, const Transports& transports, bool admits_anyone);
  // In place of open(), for a port that several endpoints share: each call goes to the acceptor of the
  // endpoint that it names.
  void forward_by(const Directory& directory) { directory_ = &directory; }
  void on_call(std::unique_ptr<Carrier> carrier) override;

 private:
  struct Incoming;                   // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
  using Line = std::list<Incoming>;  // oldest first

  // A connection that has yet to be admitted.
  struct Incoming final : CarrierSink {
    Incoming(Acceptor& its_acceptor, std::unique_ptr<Carrier> its_carrier)
        : acceptor(its_acceptor), carrier(std::move(its_carrier)) {}

    void on_open() override {}
    void on_hello(const WireHello& wire) override { acceptor.on_hello(*this, wire); }
    void on_broken(Status status) override;
    void run_out_of_time() { acceptor.dismiss(*this, {.verdict = Verdict::kTryAgain}); }

    Acceptor& acceptor;
    std::unique_ptr<Carrier> carrier;
    Line::iterator place;
    std::optional<Nonce> challenge;
    Task deadline{Callback<>::to<&Incoming::run_out_of_time>(this)};
  };

  Incoming& enqueue(std::unique_ptr<Carrier> carrier);
  void on_hello(Incoming& incoming, const WireHello& wire);
  void forward(Incoming& incoming, const Hello& hello, const WireHello& wire);
  Verdict screen(const Incoming& incoming, const Hello& hello, const WireHello& wire) const;
  Verdict screen_invitation(const Incoming& incoming, const WireHello& wire) const;
  void challenge(Incoming& incoming);
  void pass_on_invitation(Incoming& incoming, const Hello& hello);
  void make_room_in(Line& line);
  void dismiss(Incoming& incoming, const Hello& answer);
  void remove(Incoming& incoming) { (incoming.challenge ? challenged_ : silent_).erase(incoming.place); }
  void report_refusal(const Incoming& incoming, const Hello& hello, Verdict verdict);

  EventLoop& loop_;
  Duration patience_;
  Key key_;
  Purpose purpose_;
  Callback<ConnectionRequest&> on_admitted_;
  EndpointId own_ = kUnknownId;
  Transports transports_;
  bool admits_anyone_ = false;
  const Directory* directory_ = nullptr;
  // Two lines, so that a flood of silent callers cannot push out one that knows our id.
  Line silent_;
  Line challenged_;
  std::vector<EndpointId> reported_;  // callers whose refusal is in the log
};

}  // namespace tether
