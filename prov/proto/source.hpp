// A peer as the receive queue knows it: the source of messages.
#pragma once

#include "proto/address_table.hpp"
#include "proto/flow.hpp"
#include "proto/matcher.hpp"
#include "proto/rendezvous/receiver.hpp"

namespace tether {

class Source {
 public:
  // `on_credit_due` is that of its Grant.
  Source(Session& session, RendezvousReceiver& receiver, Budget& budget, Callback<> on_credit_due)
      : session_(session), receiver_(receiver), grant_(budget, on_credit_due) {}

  const Session& session() const { return session_; }
  RendezvousReceiver& receiver() const { return receiver_; }
  Grant& grant() { return grant_; }
  const Grant& grant() const { return grant_; }
  // The filed receives that name it. The receive queue keeps the list, and a pattern knows its source only as
  // const.
  DirectedReceives& directed_receives() const { return directed_receives_; }

  // The sources that its address named before, oldest first, if messages of theirs are still to be received.
  const std::vector<const Source*>& predecessors() const { return predecessors_; }
  void succeed(const Source& earlier) {
    if (std::ranges::count(predecessors_, &earlier) > 0) return;
    predecessors_.insert(predecessors_.end(), earlier.predecessors_.begin(), earlier.predecessors_.end());
    predecessors_.push_back(&earlier);
    forget_spent_predecessors();
  }
  void forget_spent_predecessors() {
    std::erase_if(predecessors_, [](const Source* earlier) { return !earlier->grant_.holds_any(); });
  }

  // The other addresses that it was inserted under.
  const std::vector<Address>& aliases() const { return aliases_; }
  // For a source that has turned out to be another name for this one.
  void absorb(const Source& other) {
    index_version_ = 0;
    for (const Source* earlier : other.predecessors_) {
      if (earlier != this) succeed(*earlier);
    }
    const Address& alias = other.session_.address();
    if (std::ranges::count(aliases_, alias.ips, &Address::ips) == 0) aliases_.push_back(alias);
  }

  // Its place in the endpoint's address vector, or FI_ADDR_NOTAVAIL.
  [[gnu::noinline]] fi_addr_t find_in(const AddressTable& table) const {
    return std::min(table.find(session_.address()), table.find(aliases_));
  }
  // The same, remembered. The version is read first, since another thread may change the table meanwhile.
  fi_addr_t index_in(const AddressTable& table) {
    if (const uint64_t version = table.version(); version != index_version_) [[unlikely]] {
      index_version_ = version;
      index_ = find_in(table);
    }
    return index_;
  }

 private:
  Session& session_;
  RendezvousReceiver& receiver_;
  Grant grant_;
  mutable DirectedReceives directed_receives_;
  fi_addr_t index_ = FI_ADDR_NOTAVAIL;
  uint64_t index_version_ = 0;
  std::vector<const Source*> predecessors_;
  std::vector<Address> aliases_;
};

// An eager frame, the header of a streamed message or an RTS, decoded and checked.
struct Message {
  bool has(uint8_t flag) const { return (flags & flag) != 0; }

  Source& source;
  uint8_t flags;  // these three are of its MessageHeader
  uint64_t tag;
  uint64_t data;
  Bytes payload;   // of an eager frame
  const Rts* rts;  // null for the others
  size_t length;

  Amount cost() const {
    return rts != nullptr ? Amount::of_rts(rts->body_length()) : Amount::of_eager(length);
  }
};

}  // namespace tether
