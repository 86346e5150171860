// An endpoint's receives and unexpected messages, and what happens when they meet.
#include "engine/inbox.hpp"

namespace tether {

const Address* Inbox::Receive::source() const {
  return pattern.wanted.source != nullptr ? &pattern.wanted.source->address() : nullptr;
}

Inbox::Unexpected::Unexpected(const Message& arrived)
    : body(arrived.body.size(), boost::container::default_init),
      message{arrived.peer, arrived.header, {body.data(), body.size()}, arrived.length} {
  copy_bytes(body.data(), arrived.body);  // from a span's iterators, Boost would copy byte by byte
  envelope = {&arrived.peer, arrived.header.tag};
}

void Inbox::report_sources_from(const AddressTable& table, bool strangers_are_errors) {
  sources_ = &table;
  strangers_are_errors_ = strangers_are_errors;
}

void Inbox::match_or_queue(Receive& receive, Queues& queues) {
  if (receive.multi) [[unlikely]] {
    if (!fill_multi(receive, queues)) return;
  } else if (auto* const unexpected = static_cast<Unexpected*>(queues.unexpected.find(receive.pattern))) {
    queues.unexpected.remove(*unexpected);
    deliver(receive, unexpected->message);
    return release(*unexpected);
  }
  const Peer* const source = receive.pattern.wanted.source;
  if (source != nullptr && source->state() == Session::State::kDead) [[unlikely]]
    return fail(receive, source->cause());
  queues.posted.push(receive);
}

void Inbox::deliver_or_keep(Receive* receive, Message message) {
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

void Inbox::release(Unexpected& unexpected) {
  unexpected.message.peer.grant().release(unexpected.message.cost());
  unexpected_.release(unexpected);
}

void Inbox::foresee(std::span<const Envelope> envelopes) {
  queues_[1].posted.prefetch(envelopes, sizeof(Receive), [](const PostedEntry& entry) {
    __builtin_prefetch(static_cast<const Receive&>(entry).only.iov_base);
  });
}

void Inbox::deliver(Receive& receive, const Message& message) {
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
    Fetching& fetching = fetching_.acquire(*this, receive, message.peer, completion);
    return message.peer.fetch(message, {receive.buffer(), receive.descriptor},
                              Callback<Status>::to<&Fetching::finish>(&fetching));
  }
  scatter(receive.buffer(), 0, message.body);
  complete(receive, completion);
}

inline void Inbox::complete(Receive& receive, Completion& completion) {
  if (receive.whole != nullptr) [[unlikely]] {
    completion.buffer = receive.only.iov_base;
    complete_part(*receive.whole, completion);
  } else {
    resources_.completers.receive.write(receive.report, completion);
  }
  receives_.release(receive);
}

void Inbox::Fetching::finish(Status status) {
  if (!status.ok()) {
    completion.length = completion.overflow = 0;
    completion.error = status.error();
    completion.peer = &peer.address();
  }
  inbox.complete(receive, completion);
  inbox.fetching_.release(*this);
}

void Inbox::fail(Receive& receive, Status status) {
  if (receive.multi) return retire(receive, status);
  Completion completion{.context = receive.report.context,
                        .flags = receive.report.flags,
                        .tag = receive.pattern.wanted.tag,
                        .error = status.error(),
                        .peer = receive.source()};
  complete(receive, completion);
}

bool Inbox::cancel(const void* context) {
  for (Queues& queues : queues_) {
    for (PostedEntry& entry : queues.posted.entries()) {
      auto& receive = static_cast<Receive&>(entry);
      if (receive.report.context != context) continue;
      queues.posted.remove(receive);
      fail(receive, Status(FI_ECANCELED));
      return true;
    }
  }
  return false;
}

void Inbox::fail_receives_from(const Peer& peer, Status status) {
  for (Queues& queues : queues_) {
    for (auto next = queues.posted.entries().begin(); next != queues.posted.entries().end();) {
      auto& receive = static_cast<Receive&>(*next++);
      if (receive.pattern.wanted.source != &peer) continue;
      queues.posted.remove(receive);
      fail(receive, status);
    }
  }
}

void Inbox::collect_sources(std::unordered_set<const Session*>& sources) {
  // Not only those in the queues: a multi-receive buffer leaves its queue before it is reported.
  receives_.for_each([&](const Receive& receive) { sources.insert(receive.pattern.wanted.source); });
}

void Inbox::add_to(Waits& waits) {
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

// Every link asks in the same tick, and one walk serves them all. Counting would burden each receive.
bool Inbox::lately_awaited(const Session& peer) {
  if (now() >= awaited_until_) {
    awaited_.clear();
    collect_sources(awaited_);
    awaited_until_ = now() + std::chrono::milliseconds(100);
  }
  return awaited_.contains(&peer);
}

// Posting them all again keeps their order, and lets them meet what `to` has sent already.
void Inbox::redirect(const Peer& from, const Peer& to) {
  for (Queues& queues : queues_) {
    std::vector<PostedEntry*> entries;
    for (PostedEntry& entry : queues.posted.entries()) entries.push_back(&entry);
    for (PostedEntry* entry : entries) {
      queues.posted.remove(*entry);
      if (entry->pattern.wanted.source == &from) entry->pattern.wanted.source = &to;
      match_or_queue(static_cast<Receive&>(*entry), queues);
    }
  }
}

}  // namespace tether
