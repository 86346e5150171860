// The verbs link as the rest of the provider sees it. This header needs nothing of rdma-core.
#pragma once

#include "base/params.hpp"
#include "link/transport.hpp"
#include "link/work_counts.hpp"
#include "memory/device_table.hpp"
#include "worker/event_loop.hpp"

namespace tether {

struct RdmaPort {
  std::string name() const { return device + ":" + std::to_string(number); }

  std::string device;
  uint8_t number;
  bool is_active;
  bool is_ethernet;
  size_t mtu;
  size_t bits_per_second;
  size_t most_queue_pairs;  // of its device
  uint32_t vendor_id;
  uint32_t part_id;
  std::string firmware;
  std::string address;  // its GID; empty if it has none just now
};

struct RdmaPorts {
  std::vector<RdmaPort> usable;
  RdmaPresence presence;
  bool are_some_left_out = false;  // by FI_TETHER_IFACE
};

// Why rdma-core cannot be used, in this build or on this host, or null if it can.
const char* why_no_verbs();

// The ports that `params` allows, best first: those that are up, of these the fastest, and of these the
// nearest to this process.
RdmaPorts find_rdma_ports(const Params& params, DeviceTable& devices);

// Whether it would be on with `params`, and why.
std::string explain_registration_cache(const Params& params);

class Nic;

// The ports that a worker has open. Its endpoints share their queues.
using OpenNics = std::vector<std::shared_ptr<Nic>>;

class RdmaTransport : public Transport {
 public:
  // `tcp` carries its invitations, whether or not it may carry data. `params` and `ports` are copied.
  static std::unique_ptr<RdmaTransport> open(const Params& params, DeviceTable& devices,
                                             const std::vector<RdmaPort>& ports, Transport& tcp);

  // Takes calls for endpoint `own` by datagram too, if it can, and gives the address for them.
  virtual UdAddress listen_by_ud(EndpointId own) = 0;
  virtual WorkCounts counts() const = 0;
  // Only the two above may come before it.
  virtual Status start(EventLoop& loop, OpenNics& nics, ListenerSink& sink) = 0;
};

}  // namespace tether
