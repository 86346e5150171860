// An endpoint's presence on the host: its transports, and the addresses they listen on.
#pragma once

#include "session/shared_links.hpp"

namespace tether {

// The RDMA ports that `params` allows, best first. It fails, and warns, if that leaves no link at all.
Result<RdmaPorts> usable_rdma_ports(const Params& params, DeviceTable& devices);

// An endpoint has its name before it has a worker. So open() only makes the listeners, and their callers wait
// in the kernel or the NIC until start().
class Network : boost::noncopyable {
 public:
  enum class Role { kListens, kOnlyDials };

  // Listens at every IP of `wanted`, on one port; port 0 takes any. An IP may be the wildcard. If it only
  // dials, `wanted` is merely its name.
  static Result<std::unique_ptr<Network>> open(const Params& params, DeviceTable& devices,
                                               const Address& wanted, Role role);
  // The same for each receive context of a scalable endpoint. Their ports and ids count up from the first's.
  static Result<std::vector<std::unique_ptr<Network>>> open_row(const Params& params, DeviceTable& devices,
                                                                const Address& wanted, Role role,
                                                                size_t count);
  Network(const Params& params, Role role) : role_(role), tcp_(params.interfaces, params.timeout) {}
  ~Network();

  // These two come before start().
  void name_parent(const Address& parent) { address_.parent = parent.as_parent(); }
  void do_without_shared_memory() {
    shm_.reset();
    transports_[LinkKind::kShm] = nullptr;
  }
  // Once, before any use of its transports. `shared` must outlive it.
  Status start(SharedLinks& shared, ListenerSink& sink);
  // For an accepted connection, whose other end dials again after a break. Gives the port for that.
  Result<uint16_t> listen_for_resume(const Params& params, const Ip& in_use, Acceptor& acceptor);

  // What peers dial: it has a new id, and no wildcard.
  const Address& address() const { return address_; }
  const Transports& transports() const { return transports_; }
  const RdmaPresence& rdma() const { return rdma_; }
  WorkCounts work_counts() const { return verbs_ ? verbs_->counts() : WorkCounts{}; }

 private:
  Status listen(const Params& params, Address wanted, uint16_t port);
  Status take_name(const Params& params, std::vector<Ip> ips, uint16_t port);

  Role role_;
  SharedLinks* shared_ = nullptr;
  std::optional<ShmTransport> shm_;
  TcpTransport tcp_;
  std::unique_ptr<RdmaTransport> verbs_;
  RdmaPresence rdma_;
  Transports transports_;
  Address address_;
};

}  // namespace tether
