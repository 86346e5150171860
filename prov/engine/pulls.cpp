// The part of the fetcher that lands pulled bytes, and takes over from a sender that serves none.
#include "engine/fetcher.hpp"

namespace tether {

// A start frame that was replayed has left its body on the earlier link.
void Fetcher::on_start(const Start& start) {
  if (!start.is_pushed) return;
  push_ = 0;
  coming_push_ = start.epoch == channel_.session().epoch() ? std::optional(start.send) : std::nullopt;
}

// Only if pump() is about to post one pull for the whole message. Otherwise the pushed bytes are dropped.
bool Fetcher::takes_push(const Fetch& fetch, const Start& start) const {
  return coming_push_ == start.send && !can_read(fetch) && fetch.unposted.size() == 1 &&
         !fetch.unposted.front().bounce && fetch.length == start.length &&
         fetch.length <= largest_piece(BulkWay::kPull) && waiting_.empty() && may_post();
}

TxDescriptor* Fetcher::find_pull(uint64_t label) const {
  TxDescriptor* const descriptor =
      channel_.resources().pools.descriptors.find(label == kPushLabel ? push_ : label);
  return descriptor != nullptr && descriptor->pulled_by == this ? descriptor : nullptr;
}

std::byte* Fetcher::place(uint64_t label, size_t length) {
  if (label == kPushLabel) coming_push_.reset();
  const TxDescriptor* const pull = find_pull(label);
  if (pull == nullptr) return nullptr;  // it was taken over, aborted, or pushed in vain
  if (length <= pull->read.length - pull->landed) return pull->landing + pull->landed;
  channel_.session().cut(Status(EPROTO));
  return nullptr;
}

void Fetcher::on_placed(uint64_t label, size_t length) {
  TxDescriptor& pull = *find_pull(label);
  if (pulls_quiet_since_) end_wait_for_pulls();
  pull.landed += length;
  if (pull.landed < pull.read.length) return;
  land(pull);
  pump();
}

void Fetcher::on_unwritable(uint64_t label) {
  if (TxDescriptor* const pull = find_pull(label)) abort(pull->fetch, Refusal::kBadMemory);
}

void Fetcher::end_wait_for_pulls() {
  const Duration waited = now() - *std::exchange(pulls_quiet_since_, std::nullopt);
  if (choice_ && waited >= BulkChoice::kPatience) choice_->record_late_pull(waited);
}

// A sender that is not polling serves no pull, so what it leaves undone is read instead.
void Fetcher::watch_pulls() {
  const auto is_readable = [this](const TxDescriptor& pull) { return can_read(pull.fetch); };
  if (stopped_ || std::ranges::none_of(pulls_, is_readable)) return pulls_quiet_since_.reset();
  if (!pulls_quiet_since_) pulls_quiet_since_ = now();
  if (now() - *pulls_quiet_since_ < BulkChoice::kPatience)
    return channel_.session().loop().soon(watch_pulls_);
  end_wait_for_pulls();
  channel_.contain([this] { read_instead_of_pulling(); });
}

void Fetcher::read_instead_of_pulling() {
  // Newest first, since each goes to the front.
  for (auto behind = pulls_.end(); behind != pulls_.begin();) {
    TxDescriptor& pull = *std::prev(behind);
    if (!can_read(pull.fetch)) {
      --behind;
      continue;
    }
    pull.fetch.way = BulkWay::kRead;
    take_back(pull);
  }
  pump();
}

// What has landed stays, unless it would go unchecked.
void Fetcher::take_back(TxDescriptor& pull) {
  const uint64_t kept =
      channel_.session().checks_integrity() ? 0 : align_down(pull.landed, kLargestReadAlign);
  pull.read.take_front(kept);
  if (kept > 0) ++progress_;
  put_back(pull);
}

}  // namespace tether
