// The sender's side of rendezvous with one peer: offers a buffer, serves pulls, and ends on FIN.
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

Handle Offers::open(Iov source, Callback<Status> on_finished) {
  Offer& offer = channel_.resources().offers.acquire();
  offer.iov.assign(source.begin(), source.end());
  offer.length = total_length(source);
  offer.on_finished = on_finished;
  offer.offered_by = this;
  offered_.push_back(offer);
  Link& link = channel_.link();
  for (const iovec& entry : source) {
    // A peer on another host has no business knowing where our memory lies.
    const uint64_t address = address_of(entry.iov_base);
    offer.segments.push_back({link.limits().accepted_is_received ? address : address % alignment(),
                              entry.iov_len, link.expose(bytes_in(entry))});
  }
  return Pool<Offer>::handle_of(offer);
}

StartBody Offers::start_body(Handle offer) const {
  return {offer, alignment(), find(offer)->segments, view_of(find(offer)->iov)};
}

void Offers::discard(Handle offer) {
  revoke(*find(offer));
  channel_.resources().offers.release(*find(offer));
}

void Offers::withdraw(Handle offer) {
  revoke(*find(offer));
  if (find(offer)->borrowed > 0) channel_.link().recall();
  channel_.send_control(
      FinFrame{.type = FrameType::kWithdrawal, .refusal = Refusal::kNoSuchKey, .send = offer});
}

Offer* Offers::find(Handle handle) const {
  Offer* const offer = channel_.resources().offers.find(handle);
  return offer != nullptr && offer->offered_by == this ? offer : nullptr;
}

bool Offers::on_pull(const PullFrame& pull) {
  const Offer* const offer = find(pull.send);
  if (offer == nullptr || pull.length == 0 || pulls_.size() == kMostPulls) return false;
  if (pull.offset > offer->length || pull.length > offer->length - pull.offset) return false;
  if (!offer->withdrawn) pulls_.push_back(pull);
  // It is served after the frames behind it, one of which may be the FIN that makes it needless.
  channel_.flush_soon();
  return true;
}

void Offers::serve_pulls() {
  while (!pulls_.empty()) {
    PullFrame& pull = pulls_.front();
    Offer& offer = *find(pull.send);
    const Bytes rest = contiguous_at(view_of(offer.iov), pull.offset);
    const Bytes piece =
        rest.first(std::min({rest.size(), pull.length, channel_.link().limits().largest_bulk}));
    const Posted posted = channel_.link().send_ref(pull.descriptor, piece, pull.send);
    if (posted != Posted::kAccepted && posted != Posted::kBorrowed) return;
    if (posted == Posted::kBorrowed) ++offer.borrowed;
    ++channel_.statistics().frames;
    pull.offset += piece.size();
    pull.length -= piece.size();
    if (pull.length == 0) pulls_.erase(pulls_.begin());
  }
}

void Offers::on_fin(const FinFrame& fin) {
  Offer* const offer = find(fin.send);
  if (offer == nullptr) return;
  revoke(*offer);
  offer->outcome = status_of(fin.refusal);
  if (offer->borrowed == 0) finish(*offer, *offer->outcome);
}

void Offers::on_returned(Token token) {
  Offer& offer = *find(token);
  if (--offer.borrowed == 0 && offer.outcome) finish(offer, *offer.outcome);
}

void Offers::revoke(Offer& offer) {
  if (std::exchange(offer.withdrawn, true)) return;
  for (const Segment& segment : offer.segments) channel_.link().revoke(segment.key);
  std::erase_if(pulls_, [&](const PullFrame& pull) { return pull.send == Pool<Offer>::handle_of(offer); });
}

void Offers::finish(Offer& offer, Status status) {
  const Callback<Status> on_finished = offer.on_finished;
  channel_.resources().offers.release(offer);
  on_finished(status);
}

void Offers::withdraw_all() {
  for (Offer& offer : offered_) revoke(offer);
}

void Offers::fail_all(Status status) {
  pulls_.clear();
  while (!offered_.empty()) finish(offered_.front(), status);
}

}  // namespace tether
