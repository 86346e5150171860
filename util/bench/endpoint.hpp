// A libfabric endpoint with one peer, opened the way an MPI opens it. Every failure is an exception.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_tether.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "util/bench/messages.hpp"

namespace tether::bench {

using Address = std::array<char, 256>;

class Endpoint {
 public:
  // `receives` is how many will be posted at once.
  Endpoint(const std::string& provider, std::size_t receives);

  // The exact name, with any utility provider that libfabric layered on top.
  [[nodiscard]] const char* provider() const { return info_->fabric_attr->prov_name; }
  [[nodiscard]] Address address() const;
  void set_peer(const Address& address);

  // Injects the message if it is small enough.
  void send(Message& message, std::uint64_t tag) {
    const auto bytes = message.bytes;
    if (bytes.size() <= inject_size_) {
      post("fi_tinject", [&] { return fi_tinject(endpoint_.get(), bytes.data(), bytes.size(), peer_, tag); });
      return;
    }
    ++pending_;
    post("fi_tsend", [&] {
      return fi_tsend(endpoint_.get(), bytes.data(), bytes.size(), nullptr, peer_, tag, &message);
    });
  }

  // Posts a directed receive that `wait` does not wait for until `expect` says so.
  void offer(Message& message, std::uint64_t tag, std::uint64_t ignore) {
    const auto bytes = message.bytes;
    post("fi_trecv", [&] {
      return fi_trecv(endpoint_.get(), bytes.data(), bytes.size(), nullptr, peer_, tag, ignore, &message);
    });
  }

  void expect(std::size_t receives) { pending_ += static_cast<std::ptrdiff_t>(receives); }

  void receive(Message& message, std::uint64_t tag) {
    expect(1);
    offer(message, tag, 0);
  }

  // Polls until every send and every expected receive has completed.
  void wait() {
    while (pending_ > 0) poll();
  }

  void poll();

  // These need Tether.
  void cut_link();
  [[nodiscard]] std::uint64_t reconnects();

 private:
  struct Close {
    void operator()(fi_info* info) const { fi_freeinfo(info); }
    void operator()(auto* object) const { fi_close(&object->fid); }
  };
  template <typename Object>
  using Handle = std::unique_ptr<Object, Close>;

  static Handle<fi_info> find(const std::string& provider, std::size_t receives);
  const fi_tether_ops& extension();
  [[noreturn]] static void throw_error(const char* call, ssize_t result);
  [[noreturn]] void throw_failed_completion() const;

  static void check(const char* call, ssize_t result) {
    if (result < 0) [[unlikely]] {
      throw_error(call, result);
    }
  }

  void post(const char* call, auto attempt) {
    ssize_t result = 0;
    while ((result = attempt()) == -FI_EAGAIN) poll();
    check(call, result);
  }

  // Closed from the last to the first.
  Handle<fi_info> info_;
  Handle<fid_fabric> fabric_;
  Handle<fid_domain> domain_;
  Handle<fid_cq> cq_;
  Handle<fid_av> av_;
  Handle<fid_ep> endpoint_;

  const fi_tether_ops* extension_ = nullptr;
  std::size_t inject_size_;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  std::ptrdiff_t pending_ = 0;  // Negative while offered receives complete ahead of `expect`.
};

}  // namespace tether::bench
