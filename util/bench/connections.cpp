// Defines the connections test: a ping-pong on one of many FI_EP_MSG connections that share a completion
// queue.
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include "util/bench/endpoint.hpp"
#include "util/bench/ping_pong.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

// The leader connects and the follower accepts. Each connection carries one message each way, and the last
// one then carries the test.
class Connections : public Workload {
 public:
  [[nodiscard]] std::string provider() const final { return info_->fabric_attr->prov_name; }
  void flush() final { wait(); }
  void poll() final { take_completion(); }

 protected:
  Connections(const Case& subject, const Team& team)
      : Workload(subject, team),
        info_(find_provider({.provider = subject.provider, .ip = team.ip, .type = FI_EP_MSG})) {
    fi_cq_attr cq_attr{};
    cq_attr.format = FI_CQ_FORMAT_CONTEXT;
    fi_eq_attr eq_attr{};
    open_into(fabric_, "fi_fabric", fi_fabric, info_->fabric_attr);
    open_into(eq_, "fi_eq_open", fi_eq_open, fabric_.get(), &eq_attr);
    open_into(domain_, "fi_domain", fi_domain, fabric_.get(), info_.get());
    open_into(cq_, "fi_cq_open", fi_cq_open, domain_.get(), &cq_attr);

    const Address listener = team.gather(leads() ? Address() : listen()).back();
    Message& out = allocate_one(sizeof(std::uint64_t));
    Message& in = allocate_one(sizeof(std::uint64_t));
    for (std::size_t i = 0; i < subject.load.count; ++i) {
      leads() ? connect(listener) : accept();
      send(out);
      receive(in);
    }
  }

  void send(Message& message) {
    fid_ep* const endpoint = endpoints_.back().get();
    const auto bytes = message.bytes;
    if (bytes.size() <= info_->tx_attr->inject_size)
      return post("fi_inject", [&] { return fi_inject(endpoint, bytes.data(), bytes.size(), 0); });
    ++pending_;
    post("fi_send", [&] { return fi_send(endpoint, bytes.data(), bytes.size(), nullptr, 0, &message); });
  }

  void receive(Message& message) {
    const auto bytes = message.bytes;
    ++pending_;
    post("fi_recv",
         [&] { return fi_recv(endpoints_.back().get(), bytes.data(), bytes.size(), nullptr, 0, &message); });
    wait();
  }

 private:
  Address listen() {
    open_into(listener_, "fi_passive_ep", fi_passive_ep, fabric_.get(), info_.get());
    check("fi_pep_bind", fi_pep_bind(listener_.get(), &eq_->fid, 0));
    check("fi_listen", fi_listen(listener_.get()));
    Address address{};
    std::size_t size = address.size();
    check("fi_getname", fi_getname(&listener_->fid, address.data(), &size));
    return address;
  }

  void connect(const Address& listener) {
    check("fi_connect", fi_connect(open_endpoint(*info_), listener.data(), nullptr, 0));
    await_event(FI_CONNECTED);
  }

  void accept() {
    const Owned<fi_info> request = own(await_event(FI_CONNREQ));
    check("fi_accept", fi_accept(open_endpoint(*request), nullptr, 0));
    await_event(FI_CONNECTED);
  }

  fid_ep* open_endpoint(fi_info& info) {
    Owned<fid_ep>& endpoint = endpoints_.emplace_back();
    open_into(endpoint, "fi_endpoint", fi_endpoint, domain_.get(), &info);
    check("fi_ep_bind", fi_ep_bind(endpoint.get(), &eq_->fid, 0));
    check("fi_ep_bind", fi_ep_bind(endpoint.get(), &cq_->fid, FI_TRANSMIT | FI_RECV));
    check("fi_enable", fi_enable(endpoint.get()));
    return endpoint.get();
  }

  fi_info* await_event(std::uint32_t wanted) {
    std::uint32_t type = 0;
    fi_eq_cm_entry entry{};
    post("fi_eq_read", [&, room = &entry] { return fi_eq_read(eq_.get(), &type, room, sizeof *room, 0); });
    if (type != wanted) throw std::runtime_error("a connection ended while others were being made");
    return entry.info;
  }

  void post(const char* call, auto attempt) {
    ssize_t result = 0;
    while ((result = attempt()) == -FI_EAGAIN) take_completion();
    check(call, result);
  }

  void take_completion() {
    fi_cq_entry entry{};
    const ssize_t count = fi_cq_read(cq_.get(), &entry, 1);
    if (count == -FI_EAGAIN) return;
    check("fi_cq_read", count);
    --pending_;
  }

  void wait() {
    while (pending_ > 0) take_completion();
  }

  // Closed from the last to the first.
  Owned<fi_info> info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_eq> eq_;
  Owned<fid_domain> domain_;
  Owned<fid_cq> cq_;
  Owned<fid_pep> listener_;
  std::vector<Owned<fid_ep>> endpoints_;
  std::size_t pending_ = 0;
};

}  // namespace

std::unique_ptr<Workload> make_connections(const Case& subject, const Team& team) {
  return std::make_unique<PingPong<Connections>>(subject, team);
}

}  // namespace tether::bench
