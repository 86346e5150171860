// A peer as the receive queue knows it: the source of messages.
#pragma once

#include "proto/address_table.hpp"
#include "proto/completion.hpp"
#include "proto/flow.hpp"
#include "proto/matcher.hpp"
#include "proto/rendezvous/receiver.hpp"

namespace tether {

// The endpoint that messages are for, and how it reports them.
struct Recipient {
  const Completer& completer;
  const AddressTable* sources = nullptr;  // with it, completions say who sent the message
  bool strangers_are_errors = false;      // one from a peer that is not in there is an error entry
  bool reports_all = false;               // even the receives of a shared context that ask for no completion
  ListHook hook = {};                     // in that context
};

class Source {
 public:
  // `on_credit_due` is that of its Grant.
  Source(Session& session, RendezvousReceiver& receiver, const Recipient& recipient, Budget& budget,
         Callback<> on_credit_due)
      : session_(session), receiver_(receiver), recipient_(recipient), grant_(budget, on_credit_due) {}

  const Session& session() const { return session_; }
  const Recipient& recipient() const { return recipient_; }
  // What a receive names to get its messages: itself, or the scalable endpoint whose transmit context it is.
  const Source& sender() const { return *sender_; }
  bool is_parent() const { return !contexts_.empty(); }
  void send_as(Source& parent) {
    sender_ = &parent;
    context_hook_.unlink();
    parent.contexts_.push_back(*this);
  }
  // Whether its messages may still come by a transmit context, whatever has become of its own session.
  bool has_open_context() const {
    return std::ranges::any_of(contexts_, [](const Source& context) {
      return context.session_.state() >= Session::State::kConnected && !context.session_.has_ended();
    });
  }
  bool is_dead() const { return session_.state() == Session::State::kDead && !has_open_context(); }
  // Of the unexpected messages that have it for their sender.
  void count_kept(int change) const { kept_ += change; }
  bool has_left_messages() const { return grant_.holds_any() || kept_ > 0; }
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
    std::erase_if(predecessors_, [](const Source* earlier) { return !earlier->has_left_messages(); });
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
    return std::min(table.find(sender_->session_.address()), table.find(sender_->aliases_));
  }
  // What its completions give as their source, and whether they are errors for want of one.
  fi_addr_t reported_name() {
    if (recipient_.sources != nullptr) look_up(*recipient_.sources);
    return name_;
  }
  bool is_refused_stranger() {
    if (!recipient_.strangers_are_errors) return false;
    look_up(*recipient_.sources);
    return index_ == FI_ADDR_NOTAVAIL;
  }

  ListHook hook;  // among those of its budget

 private:
  // The version is read first, since another thread may change the table meanwhile.
  void look_up(const AddressTable& table) {
    const uint64_t version = table.version();
    // A parent may get an alias at any time, and does not tell its contexts.
    if (version == index_version_ && (index_ != FI_ADDR_NOTAVAIL || sender_ == this)) [[likely]]
      return;
    index_version_ = version;
    index_ = find_in(table);
    name_ = table.name_of(index_);
  }

  Session& session_;
  RendezvousReceiver& receiver_;
  const Recipient& recipient_;
  const Source* sender_ = this;
  mutable int32_t kept_ = 0;
  ListHook context_hook_;
  List<Source, &Source::context_hook_> contexts_;
  Grant grant_;
  mutable DirectedReceives directed_receives_;
  fi_addr_t index_ = FI_ADDR_NOTAVAIL;
  fi_addr_t name_ = FI_ADDR_NOTAVAIL;
  uint64_t index_version_ = 0;
  std::vector<const Source*> predecessors_;
  std::vector<Address> aliases_;
};

// An eager frame, the header of a streamed message or an RTS, decoded and checked.
struct Message {
  bool has(uint8_t flag) const { return (flags & flag) != 0; }
  Envelope envelope() const { return {&source.sender(), tag}; }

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
