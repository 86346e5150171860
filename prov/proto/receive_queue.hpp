// Matches an endpoint's receives with its messages, and keeps each until the other has come.
//
// Most receives are matched soon after they are posted. So a plain one first waits in a list of recent ones,
// and is *filed*, in the matcher and with its source, only when something has to look for it there. Every
// filed receive is older than every recent one.
#pragma once

#include <map>
#include <unordered_map>

#include "proto/receive_request.hpp"
#include "proto/waits.hpp"

namespace tether {

class ReceiveQueue {
 public:
  // The first two are those of its ReceiveRequests.
  ReceiveQueue(const Completer& completer, const Recipient* only, Budget& budget, BufferPool& buffers)
      : requests_(completer, only), budget_(budget), buffers_(buffers) {}

  ReceiveRequests& requests() { return requests_; }

  void post(const ReceiveArguments& arguments) {
    ReceiveRequest& request = requests_.add(arguments);
    Queues& queues = queues_[arguments.tagged];
    const Source* const source = arguments.pattern.wanted.source;
    const bool just_waits =
        unexpected_.in_use() == 0 && (source == nullptr || !source->session().has_ended());
    if (just_waits || !try_match(request, queues)) queue(request, queues);
  }
  // The same for a plain receive whose source, if it has one, is connected. False, with no effect, if that
  // takes memory or a search.
  bool try_post_plainly(const ReceiveArguments& arguments) {
    Queues& queues = queues_[arguments.tagged];
    if (unexpected_.in_use() != 0 || queues.files_at_once || !requests_.can_reuse()) return false;
    queues.recent.push_back(requests_.reuse(arguments));
    return true;
  }

  // Takes the receive that a message is for out of the queue. Null if none is posted.
  ReceiveRequest* match(const Message& message);
  void on_message(const Message& message);
  // For one that no receive matches. `storage` is empty, or holds its payload.
  void keep(const Message& message, BufferPool::Buffer storage = {});
  // The same for an eager message that fits one of the first few recent receives; `on_accepted` comes before
  // the copy. False, with no effect, for any other.
  template <class OnAccepted>
  bool try_deliver_plainly(const Message& message, OnAccepted on_accepted) {
    Queues& queues = queues_[message.has(MessageHeader::kTagged)];
    if (!queues.posted.empty()) return false;
    size_t left = kLongestWalk;
    for (ReceiveRequest& request : queues.recent) {
      if (request.pattern.accepts(message.envelope())) [[likely]] {
        if (!requests_.can_deliver_plainly(request, message)) return false;
        queues.recent.erase(Recent::s_iterator_to(request));
        on_accepted();
        requests_.deliver_plainly(request, message);
        return true;
      }
      if (--left == 0) break;
    }
    return false;
  }

  // While messages match among this many tagged receives, it pays to prefetch those for the next ones.
  bool is_crowded() const { return queues_[1].files_at_once && queues_[1].posted.is_crowded(); }
  void prefetch(std::span<const Envelope> envelopes) {
    queues_[1].posted.prefetch(envelopes, sizeof(ReceiveRequest) - sizeof(ReceiveRequest::Rendezvous),
                               [](const PostedEntry& entry) {
                                 __builtin_prefetch(static_cast<const ReceiveRequest&>(entry).only.iov_base);
                               });
  }

  // Reports the message that post() would take, or FI_ENOMSG. It may then be set aside for the receive's
  // context, or be thrown away.
  enum class AfterPeek { kLeave, kClaim, kDiscard };
  void peek(const ReceiveArguments& arguments, AfterPeek after);
  // Receives or discards the message that a peek with this context claimed.
  Status take_claimed(const ReceiveArguments& arguments, bool discard_it);
  bool cancel(const void* context);

  // For a counter that has come after some receives were posted.
  void count_posted_receives();
  void drop_messages_for(const Recipient& recipient);
  void fail_receives_from(const Source& source, Status status);
  // Receives directed at `from` are now directed at `to`.
  void redirect(const Source& from, const Source& to);
  // Whether a receive is directed at `source`.
  bool awaits(const Source& source);
  // Whether a receive is posted that takes a message from anybody.
  bool awaits_any_source();

  void add_to(Waits& waits);
  // Of receives and unexpected messages.
  size_t in_use() { return requests_.pool().in_use() + unexpected_.in_use(); }

 private:
  struct Unexpected : UnexpectedEntry {
    Unexpected(const Message& arrived, BufferPool::Buffer its_storage, Reservation its_room);

    Reservation room;

    BufferPool::Buffer storage;  // of a streamed payload

    boost::container::small_vector<std::byte, 64> bytes;  // an eager one, or the edges of its RTS
    std::unique_ptr<Rts> rts;
    Message message;
  };

  using Recent = PlainList<ReceiveRequest, &ReceiveRequest::recent_hook>;
  // Walking this many receives costs less than filing them.
  static constexpr size_t kLongestWalk = 16;

  struct Queues {
    Recent recent;
    PostedQueue posted;  // the filed ones
    bool files_at_once =
        false;  // the latest message matched one of many filed receives, so the next will too
    UnexpectedQueue unexpected;
    uint64_t known_by_context = 0;  // the sequence up to which posted receives are in `by_context_`
  };

  static Unexpected* find_unexpected(Queues& queues, const Pattern& pattern);
  static void queue(ReceiveRequest& request, Queues& queues) {
    request.is_plain && !queues.files_at_once ? queues.recent.push_back(request)
                                              : file_behind_recent(request, queues);
  }
  static void file(ReceiveRequest& request, Queues& queues);
  static void file_recent(Queues& queues);
  static void file_behind_recent(ReceiveRequest& request, Queues& queues);
  void file_all() { std::ranges::for_each(queues_, file_recent); }
  static ReceiveRequest* take_posted(Queues& queues, const Envelope& envelope);
  bool try_match(ReceiveRequest& request, Queues& queues);
  bool fill_multi(ReceiveRequest& buffer, Queues& queues);
  void discard(Unexpected& unexpected);
  void release(Unexpected& unexpected);
  bool fail_if_posted(ReceiveRequest& request, Status status);
  void index_contexts();

  std::array<Queues, 2> queues_;  // untagged, tagged
  ReceiveRequests requests_;
  Pool<Unexpected> unexpected_;
  Budget& budget_;
  BufferPool& buffers_;
  std::unordered_multimap<const void*, Unexpected*> claimed_;
  // Only cancelling adds to it, so that posting costs nothing. Most of those in it may have ended since.
  std::multimap<const void*, Handle> by_context_;
};

}  // namespace tether
