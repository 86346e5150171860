// One endpoint of Tether with one peer, which never blocks. Every failure is an exception.
#pragma once

#include <rdma/fi_ext_tether.h>
#include <rdma/fi_tagged.h>

#include <optional>
#include <span>
#include <vector>

#include "util/common/fabric.hpp"

namespace tether::doctor {

// As for fi_getinfo. The native format, unless `by_port`.
struct Place {
  bool by_port = false;
  const char* node = nullptr;
  const char* service = nullptr;
  std::uint64_t flags = 0;
};

// Null if Tether offers nothing there.
Owned<fi_info> find_tether(const Place& place = {});

// An error entry.
struct TransferFailed : std::runtime_error {
  TransferFailed(int its_error, const std::string& text) : std::runtime_error(text), error(its_error) {}
  int error;
};

struct OwnAddress {
  bool is_given;
  std::string ip;         // an IPv6 one is in brackets
  std::string interface;  // in quotes
  std::string reason;     // for its rank
};

class Station {
 public:
  explicit Station(const Place& place = {});

  const fi_info& info() const { return *info_; }
  std::vector<std::byte> name() const;
  // Its IP addresses and its port.
  std::string name_as_text() const;
  // Of one with a native address.
  std::vector<std::string> ips() const;
  void meet(const void* peer_name);
  std::string explain_link() const;
  std::string explain_cache() const;
  // What each rail has carried, or nothing if there is only one.
  std::string describe_rails() const;
  // Every IP address of this host, those that peers are given first.
  std::vector<OwnAddress> own_addresses() const;
  // The IP address in a socket address, written as in OwnAddress.
  std::string ip_in(const void* address) const;

  // Each buffer must last until its completion.
  void send(std::span<const std::byte> bytes, std::uint64_t tag);
  void receive(std::span<std::byte> bytes);
  bool is_sending() const { return sends_ > 0; }
  // A receive that has completed, if there is one.
  std::optional<fi_cq_tagged_entry> poll();

 private:
  std::string text_of(const void* address) const;

  // Closed from the last to the first.
  Owned<fi_info> info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_cq> cq_;
  Owned<fid_av> av_;
  Owned<fid_ep> endpoint_;

  const fi_tether_ops* extension_ = nullptr;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  unsigned sends_ = 0;
};

}  // namespace tether::doctor
