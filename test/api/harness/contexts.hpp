// Endpoints that a test sets up step by step: those that share contexts, and the contexts of a scalable one.
#pragma once

#include <rdma/fi_cm.h>

#include <deque>
#include <functional>
#include <optional>

#include "access.hpp"

namespace tether::test {

// An endpoint or a context that is open but not yet enabled, with a CQ and a counter of its own.
class BareEndpoint {
 public:
  BareEndpoint(const Domain& domain, Owned<fid_ep> opened)
      : queue_(domain), counter_(domain.open_counter()), ep_(std::move(opened)) {}
  ~BareEndpoint() { close(); }

  operator Handle() const { return ep(); }
  [[nodiscard]] fid_ep* ep() const { return ep_.get(); }
  [[nodiscard]] fid_cq* cq() const { return queue_.get(); }
  [[nodiscard]] const PolledQueue& queue() const { return queue_; }
  [[nodiscard]] fid_cntr* counter() const { return counter_.get(); }
  [[nodiscard]] uint64_t count() const { return fi_cntr_read(counter()); }

  [[nodiscard]] int try_bind(auto* object, uint64_t flags = 0) const {
    return fi_ep_bind(ep(), &object->fid, flags);
  }
  void bind(auto* object, uint64_t flags = 0, Where where = Where::current()) const {
    check_ok(try_bind(object, flags), "fi_ep_bind", where);
  }

  // Binds the CQ with `queue_flags`, and the counter with `counted`, unless those are 0.
  void enable(uint64_t queue_flags, uint64_t counted = 0, Where where = Where::current()) const {
    if (queue_flags != 0) bind(cq(), queue_flags, where);
    if (counted != 0) bind(counter(), counted, where);
    check_ok(fi_enable(ep()), "fi_enable", where);
  }

  // Closes the endpoint alone. Its CQ and counter stay open.
  Statistics close() {
    if (!ep_) return {};
    StderrCapture capture;
    ep_.reset();
    return record_statistics(capture.finish());
  }

 private:
  PolledQueue queue_;
  Owned<fid_cntr> counter_;
  Owned<fid_ep> ep_;
};

// An endpoint of the near domain, and the one of the far domain that it talks to.
struct Couple {
  std::optional<BareEndpoint> near;
  std::optional<BareEndpoint> far;
  fi_addr_t to_near = FI_ADDR_UNSPEC;
  fi_addr_t to_far = FI_ADDR_UNSPEC;
};

// Two domains with any number of couples between them, so that FI_EP_RDM and FI_EP_MSG can be tested alike.
class Couples {
 public:
  // It gets an endpoint that has its AV or EQ, and must enable it.
  using Enabler = std::function<void(const BareEndpoint&)>;

  static void enable_plainly(const BareEndpoint& endpoint) { endpoint.enable(FI_TRANSMIT | FI_RECV); }

  Couples(const Options& near, const Options& far) : near_(near), far_(far) {}

  [[nodiscard]] const Domain& near_domain() const { return near_.domain; }
  [[nodiscard]] const Domain& far_domain() const { return far_.domain; }

  // On FI_EP_MSG, the far endpoint connects and the near one accepts.
  Couple& add(const Enabler& enable_near = enable_plainly, const Enabler& enable_far = enable_plainly) {
    Couple& couple = couples_.emplace_back();
    far_.open(couple.far, far_.domain.info.get());
    enable_far(*couple.far);
    if (near_.is_connectionless()) {
      near_.open(couple.near, near_.domain.info.get());
      enable_near(*couple.near);
      couple.to_near = insert_address(far_.av.get(), name_of(couple.near->ep()));
      couple.to_far = insert_address(near_.av.get(), name_of(couple.far->ep()));
      return couple;
    }
    check_ok(fi_connect(couple.far->ep(), listen().bytes, nullptr, 0), "fi_connect");
    near_.open(couple.near, await_event(near_, FI_CONNREQ).get());
    enable_near(*couple.near);
    check_ok(fi_accept(couple.near->ep(), nullptr, 0), "fi_accept");
    await_event(near_, FI_CONNECTED);
    await_event(far_, FI_CONNECTED);
    return couple;
  }

  void clear() { couples_.clear(); }

  std::function<void(fid_pep*)> before_listening = [](fid_pep* /*listener*/) {};

 private:
  struct End {
    explicit End(const Options& options) : domain(options) {}

    [[nodiscard]] bool is_connectionless() const { return domain.options.type == FI_EP_RDM; }

    void open(std::optional<BareEndpoint>& place, fi_info* info) const {
      fid_ep* opened = nullptr;
      check_ok(fi_endpoint(domain.domain.get(), info, &opened, nullptr), "fi_endpoint");
      place.emplace(domain, Owned<fid_ep>(opened));
      check_ok(is_connectionless() ? place->try_bind(av.get()) : place->try_bind(eq.get()), "fi_ep_bind");
    }

    Domain domain;
    Owned<fid_av> av = domain.open_av();
    Owned<fid_eq> eq = domain.open_eq();
  };

  Address listen() {
    if (!listener_) {
      fid_pep* opened = nullptr;
      check_ok(fi_passive_ep(near_.domain.fabric.get(), near_.domain.info.get(), &opened, nullptr),
               "fi_passive_ep");
      listener_.reset(opened);
      check_ok(fi_pep_bind(opened, &near_.eq->fid, 0), "fi_pep_bind");
      before_listening(opened);
      check_ok(fi_listen(opened), "fi_listen");
    }
    Address address{.size = sizeof address.bytes};
    check_ok(fi_getname(&listener_->fid, address.bytes, &address.size), "fi_getname");
    return address;
  }

  // Passes over the FI_SHUTDOWN of earlier couples. Only an FI_CONNREQ gives an fi_info.
  Owned<fi_info> await_event(const End& end, uint32_t wanted) const {
    fi_eq_cm_entry entry{};
    uint32_t type = 0;
    for (Deadline deadline("an event", Where::current());; deadline.step()) {
      fi_eq_read((&end == &near_ ? far_ : near_).eq.get(), &type, &entry, sizeof entry, FI_PEEK);
      const ssize_t result = fi_eq_read(end.eq.get(), &type, &entry, sizeof entry, 0);
      if (result == -FI_EAGAIN) continue;
      check_eq(result, sizeof entry, "fi_eq_read");
      if (type != FI_SHUTDOWN) break;
    }
    check_eq(type, wanted, "the event");
    return Owned<fi_info>(type == FI_CONNREQ ? entry.info : nullptr);
  }

  End near_;
  End far_;
  Owned<fid_pep> listener_;
  std::deque<Couple> couples_;
};

constexpr int kContextBits = 8;

inline fi_addr_t context_of(fi_addr_t peer, size_t index) {
  return fi_rx_addr(peer, static_cast<int>(index), kContextBits);
}

// A scalable endpoint with a domain and an AV of its own, and no context open.
struct BareScalable {
  explicit BareScalable(const Options& options) : domain(options) {
    fid_ep* opened = nullptr;
    check_ok(fi_scalable_ep(domain.domain.get(), domain.info.get(), &opened, nullptr), "fi_scalable_ep");
    ep.reset(opened);
  }

  void bind_av() const { check_ok(fi_scalable_ep_bind(ep.get(), &av->fid, 0), "fi_scalable_ep_bind"); }

  [[nodiscard]] Owned<fid_ep> open_transmit(size_t index) const {
    fid_ep* opened = nullptr;
    check_ok(fi_tx_context(ep.get(), static_cast<int>(index), nullptr, &opened, nullptr), "fi_tx_context");
    return Owned<fid_ep>(opened);
  }

  [[nodiscard]] Owned<fid_ep> open_receive(size_t index) const {
    fid_ep* opened = nullptr;
    check_ok(fi_rx_context(ep.get(), static_cast<int>(index), nullptr, &opened, nullptr), "fi_rx_context");
    return Owned<fid_ep>(opened);
  }

  [[nodiscard]] Address address() const { return name_of(ep.get()); }
  [[nodiscard]] fi_addr_t insert(const Address& peer) const { return insert_address(av.get(), peer); }

  Domain domain;
  Owned<fid_av> av = domain.open_av();
  Owned<fid_ep> ep;
};

// The same with every context enabled. The counter of each counts all operations of its direction.
struct Scalable : BareScalable {
  enum class AvBound { kFirst, kAfterOpening };

  explicit Scalable(const Options& options, AvBound when = AvBound::kFirst) : BareScalable(options) {
    if (when == AvBound::kFirst) bind_av();
    for (size_t i = 0; i < options.transmit_contexts; ++i) transmit.emplace_back(domain, open_transmit(i));
    for (size_t i = 0; i < options.receive_contexts; ++i) receive.emplace_back(domain, open_receive(i));
    if (when == AvBound::kAfterOpening) bind_av();
    for (const BareEndpoint& context : transmit) context.enable(FI_TRANSMIT, FI_SEND | FI_READ | FI_WRITE);
    for (const BareEndpoint& context : receive) context.enable(FI_RECV, FI_RECV | kRemoteAccess);
    check_ok(fi_enable(ep.get()), "enabling the scalable endpoint");
  }

  std::deque<BareEndpoint> transmit;
  std::deque<BareEndpoint> receive;
};

}  // namespace tether::test
