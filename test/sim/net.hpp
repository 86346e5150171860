// The network: where each IP leads, and each node's transports on it.
#pragma once

#include <deque>

#include "test/sim/weather.hpp"
#include "test/sim/wire.hpp"
#include "worker/event_loop.hpp"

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

  void listen(uint16_t port, ListenerSink& sink) { listeners_[port - kPort] = &sink; }
  ListenerSink* listener_at(uint16_t port) const { return listeners_[port - kPort]; }
  void add(End& end) { ends_.push_back(&end); }
  // After its links and carriers are gone.
  void exit();

  void poll() override;
  void tick() override {}
  Time prepare_to_sleep() override;

  void pause_until(Time time);
  Time paused_until() const { return paused_until_; }
  // A clock that stops in a pause, after as much of it as a failure detector may count.
  Duration running_time() const { return std::max(now(), paused_until_) - kDawn - time_asleep_; }
  void on_link_end(Status status) { reset_at = status.error() == FI_ECONNRESET ? now() : kNever; }

  Time starts_at;
  Time reset_at = kNever;      // if that is how its latest link ended
  bool has_overslept = false;  // for longer than the timeouts, while others ran
  size_t failed_allocations = 0;

 private:
  class Port final : public Transport {
   public:
    Port(Host& host, LinkKind kind) : host_(host), kind_(kind) {}

    Result<std::unique_ptr<Carrier>> dial(const Destination& location) override;
    Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
    std::vector<Exit> exits() override;
    Result<std::unique_ptr<Stream>> link_to_self(StreamSink& sink) override;

   private:
    Host& host_;
    LinkKind kind_;
  };

  void serve(End& end);

  Net& net_;
  size_t node_;
  Time paused_until_;
  Duration time_asleep_{};
  std::array<Port, kLinkKinds.size()> ports_;
  std::array<ListenerSink*, 2> listeners_{};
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
  // One host and port that leads to it.
  Address bare_address_of(size_t node);
  // An IP of that site which works just now.
  const Place* way_to(size_t site);

  Result<std::unique_ptr<Carrier>> dial(Host& host, LinkKind kind, const Destination& location);
  uint32_t number_of(const Place& place) const { return static_cast<uint32_t>(&place - places_.data()); }
  End& open_end(Host& host, LinkKind kind);
  // Gives the end of `callee`, which has yet to accept it.
  End& join(End& caller, Host& callee, ListenerSink& listener);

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
