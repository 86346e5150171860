// The parts of an endpoint that are not timed.
#include "util/bench/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include <stdexcept>
#include <string_view>

namespace tether::bench {

Endpoint::Endpoint(const Needs& needs, const Endpoint* sibling)
    : info_(find_provider(needs)), inject_size_(info_->tx_attr->inject_size) {
  fi_cq_attr cq_attr{};
  cq_attr.format = FI_CQ_FORMAT_TAGGED;
  fi_av_attr av_attr{};
  av_attr.type = FI_AV_TABLE;

  if (sibling != nullptr) {
    domain_ = sibling->domain_;
  } else {
    Owned<fid_domain> domain;
    open_into(fabric_, "fi_fabric", fi_fabric, info_->fabric_attr);
    open_into(domain, "fi_domain", fi_domain, fabric_.get(), info_.get());
    domain_ = std::move(domain);
  }
  open_into(cq_, "fi_cq_open", fi_cq_open, domain_.get(), &cq_attr);
  open_into(av_, "fi_av_open", fi_av_open, domain_.get(), &av_attr);
  open_into(endpoint_, "fi_endpoint", fi_endpoint, domain_.get(), info_.get());
  check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &cq_->fid, FI_TRANSMIT | FI_RECV));
  check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &av_->fid, 0));
  check("fi_enable", fi_enable(endpoint_.get()));
}

Address Endpoint::address() const {
  Address address{};
  std::size_t size = address.size();
  check("fi_getname", fi_getname(&endpoint_->fid, address.data(), &size));
  return address;
}

fi_addr_t Endpoint::add_peer(const Address& address) {
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  const int inserted = fi_av_insert(av_.get(), address.data(), 1, &peer, 0, nullptr);
  check("fi_av_insert", inserted == 0 ? -FI_EADDRNOTAVAIL : inserted);
  return peer;
}

RemoteBuffer Endpoint::expose(std::span<std::byte> bytes) {
  constexpr std::uint64_t kAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;
  constexpr std::uint64_t kKey = 1;  // Unless the provider chooses.
  const int mode = info_->domain_attr->mr_mode;
  open_into(region_, "fi_mr_reg", fi_mr_reg, domain_.get(), bytes.data(), bytes.size(), kAccess, 0U, kKey,
            0U);
  if ((mode & FI_MR_ENDPOINT) != 0) {
    check("fi_mr_bind", fi_mr_bind(region_.get(), &endpoint_->fid, 0));
    check("fi_mr_enable", fi_mr_enable(region_.get()));
  }
  const bool by_address = (mode & FI_MR_VIRT_ADDR) != 0;
  return {by_address ? reinterpret_cast<std::uintptr_t>(bytes.data()) : 0, fi_mr_key(region_.get())};
}

std::size_t Endpoint::most_words_to_add() const {
  std::size_t words = 0;
  check("fi_fetch_atomicvalid", fi_fetch_atomicvalid(endpoint_.get(), FI_UINT64, FI_SUM, &words));
  return words;
}

void Endpoint::make_room() {
  poll();
  if (when_full_) when_full_();
}

void Endpoint::cut_link(fi_addr_t peer) {
  const int result = extension().cut_link(endpoint_.get(), peer);
  if (result == -FI_EOPNOTSUPP)
    throw std::runtime_error("shared memory cannot be reset (see FI_TETHER_LINKS)");
  check("cut_link", result);
}

std::uint64_t Endpoint::reconnects() {
  fi_tether_stats statistics{};
  check("get_stats",
        extension().get_stats(endpoint_.get(), FI_TETHER_LINK_NONE, &statistics, sizeof statistics));
  return statistics.reconnects;
}

const fi_tether_ops& Endpoint::extension() {
  if (extension_ != nullptr) return *extension_;
  void* opened = nullptr;
  if (std::string_view(provider()) != FI_TETHER_PROV_NAME ||
      fi_open_ops(&endpoint_->fid, FI_TETHER_OPS_1, 0, &opened, nullptr) != 0) {
    throw std::runtime_error("this provider cannot reset a link: it has no " FI_TETHER_OPS_1);
  }
  extension_ = static_cast<const fi_tether_ops*>(opened);
  return *extension_;
}

void Endpoint::throw_wrong_length(std::size_t length) {
  throw std::runtime_error("a message arrived with the wrong length, " + std::to_string(length));
}

void Endpoint::throw_failed_poll(ssize_t result) const {
  if (result != -FI_EAVAIL) throw_fabric_error("fi_cq_read", result);
  fi_cq_err_entry entry{};
  check("fi_cq_readerr", fi_cq_readerr(cq_.get(), &entry, 0));
  if ((entry.flags & (FI_RMA | FI_ATOMIC)) != 0) throw_fabric_error("a remote access failed", -entry.err);
  throw_fabric_error((entry.flags & FI_RECV) != 0 ? "a receive failed" : "a send failed", -entry.err);
}

}  // namespace tether::bench
