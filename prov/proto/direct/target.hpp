// The direct protocol, as the owner of a region runs it for one peer. initiator.hpp has the stages.
#pragma once

#include <map>

#include "memory/region_table.hpp"
#include "proto/completion.hpp"
#include "proto/control_queue.hpp"
#include "wire/grant.hpp"

namespace tether {

class DirectTarget {
 public:
  DirectTarget(Session& session, RegionTable& regions, const Completers& completers, ControlQueue& control)
      : session_(session), regions_(regions), completers_(completers), control_(control) {}

  void on_link() {
    const bool may = session_.lane() != nullptr && session_.params().bulk != BulkMode::kPipeline;
    lane_ = may ? session_.lane()->direct() : nullptr;
  }
  // Grants are good only on the link that gave them.
  void on_link_lost() {
    lane_ = nullptr;
    grants_.clear();
  }

  // For each request that is admitted, ahead of its answer.
  void on_access(const RemoteRanges& ranges) {
    if (lane_ == nullptr) return;
    for (const RemoteRange& range : ranges) offer(range.key);
  }

 private:
  struct Grant final : KeyHolder {
    Grant(DirectTarget& its_owner, uint64_t its_key) : KeyHolder(its_key), owner(its_owner) {}
    void on_revoked() override { owner.take_back(key()); }

    DirectTarget& owner;
  };

  // Whatever must be counted has to come as a request.
  uint8_t rights_to(const Region& region) const {
    const auto is_uncounted = [&](uint64_t access, const Counter* own, const Completer& of_endpoint) {
      return (region.access & access) != 0 && own == nullptr && of_endpoint.counter == nullptr;
    };
    return (is_uncounted(FI_REMOTE_READ, region.reads, completers_.remote_read) ? GrantFrame::kRead : 0) |
           (is_uncounted(FI_REMOTE_WRITE, region.writes, completers_.remote_write) ? GrantFrame::kWrite : 0);
  }

  [[gnu::noinline]] void offer(uint64_t key) {
    if (grants_.contains(key) || grants_.size() == kMostGrants) return;
    const Region& region = regions_.at(key);
    MemoryRegion* const pages = regions_.described_by(region.desc);
    const uint8_t rights = pages != nullptr ? rights_to(region) : 0;
    const std::optional<Segment> segment = rights != 0 ? lane_->grant(*pages, region.access) : std::nullopt;
    if (!segment) return;
    regions_.add(grants_.try_emplace(key, *this, key).first->second);
    control_.send(
        GrantFrame{.rights = rights, .key = key, .start = regions_.start_of(region), .segment = *segment});
  }

  // This only spares the peer a failed access. What shuts it out is that the region's registration ends.
  void take_back(uint64_t key) {
    grants_.erase(key);
    session_.contain([&] { control_.send(GrantFrame{.key = key}); });
  }

  Session& session_;
  RegionTable& regions_;
  const Completers& completers_;
  ControlQueue& control_;
  DirectLane* lane_ = nullptr;
  std::map<uint64_t, Grant> grants_;
};

}  // namespace tether
