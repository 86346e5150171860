// The two queues of tag matching: posted receives, and messages that arrived before theirs.
//
// Both try their oldest members first, which is all that programs in step ever need. Only a miss
// builds a hash index, and only of the members that are not in it yet. Ignore bits are part of the key, so
// receives with wildcards, which is most of MPI's, are found as fast as exact ones.
#pragma once

#include <array>
#include <forward_list>
#include <span>

#include "proto/hash_chains.hpp"

namespace tether {

class Source;

struct Envelope {
  const Source* source;
  uint64_t tag;
};

// What of an envelope a receive looks at. Programs use few of these.
struct PatternClass {
  uint64_t ignore;
  bool directed;

  uint64_t hash(const Envelope& envelope) const;
  friend bool operator==(const PatternClass&, const PatternClass&) = default;
};

struct Pattern {
  Envelope wanted;  // a null source is any
  uint64_t ignore;

  bool accepts(const Envelope& envelope) const {
    return ((envelope.tag ^ wanted.tag) & ~ignore) == 0 &&
           (wanted.source == nullptr || wanted.source == envelope.source);
  }
  PatternClass kind() const { return {ignore, wanted.source != nullptr}; }
};

struct PostedEntry {
  Pattern pattern;
  uint64_t sequence = 0;
  ListHook hook;
  ChainLink<PostedEntry> link;
  ListHook source_hook;
};

using DirectedReceives = List<PostedEntry, &PostedEntry::source_hook>;

class PostedQueue {
 public:
  using Entries = List<PostedEntry, &PostedEntry::hook>;

  void push(PostedEntry& entry) {
    entry.sequence = ++pushed_;
    entries_.push_back(entry);
    ++size_;
  }

  bool empty() const { return size_ == 0; }
  // The oldest receive that accepts `envelope`.
  PostedEntry* find(const Envelope& envelope) {
    if (empty()) return nullptr;
    return entries_.front().pattern.accepts(envelope) ? &entries_.front() : search(envelope);
  }

  void remove(PostedEntry& entry) {
    if (entry.link.hook.is_linked()) remove_from_index(entry);
    entry.hook.unlink();
    --size_;
  }

  // For a directed receive, which keeps its place.
  void change_source(PostedEntry& entry, const Source& source);
  // The first of the entries that were pushed after `sequence`.
  Entries::iterator first_after(uint64_t sequence);

  size_t size() const { return size_; }
  // Whether the receives have outgrown the cache.
  bool is_crowded() const { return size_ > 2048 && !classes_.empty(); }
  // Fetches what taking these would touch, a step at a time for all of them, so that their misses overlap.
  // It fetches `entry_size` bytes from the start of each entry, and `last_step` fetches what those point to.
  void prefetch(std::span<const Envelope> envelopes, size_t entry_size,
                void (*last_step)(const PostedEntry&));

  // Oldest first. Patterns must not be changed through it.
  Entries& entries() { return entries_; }

 private:
  struct ClassCount {
    PatternClass kind;
    size_t entries;
  };

  PostedEntry* search(Envelope envelope);
  Entries::iterator first_unindexed();
  void update_index();
  void remove_from_index(PostedEntry& entry);

  Entries entries_;
  size_t size_ = 0;
  uint64_t pushed_ = 0;
  size_t in_index_ = 0;  // the oldest entries
  HashChains<PostedEntry> index_;
  std::vector<ClassCount> classes_;  // of the entries in the index
};

struct UnexpectedEntry {
  Envelope envelope;
  uint64_t sequence;
  ListHook hook;
  // One for each index that it is in. Most programs have one or two.
  std::array<ChainLink<UnexpectedEntry>, 2> links;
  std::forward_list<ChainLink<UnexpectedEntry>> more_links;
};

class UnexpectedQueue {
 public:
  void push(UnexpectedEntry& entry) {
    entry.sequence = ++pushed_;
    entries_.push_back(entry);
    ++size_;
  }

  bool empty() const { return size_ == 0; }
  // The oldest message that `pattern` accepts.
  UnexpectedEntry* find(const Pattern& pattern) { return empty() ? nullptr : search(pattern); }
  void remove(UnexpectedEntry& entry);

 private:
  // A message has no pattern, so there is an index for each class of pattern that was asked for lately.
  struct Index {
    PatternClass kind{};
    uint64_t last_used = 0;
    uint64_t indexed = 0;
    HashChains<UnexpectedEntry> chains = {};
  };

  UnexpectedEntry* search(const Pattern& pattern);
  Index* index_for(PatternClass kind);
  void update(Index& index);

  List<UnexpectedEntry, &UnexpectedEntry::hook> entries_;
  size_t size_ = 0;
  uint64_t pushed_ = 0;
  uint64_t searches_ = 0;
  std::vector<Index> indexes_;
};

}  // namespace tether
