// Matches an endpoint's receives with its messages, and keeps each until the other has come.
#include "proto/receive_queue.hpp"

namespace tether {

ReceiveQueue::Unexpected::Unexpected(const Message& arrived, BufferPool::Buffer its_storage,
                                     Reservation its_room)
    : room(std::move(its_room)),
      storage(std::move(its_storage)),
      rts(arrived.rts != nullptr ? std::make_unique<Rts>(*arrived.rts) : nullptr),
      message(arrived) {
  envelope = arrived.envelope();
  if (!storage.empty()) return;
  Bytes& kept = arrived.rts != nullptr ? rts->edges : message.payload;
  bytes.resize(kept.size(), boost::container::default_init);
  copy_bytes(bytes.data(), kept);  // from a span's iterators, Boost would copy byte by byte
  kept = {bytes.data(), bytes.size()};
  message.rts = rts.get();
}

ReceiveQueue::Unexpected* ReceiveQueue::find_unexpected(Queues& queues, const Pattern& pattern) {
  if (pattern.wanted.source != nullptr) {
    for (const Source* earlier : pattern.wanted.source->predecessors()) {
      if (UnexpectedEntry* const found =
              queues.unexpected.find({{earlier, pattern.wanted.tag}, pattern.ignore}))
        return static_cast<Unexpected*>(found);
    }
  }
  return static_cast<Unexpected*>(queues.unexpected.find(pattern));
}

void ReceiveQueue::file(ReceiveRequest& request, Queues& queues) {
  request.join_source();
  queues.posted.push(request);
}

void ReceiveQueue::file_recent(Queues& queues) {
  queues.recent.clear_and_dispose([&](ReceiveRequest* request) { file(*request, queues); });
}

void ReceiveQueue::file_behind_recent(ReceiveRequest& request, Queues& queues) {
  file_recent(queues);
  file(request, queues);
}

// False if the request has to wait for a message.
bool ReceiveQueue::try_match(ReceiveRequest& request, Queues& queues) {
  if (request.multi) [[unlikely]] {
    if (!fill_multi(request, queues)) return true;
  } else if (Unexpected* const unexpected = find_unexpected(queues, request.pattern)) {
    queues.unexpected.remove(*unexpected);
    requests_.deliver(request, unexpected->message);
    release(*unexpected);
    return true;
  }
  const Source* const source = request.pattern.wanted.source;
  if (source != nullptr && source->is_dead()) [[unlikely]] {
    source->session().report_loss();
    requests_.fail(request, source->session().cause());
    return true;
  }
  budget_.review();
  return false;
}

// Packs what has arrived already. True if the buffer takes more.
bool ReceiveQueue::fill_multi(ReceiveRequest& buffer, Queues& queues) {
  while (Unexpected* const unexpected = find_unexpected(queues, buffer.pattern)) {
    ReceiveRequests::Packing packing{};
    try {
      packing = requests_.pack(buffer, unexpected->message);
    } catch (const std::bad_alloc&) {
      requests_.fail(buffer, Status(FI_ENOMEM));  // the message waits for the next buffer
      return false;
    }
    if (packing.is_full) requests_.retire(buffer, {});
    if (packing.part != nullptr) {
      requests_.deliver(*packing.part, unexpected->message);
      queues.unexpected.remove(*unexpected);
      release(*unexpected);
    }
    if (packing.is_full) return false;
  }
  return true;
}

// The oldest receive that accepts `envelope`. It leaves its queue, unless it is a multi-receive buffer. After
// a long walk the recent ones that were passed over are filed, so that no later search repeats it.
ReceiveRequest* ReceiveQueue::take_posted(Queues& queues, const Envelope& envelope) {
  if (auto* const filed = static_cast<ReceiveRequest*>(queues.posted.find(envelope))) {
    if (!filed->multi) queues.posted.remove(*filed);
    queues.files_at_once = queues.posted.size() > kLongestWalk;
    return filed;
  }
  queues.files_at_once = false;
  size_t passed = 0;
  for (auto next = queues.recent.begin(); next != queues.recent.end();) {
    ReceiveRequest& request = *next++;
    if (request.pattern.accepts(envelope)) {
      queues.recent.erase(Recent::s_iterator_to(request));
      return &request;
    }
    if (++passed < kLongestWalk) continue;
    queues.recent.erase_and_dispose(queues.recent.begin(), next,
                                    [&](ReceiveRequest* old) { file(*old, queues); });
  }
  return nullptr;
}

ReceiveRequest* ReceiveQueue::match(const Message& message) {
  Queues& queues = queues_[message.has(MessageHeader::kTagged)];
  const Reservation room = requests_.room_for(message);
  while (ReceiveRequest* const request = take_posted(queues, message.envelope())) {
    if (!request->multi) return request;
    const ReceiveRequests::Packing packing = requests_.pack(*request, message);
    if (packing.is_full) {
      queues.posted.remove(*request);
      requests_.retire(*request, {});
    }
    if (packing.part != nullptr) return packing.part;
  }
  return nullptr;
}

void ReceiveQueue::on_message(const Message& message) {
  ReceiveRequest* const request = match(message);
  request != nullptr ? requests_.deliver(*request, message) : keep(message);
}

[[gnu::noinline]] void ReceiveQueue::keep(const Message& message, BufferPool::Buffer storage) {
  queues_[message.has(MessageHeader::kTagged)].unexpected.push(
      unexpected_.acquire(message, std::move(storage), requests_.room_for(message)));
  message.source.grant().hold(message.cost());
  message.source.sender().count_kept(1);
}

void ReceiveQueue::release(Unexpected& unexpected) {
  unexpected.message.source.grant().release(unexpected.message.cost());
  unexpected.envelope.source->count_kept(-1);
  if (!unexpected.storage.empty()) buffers_.give(std::move(unexpected.storage));
  unexpected_.release(unexpected);
}

void ReceiveQueue::peek(const ReceiveArguments& arguments, AfterPeek after) {
  Queues& queues = queues_[arguments.tagged];
  Unexpected* const unexpected = find_unexpected(queues, arguments.pattern);
  const Reservation room(requests_.completer().queue);
  const Report& report = arguments.report;
  if (unexpected == nullptr) {
    // A program that peeks until a message comes is waiting, as it would be with a posted receive.
    const Source* const source = arguments.pattern.wanted.source;
    if (source == nullptr || source->is_parent() || source->grant().is_spent()) budget_.note_waiting();
    return requests_.completer().write_uncounted(report, {.context = report.context,
                                                          .flags = report.flags,
                                                          .tag = arguments.pattern.wanted.tag,
                                                          .error = FI_ENOMSG});
  }
  if (after == AfterPeek::kClaim) claimed_.emplace(report.context, unexpected);
  ReceiveRequests::describe(report, unexpected->message);
  if (after != AfterPeek::kLeave) queues.unexpected.remove(*unexpected);
  if (after == AfterPeek::kDiscard) discard(*unexpected);
}

Status ReceiveQueue::take_claimed(const ReceiveArguments& arguments, bool discard_it) {
  const auto claim = claimed_.find(arguments.report.context);
  if (claim == claimed_.end()) return Status(FI_EINVAL);
  Unexpected& unexpected = *claim->second;
  if (discard_it) {
    const Reservation room(requests_.completer().queue);
    ReceiveRequests::describe(arguments.report, unexpected.message);
    discard(unexpected);
  } else {
    requests_.deliver(requests_.add(arguments), unexpected.message);
    release(unexpected);
  }
  claimed_.erase(claim);
  return {};
}

void ReceiveQueue::discard(Unexpected& unexpected) {
  if (unexpected.rts)
    unexpected.message.source.receiver().decline(*unexpected.rts, Refusal::kNone, Control::kOwn);
  release(unexpected);
}

bool ReceiveQueue::cancel(const void* context) {
  index_contexts();
  const Reservation room(requests_.completer().queue);
  for (auto known = by_context_.lower_bound(context);
       known != by_context_.end() && known->first == context;) {
    ReceiveRequest* const request = requests_.pool().find(known->second);
    known = by_context_.erase(known);
    // A spare keeps its handle when it is used again.
    if (request != nullptr && request->report.context == context &&
        fail_if_posted(*request, Status(FI_ECANCELED)))
      return true;
  }
  return false;
}

void ReceiveQueue::index_contexts() {
  file_all();
  if (by_context_.size() > 2 * requests_.pool().in_use()) {
    by_context_.clear();
    for (Queues& queues : queues_) queues.known_by_context = 0;
  }
  for (Queues& queues : queues_) {
    PostedQueue& posted = queues.posted;
    for (auto entry = posted.first_after(queues.known_by_context); entry != posted.entries().end(); ++entry) {
      const auto& request = static_cast<ReceiveRequest&>(*entry);
      by_context_.emplace(request.report.context, Pool<ReceiveRequest>::handle_of(request));
      queues.known_by_context = request.sequence;
    }
  }
}

bool ReceiveQueue::fail_if_posted(ReceiveRequest& request, Status status) {
  if (!request.hook.is_linked()) return false;
  queues_[request.tagged].posted.remove(request);
  requests_.fail(request, status);
  return true;
}

void ReceiveQueue::count_posted_receives() {
  file_all();
  requests_.pool().for_each([](ReceiveRequest& request) { request.is_plain = false; });
}

// The peers learn of it from the endpoint's goodbye.
void ReceiveQueue::drop_messages_for(const Recipient& recipient) {
  const auto is_its = [&](const Unexpected& each) { return &each.message.source.recipient() == &recipient; };
  std::erase_if(claimed_, [&](const auto& claim) { return is_its(*claim.second); });
  unexpected_.for_each([&](Unexpected& unexpected) {
    if (!is_its(unexpected)) return;
    if (unexpected.hook.is_linked())
      queues_[unexpected.message.has(MessageHeader::kTagged)].unexpected.remove(unexpected);
    release(unexpected);
  });
}

void ReceiveQueue::fail_receives_from(const Source& source, Status status) {
  file_all();
  DirectedReceives& receives = source.directed_receives();
  for (auto next = receives.begin(); next != receives.end();)
    fail_if_posted(static_cast<ReceiveRequest&>(*next++), status);
}

// Oldest first, they meet what `to` has sent already. No other receive can match that, or it would have.
void ReceiveQueue::redirect(const Source& from, const Source& to) {
  file_all();
  DirectedReceives& receives = from.directed_receives();
  receives.sort(
      [](const PostedEntry& left, const PostedEntry& right) { return left.sequence < right.sequence; });
  while (!receives.empty()) {
    auto& request = static_cast<ReceiveRequest&>(receives.front());
    to.directed_receives().splice(to.directed_receives().end(), receives, receives.begin());
    Queues& queues = queues_[request.tagged];
    queues.posted.change_source(request, to);
    const bool ends_or_matches = to.is_dead() || find_unexpected(queues, request.pattern) != nullptr;
    if (!request.hook.is_linked() || !ends_or_matches) continue;
    queues.posted.remove(request);
    if (!try_match(request, queues)) file(request, queues);
  }
}

bool ReceiveQueue::awaits(const Source& source) {
  file_all();
  return !source.directed_receives().empty();
}

bool ReceiveQueue::awaits_any_source() {
  file_all();
  return std::ranges::any_of(queues_, [](Queues& queues) {
    return std::ranges::any_of(queues.posted.entries(), [](const PostedEntry& entry) {
      return entry.pattern.wanted.source == nullptr;
    });
  });
}

void ReceiveQueue::add_to(Waits& waits) {
  file_all();
  const auto tag_if = [](bool is_tagged, uint64_t tag) {
    return is_tagged ? std::optional(tag) : std::nullopt;
  };
  requests_.pool().for_each([&](const ReceiveRequest& request) {
    const auto& [wanted, ignore] = request.pattern;
    if (request.hook.is_linked()) {
      waits.add({Waits::Kind::kPosted, wanted.source, "receive", tag_if(request.tagged, wanted.tag),
                 request.tagged ? ignore : 0},
                total_length(request.buffer()));
    } else if (const auto& rendezvous = request.rendezvous) {
      waits.add({Waits::Kind::kFetching, &rendezvous->source, "receive",
                 tag_if(request.tagged, rendezvous->completion.tag)},
                rendezvous->completion.length);
    }
  });
  unexpected_.for_each([&](const Unexpected& unexpected) {
    const Message& message = unexpected.message;
    waits.add({Waits::Kind::kUnexpected, &message.source, "message",
               tag_if(message.has(MessageHeader::kTagged), message.tag)},
              message.length);
  });
}

}  // namespace tether
