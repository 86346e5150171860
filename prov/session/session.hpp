// The connection to one other endpoint, from the first dial to its end, over any number of links.
// The protocol derives from it.
#pragma once

#include "session/dial.hpp"
#include "session/door.hpp"
#include "session/resumable_link.hpp"
#include "session/scout.hpp"

namespace tether {

class Switchboard;

// What becomes of a connection, which unlike a session is the application's business.
class ConnectionObserver {
 public:
  virtual void on_established(const PrivateData& data) = 0;
  virtual void on_refused(Status cause, const PrivateData& data) = 0;
  virtual void on_shut_down() = 0;

 protected:
  ~ConnectionObserver() = default;
};

class Session : public LinkSink, private DialSink {
 public:
  enum class State {
    kIdle,
    kDialling,
    kAnswered,  // we have accepted the peer's call, and await its first frame
    kConnected,
    kResuming,  // the link is lost, and another may take its place
    kDeparted,  // the peer closed its endpoint, or we closed ours
    kDead       // it ended without a goodbye
  };

  Session(Switchboard& switchboard, Address address);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  const Address& address() const { return address_; }
  State state() const { return state_; }
  bool has_ended() const { return state_ >= State::kDeparted; }
  // Why a dead session ended.
  Status cause() const { return cause_; }
  // Null unless connected.
  Link* link() const { return established_; }
  // Only while it has a link: which one, and why.
  std::string explain_link() const;
  // Of the latest link. Both sides give a link the same number.
  uint32_t epoch() const { return epoch_; }
  bool checks_integrity() const { return checks_integrity_; }
  // Whether the loss of the link may have cost the peer a frame that it needs.
  bool owes_replay() const { return resumable_ != nullptr && resumable_->holds_news(); }
  Reactor& reactor() const { return caller_.reactor; }

  // It dials only if idle. The outcome comes in a later poll.
  void connect();
  // For whoever awaits the peer: only a link, or a dial that fails, can tell that nothing will come. A call
  // that we have answered is not enough, since it may turn out never to have been.
  void want_link() {
    if (state_ < State::kConnected) [[unlikely]]
      connect();
  }
  // Each makes an idle session a connection, which is never started again. After a break the connecting
  // side dials `resume_port`.
  void connect_once(const Address& listener, const PrivateData& data, ConnectionObserver& observer);
  Status accept(Call& call, uint16_t resume_port, const PrivateData& data, ConnectionObserver& observer);

  // Ends the session from this side, and hands the peer everything that the link has accepted. If the link
  // breaks first, the session resumes, and must be left again.
  void leave(Bytes goodbye);
  // Ends it at once: after the peer's goodbye (no `cause`), or for a fault.
  void cut(Status cause = {});
  // Ends only the link, as a fault in the network would.
  Status break_link();

  // The rest is for the switchboard. Of a call that comes in:
  Verdict judge(const Hello& request);
  void take_call(Call& call);
  // For a session without an id: whether a caller that matches none should wait for our dial's answer.
  bool may_be_dialling(const Address& peer);
  // What an answer, or the memory of an earlier session, has shown. The first two end the dial.
  void merge_into(Session& owner);
  void turn_out_to_be_self();
  void begin_ended(Status cause);
  void learn_id(EndpointId id) { address_.id = id; }

 protected:
  // Before each frame is handled. Until its first one, a caller may have missed our answer and hung up, so
  // nothing is entrusted to the link.
  void note_frame() {
    if (state_ == State::kAnswered) [[unlikely]]
      begin_using_link();
  }

  // It must send a frame, which the other side may be waiting for.
  virtual void on_connected(OpeningCredit credit) = 0;
  // The link is gone, and its tokens are back. on_resumed() or on_ended() follows.
  virtual void on_interrupted(Status cause) = 0;
  virtual void on_resumed(size_t replayed_frames) = 0;
  // The session is idle again, and a later connect() starts afresh.
  virtual void on_unreachable(Status cause) = 0;
  // This session had no id, and its peer turns out to be `other`'s. It is never used again.
  virtual void on_merged(Session& other) = 0;
  // The last link is gone.
  virtual void on_ended() = 0;

 private:
  using OpenLink = std::function<Result<std::unique_ptr<Link>>(LinkSink&)>;

  // Where to look for the peer after a break.
  struct WayBack {
    Address address;         // with the home first
    std::optional<Ip> home;  // the peer's end of the latest link, if it listens there
    bool has_answered_at_home = false;
  };

  // From the loss of a link until the peer has acknowledged what that left in doubt.
  struct Outage {
    Time deadline;
    uint64_t acknowledged;  // when it began
    uint32_t links_lost = 0;
    bool has_looked = false;  // for a caller, after the deadline
  };

  // In session.cpp: the first link, and the end.
  Terms terms(uint32_t epoch) const;
  Hello request(Purpose purpose) const;
  bool has_link() const { return resumable_ != nullptr ? resumable_->has_link() : link_ != nullptr; }
  bool awaits_answer() const { return dial_ && dial_->awaits_answer(); }
  bool is_with_self() const { return observer_ == nullptr && address_.id == caller_.address.id; }
  Status take_link(LinkKind kind, const Terms& theirs, const OpenLink& open);
  Status take_link(Carrier& carrier, const Terms& theirs);
  void begin_using_link();
  void connect_to_self();
  void on_answer(const Hello& answer, Carrier& carrier, Ip ip) final;
  void on_gave_up(Status cause) final;
  void on_closed(Status status) final;
  void end(Status cause);

  // In answering.cpp.
  bool accept_call(const Call& call);

  // In resumption.cpp.
  void note_way_back(const Address& advertised, const std::optional<Ip>& ip, bool has_answered);
  void interrupt(Status cause);
  void redial(bool is_leaving);
  void resume();
  void on_outage_over();
  void look_for_better_link();
  void move_to_better_link();

  // In connection.cpp.
  void on_connection_answer(const Hello& answer, Carrier& carrier, const Ip& ip);
  void fail_to_connect(Status cause, const PrivateData& data);

  Switchboard& switchboard_;
  const Caller& caller_;
  Address address_;
  State state_ = State::kIdle;
  Link* established_ = nullptr;
  std::unique_ptr<Link> link_;
  ResumableLink* resumable_ = nullptr;  // `link_`, unless that is plain shared memory
  uint32_t epoch_ = 0;
  bool checks_integrity_ = false;
  Terms their_terms_;
  LinkFailures passed_over_;  // by the call that made the latest link, if it was ours

  std::unique_ptr<Dial> dial_;
  std::unique_ptr<Call> next_call_;  // it is answered once the present link has closed
  uint32_t calls_crossed_ = 0;
  bool wanted_ = false;  // connect() has been called, and no failure has been reported since
  ConnectionObserver* observer_ = nullptr;
  bool only_answers_ = false;  // the accepting side of a connection

  WayBack way_back_;
  std::optional<Outage> outage_;
  std::optional<uint32_t> first_verbs_rank_;
  std::unique_ptr<Scout> scout_;
  Duration scout_pause_{};
  bool is_leaving_ = false;
  std::optional<Status> ending_;  // set once we have cut it
  Status cause_;
  Task connect_to_self_{Callback<>::to<&Session::connect_to_self>(this)};
  Task outage_over_{Callback<>::to<&Session::on_outage_over>(this)};
};

}  // namespace tether
