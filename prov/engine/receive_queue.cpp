// An endpoint's receives and unexpected messages, and what happens when they meet.
#include "engine/receive_queue.hpp"

namespace tether {

const Address* ReceiveQueue::Receive::source() const {
  return pattern.wanted.source != nullptr ? &pattern.wanted.source->address() : nullptr;
}

ReceiveQueue::Unexpected::Unexpected(const Message& arrived)
    : body(arrived.body.size(), boost::container::default_init),
      message{arrived.peer, arrived.header, {body.data(), body.size()}, arrived.length} {
  copy_bytes(body.data(), arrived.body);  // from a span's iterators, Boost would copy byte by byte
  envelope = {&arrived.peer, arrived.header.tag};
}

void ReceiveQueue::report_sources_from(const AddressTable& table, bool strangers_are_errors) {
  sources_ = &table;
  strangers_are_errors_ = strangers_are_errors;
}

ReceiveQueue::Unexpected* ReceiveQueue::find_unexpected(Queues& queues, const Pattern& pattern) {
  if (pattern.wanted.source != nullptr) {
    for (const Peer* earlier : pattern.wanted.source->predecessors()) {
      if (UnexpectedEntry* const found =
              queues.unexpected.find({{earlier, pattern.wanted.tag}, pattern.ignore}))
        return static_cast<Unexpected*>(found);
    }
  }
  return static_cast<Unexpected*>(queues.unexpected.find(pattern));
}

void ReceiveQueue::match_or_queue(Receive& receive, Queues& queues) {
  if (receive.multi) [[unlikely]] {
    if (!fill_multi(receive, queues)) return;
  } else if (Unexpected* const unexpected = find_unexpected(queues, receive.pattern)) {
    queues.unexpected.remove(*unexpected);
    deliver(receive, unexpected->message);
    return release(*unexpected);
  }
  const Peer* const source = receive.pattern.wanted.source;
  if (source != nullptr && source->state() == Session::State::kDead) [[unlikely]] {
    source->report_loss();
    return fail(receive, source->cause());
  }
  queues.posted.push(receive);
  if (resources_.budget.holds_any_peer_back()) resources_.on_holding_back();
}

void ReceiveQueue::deliver_or_keep(Receive* receive, Message message) {
  Queues& queues = queues_[message.header.has(MessageHeader::kTagged)];
  const Envelope envelope{&message.peer, message.header.tag};
  for (; receive != nullptr; receive = static_cast<Receive*>(queues.posted.find(envelope))) {
    if (!receive->multi) [[likely]] {
      queues.posted.remove(*receive);
      return deliver(*receive, message);
    }
    const Packing packing = pack(*receive, message);
    if (packing.is_full) queues.posted.remove(*receive);
    if (finish_packing(*receive, packing, message)) return;
  }
  queues.unexpected.push(unexpected_.acquire(message));
  message.peer.grant().hold(message.cost());
}

void ReceiveQueue::release(Unexpected& unexpected) {
  unexpected.message.peer.grant().release(unexpected.message.cost());
  unexpected_.release(unexpected);
}

void ReceiveQueue::foresee(std::span<const Envelope> envelopes) {
  queues_[1].posted.prefetch(envelopes, sizeof(Receive), [](const PostedEntry& entry) {
    __builtin_prefetch(static_cast<const Receive&>(entry).only.iov_base);
  });
}

void ReceiveQueue::deliver(Receive& receive, const Message& message) {
  Completion completion = completion_for(receive.report, message);
  const size_t room = total_length(receive.buffer());
  if (message.length > room) [[unlikely]] {
    completion.length = room;
    completion.overflow = message.length - room;
    completion.error = FI_ETRUNC;
  } else if (strangers_are_errors_ && completion.source == FI_ADDR_NOTAVAIL) [[unlikely]] {
    completion.error = FI_EADDRNOTAVAIL;
    completion.peer = &message.peer.address();
  }
  if (message.header.type == FrameType::kStart) {
    // plan_reads() cuts the message to the length of the buffer.
    Fetching* fetching = nullptr;
    try {
      fetching = &fetching_.acquire(*this, receive, message.peer, completion);
    } catch (const std::bad_alloc&) {
      fail_fetch(receive, completion, message.peer, Status(FI_ENOMEM));
      return message.peer.run_out_of_memory();
    }
    return message.peer.fetch(message, {receive.buffer(), receive.descriptor},
                              Callback<Status>::to<&Fetching::finish>(fetching));
  }
  scatter(receive.buffer(), 0, message.body);
  complete(receive, completion);
}

inline void ReceiveQueue::complete(Receive& receive, Completion& completion) {
  if (receive.whole != nullptr) [[unlikely]] {
    completion.buffer = receive.only.iov_base;
    complete_part(*receive.whole, completion);
  } else {
    resources_.completers.receive.write(receive.report, completion);
  }
  receives_.release(receive);
}

void ReceiveQueue::fail_fetch(Receive& receive, Completion& completion, const Peer& peer, Status status) {
  completion.length = completion.overflow = 0;
  completion.error = status.error();
  completion.peer = &peer.address();
  complete(receive, completion);
}

void ReceiveQueue::Fetching::finish(Status status) {
  status.ok() ? receive_queue.complete(receive, completion)
              : receive_queue.fail_fetch(receive, completion, peer, status);
  receive_queue.fetching_.release(*this);
}

void ReceiveQueue::fail(Receive& receive, Status status) {
  if (receive.multi) return retire(receive, status);
  Completion completion{.context = receive.report.context,
                        .flags = receive.report.flags,
                        .tag = receive.pattern.wanted.tag,
                        .error = status.error(),
                        .peer = receive.source()};
  complete(receive, completion);
}

bool ReceiveQueue::cancel(const void* context) {
  index_contexts();
  for (auto known = by_context_.lower_bound(context);
       known != by_context_.end() && known->first == context;) {
    Receive* const receive = receives_.find(known->second);
    known = by_context_.erase(known);
    if (receive == nullptr || !receive->hook.is_linked()) continue;
    queues_[receive->tagged].posted.remove(*receive);
    fail(*receive, Status(FI_ECANCELED));
    return true;
  }
  return false;
}

void ReceiveQueue::index_contexts() {
  if (by_context_.size() > 2 * receives_.in_use()) {
    by_context_.clear();
    for (Queues& queues : queues_) queues.known_by_context = 0;
  }
  for (Queues& queues : queues_) {
    PostedQueue& posted = queues.posted;
    for (auto entry = posted.first_after(queues.known_by_context); entry != posted.entries().end(); ++entry) {
      const auto& receive = static_cast<Receive&>(*entry);
      by_context_.emplace(receive.report.context, Pool<Receive>::handle_of(receive));
      queues.known_by_context = receive.sequence;
    }
  }
}

void ReceiveQueue::fail_receives_from(const Peer& peer, Status status) {
  DirectedReceives& receives = peer.directed_receives();
  for (auto next = receives.begin(); next != receives.end();) {
    auto& receive = static_cast<Receive&>(*next++);
    if (!receive.hook.is_linked()) continue;
    queues_[receive.tagged].posted.remove(receive);
    fail(receive, status);
  }
}

bool ReceiveQueue::awaits_any_source() {
  return std::ranges::any_of(queues_, [](Queues& queues) {
    return std::ranges::any_of(queues.posted.entries(), [](const PostedEntry& entry) {
      return entry.pattern.wanted.source == nullptr;
    });
  });
}

void ReceiveQueue::add_to(Waits& waits) {
  const auto tag_if = [](bool is_tagged, uint64_t tag) {
    return is_tagged ? std::optional(tag) : std::nullopt;
  };
  for (const bool is_tagged : {false, true}) {
    for (const PostedEntry& entry : queues_[is_tagged].posted.entries()) {
      const auto& [wanted, ignore] = entry.pattern;
      waits.add({Waits::Kind::kPosted, wanted.source, "receive", tag_if(is_tagged, wanted.tag),
                 is_tagged ? ignore : 0},
                total_length(static_cast<const Receive&>(entry).buffer()));
    }
  }
  unexpected_.for_each([&](const Unexpected& unexpected) {
    const Message& message = unexpected.message;
    waits.add({Waits::Kind::kUnexpected, &message.peer, "message",
               tag_if(message.header.has(MessageHeader::kTagged), message.header.tag)},
              message.length);
  });
  fetching_.for_each([&](const Fetching& fetching) {
    const Completion& completion = fetching.completion;
    waits.add({Waits::Kind::kFetching, &fetching.peer, "receive",
               tag_if((completion.flags & FI_TAGGED) != 0, completion.tag)},
              completion.length);
  });
}

// Oldest first, they meet what `to` has sent already. No other receive can match that, or it would have.
void ReceiveQueue::redirect(const Peer& from, const Peer& to) {
  DirectedReceives& receives = from.directed_receives();
  receives.sort(
      [](const PostedEntry& left, const PostedEntry& right) { return left.sequence < right.sequence; });
  while (!receives.empty()) {
    auto& receive = static_cast<Receive&>(receives.front());
    to.directed_receives().splice(to.directed_receives().end(), receives, receives.begin());
    Queues& queues = queues_[receive.tagged];
    queues.posted.change_source(receive, to);
    const bool ends_or_matches =
        to.state() == Session::State::kDead || find_unexpected(queues, receive.pattern) != nullptr;
    if (!receive.hook.is_linked() || !ends_or_matches) continue;
    queues.posted.remove(receive);
    match_or_queue(receive, queues);
  }
}

}  // namespace tether
