// The direct protocol: a read, or a long write, that our NIC does in a peer's region with no help from the
// peer.
//
//  1. The first access to a region is a request like any other. If the region's pages are fixed, the target
//     sends a grant ahead of its answer; see target.hpp.
//  2. A later access that the grant covers goes to the lane, in one part for each pair of buffer and range.
//  3. It is complete when all the parts are back.
//  4. If one fails, the link is ending, and the access is queued again, since only the target can say whether
//     its key is still good. Doing it twice is harmless: it is not complete, and nothing counts it.
#pragma once

#include <map>

#include "proto/atomics.hpp"
#include "proto/send_request.hpp"
#include "wire/grant.hpp"

namespace tether {

class DirectInitiator {
 public:
  DirectInitiator(Session& session, SendRequests& requests, const RegionTable& regions)
      : session_(session), requests_(requests), regions_(regions) {}

  // False for a frame that no honest peer sends.
  bool on_grant(const GrantFrame& grant) {
    if (session_.lane() == nullptr || session_.lane()->direct() == nullptr) return false;
    grants_.erase(grant.key);
    if (grant.rights != 0 && session_.params().bulk != BulkMode::kPipeline) grants_.emplace(grant.key, grant);
    return grants_.size() <= kMostGrants;
  }
  void on_link_lost() { grants_.clear(); }
  bool has_grants() const { return !grants_.empty(); }

  // False, with no effect, for a request that must go to the target.
  bool try_start(SendRequest& request) {
    if (!has_grants() || !may_go_directly(request)) return false;
    start(request);
    return true;
  }

 private:
  // A short write may be a flag that the target polls, and remote CQ data needs the target. A grant is good
  // on one link only, so what can be striped goes to the target too. So does what has an order.
  [[gnu::noinline]] bool may_go_directly(const SendRequest& request) const {
    const bool is_read =
        request.header.type == FrameType::kRead && total_length(view_of(request.results)) > 0;
    const bool is_long_write = request.header.type == FrameType::kWrite && request.length > kLargestAtomic &&
                               !request.header.has(MessageHeader::kHasData);
    const auto is_granted = [&](const RemoteRange& range) {
      const auto found = grants_.find(range.key);
      if (found == grants_.end()) return false;
      const GrantFrame& grant = found->second;
      return (grant.rights & (is_read ? GrantFrame::kRead : GrantFrame::kWrite)) != 0 &&
             fits(range.address - grant.start, range.length, grant.segment.length);
    };
    return (is_read || is_long_write) && !request.header.has(MessageHeader::kInOrder) &&
           session_.lane()->can_read() && std::ranges::all_of(request.ranges, is_granted) &&
           !session_.seek_rails(is_read ? total_length(view_of(request.results)) : request.length);
  }

  [[gnu::noinline]] void start(SendRequest& request) {
    request.cancel_hook.unlink();
    request.fence = false;  // if it is queued again, it must not wait for those that follow it
    requests_.move(request, SendRequest::kDirect);
    ++session_.statistics().direct;
    // The extra count keeps it open until every part is posted.
    DirectTransfer& transfer = request.transfer.emplace<DirectTransfer>();
    transfer.outstanding = 1;
    Status status(FI_ENOMEM);
    session_.contain([&] {
      post_parts(request, transfer);
      status = {};
    });
    if (!status.ok()) grants_.clear();
    request.on_direct_part(status);
  }

  void post_parts(SendRequest& request, DirectTransfer& transfer) {
    Lane& lane = *session_.lane();
    const bool is_read = request.expects_data();
    const Iov memory = view_of(is_read ? request.results : request.iov);
    const auto on_done = Callback<Status>::to<&SendRequest::on_direct_part>(&request);
    size_t offset = 0;
    for (const RemoteRange& range : request.ranges) {
      const GrantFrame& grant = grants_.at(range.key);
      for (uint64_t done = 0; done < range.length; ++transfer.outstanding) {
        const MutableBytes rest = contiguous_at(memory, offset + done);
        const MutableBytes part =
            rest.first(std::min({rest.size(), range.length - done, lane.limits().largest_read}));
        const uint64_t address = grant.segment.address + (range.address - grant.start) + done;
        MemoryRegion* const region = regions_.holder_of(part, view_of(request.descs));
        is_read ? lane.get({part, address, grant.segment.key, on_done}, region)
                : lane.direct()->put({part, address, grant.segment.key, on_done}, region);
        done += part.size();
      }
      offset += range.length;
    }
    session_.statistics().bytes += offset;
  }

  Session& session_;
  SendRequests& requests_;
  const RegionTable& regions_;
  std::map<uint64_t, GrantFrame> grants_;
};

}  // namespace tether
