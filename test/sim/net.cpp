// The network: where each IP leads, and each node's transports on it.
#include "test/sim/net.hpp"

#include "test/sim/carrier.hpp"
#include "test/sim/chance.hpp"
#include "test/sim/link.hpp"
#include "test/sim/memory.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {
namespace {

constexpr size_t kNatIndex = 99;

Ip ip_at(size_t site, size_t index) {
  return Ip(bytes_of(std::array<uint8_t, 4>{10, 0, static_cast<uint8_t>(site), static_cast<uint8_t>(index)}));
}

}  // namespace

Host::Host(Net& net, size_t node)
    : starts_at(kDawn + net.plan().nodes[node].start),
      net_(net),
      node_(node),
      paused_until_(starts_at),
      ports_{{{*this, LinkKind::kShm}, {*this, LinkKind::kVerbs}, {*this, LinkKind::kTcp}}} {}

size_t Host::site() const { return net_.plan().site_of(node_); }
const NodePlan& Host::plan() const { return net_.plan().nodes[node_]; }

Transports Host::transports() {
  Transports transports;
  for (const LinkKind kind : kLinkKinds) {
    if (plan().params.links[kind]) transports[kind] = &ports_[static_cast<size_t>(kind)];
  }
  return transports;
}

void Host::exit() {
  listeners_ = {};
  for (End* end : std::exchange(ends_, {})) end->hang_up();
}

void Host::pause_until(Time time) {
  const Duration pause = time - std::max(now(), paused_until_);
  if (pause <= 0s) return;
  time_asleep_ += pause - std::min(pause, plan().params.timeout / 8);
  paused_until_ = time;
}

// As with epoll, an event that an exception has cut short comes again.
void Host::serve(End& end) try {
  if (end.listener != nullptr) {
    auto carrier = std::make_unique<FakeCarrier>(end);
    in_provider([&] { std::exchange(end.listener, nullptr)->on_call(std::move(carrier)); });
  } else if (end.user != nullptr) {
    end.user->serve();
  }
} catch (const std::bad_alloc&) {
  end.wake(now());
  throw;
}

void Host::poll() {
  const Running running(Running::kSimulator);
  const size_t known = ends_.size();
  const size_t first = known > 1 ? dice.below(known) : 0;
  for (size_t i = 0; i < known; ++i) {
    End& end = *ends_[(first + i) % known];
    if (end.due > now()) continue;
    end.due = kNever;
    serve(end);
    if (end.user != nullptr && !end.is_closed) end.wake_for_input();
  }
  std::erase_if(ends_, [](const End* end) { return end->is_closed && end->user == nullptr; });
}

Time Host::prepare_to_sleep() {
  Time due = kNever;
  for (const End* end : ends_) {
    if (end->user != nullptr || end->listener != nullptr) due = std::min(due, end->due);
  }
  return due;
}

Result<std::unique_ptr<Carrier>> Host::Port::dial(const Destination& location) {
  pretend_to_allocate();
  const Running running(Running::kSimulator);
  return host_.net().dial(host_, kind_, location);
}

Result<std::unique_ptr<Carrier>> Host::Port::adopt(Carrier& call) {
  return {std::make_unique<FakeCarrier>(static_cast<FakeCarrier&>(call).release())};
}

std::vector<Exit> Host::Port::exits() {
  std::vector<Exit> exits;
  for (const Net::Place& place : host_.net().places()) {
    if (place.site == host_.site() && place.route == Route::kHome)
      exits.push_back(exit_at(kind_, host_.net().number_of(place)));
  }
  return exits;
}

Result<std::unique_ptr<Stream>> Host::Port::link_to_self(StreamSink& sink) {
  pretend_to_allocate();
  const Running running(Running::kSimulator);
  End& end = host_.net().open_end(host_, kind_);
  end.other = &end;
  return {std::make_unique<FakeLink>(end, sink)};
}

Net::Net(const Plan& plan) : plan_(plan) {
  for (size_t node = 0; node < plan.nodes.size(); ++node) {
    hosts_.emplace_back(*this, node);
    ids_.push_back(dice.next() | 1);
  }
  for (size_t site = 0; site < plan.sites; ++site) {
    const std::vector<Route>& routes = plan.nodes[site].routes;
    for (size_t i = 0; i < routes.size(); ++i) places_.push_back({ip_at(site, i), site, routes[i]});
  }
}

Address Net::address_of(size_t node) const {
  Address address{ids_[node], kPort, {}};
  for (const Place& place : places_) {
    if (place.site == plan_.site_of(node)) address.ips.push_back(place.ip);
  }
  return address;
}

Address Net::bare_address_of(size_t node) {
  for (size_t i = dice.below(places_.size());; ++i) {
    const Place& place = places_[i % places_.size()];
    if (place.site == plan_.site_of(node) && place.route == Route::kHome)
      return Address::at({place.ip, kPort});
  }
}

const Net::Place* Net::way_to(size_t site) {
  const size_t first = dice.below(places_.size());
  for (size_t i = 0; i < places_.size(); ++i) {
    const Place& place = places_[(first + i) % places_.size()];
    if (place.site == site && place.route == Route::kHome && place.down_until <= now()) return &place;
  }
  return nullptr;
}

Host* Net::listening_at(size_t site, uint16_t port) {
  const auto found = std::ranges::find_if(hosts_, [&](const Host& host) {
    return host.site() == site && host.starts_at <= now() && host.listener_at(port) != nullptr;
  });
  return found != hosts_.end() ? &*found : nullptr;
}

End& Net::open_end(Host& host, LinkKind kind) {
  End& end = ends_.emplace_back(End{host, kind, ends_.size()});
  end.window = dice.pick<size_t>({1, 2, 4, 64, 64});
  if (kind != LinkKind::kShm) end.latency = dice.pick<Duration>({5us, 30us, 30us, 300us});
  host.add(end);
  return end;
}

End& Net::join(End& caller, Host& callee, ListenerSink& listener) {
  End& end = open_end(callee, caller.kind);
  end.wire = caller.wire;
  end.window = caller.window;
  end.other = &caller;
  caller.other = &end;
  end.listener = &listener;
  end.wake(now() + caller.latency);
  return end;
}

Result<std::unique_ptr<Carrier>> Net::dial(Host& host, LinkKind kind, const Destination& location) {
  const Place& place = *std::ranges::find(places_, location.ip, &Place::ip);
  Host* const callee = place.route == Route::kHome ? listening_at(place.site, location.port) : nullptr;
  const bool is_local = kind == LinkKind::kShm;
  if (is_local && (callee == nullptr || !plan_.share_memory(host.site(), place.site)))
    return Status(FI_ECONNREFUSED);
  if (place.route == Route::kUnroutable) return Status(FI_ENETUNREACH);

  End& end = open_end(host, kind);
  TRACE("node %zu dials %s over %s on wire %zu", host.node(), location.text().c_str(), name_of(kind),
        end.wire);
  const Place* source = location.exit ? &places_[location.exit->number] : way_to(host.site());
  if (source != nullptr && source->down_until > now()) source = nullptr;
  Time opens_at = kNever;
  const bool is_cut_off = weather_.has_outage(host.site(), place.site, kind);
  if (is_cut_off && plan_.outage != Outage::kSilence) {
    const bool is_firewall = plan_.outage == Outage::kFirewall;
    if (is_firewall) count(Total::kFirewallRefusals);
    end.break_at(now() + end.latency, Status(is_firewall ? kRefusedOnTheWay : FI_ENETUNREACH));
  } else if (!is_local && (is_cut_off || place.route == Route::kNowhere || place.down_until > now() ||
                           source == nullptr)) {
    end.break_at(now() + 300ms + dice.up_to(kLongestFault), Status(FI_ETIMEDOUT));
  } else if (callee == nullptr && place.route != Route::kStranger) {
    end.break_at(now() + end.latency, Status(FI_ECONNREFUSED));
  } else {
    opens_at = now() + end.latency;
    if (source != nullptr) end.ip = host.plan().is_behind_nat ? ip_at(host.site(), kNatIndex) : source->ip;
    if (source != nullptr) end.exit = number_of(*source);
    if (callee != nullptr) {
      End& accepted = join(end, *callee, *callee->listener_at(location.port));
      accepted.ip = place.ip;
      accepted.exit = number_of(place);
    }
  }
  return {std::make_unique<FakeCarrier>(end, opens_at)};
}

}  // namespace tether::sim
