// A libfabric endpoint, opened the way an MPI opens it. Every failure is an exception.
// What the timed loops call is inline.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_tether.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include "util/bench/messages.hpp"
#include "util/bench/provider.hpp"

namespace tether::bench {

using Address = std::array<char, 256>;

// How peers name a buffer that an endpoint has exposed.
struct RemoteBuffer {
  std::uint64_t address;
  std::uint64_t key;
};

// Open MPI marks a synchronous send in the bit above the user's tag, and every receive ignores that bit.
inline constexpr std::uint64_t kMpiIgnore = std::uint64_t{1} << 32;

class Endpoint {
 public:
  // With a `sibling`, it is opened in that one's domain, and must be closed first.
  explicit Endpoint(const Needs& needs, const Endpoint* sibling = nullptr);

  // The exact name, with any utility provider that libfabric layered on top.
  [[nodiscard]] const char* provider() const { return info_->fabric_attr->prov_name; }
  [[nodiscard]] Address address() const;
  fi_addr_t add_peer(const Address& address);

  // Injects the message if it is small enough.
  void send(fi_addr_t peer, Message& message, std::uint64_t tag) {
    const auto bytes = message.bytes;
    if (bytes.size() <= inject_size_) {
      post("fi_tinject", [&] { return fi_tinject(endpoint_.get(), bytes.data(), bytes.size(), peer, tag); });
      return;
    }
    start("fi_tsend", [&] {
      return fi_tsend(endpoint_.get(), bytes.data(), bytes.size(), nullptr, peer, tag, &message);
    });
  }

  // Posts a directed receive that `wait` does not wait for until `expect` says so.
  void offer(fi_addr_t peer, Message& message, std::uint64_t tag, std::uint64_t ignore) {
    const auto bytes = message.bytes;
    post("fi_trecv", [&] {
      return fi_trecv(endpoint_.get(), bytes.data(), bytes.size(), nullptr, peer, tag, ignore, &message);
    });
  }

  void expect(std::size_t receives) { pending_ += static_cast<std::ptrdiff_t>(receives); }

  void receive(fi_addr_t peer, Message& message, std::uint64_t tag) {
    expect(1);
    offer(peer, message, tag, 0);
  }

  // Lets peers read and write one buffer for as long as the endpoint is open.
  RemoteBuffer expose(std::span<std::byte> bytes);

  // Completes once the target holds the data. By default, providers differ in what a completion means.
  void write(fi_addr_t peer, Message& message, RemoteBuffer target) {
    const iovec local{message.bytes.data(), message.bytes.size()};
    const fi_rma_iov remote{target.address, local.iov_len, target.key};
    const fi_msg_rma request{&local, nullptr, 1, peer, &remote, 1, &message, 0};
    start("fi_writemsg",
          [&] { return fi_writemsg(endpoint_.get(), &request, FI_COMPLETION | FI_DELIVERY_COMPLETE); });
  }

  void read(fi_addr_t peer, Message& message, RemoteBuffer source) {
    const auto bytes = message.bytes;
    start("fi_read", [&] {
      return fi_read(endpoint_.get(), bytes.data(), bytes.size(), nullptr, peer, source.address, source.key,
                     &message);
    });
  }

  // Adds `terms` to the target's words, and fetches what they held into `before`.
  void fetch_add(fi_addr_t peer, std::span<const std::uint64_t> terms, Message& before, RemoteBuffer target) {
    start("fi_fetch_atomic", [&] {
      return fi_fetch_atomic(endpoint_.get(), terms.data(), terms.size(), nullptr, before.bytes.data(),
                             nullptr, peer, target.address, target.key, FI_UINT64, FI_SUM, &before);
    });
  }

  [[nodiscard]] std::size_t most_words_to_add() const;

  // True once every operation that was started, and every expected receive, has completed.
  [[nodiscard]] bool settled() const { return pending_ <= 0; }

  void wait() {
    while (!settled()) poll();
  }

  // True if anything completed.
  bool poll() {
    const ssize_t count = fi_cq_read(cq_.get(), entries_.data(), entries_.size());
    if (count == -FI_EAGAIN) return false;
    if (count < 0) [[unlikely]] {
      throw_failed_poll(count);
    }
    for (const fi_cq_tagged_entry& entry : std::span(entries_).first(static_cast<std::size_t>(count))) {
      const auto* message = static_cast<const Message*>(entry.op_context);
      if ((entry.flags & FI_RECV) != 0 && entry.len != message->bytes.size()) [[unlikely]] {
        throw_wrong_length(entry.len);
      }
    }
    pending_ -= count;
    return true;
  }

  // Sets what to do, besides polling, before a refused post is tried again.
  void when_full(std::function<void()> action) { when_full_ = std::move(action); }

  // These need Tether.
  void cut_link(fi_addr_t peer);
  [[nodiscard]] std::uint64_t reconnects();

 private:
  const fi_tether_ops& extension();
  [[noreturn]] static void throw_wrong_length(std::size_t length);
  [[noreturn]] void throw_failed_poll(ssize_t result) const;

  void post(const char* call, auto attempt) {
    ssize_t result = 0;
    while ((result = attempt()) == -FI_EAGAIN) [[unlikely]] {
      make_room();
    }
    check(call, result);
  }

  // Posts an operation that will complete.
  void start(const char* call, auto attempt) {
    ++pending_;
    post(call, attempt);
  }

  void make_room();

  // Closed from the last to the first.
  Owned<fi_info> info_;
  Owned<fid_fabric> fabric_;
  std::shared_ptr<fid_domain> domain_;
  Owned<fid_cq> cq_;
  Owned<fid_av> av_;
  Owned<fid_mr> region_;
  Owned<fid_ep> endpoint_;

  const fi_tether_ops* extension_ = nullptr;
  std::function<void()> when_full_;
  std::size_t inject_size_;
  std::ptrdiff_t pending_ = 0;  // Negative while offered receives complete ahead of `expect`.
  std::array<fi_cq_tagged_entry, 64> entries_{};
};

}  // namespace tether::bench
