// The two queues of tag matching: posted receives, and messages that arrived before theirs.
#include "proto/matcher.hpp"

#include <algorithm>
#include <boost/intrusive/parent_from_member.hpp>

#include "base/bytes.hpp"

namespace tether {
namespace {

// Up to here, walking a queue is cheaper than hashing.
constexpr size_t kShortQueue = 8;
constexpr size_t kCacheLine = 64;
// Each costs every unexpected message 32 bytes. A receive of any further class walks the queue.
constexpr size_t kMostUnexpectedIndexes = 64;

ChainLink<UnexpectedEntry>& free_link_of(UnexpectedEntry& entry) {
  const auto is_free = [](const ChainLink<UnexpectedEntry>& link) { return !link.hook.is_linked(); };
  if (const auto link = std::ranges::find_if(entry.links, is_free); link != entry.links.end()) return *link;
  const auto link = std::ranges::find_if(entry.more_links, is_free);
  return link != entry.more_links.end() ? *link : entry.more_links.emplace_front();
}

// The first of the members that were pushed after `sequence`.
template <class Entries>
auto first_pushed_after(Entries& entries, uint64_t sequence) {
  return std::find_if(entries.rbegin(), entries.rend(), [&](const auto& e) { return e.sequence <= sequence; })
      .base();
}

}  // namespace

// Multiplying spreads each bit upwards, and folding brings the top down: MPIs vary fields at both ends.
uint64_t PatternClass::hash(const Envelope& envelope) const {
  const auto stir = [](uint64_t word) {
    word *= 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio
    return word ^ word >> 32;
  };
  return stir(stir(envelope.tag & ~ignore) + ignore + (directed ? address_of(envelope.source) : 0));
}

// The newest few stay out of the index: a receive that is posted and matched at once never enters it.
PostedEntry* PostedQueue::search(Envelope envelope) {
  if (size_ - in_index_ > kShortQueue) update_index();
  const auto accepts = [&](const PostedEntry& entry) { return entry.pattern.accepts(envelope); };
  PostedEntry* oldest = nullptr;
  for (const ClassCount& count : classes_) {
    PostedEntry* const entry = index_.find(count.kind.hash(envelope), accepts);
    if (entry != nullptr && (oldest == nullptr || entry->sequence < oldest->sequence)) oldest = entry;
  }
  if (oldest != nullptr) return oldest;
  const auto entry = std::find_if(first_unindexed(), entries_.end(), accepts);
  return entry != entries_.end() ? &*entry : nullptr;
}

void PostedQueue::change_source(PostedEntry& entry, const Source& source) {
  entry.pattern.wanted.source = &source;
  if (!entry.link.hook.is_linked()) return;
  entry.link.hook.unlink();
  index_.insert_by_age(entry.pattern.kind().hash(entry.pattern.wanted), entry.link, entry);
}

PostedQueue::Entries::iterator PostedQueue::first_after(uint64_t sequence) {
  return first_pushed_after(entries_, sequence);
}

PostedQueue::Entries::iterator PostedQueue::first_unindexed() {
  return std::prev(entries_.end(), static_cast<ptrdiff_t>(size_ - in_index_));
}

void PostedQueue::prefetch(std::span<const Envelope> envelopes, size_t entry_size,
                           void (*last_step)(const PostedEntry&)) {
  const PatternClass kind = std::ranges::max_element(classes_, {}, &ClassCount::entries)->kind;
  for (const Envelope& envelope : envelopes) index_.prefetch(kind.hash(envelope));
  for (const Envelope& envelope : envelopes) {
    const auto* const link = index_.first(kind.hash(envelope));
    if (link == nullptr) continue;
    const auto* const entry = reinterpret_cast<const std::byte*>(
        boost::intrusive::get_parent_from_member(link, &PostedEntry::link));
    // From the bookkeeping that its pool has in front of it.
    for (size_t at = 0; at < entry_size + kCacheLine; at += kCacheLine) __builtin_prefetch(entry + at - 16);
  }
  for (const Envelope& envelope : envelopes) {
    const auto* const link = index_.first(kind.hash(envelope));
    if (link == nullptr) continue;
    // Leaving a list writes to both neighbours.
    for (const ListHook* hook :
         {&link->hook, &std::as_const(link->item->hook), &std::as_const(link->item->source_hook)}) {
      __builtin_prefetch(hook->this_ptr()->next_);
      __builtin_prefetch(hook->this_ptr()->prev_);
    }
    last_step(*link->item);
  }
}

// Without memory the rest stay out of the index, and a search walks them.
void PostedQueue::update_index() try {
  if (!index_.has_room_for(size_)) {
    index_.reset(size_);
    classes_.clear();
    in_index_ = 0;
  }
  for (auto entry = first_unindexed(); entry != entries_.end(); ++entry) {
    const PatternClass kind = entry->pattern.kind();
    auto count = std::ranges::find(classes_, kind, &ClassCount::kind);
    if (count == classes_.end()) count = classes_.insert(count, {kind, 0});
    ++count->entries;
    index_.insert(kind.hash(entry->pattern.wanted), entry->link, *entry);
    ++in_index_;
  }
} catch (const std::bad_alloc&) {
  return;
}

void PostedQueue::remove_from_index(PostedEntry& entry) {
  entry.link.hook.unlink();
  --in_index_;
  const auto count = std::ranges::find(classes_, entry.pattern.kind(), &ClassCount::kind);
  if (--count->entries == 0) classes_.erase(count);
}

void UnexpectedQueue::remove(UnexpectedEntry& entry) {
  entry.hook.unlink();
  for (ChainLink<UnexpectedEntry>& link : entry.links) link.hook.unlink();
  entry.more_links.clear();
  --size_;
}

UnexpectedEntry* UnexpectedQueue::search(const Pattern& pattern) {
  const auto accept = [&](const UnexpectedEntry& entry) { return pattern.accepts(entry.envelope); };
  Index* const index = size_ > kShortQueue && !accept(entries_.front()) ? index_for(pattern.kind()) : nullptr;
  if (index != nullptr) return index->chains.find(pattern.kind().hash(pattern.wanted), accept);
  const auto entry = std::ranges::find_if(entries_, accept);
  return entry != entries_.end() ? &*entry : nullptr;
}

// Null if there is no room for it. Building an index takes as long as walking the queue, so one gives way to
// another class only after it has gone unused for a while.
UnexpectedQueue::Index* UnexpectedQueue::index_for(PatternClass kind) try {
  ++searches_;
  auto index = std::ranges::find(indexes_, kind, &Index::kind);
  if (index == indexes_.end()) {
    index = std::ranges::min_element(indexes_, {}, &Index::last_used);
    if (index == indexes_.end() || searches_ - index->last_used <= 16 * kMostUnexpectedIndexes) {
      if (indexes_.size() == kMostUnexpectedIndexes) return nullptr;
      index = indexes_.emplace(indexes_.end());
    }
    *index = {.kind = kind};
  }
  index->last_used = searches_;
  update(*index);
  return &*index;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void UnexpectedQueue::update(Index& index) {
  if (!index.chains.has_room_for(size_)) {
    index.chains.reset(size_);
    index.indexed = 0;
  }
  for (auto entry = first_pushed_after(entries_, index.indexed); entry != entries_.end(); ++entry) {
    index.chains.insert(index.kind.hash(entry->envelope), free_link_of(*entry), *entry);
    index.indexed = entry->sequence;
  }
}

}  // namespace tether
