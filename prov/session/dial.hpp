// Calls a peer's candidate addresses, best link first, until one answers.
#pragma once

#include <list>

#include "session/attempt.hpp"
#include "session/obituary.hpp"

namespace tether {

// What one dial is for.
struct Errand {
  // A connection is dialled once, on one carrier at a time, since each hello that arrives is a request.
  Hello request;
  Time deadline;
  std::optional<Obituary> obituary = {};  // for a peer that we have reached before
  Duration delay = {};
};

// Each upcall may destroy the dial.
class DialSink {
 public:
  // The peer at `ip` said who it is. With kAccepted the carrier is the link; with kDuplicate the dial goes
  // on; with any other verdict it must end.
  virtual void on_answer(const Hello& answer, Carrier& carrier, Ip ip) = 0;
  virtual void on_gave_up(Status cause) = 0;

 protected:
  ~DialSink() = default;
};

class Dial final : public AttemptSink {
 public:
  // It makes no upcall before the next poll. `callee` must outlive it, and may gain an id meanwhile.
  Dial(const Caller& caller, const Address& callee, Errand errand, DialSink& sink);

  // Whether the peer may have our hello, and may accept it at any moment.
  bool awaits_answer() const;
  // Of the call that was answered last.
  const LinkFailures& failures() const { return failures_; }

 private:
  Hello make_request(Attempt& attempt) override;
  void on_answer(Attempt& attempt, const Hello& answer, std::unique_ptr<Carrier> carrier) override;
  void on_failed(Attempt& attempt) override;

  bool is_heard() const;
  void start_round();
  void start_next_candidate();
  void note_failure(const Attempt& attempt);
  void drop(Attempt& attempt);
  void end_round();
  void wake_at(Time time);
  void on_timer();
  void extend_deadline();
  void give_up();
  bool is_hopeless() const;
  bool is_single() const { return errand_.request.purpose == Purpose::kConnection; }

  const Caller& caller_;
  const Address& callee_;
  Errand errand_;
  DialSink& sink_;
  std::list<Attempt> attempts_;
  size_t next_candidate_ = 0;
  Duration backoff_;
  Time hello_time_;  // of the latest
  bool last_round_ = false;
  bool was_reprieved_ = false;
  bool is_peer_dead_ = false;
  Status cause_{FI_ETIMEDOUT};
  LinkFailures failures_;
  const char* refusal_ = nullptr;
  Task timer_{Callback<>::to<&Dial::on_timer>(this)};
};

}  // namespace tether
