// The choice among this host's RDMA ports.
#include <strings.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "base/log.hpp"
#include "link/verbs/device.hpp"
#include "link/verbs/locality.hpp"
#include "link/verbs/path.hpp"
#include "link/verbs/verbs.hpp"

namespace tether {
namespace {

// Both fields have one bit set, and these tables are in the order of the bits.
size_t speed_of(const ibv_port_attr& port) {
  constexpr std::array<size_t, 5> kLanes{1, 4, 8, 12, 2};
  constexpr std::array<size_t, 8> kMegabitsPerLane{2500,   5000,   10'000, 10'000,
                                                   14'000, 25'000, 50'000, 100'000};
  const auto width = static_cast<size_t>(std::countr_zero(port.active_width));
  const auto speed = static_cast<size_t>(std::countr_zero(port.active_speed));
  return width < kLanes.size() && speed < kMegabitsPerLane.size()
             ? kLanes[width] * kMegabitsPerLane[speed] * 1'000'000
             : 0;
}

void add_ports_of(const std::string& name, DeviceTable& devices, std::vector<RdmaPort>& ports) {
  auto device = devices.get<Device>(name);
  if (!device.ok() || (*device)->facts().max_srq == 0) {
    log_info("RDMA device %s is passed over: %s", name.c_str(),
             device.ok() ? "it has no shared receive queues" : device.status().text());
    return;
  }
  const ibv_device_attr& facts = (*device)->facts();
  for (int index = 0; index < facts.phys_port_cnt; ++index) {
    const auto number = static_cast<uint8_t>(index + 1);
    ibv_port_attr port{};
    if (ibv_query_port(&(*device)->context(), number, &port) != 0) continue;
    auto address = PortAddress::of((*device)->context(), number, gid_of(Ip::any(AF_INET)));
    ports.push_back({.device = name,
                     .number = number,
                     .is_active = address.ok(),
                     .is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET,
                     .mtu = size_t{128} << port.active_mtu,
                     .bits_per_second = speed_of(port),
                     .vendor_id = facts.vendor_id,
                     .part_id = facts.vendor_part_id,
                     .firmware = {facts.fw_ver, strnlen(facts.fw_ver, sizeof facts.fw_ver)},
                     .address = address.ok() ? ip_in(address->gid).text() : ""});
  }
}

std::vector<RdmaPort> ports_by_name(const std::vector<RdmaPort>& ports,
                                    const std::vector<std::string>& names) {
  std::vector<RdmaPort> chosen;
  std::string allowed;
  for (const RdmaPort& port : ports) allowed += (allowed.empty() ? "" : ", ") + port.name();
  for (const std::string& name : names) {
    const auto is_named = [&](const RdmaPort& port) {
      return strcasecmp(name.c_str(), port.device.c_str()) == 0 ||
             strcasecmp(name.c_str(), port.name().c_str()) == 0;
    };
    if (std::ranges::none_of(ports, is_named))
      log_warning("FI_TETHER_DEVICE names %s, which is no RDMA port here; allowed: %s",
                  in_quotes(name).c_str(), allowed.empty() ? "none" : allowed.c_str());
    for (const RdmaPort& port : ports) {
      if (is_named(port) && std::ranges::count(chosen, port.name(), &RdmaPort::name) == 0)
        chosen.push_back(port);
    }
  }
  return chosen;
}

}  // namespace

// A port that is down is kept, since it may come up.
std::vector<RdmaPort> find_rdma_ports(const Params& params, DeviceTable& devices) {
  std::vector<RdmaPort> ports;
  for (const std::string& name : Device::names()) add_ports_of(name, devices, ports);
  if (!params.devices.empty()) return ports_by_name(ports, params.devices);
  std::map<std::string, size_t> distances;
  for (const RdmaPort& port : ports) distances[port.device] = distance_to_device(port.device);
  std::ranges::sort(ports, {}, [&](const RdmaPort& port) {
    return std::tuple(!port.is_active, distances[port.device], SIZE_MAX - port.bits_per_second, port.name());
  });
  return ports;
}

}  // namespace tether
