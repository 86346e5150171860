// Memory regions. Local buffers need none, but RDMA registers a region with fixed pages only once.
#include "api/mr.hpp"

#include "api/capabilities.hpp"
#include "api/eq.hpp"

namespace tether {
namespace {

constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;

// Without that promise a region follows its addresses, whatever pages are mapped there.
bool promises_fixed_pages(int mr_mode) { return mr_mode == kMrBasic || (mr_mode & FI_MR_ALLOCATED) != 0; }

int register_vector(fid* domain, const iovec* iov, size_t count, uint64_t access, uint64_t offset,
                    uint64_t requested_key, uint64_t flags, fid_mr** mr, void* context) {
  return open_object<Mr>(mr, Domain::of(domain),
                         Mr::Arguments{iov, count, access, offset, requested_key, flags, context});
}

int register_buffer(fid* domain, const void* buffer, size_t length, uint64_t access, uint64_t offset,
                    uint64_t requested_key, uint64_t flags, fid_mr** mr, void* context) {
  const iovec iov{const_cast<void*>(buffer), length};
  return register_vector(domain, &iov, 1, access, offset, requested_key, flags, mr, context);
}

int register_attributes(fid* domain, const fi_mr_attr* attributes, uint64_t flags, fid_mr** mr) {
  if (attributes == nullptr || attributes->auth_key_size != 0) return -FI_EINVAL;
  if (attributes->iface != FI_HMEM_SYSTEM) return -FI_ENOSYS;
  return register_vector(domain, attributes->mr_iov, attributes->iov_count, attributes->access,
                         attributes->offset, attributes->requested_key, flags, mr, attributes->context);
}

}  // namespace

fi_ops_mr Mr::registration_ops{sizeof(fi_ops_mr), register_buffer, register_vector, register_attributes};

RegionRules region_rules_of(int mr_mode) {
  return {.virtual_addresses = mr_mode == kMrBasic || (mr_mode & FI_MR_VIRT_ADDR) != 0,
          .provider_keys = mr_mode == kMrBasic || (mr_mode & FI_MR_PROV_KEY) != 0};
}

// A raw key is the key, in the byte order of the wire.
int map_raw_key(const struct fi_mr_map_raw& request) {
  if (request.flags != 0) return -FI_EBADFLAGS;
  if (request.raw_key == nullptr || request.key == nullptr || request.key_size != sizeof *request.key)
    return -FI_EINVAL;
  std::memcpy(request.key, request.raw_key, sizeof *request.key);
  return 0;
}

Result<std::unique_ptr<Mr>> Mr::open(Domain& domain, const Arguments& arguments) {
  if ((arguments.flags & ~FI_RMA_EVENT) != 0) return Status(FI_EBADFLAGS);
  if (arguments.count > 1 || (arguments.iov == nullptr && arguments.count > 0) || arguments.offset != 0) {
    return Status(FI_EINVAL);
  }
  const MutableBytes memory = arguments.count > 0 ? bytes_in(*arguments.iov) : MutableBytes();
  auto mr = std::make_unique<Mr>(domain, Region{memory, arguments.access}, arguments.context);
  mr->key = arguments.requested_key;

  const Domain::Lock lock = domain.lock();
  // The key of a region that no peer may use is ignored, and programs pass the same one each time.
  if ((arguments.access & kRemoteAccess) != 0) {
    auto key = domain.regions().add(mr->region_, arguments.requested_key);
    if (!key.ok()) return key.status();
    mr->key = *key;
    mr->in_table_ = true;
  }
  // Links keep a registration only of memory that the table knows.
  const bool has_fixed_pages = promises_fixed_pages(domain.mr_mode());
  if (mr->in_table_ || has_fixed_pages) {
    domain.change_regions([&](RegionTable& table) {
      if (has_fixed_pages) table.add_fixed_pages(mr->mem_desc, mr->pages_);
      if (mr->in_table_) table.put(mr->key, mr->region_);
    });
  }
  if (Eq* const eq = domain.registration_eq()) {
    eq->post_registration(mr->fid);
    mr->has_event_ = true;
  }
  return mr;
}

Mr::Mr(Domain& domain, const Region& region, void* context)
    : Object(FI_CLASS_MR, context), domain_(domain), region_(region), pages_(region.memory) {
  domain.refuse_if_inherited();
  region_.desc = mem_desc = this;
}

Mr::~Mr() {
  const Domain::Lock lock = domain_->lock();
  if (has_event_) domain_->registration_eq()->forget(fid);
  if (!in_table_ && !promises_fixed_pages(domain_->mr_mode())) return;
  domain_->change_regions([this](RegionTable& table) {
    if (in_table_) table.remove(key);
    table.remove_fixed_pages(mem_desc);
  });
}

int Mr::control(int command, void* argument) {
  const Domain::Lock lock = domain_->lock();
  switch (command) {
    case FI_ENABLE:  // a region is always enabled
      return 0;
    case FI_REFRESH:  // the next transfer registers the pages that are there now
      drop_registrations();
      return 0;
    case FI_GET_RAW_MR:
      return argument != nullptr ? give_raw_key(*static_cast<const struct fi_mr_raw_attr*>(argument))
                                 : -FI_EINVAL;
    default:
      return -FI_ENOSYS;
  }
}

// Peers lose their keys to it with them, and their next access is a request again.
void Mr::drop_registrations() {
  pages_.drop_registrations();
  if (in_table_) domain_->change_regions([this](RegionTable& table) { table.revoke(key); });
}

int Mr::give_raw_key(const struct fi_mr_raw_attr& request) const {
  if (request.flags != 0) return -FI_EBADFLAGS;
  if (request.key_size == nullptr) return -FI_EINVAL;
  if (std::exchange(*request.key_size, sizeof key) < sizeof key) return -FI_ETOOSMALL;
  if (request.raw_key == nullptr || request.base_addr == nullptr) return -FI_EINVAL;
  std::memcpy(request.raw_key, &key, sizeof key);
  *request.base_addr =
      region_rules_of(domain_->mr_mode()).virtual_addresses ? address_of(region_.memory.data()) : 0;
  return 0;
}

int Mr::bind(::fid* other, uint64_t flags) {
  Cntr* const counter = Cntr::checked(other);
  if (flags == 0 || (flags & ~kRemoteAccess) != 0) return -FI_EBADFLAGS;
  const Domain::Lock lock = domain_->lock();
  if (counter == nullptr || &counter->domain() != domain_.get() || !in_table_) return -FI_EINVAL;
  // Peers reach a region through any endpoint of the domain.
  if (const Status status = domain_->follow(counter->workers()); !status.ok()) return status.code();
  if ((flags & FI_REMOTE_READ) != 0) region_.reads = &counter->counter();
  if ((flags & FI_REMOTE_WRITE) != 0) region_.writes = &counter->counter();
  domain_->change_regions([this](RegionTable& table) { table.put(key, region_); });
  drop_registrations();  // or accesses would pass uncounted
  // No worker counts on the earlier ones any more.
  if ((flags & FI_REMOTE_READ) != 0) reads_ = Use(*counter);
  if ((flags & FI_REMOTE_WRITE) != 0) writes_ = Use(*counter);
  return 0;
}

}  // namespace tether
