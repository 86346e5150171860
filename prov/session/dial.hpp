// The choice of link: calls a peer's candidate addresses, best link first, until one answers.
#pragma once

#include <list>

#include "link/reactor.hpp"
#include "link/transport.hpp"

namespace tether {

// What every dial of one endpoint needs.
struct Caller {
  Reactor& reactor;
  Transports transports;
  Address address;
  Duration timeout;
  // A connection is dialled once, on one carrier at a time, since each hello that arrives is a request.
  Purpose purpose = Purpose::kSession;
  PrivateData data = {};
};

// Each upcall may destroy the dial.
class DialSink {
 public:
  // The peer said who it is. With kAccepted the carrier is the link; with kDuplicate the dial goes on;
  // with kRejected it must end.
  virtual void on_answer(const Hello& answer, std::unique_ptr<Carrier> carrier) = 0;
  virtual void on_gave_up(Status cause) = 0;

 protected:
  ~DialSink() = default;
};

class Dial {
 public:
  // It makes no upcall before the next poll. `callee` must outlive it, and may gain an id meanwhile.
  Dial(const Caller& caller, const Address& callee, DialSink& sink);

  // Whether the peer may have our hello, and may accept it at any moment.
  bool awaits_answer() const;

 private:
  // One candidate IP, on one link after another.
  class Attempt final : public CarrierSink {
   public:
    Attempt(Dial& dial, const Location& location) : dial_(dial), location_(location) {}

    // False when no link is left.
    bool try_next_link();
    bool awaits_answer() const { return hello_sent_; }
    const Location& location() const { return location_; }

   private:
    void on_open() override;
    void on_hello(const WireHello& wire) override;
    void on_broken(Status status) override;
    void move_on();

    Dial& dial_;
    Location location_;
    size_t next_link_ = 0;
    std::unique_ptr<Carrier> carrier_;
    bool hello_sent_ = false;
  };

  void start_round();
  void start_next_candidate();
  void on_timer();
  void drop(Attempt& attempt);
  void end_round();
  void give_up();
  bool is_hopeless() const;
  bool is_single() const { return caller_.purpose == Purpose::kConnection; }

  const Caller& caller_;
  const Address& callee_;
  DialSink& sink_;
  std::list<Attempt> attempts_;
  size_t next_candidate_ = 0;
  Time deadline_;
  Duration backoff_;
  bool last_round_ = false;
  Status cause_{FI_EHOSTUNREACH};
  bool was_refused_ = false;
  const char* refusal_ = nullptr;  // why the peer will never accept, if it said so
  Task timer_{Callback<>::to<&Dial::on_timer>(this)};
};

}  // namespace tether
