// Calls a peer's candidate addresses, best link first, until one answers or its owner loses patience.
#pragma once

#include <list>

#include "session/attempt.hpp"

namespace tether {

// What one dial is for.
struct Errand {
  // A connection is dialled once, on one carrier at a time, since each hello that arrives is a request.
  Hello request;
  bool is_first_link = true;
  Duration delay = {};
};

class ConnectorSink {
 public:
  // The peer at `ip` said who it is. With kAccepted the carrier is the link; otherwise the dial goes on. This
  // may destroy the dial.
  virtual void on_answer(const Hello& answer, Carrier& carrier, Ip ip) = 0;
  // This must not destroy the dial.
  virtual void on_call_failed(const Attempt& attempt) = 0;
  // Only for a first link: no later call can do better. This must destroy the dial.
  virtual void on_hopeless() = 0;

 protected:
  ~ConnectorSink() = default;
};

class Connector final : public AttemptSink {
 public:
  // Only on_call_failed() can come before the next poll. `callee` must outlive it, and may gain an id
  // meanwhile.
  Connector(const Caller& caller, const Address& callee, Errand errand, ConnectorSink& sink);

  // Whether the peer may have our hello, and may accept it at any moment.
  bool awaits_answer() const;
  // Whether a listener has taken a call, and only has to poll.
  bool is_heard() const;
  // Whether each candidate has had a fair chance, however short the timeout is.
  bool has_tried_all() const { return rounds_ > 2; }
  const Terms& terms() const { return errand_.request.terms; }
  // The most telling of its failures.
  Status cause() const { return cause_; }
  const std::optional<LastingRefusal>& refusal() const { return refusal_; }
  // Of the call that was answered last.
  const LinkFailures& failures() const { return failures_; }

 private:
  Hello make_request(Attempt& attempt) override;
  bool waits_for_shortage() const override;
  void on_answer(Attempt& attempt, const Hello& answer, std::unique_ptr<Carrier> carrier) override;
  void on_failed(Attempt& attempt) override;

  void start_next_candidate();
  std::optional<Destination> next_destination();
  bool call(const Destination& destination, bool is_spare);
  void note_failure(const Attempt& attempt);
  void drop(Attempt& attempt);
  void end_round();
  void wake_in(Duration pause) { caller_.loop.at(now() + pause, timer_); }
  void on_timer();
  bool is_hopeless() const;
  bool is_single() const { return errand_.request.purpose == Purpose::kConnection; }

  const Caller& caller_;
  const Address& callee_;
  Errand errand_;
  ConnectorSink& sink_;
  std::list<Attempt> attempts_;
  size_t next_candidate_ = 0;
  size_t next_exit_ = 0;  // for a candidate that is link-local
  uint64_t rounds_ = 1;   // that have begun
  Time start_ = now();
  Duration backoff_;
  bool has_sent_hello_ = false;
  Status cause_{FI_ETIMEDOUT};
  Time cause_at_ = start_;
  LinkFailures failures_;
  std::optional<LastingRefusal> refusal_;
  Task timer_{Callback<>::to<&Connector::on_timer>(this)};
};

}  // namespace tether
