// One endpoint of Tether with one peer, which never blocks. Every failure is an exception.
#include "util/doctor/station.hpp"

#include <rdma/fi_cm.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.hpp"

namespace tether::doctor {

Owned<fi_info> find_tether(const Place& place) {
  const Owned<fi_info> hints = own(fi_allocinfo());
  hints->caps = FI_TAGGED;
  hints->addr_format = place.by_port ? FI_SOCKADDR : FI_FORMAT_UNSPEC;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->fabric_attr->prov_name = strdup(FI_TETHER_PROV_NAME);
  fi_info* info = nullptr;
  fi_getinfo(kApiVersion, place.node, place.service, place.flags, hints.get(), &info);
  return Owned<fi_info>(info);
}

Station::Station(const Place& place) : info_(find_tether(place)) {
  if (!info_) throw_fabric_error("fi_getinfo", -FI_ENODATA);
  fi_cq_attr queue{};
  queue.format = FI_CQ_FORMAT_TAGGED;
  fi_av_attr table{};
  open_into(fabric_, "fi_fabric", fi_fabric, info_->fabric_attr);
  open_into(domain_, "fi_domain", fi_domain, fabric_.get(), info_.get());
  open_into(endpoint_, "fi_endpoint", fi_endpoint, domain_.get(), info_.get());
  open_into(av_, "fi_av_open", fi_av_open, domain_.get(), &table);
  check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &av_->fid, 0));
  open_into(cq_, "fi_cq_open", fi_cq_open, domain_.get(), &queue);
  check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &cq_->fid, FI_TRANSMIT | FI_RECV));
  check("fi_enable", fi_enable(endpoint_.get()));
  void* extension = nullptr;
  check("fi_open_ops", fi_open_ops(&endpoint_->fid, FI_TETHER_OPS_1, 0, &extension, nullptr));
  extension_ = static_cast<const fi_tether_ops*>(extension);
  if (extension_->size < sizeof *extension_) throw std::runtime_error("the plugin is older than this tool");
}

std::vector<std::byte> Station::name() const {
  std::vector<std::byte> name(FI_TETHER_ADDR_SIZE);
  size_t size = name.size();
  check("fi_getname", fi_getname(&endpoint_->fid, name.data(), &size));
  return name;
}

std::string Station::text_of(const void* address) const {
  std::array<char, 512> buffer{};
  size_t size = buffer.size();
  const std::string text = fi_av_straddr(av_.get(), address, buffer.data(), &size);
  return text.substr(text.find("//") + 2);
}

std::string Station::name_as_text() const { return text_of(name().data()); }

std::string Station::ip_in(const void* address) const {
  const std::string text = text_of(address);
  return text.substr(0, text.rfind(':'));
}

std::vector<std::string> Station::ips() const {
  const std::string text = name_as_text();
  return split(text.substr(0, text.rfind(':')), ",");
}

void Station::meet(const void* peer_name) {
  if (fi_av_insert(av_.get(), peer_name, 1, &peer_, 0, nullptr) != 1)
    throw_fabric_error("fi_av_insert", -FI_EINVAL);
}

std::string Station::explain_link() const {
  std::array<char, 512> text{};
  check("explain_link", extension_->explain_link(endpoint_.get(), peer_, text.data(), text.size()));
  return text.data();
}

std::string Station::explain_cache() const {
  std::array<char, 512> text{};
  check("explain_cache", extension_->explain_cache(endpoint_.get(), text.data(), text.size()));
  return text.data();
}

std::string Station::describe_rails() const {
  std::array<fi_tether_rail, 32> all{};
  const int count = extension_->get_rails(endpoint_.get(), all.data(), all.size());
  check("get_rails", count);
  const auto rails = std::span(all).first(std::min(static_cast<size_t>(count), all.size()));
  std::string text;
  if (std::ranges::none_of(rails, &fi_tether_rail::opened)) return text;
  for (const fi_tether_rail& rail : rails) {
    text += (text.empty() ? "" : ", ") + in_quotes(rail.name) + " brought " +
            std::to_string(rail.received >> 10) + " KiB";
  }
  return text;
}

// A line reads: given: 10.0.0.1 on "eth0": the default route leaves from it
std::vector<OwnAddress> Station::own_addresses() const {
  std::string text;
  for (size_t length = 0; text.size() <= length;) {
    text.assign(length + 1, '\0');
    const int result = extension_->explain_addresses(endpoint_.get(), text.data(), text.size());
    check("explain_addresses", result);
    length = static_cast<size_t>(result);
  }
  text.resize(text.find('\0'));
  std::vector<OwnAddress> addresses;
  for (const std::string& line : split(text, "\n")) {
    const size_t ip = line.find(": ") + 2;
    const size_t on = line.find(" on ", ip);
    const size_t colon = line.find(": ", on);
    addresses.push_back({line.starts_with("given"), line.substr(ip, on - ip),
                         line.substr(on + 4, colon - on - 4), line.substr(colon + 2)});
  }
  return addresses;
}

void Station::send(std::span<const std::byte> bytes, std::uint64_t tag) {
  check("fi_tsend", fi_tsend(endpoint_.get(), bytes.data(), bytes.size(), nullptr, peer_, tag, this));
  ++sends_;
}

void Station::receive(std::span<std::byte> bytes) {
  check("fi_trecv", fi_trecv(endpoint_.get(), bytes.data(), bytes.size(), nullptr, FI_ADDR_UNSPEC, 0,
                             ~std::uint64_t{0}, this));
}

std::optional<fi_cq_tagged_entry> Station::poll() {
  fi_cq_tagged_entry entry{};
  ssize_t result = 0;
  while ((result = fi_cq_read(cq_.get(), &entry, 1)) == 1) {
    if ((entry.flags & FI_RECV) != 0) return entry;
    --sends_;
  }
  if (result == -FI_EAGAIN) return std::nullopt;
  fi_cq_err_entry error{};
  check("fi_cq_readerr", fi_cq_readerr(cq_.get(), &error, 0));
  throw TransferFailed(error.err, fi_cq_strerror(cq_.get(), error.prov_errno, error.err_data, nullptr, 0));
}

}  // namespace tether::doctor
