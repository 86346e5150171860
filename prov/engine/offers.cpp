// The sender's side of rendezvous with one peer: offers a buffer, serves pulls, and completes on FIN.
#include "engine/offers.hpp"

namespace tether {
namespace {

constexpr uint32_t kDefaultAlignment = 64;
// Far above what a receiver's descriptors allow, even with the pulls that it has given up on.
constexpr size_t kMostPulls = 4096;

}  // namespace

uint32_t Offers::alignment() const {
  const Params& params = channel_.resources().params;
  const size_t own = channel_.link().limits().read_align;
  // Pulled ranges need none, unless the user wants to see a GET's every step on this link.
  const size_t fallback = params.bulk == BulkMode::kGet ? kDefaultAlignment : 1;
  return static_cast<uint32_t>(params.read_align.value_or(own != 0 ? own : fallback));
}

Posted Offers::offer(Send& send) {
  Link& link = channel_.link();
  const uint32_t align = alignment();
  const bool on_this_host = link.limits().accepted_is_received;
  for (const iovec& entry : send.iov) {
    const RemoteKey key = link.expose(bytes_in(entry));
    // A peer that cannot read has no business knowing where our memory lies.
    const uint64_t address = address_of(entry.iov_base);
    send.segments.push_back({on_this_host ? address : address % align, entry.iov_len, key});
  }
  send.header.type = FrameType::kStart;
  const StartBody body(Pool<Send>::handle_of(send), align, send.segments, view_of(send.iov));
  const Posted posted = channel_.send(bytes_of(send.header), body.iov());
  if (posted != Posted::kAccepted) {
    revoke(send);
    return posted;
  }
  ++channel_.statistics().rendezvous;
  send.hook.unlink();
  send.offered_by = this;
  offered_.push_back(send);
  return posted;
}

Send* Offers::find(Handle handle) const {
  Send* const send = channel_.resources().sends.find(handle);
  return send != nullptr && send->offered_by == this ? send : nullptr;
}

bool Offers::on_pull(const PullFrame& pull) {
  const Send* const send = find(pull.send);
  if (send == nullptr || send->outcome || pull.length == 0 || pulls_.size() == kMostPulls) return false;
  if (pull.offset > send->length || pull.length > send->length - pull.offset) return false;
  pulls_.push_back(pull);
  return true;
}

void Offers::serve_pulls() {
  while (!pulls_.empty()) {
    PullFrame& pull = pulls_.front();
    Send& send = *find(pull.send);
    const Bytes rest = contiguous_at(view_of(send.iov), pull.offset);
    const Bytes piece =
        rest.first(std::min({rest.size(), pull.length, channel_.link().limits().largest_bulk}));
    const Posted posted = channel_.link().send_ref(pull.descriptor, piece, pull.send);
    if (posted != Posted::kAccepted && posted != Posted::kBorrowed) return;
    if (posted == Posted::kBorrowed) ++send.borrowed;
    ++channel_.statistics().frames;
    pull.offset += piece.size();
    pull.length -= piece.size();
    if (pull.length == 0) pulls_.erase(pulls_.begin());
  }
}

void Offers::on_fin(const FinFrame& fin) {
  Send* const send = find(fin.send);
  if (send == nullptr || send->outcome) return;
  std::erase_if(pulls_, [&](const PullFrame& pull) { return pull.send == fin.send; });
  revoke(*send);
  send->outcome = fin.failed != 0 ? Status(FI_EIO) : Status();
  if (send->borrowed == 0) finish(*send);
}

void Offers::on_returned(Token token) {
  Send& send = *find(token);
  if (--send.borrowed == 0 && send.outcome) finish(send);
}

void Offers::revoke(Send& send) {
  for (const Segment& segment : send.segments) channel_.link().revoke(segment.key);
  send.segments.clear();
}

void Offers::finish(Send& send) {
  channel_.resources().transmit.write(send.report, *send.outcome);
  channel_.resources().sends.release(send);
}

void Offers::withdraw_all() {
  pulls_.clear();
  for (Send& send : offered_) revoke(send);
}

void Offers::fail_all(Status status, bool loud) {
  pulls_.clear();
  while (!offered_.empty()) {
    Send& send = offered_.front();
    send.outcome = loud || send.report.on_success ? status : Status();
    finish(send);
  }
}

}  // namespace tether
