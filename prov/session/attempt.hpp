// A call to one of a peer's IPs, on one link after another, up to the answer or the last failure.
#pragma once

#include "base/buffer_pool.hpp"
#include "base/params.hpp"
#include "link/transport.hpp"
#include "session/link_budget.hpp"
#include "session/statistics.hpp"

namespace tether {

class IncidentLog;

// What every call from one endpoint needs.
struct Caller {
  // A link on shared memory is never closed for being idle, so the last descriptors go to links that can be.
  bool may_share_memory() const { return transports[LinkKind::kTcp] == nullptr || budget.has_room_to_pin(); }

  EventLoop& loop;
  BufferPool& buffers;
  const Params& params;
  OpeningCredit credit;
  LinkBudget& budget;
  RailTable& rail_statistics;
  Transports transports = {};
  Address address = {};
  RdmaPresence rdma = {};
  IncidentLog* incidents = nullptr;
  mutable size_t spare_calls = 0;       // that are out; see Attempt
  mutable Time latest_local_link = {};  // when a link over shared memory last began
  mutable bool has_warned_of_fallback = false;
};

// Why a call failed on each link that it was tried on.
using LinkFailures = PerLinkKind<Status>;

class Attempt;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final

// Why a listener will not accept a call, however often it is made.
struct LastingRefusal {
  std::string text() const;

  Verdict verdict;
  uint16_t version;             // of the listener's wire
  bool bars_every_link = true;  // otherwise one that is down just now may be accepted later
};

// The last two may destroy the attempt.
class AttemptSink {
 public:
  // The hello to send now.
  virtual Hello make_request(Attempt& attempt) = 0;
  // Whether a better link that is short of descriptors in flight is still worth another call.
  virtual bool waits_for_shortage() const = 0;
  // The wanted peer has said who it is, and has proven the key.
  virtual void on_answer(Attempt& attempt, const Hello& answer, std::unique_ptr<Carrier> carrier) = 0;
  virtual void on_failed(Attempt& attempt) = 0;

 protected:
  ~AttemptSink() = default;
};

class Attempt final : public CarrierSink, boost::noncopyable {
 public:
  // A spare call is made beside one that is heard, in case that listener is not the peer.
  Attempt(const Caller& caller, const Destination& destination, AttemptSink& sink, bool is_spare)
      : caller_(caller), destination_(destination), sink_(sink), is_spare_(is_spare) {
    caller_.spare_calls += is_spare_;
  }
  ~Attempt() { caller_.spare_calls -= is_spare_; }

  // False if it fails at once. It makes no upcall before the next poll.
  bool try_next_link();

  const Location& location() const { return destination_; }
  const Destination& destination() const { return destination_; }
  // Whether the peer may have our hello, and may accept it at any moment.
  bool awaits_answer() const { return request_.has_value(); }
  // Whether it is the peer that we are waiting for.
  bool is_heard() const { return awaits_answer() || (carrier_ && carrier_->is_heard()); }
  // Why it failed on the last link. FI_EAGAIN: somebody is there, and is crowded.
  Status cause() const { return cause_; }
  const LinkFailures& failures() const { return failures_; }
  // Why the peer will never accept, if it said so.
  const std::optional<LastingRefusal>& refusal() const { return refusal_; }
  // Whether the host at that address has said that the wanted endpoint is not there.
  bool has_found_nobody() const { return has_found_nobody_; }
  // Whether a listener has taken the call, and has then hung up without a word.
  bool was_left_unanswered() const { return was_left_unanswered_; }

 private:
  void on_open() override;
  void on_hello(const WireHello& wire) override;
  void on_broken(Status status) override;
  Status send_request();
  void answer_challenge(const Nonce& challenge);
  Status send_proof(const Nonce& challenge);
  void on_refused(const Hello& answer);
  Status call(Transport& transport);
  void note_failure(Status cause);
  bool stays_on_link() const;

  const Caller& caller_;
  Destination destination_;
  AttemptSink& sink_;
  bool is_spare_;
  size_t next_link_ = 0;
  LinkKind link_{};  // that is being tried
  std::unique_ptr<Carrier> carrier_;
  std::optional<Hello> request_;  // once it is sent
  bool was_challenged_ = false;
  Status cause_{FI_EHOSTUNREACH};
  LinkFailures failures_;
  std::optional<LastingRefusal> refusal_;
  bool has_found_nobody_ = false;
  bool was_left_unanswered_ = false;
  bool has_met_outage_ = false;  // a network link has failed, and the peer had no say in that
};

}  // namespace tether
