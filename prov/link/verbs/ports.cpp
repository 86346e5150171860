// The choice among this host's RDMA ports.
#include <strings.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "base/log.hpp"
#include "link/verbs/locality.hpp"
#include "link/verbs/port_table.hpp"
#include "link/verbs/verbs.hpp"

namespace tether {
namespace {

// The kernel works this out from the port's width and its `active_speed_ex`, which older rdma-core lacks.
size_t speed_of(const std::string& device, uint8_t port) {
  std::ifstream rate("/sys/class/infiniband/" + device + "/ports/" + std::to_string(port) + "/rate");
  rate.imbue(std::locale::classic());
  double gigabits = 0;
  rate >> gigabits;
  return static_cast<size_t>(gigabits * 1e9);
}

// Each class is twice as fast as the one before: 25 and 40 Gb/s, 50 and 56, 100, 200, and so on.
int speed_class_of(const RdmaPort& port) {
  return static_cast<int>(std::bit_width(port.bits_per_second / 3'125'000'000));
}

struct FoundPort {
  RdmaPort port;
  bool is_up;
  bool is_left_out;
  const char* obstacle;
  bool is_usable;  // now, or once it has an address
};

void add_ports_of(const std::string& name, const Params& params, DeviceTable& devices,
                  std::vector<FoundPort>& ports) {
  auto device = devices.get<Device>(name);
  if (!device.ok())
    return log_info("RDMA device %s is passed over: %s", name.c_str(), device.status().text());
  const ibv_device_attr& facts = (*device)->facts();
  for (int index = 0; index < facts.phys_port_cnt; ++index) {
    const auto number = static_cast<uint8_t>(index + 1);
    auto table = PortTable::read(**device, number);
    if (!table.ok()) continue;
    auto address = table->address_towards(gid_of(Ip::any(AF_INET)), params);
    ports.push_back({{.device = name,
                      .number = number,
                      .is_active = address.ok(),
                      .is_ethernet = table->is_ethernet(),
                      .mtu = size_t{128} << table->facts().active_mtu,
                      .bits_per_second = speed_of(name, number),
                      .most_queue_pairs = static_cast<size_t>(facts.max_qp),
                      .vendor_id = facts.vendor_id,
                      .part_id = facts.vendor_part_id,
                      .firmware = {facts.fw_ver, strnlen(facts.fw_ver, sizeof facts.fw_ver)},
                      .address = address.ok() ? ip_in(address->gid).text() : ""},
                     table->is_up(),
                     table->is_left_out_by(params),
                     facts.max_srq == 0   ? "the RDMA device here has no shared receive queue"
                     : !table->has_gids() ? "the RDMA port here has no address in this network namespace"
                     : !address.ok() ? "the RDMA port here lacks the GID or the partition that is asked for"
                                     : nullptr,
                     facts.max_srq > 0});
  }
}

std::vector<FoundPort> ports_by_name(const std::vector<FoundPort>& ports,
                                     const std::vector<std::string>& names) {
  std::vector<FoundPort> chosen;
  std::string allowed;
  const auto name_of = [](const FoundPort& found) { return found.port.name(); };
  for (const FoundPort& found : ports) allowed += (allowed.empty() ? "" : ", ") + name_of(found);
  for (const std::string& name : names) {
    const auto is_named = [&](const FoundPort& found) {
      return strcasecmp(name.c_str(), found.port.device.c_str()) == 0 ||
             strcasecmp(name.c_str(), name_of(found).c_str()) == 0;
    };
    if (std::ranges::none_of(ports, is_named))
      log_warning("FI_TETHER_DEVICE names %s, which is no RDMA port here; allowed: %s",
                  in_quotes(name).c_str(), allowed.empty() ? "none" : allowed.c_str());
    for (const FoundPort& found : ports) {
      if (is_named(found) && std::ranges::count(chosen, name_of(found), name_of) == 0)
        chosen.push_back(found);
    }
  }
  return chosen;
}

// The way across the host costs less than a port that is half as fast.
void rank(std::vector<FoundPort>& ports) {
  std::map<std::string, size_t> distances;
  for (const FoundPort& found : ports) distances[found.port.device] = distance_to_device(found.port.device);
  std::ranges::sort(ports, {}, [&](const FoundPort& found) {
    const RdmaPort& port = found.port;
    return std::tuple(!port.is_active, -speed_class_of(port), distances[port.device],
                      SIZE_MAX - port.bits_per_second, port.name());
  });
}

}  // namespace

// A port that is down is kept, since it may come up.
RdmaPorts find_rdma_ports(const Params& params, DeviceTable& devices) {
  std::vector<FoundPort> all;
  for (const std::string& name : Device::names()) add_ports_of(name, params, devices, all);
  params.devices.empty() ? rank(all) : void(all = ports_by_name(all, params.devices));
  RdmaPorts ports;
  for (const FoundPort& found : all) {
    ports.are_some_left_out = ports.are_some_left_out || found.is_left_out;
    if (found.is_left_out) continue;
    if (found.is_usable) ports.usable.push_back(found.port);
    if (found.is_up && (!ports.presence.is_up || found.obstacle == nullptr))
      ports.presence = {true, found.obstacle};
  }
  return ports;
}

}  // namespace tether
