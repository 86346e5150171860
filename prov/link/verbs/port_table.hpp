// What the kernel says of an RDMA port at one time: its state, its GIDs and its partitions.
#pragma once

#include "link/verbs/path.hpp"

namespace tether {

class PortTable {
 public:
  // `device` must outlive it.
  static Result<PortTable> read(const Device& device, uint8_t port);

  const ibv_port_attr& facts() const { return facts_; }
  bool is_up() const { return facts_.state == IBV_PORT_ACTIVE; }
  bool is_ethernet() const { return facts_.link_layer == IBV_LINK_LAYER_ETHERNET; }
  // Only those of this network namespace count.
  bool has_gids() const { return !gids_.empty(); }
  // Whether it has some, and FI_TETHER_IFACE leaves out all of them.
  bool is_left_out_by(const Params& params) const;

  // The address that `params` allows and that is most like `peer`. FI_ENETDOWN if the port is down, or has
  // none.
  Result<PortAddress> address_towards(const Gid& peer, const Params& params);
  bool still_has(const PortAddress& address);

 private:
  struct GidEntry {
    Gid gid;
    uint8_t index;
    bool is_roce_v2;
    uint32_t interface_index;  // these two only on RoCE
    std::string interface;

    bool is_allowed_by(const Params& params) const { return params.interfaces.allows(interface, ip_in(gid)); }
  };

  PortTable(const Device& device, uint8_t port) : device_(&device), port_(port) {}
  Status read_gids();
  const GidEntry* gid_towards(const Gid& peer, const Params& params) const;
  std::optional<uint16_t> partition_key_at(size_t index);
  std::optional<uint16_t> partition_index_for(std::optional<size_t> wanted);

  const Device* device_;
  uint8_t port_;
  ibv_port_attr facts_{};
  std::vector<GidEntry> gids_;
  std::vector<uint16_t> partition_keys_;  // as far as they have been needed, since each takes a call
};

}  // namespace tether
