// Gives one worker the registrations and windows of a device, with as few commands to the kernel as it can.
#pragma once

#include "base/params.hpp"
#include "link/verbs/device.hpp"
#include "memory/memory_region.hpp"
#include "wire/rts.hpp"

namespace tether {

// It keeps its device open.
using Registration = std::shared_ptr<ibv_mr>;

// Where a peer's flush word lies. No program's memory is up there.
inline constexpr uint64_t kFlushWordAddress = uint64_t{1} << 62;

class Registrar : boost::noncopyable {
 public:
  struct Settings {
    static Settings of(const Params& params) {
      return {params.mr_cache, params.relaxed_ordering, params.bulk == BulkMode::kGet};
    }
    bool operator==(const Settings&) const = default;

    std::optional<size_t> cache_bound;
    bool relaxed_ordering;
    bool registers_everything;
  };

  // A registration may outlast its registrar, and end in any thread.
  struct Counts {
    std::atomic<uint64_t> registrations;
    std::atomic<uint64_t> commands;
    std::atomic<uint64_t> pinned;  // bytes, now
    std::atomic<uint64_t> cache_hits;
    std::atomic<uint64_t> cache_misses;
  };

  Registrar(std::shared_ptr<Device> device, ibv_pd& domain, const Settings& settings);

  ibv_pd& domain() const { return domain_; }
  std::shared_ptr<const Counts> counts() const { return counts_; }

  // For as long as the result is kept. The device knows the memory by `address`, or else by its own.
  Result<Registration> pin(Bytes memory, unsigned access, std::optional<uint64_t> address = {});
  // For memory that the device may write and bind windows to.
  unsigned local_access() { return IBV_ACCESS_LOCAL_WRITE | (has_windows() ? IBV_ACCESS_MW_BIND : 0); }
  // For a transfer's own buffer: the registration of its `region`, or one from the cache, or a new one. Null
  // if copying through buffers costs less, or is the only way. If `memory` is a part of `buffer`, the cache
  // keeps all of that.
  Registration pin_for_transfer(Bytes memory, MemoryRegion* region, Bytes buffer = {});
  bool repays_in_one_transfer(Bytes memory) const {
    return settings_.registers_everything || memory.size() > kCopiedForOneRegistration;
  }
  // The first word of its key is for the region, and the second for a word at kFlushWordAddress that may be
  // read.
  std::optional<Segment> open_to_peers(MemoryRegion& region, unsigned access);
  RegistrationCache& cache() { return *cache_; }

  // Memory windows of type 2, which open memory to one queue pair alone.
  bool has_windows();
  Result<Ibv<ibv_mw>> take_window();
  // One that is not bound.
  void give_back(Ibv<ibv_mw> window) { spare_windows_.push_back(std::move(window)); }
  void destroy(Ibv<ibv_mw> window);

  // Once, and only if `failure` is for want of room.
  void warn_of_limit(Status failure, const char* consequence = "long messages are copied through buffers");

 private:
  Registration pin_or_warn(Bytes memory);

  std::shared_ptr<Device> device_;
  ibv_pd& domain_;
  Settings settings_;
  std::shared_ptr<RegistrationCache> cache_;
  std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
  std::optional<bool> has_windows_;
  size_t windows_made_ = 0;  // and not destroyed
  std::vector<Ibv<ibv_mw>> spare_windows_;
  Registration flush_word_;
  bool has_warned_ = false;
};

// Registered memory of our own, cut into buffers of one size.
class PinnedBuffers {
 public:
  static Result<PinnedBuffers> make(Registrar& registrar, size_t count, size_t buffer_bytes,
                                    unsigned access = IBV_ACCESS_LOCAL_WRITE);

  const Registration& registration() const { return registration_; }
  std::byte* at(size_t index) const { return memory_.get() + index * buffer_bytes_; }
  ibv_sge entry(size_t index, size_t length) const {
    return {address_of(at(index)), static_cast<uint32_t>(length), registration_->lkey};
  }

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  std::unique_ptr<std::byte, Free> memory_;
  size_t buffer_bytes_ = 0;
  Registration registration_;
};

}  // namespace tether
