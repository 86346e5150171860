// The network: where each IP leads, and each node's transports on it.
#pragma once

#include <deque>

#include "link/reactor.hpp"
#include "test/sim/weather.hpp"
#include "test/sim/wire.hpp"

namespace tether::sim {

inline constexpr uint16_t kPort = 7000;
inline constexpr uint16_t kResumePort = 7001;

class Net;

// One process, as the network sees it.
class Host final : public Polled {
 public:
  Host(Net& net, size_t node);
  virtual ~Host() = default;

  Net& net() const { return net_; }
  size_t node() const { return node_; }
  size_t site() const;
  const NodePlan& plan() const;
  Transports transports();
  const std::vector<End*>& ends() const { return ends_; }

  void listen(uint16_t port, CallSink& sink) { listeners_[port - kPort] = &sink; }
  CallSink* listener_at(uint16_t port) const { return listeners_[port - kPort]; }
  void add(End& end) { ends_.push_back(&end); }
  // After its links and carriers are gone.
  void exit();

  void poll() override;
  void tick() override {}
  Time prepare_to_sleep() override;

  Time starts_at;
  Time paused_until;

 private:
  class Port final : public Transport {
   public:
    Port(Host& host, LinkKind kind) : host_(host), kind_(kind) {}

    Result<std::unique_ptr<Carrier>> dial(const Destination& location) override;
    Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
    Result<std::unique_ptr<Link>> loop(LinkSink& sink) override;

   private:
    Host& host_;
    LinkKind kind_;
  };

  Net& net_;
  size_t node_;
  std::array<Port, kLinkKinds.size()> ports_;
  std::array<CallSink*, 2> listeners_{};
  std::vector<End*> ends_;
};

class Net {
 public:
  struct Place {
    Ip ip;
    size_t site;
    Route route;
    Time down_until = {};
  };

  explicit Net(const Plan& plan);

  const Plan& plan() const { return plan_; }
  Weather& weather() { return weather_; }
  std::vector<Place>& places() { return places_; }
  std::deque<End>& ends() { return ends_; }
  Host& host(size_t node) { return hosts_[node]; }

  // All that `node` advertises.
  Address address_of(size_t node) const;
  // An IP of that site which works just now.
  const Place* way_to(size_t site);

  Result<std::unique_ptr<Carrier>> dial(Host& host, LinkKind kind, const Location& location);
  End& open_end(Host& host, LinkKind kind);
  // Gives the end of `callee`, which has yet to accept it.
  End& join(End& caller, Host& callee, CallSink& listener);

 private:
  Host* listening_at(size_t site, uint16_t port);

  const Plan& plan_;
  Weather weather_{*this};
  std::vector<Place> places_;
  std::vector<EndpointId> ids_;
  std::deque<Host> hosts_;
  std::deque<End> ends_;
};

}  // namespace tether::sim
