// Gives one worker the registrations and windows of a device, with as few commands to the kernel as it can.
#include "link/verbs/registrar.hpp"

#include <unistd.h>

#include "base/log.hpp"

namespace tether {
namespace {

// A device may give a new registration the key of an old one, which a peer may still hold. So no two regions
// are ever at the same address for peers. The offset within a huge page is kept.
uint64_t fresh_address_for(Bytes memory) {
  constexpr uint64_t kLargestPage = 1 << 30;
  static std::atomic<uint64_t> next = kFlushWordAddress + kLargestPage;  // relaxed: it orders nothing
  const uint64_t offset = address_of(memory.data()) % kLargestPage;
  return next.fetch_add(align_up(offset + memory.size(), kLargestPage), std::memory_order_relaxed) + offset;
}

// A region may claim the whole address space.
constexpr size_t kLargestOpenedRegion = size_t{1} << 46;

// On a page of its own, whatever the size of pages.
struct alignas(64 << 10) FlushWord {
  std::byte value;
};

}  // namespace

Registrar::Registrar(std::shared_ptr<Device> device, ibv_pd& domain, const Settings& settings)
    : device_(std::move(device)),
      domain_(domain),
      settings_(settings),
      cache_(device_->cache(settings.cache_bound)) {}

// No order is needed, since nobody looks at memory before a completion or a read has followed its bytes.
Result<Registration> Registrar::pin(Bytes memory, unsigned access, std::optional<uint64_t> address) {
  if (settings_.relaxed_ordering) access |= IBV_ACCESS_RELAXED_ORDERING;
  Ibv<ibv_mr> region;
  const auto attempt = [&] {
    ++counts_->commands;
    return own(region, ibv_reg_mr_iova2(&domain_, const_cast<std::byte*>(memory.data()), memory.size(),
                                        address.value_or(address_of(memory.data())), access));
  };
  Status status = attempt();
  if (status.error() == ENOMEM && cache_->clear()) status = attempt();
  if (!status.ok()) return status;
  ++counts_->registrations;
  counts_->pinned += memory.size();
  return Registration(region.release(), [device = device_, counts = counts_](ibv_mr* pinned) {
    counts->pinned -= pinned->length;
    ++counts->commands;
    ReleaseVerbsObject{}(pinned);
  });
}

Registration Registrar::pin_or_warn(Bytes memory) {
  auto pinned = pin(memory, local_access());
  warn_of_limit(pinned.status());
  return pinned.ok() ? *pinned : nullptr;
}

// A device may refuse a region as a whole, and take its parts.
Registration Registrar::pin_for_transfer(Bytes memory, MemoryRegion* region, Bytes buffer) {
  if (region != nullptr) {
    Registration whole = region->registration_with(device_.get(), MemoryRegion::Use::kOwnTransfers, [&] {
      auto pinned = pin(region->memory(), local_access());
      return pinned.ok() ? *pinned : nullptr;
    });
    if (whole) return whole;
  }
  std::shared_ptr<void> cached = cache_->find(memory);
  ++(cached ? counts_->cache_hits : counts_->cache_misses);
  if (buffer.empty()) buffer = memory;
  if (!cached && (cache_->note_miss(buffer) || settings_.registers_everything))
    cached = cache_->add(buffer, std::bind_front(&Registrar::pin_or_warn, this));
  if (cached) return std::static_pointer_cast<ibv_mr>(cached);
  return repays_in_one_transfer(memory) ? pin_or_warn(memory) : nullptr;
}

// The region alone keeps this registration, so that ending it shuts every peer out at once. A window for each
// peer would cost two commands for each.
std::optional<Segment> Registrar::open_to_peers(MemoryRegion& region, unsigned access) {
  const Bytes memory = region.memory();
  if (memory.empty() || memory.size() > kLargestOpenedRegion) return std::nullopt;
  if (!flush_word_) {
    static FlushWord word;
    auto pinned = pin(bytes_of(word.value), IBV_ACCESS_REMOTE_READ, kFlushWordAddress);
    if (!pinned.ok()) return std::nullopt;
    flush_word_ = *pinned;
  }
  struct Opened {
    Registration registration;
    uint64_t address;
  };
  const auto opened = region.registration_with(device_.get(), MemoryRegion::Use::kPeers, [&] {
    const uint64_t address = fresh_address_for(memory);
    auto pinned = pin(memory, access, address);
    warn_of_limit(pinned.status(), "reads and writes of a region need the help of its owner");
    return pinned.ok() ? std::make_shared<Opened>(*pinned, address) : nullptr;
  });
  if (!opened) return std::nullopt;
  return Segment{opened->address, memory.size(), {{opened->registration->rkey, flush_word_->rkey}}};
}

// Broadcom's devices say that they have them, and their library cannot make one.
bool Registrar::has_windows() {
  if (!has_windows_) {
    const bool are_advertised = (device_->facts().device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0;
    auto first = are_advertised ? take_window() : Status(FI_EOPNOTSUPP);
    has_windows_ = first.ok() || first.status().is_out_of_memory();
    if (first.ok()) give_back(std::move(*first));
  }
  return *has_windows_;
}

Result<Ibv<ibv_mw>> Registrar::take_window() {
  Ibv<ibv_mw> window;
  if (!spare_windows_.empty()) {
    window = std::move(spare_windows_.back());
    spare_windows_.pop_back();
    return window;
  }
  spare_windows_.reserve(std::bit_ceil(windows_made_ + 1));  // so that giving one back cannot fail
  ++counts_->commands;
  if (const Status status = own(window, ibv_alloc_mw(&domain_, IBV_MW_TYPE_2)); !status.ok()) return status;
  ++windows_made_;
  return window;
}

void Registrar::destroy(Ibv<ibv_mw> window) {
  if (!window) return;
  ++counts_->commands;
  --windows_made_;
}

// Without the right to lock memory at all, the kernel says EPERM.
void Registrar::warn_of_limit(Status failure, const char* consequence) {
  if ((failure.error() != ENOMEM && failure.error() != EPERM) || std::exchange(has_warned_, true)) return;
  log_new_warning("cannot register memory for RDMA (%s), so %s; check `ulimit -l`", failure.text(),
                  consequence);
}

// Whole pages, so that what a fork does to pinned pages touches nothing else.
Result<PinnedBuffers> PinnedBuffers::make(Registrar& registrar, size_t count, size_t buffer_bytes,
                                          unsigned access) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t length = align_up(count * buffer_bytes, page);
  PinnedBuffers pool;
  pool.memory_.reset(static_cast<std::byte*>(std::aligned_alloc(page, length)));
  if (!pool.memory_) return Status(FI_ENOMEM);
  auto registration = registrar.pin({pool.memory_.get(), length}, access);
  if (!registration.ok()) return registration.status();
  pool.buffer_bytes_ = buffer_bytes;
  pool.registration_ = *registration;
  return pool;
}

}  // namespace tether
