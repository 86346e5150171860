// The sender's side of rendezvous with one peer: offers a buffer, serves pulls, and ends on FIN.
#include "engine/offers.hpp"

#include <bit>

#include "base/crc.hpp"

namespace tether {
namespace {

constexpr uint32_t kDefaultAlignment = 64;
// A peer that had no receive ready for one push tends to have none for the next.
constexpr uint32_t kPauseAfterWastedPush = 32;

}  // namespace

uint32_t Offers::alignment() const {
  const Params& params = channel_.resources().params;
  const size_t own = channel_.link().limits().read_align;
  // Pulled ranges need none, unless the user wants to see a GET's every step on this link.
  const size_t fallback = params.bulk == BulkMode::kGet ? kDefaultAlignment : 1;
  return static_cast<uint32_t>(params.read_align.value_or(own != 0 ? own : fallback));
}

// Only what the peer would ask for in one pull, and only one at a time.
bool Offers::may_push(Iov source, Use use) {
  const size_t largest_push = channel_.link().limits().largest_push;
  if (largest_push == 0 || use == Use::kParked || use == Use::kLateReply) return false;
  const size_t most = use == Use::kAccess ? kLargestPull : largest_push;
  if (source.size() != 1 || source[0].iov_len <= channel_.eager_max() || source[0].iov_len > most ||
      alignment() != 1 || channel_.session().checks_integrity() || has_pulls())
    return false;
  if (unpushed_ > 0) {
    --unpushed_;
    return false;
  }
  pulls_.reserve(1);  // nothing may fail once the start frame has promised it
  return true;
}

bool Offers::push(Offer& offer, const std::function<bool()>& send_start) {
  const auto end_hint = [](Link* link) { link->expect_bulk(false); };
  std::unique_ptr<Link, decltype(end_hint)> hint(&channel_.link());
  hint->expect_bulk(true);
  if (!send_start()) return false;
  hint.reset();
  note_pull(offer, 0);
  pulls_.push_back(
      {.send = Pool<Offer>::handle_of(offer), .descriptor = kPushLabel, .offset = 0, .length = offer.length});
  serve_pulls();
  return true;
}

StartBody Offers::expose(Offer& offer, const Buffers& source) {
  offer.iov.assign(source.iov.begin(), source.iov.end());
  offer.length = total_length(source.iov);
  offer.offered_by = this;
  offer.epoch = channel_.session().epoch();
  offered_.push_back(offer);
  ++open_;
  MemoryRegion* const known = channel_.resources().regions.described_by(source.descriptor);
  for (const iovec& entry : source.iov) {
    const RemoteKey key = channel_.link().expose(bytes_in(entry), known);
    // A peer that cannot read our memory has no business knowing where it lies.
    const uint64_t address = address_of(entry.iov_base);
    offer.segments.push_back({key != RemoteKey{} ? address : address % alignment(), entry.iov_len, key});
  }
  return {Pool<Offer>::handle_of(offer),
          alignment(),
          offer.epoch,
          offer.segments,
          view_of(offer.iov),
          offer.is_pushed};
}

void Offers::Discard::operator()(Offer* offer) const {
  offers->revoke(*offer, Refusal::kNoSuchKey);
  --offers->open_;
  offers->channel_.resources().pools.offers.release(*offer);
}

void Offers::withdraw(Handle handle, Refusal why) {
  Offer* const offer = find(handle);
  if (offer == nullptr) return;
  revoke(*offer, why);
  announce_withdrawal(*offer, Control::kOwn);
}

void Offers::announce_withdrawal(const Offer& offer, Control why) {
  channel_.send_control(
      FinFrame{
          .type = FrameType::kWithdrawal, .refusal = offer.withdrawn, .send = Pool<Offer>::handle_of(offer)},
      why);
}

void Offers::note_pull(Offer& offer, uint64_t offset) {
  const uint32_t epoch = channel_.session().epoch();
  if (std::exchange(offer.pull_epoch, epoch) != epoch && std::exchange(offer.first_pulled, offset) != offset)
    ++progress_;
}

Transit Offers::transit() const {
  return {progress_, std::ranges::any_of(offered_, [](const Offer& offer) {
            return offer.pull_epoch != 0 && offer.withdrawn == Refusal::kNone;
          })};
}

Offer* Offers::find(Handle handle) const {
  Offer* const offer = channel_.resources().pools.offers.find(handle);
  return offer != nullptr && offer->offered_by == this ? offer : nullptr;
}

bool Offers::on_pull(const PullFrame& pull) {
  Offer* const offer = find(pull.send);
  if (offer == nullptr || pull.length == 0) return false;
  const Params& params = channel_.resources().params;
  if (pulls_.size() >= std::max(params.most_pulls, params.most_pulls_of_an_offer * (open_ + 1))) return false;
  if (!fits(pull.offset, pull.length, offer->length)) return false;
  const bool is_check = pull.type == FrameType::kCheck;
  if (is_check && (pull.length > kLargestCheck || !channel_.session().checks_integrity())) return false;
  if (offer->withdrawn != Refusal::kNone) {
    // The first may have come before the message was matched. This one ends the fetch, on whatever link.
    if (!std::exchange(offer->has_refused_a_pull, true)) announce_withdrawal(*offer, Control::kAnswer);
  } else if (is_check) {
    answer_check(*offer, pull);
  } else {
    if (std::exchange(offer->is_pushed, false)) unpushed_ = kPauseAfterWastedPush;
    note_pull(*offer, pull.offset);
    pulls_.push_back(pull);
    // It is served after the frames behind it, one of which may be the FIN that makes it needless.
    channel_.flush_soon();
  }
  return true;
}

void Offers::answer_check(const Offer& offer, const PullFrame& check) {
  uint32_t crc = 0;
  for (size_t done = 0; done < check.length;) {
    const Bytes rest = contiguous_at(view_of(offer.iov), check.offset + done);
    const Bytes piece = rest.first(std::min(rest.size(), check.length - done));
    crc = crc32c(piece, crc);
    done += piece.size();
  }
  channel_.send_control(ChecksumFrame{.crc = crc, .descriptor = check.descriptor});
}

// In shared memory the two sides copy at once, except for the first piece and the last.
size_t Offers::piece_of(const Offer& offer) const {
  constexpr size_t kShortestPiece = 16 << 10;
  const LinkLimits& limits = channel_.link().limits();
  if (!limits.accepted_is_received) return limits.largest_bulk;
  return std::min(limits.largest_bulk, std::max(kShortestPiece, std::bit_floor(offer.length / 32)));
}

void Offers::serve_pulls() {
  while (!pulls_.empty()) {
    PullFrame& pull = pulls_.front();
    Offer& offer = *find(pull.send);
    const Bytes rest = contiguous_at(view_of(offer.iov), pull.offset);
    const Bytes piece = rest.first(std::min({rest.size(), pull.length, piece_of(offer)}));
    const Posted posted = channel_.link().send_ref(pull.descriptor, piece, pull.send);
    if (!is_taken(posted)) return;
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
  if (offer->pull_epoch != 0) ++progress_;
  finish(*offer, status_of(fin.refusal));
}

// A token outlasts its offer if the link had to copy what it had borrowed.
void Offers::on_returned(Token token) {
  if (Offer* const offer = find(token); offer != nullptr && offer->borrowed > 0) --offer->borrowed;
}

// After this, neither the peer nor the link touches the memory.
void Offers::revoke(Offer& offer, Refusal why) {
  if (offer.withdrawn != Refusal::kNone) return;
  if (offer.borrowed > 0 && channel_.has_link()) channel_.link().recall();
  offer.withdrawn = why;
  // An earlier link took its keys with it.
  if (channel_.has_link() && offer.epoch == channel_.session().epoch()) {
    for (const Segment& segment : offer.segments) channel_.link().revoke(segment.key);
  }
  std::erase_if(pulls_, [&](const PullFrame& pull) { return pull.send == Pool<Offer>::handle_of(offer); });
}

void Offers::finish(Offer& offer, Status outcome) {
  revoke(offer, Refusal::kNoSuchKey);
  const Callback<Status> on_finished = offer.on_finished;
  --open_;
  channel_.resources().pools.offers.release(offer);
  if (on_finished) on_finished(outcome);
}

// The offers stay, since the peer may still ask for them.
void Offers::withdraw_for_close() {
  for (Offer& offer : offered_) {
    if (offer.outlasts_close) continue;
    revoke(offer, Refusal::kClosing);
    std::exchange(offer.on_finished, {})(Status(FI_ECANCELED));
  }
}

void Offers::announce_withdrawals() {
  for (const Offer& offer : offered_) {
    if (offer.withdrawn == Refusal::kClosing) announce_withdrawal(offer, Control::kOwn);
  }
}

void Offers::fail_all(Status status) {
  while (!offered_.empty()) finish(offered_.front(), status);
}

}  // namespace tether
