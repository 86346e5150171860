// The connection to one other endpoint, from the first dial to its end, over any number of links.
// The protocol derives from it.
#pragma once

#include "session/acceptor.hpp"
#include "session/connector.hpp"
#include "session/failure_detector.hpp"
#include "session/path_probe.hpp"
#include "session/resumable_link.hpp"

namespace tether {

class ConnectionManager;

// What becomes of a connection, which unlike a session is the application's business.
class ConnectionObserver {
 public:
  virtual void on_established(const PrivateData& data) = 0;
  virtual void on_refused(Status cause, const PrivateData& data) = 0;
  virtual void on_shut_down() = 0;

 protected:
  ~ConnectionObserver() = default;
};

class Session : public LinkSink, private ConnectorSink {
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

  Session(ConnectionManager& manager, Address address);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  const Address& address() const { return address_; }
  State state() const { return state_; }
  bool has_ended() const { return state_ >= State::kDeparted; }
  // Why a dead session ended.
  Status cause() const { return cause_; }
  // Its link has just been reset, and the next call will show why.
  bool may_have_died() const { return state_ == State::kResuming && detector_.was_just_reset(); }
  // Null unless connected.
  Link* link() const { return established_; }
  // Only while it has a link: which one, and why.
  std::string explain_link() const;
  // Of the latest link. Both sides give a link the same number.
  uint32_t epoch() const { return epoch_; }
  bool checks_integrity() const { return checks_integrity_; }
  // Numbers the sessions that these two endpoints have had.
  uint16_t generation() const { return generation_; }
  EventLoop& loop() const { return caller_.loop; }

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
  Status accept(ConnectionRequest& call, uint16_t resume_port, const PrivateData& data,
                ConnectionObserver& observer);

  // Ends the session at once: after the peer's goodbye (no `cause`), or for a fault that the caller reports.
  void cut(Status cause = {});
  // The same for work that a lack of memory has left half done. It warns.
  void run_out_of_memory();
  // For an operation that fails since the session is dead. It warns, unless that has been said.
  void report_loss() const;
  // Ends only the link, as a fault in the network would.
  Status break_link();

  // For an idle session at the address of one that has ended. If its dial finds nobody there, it gives up at
  // once, and its operations fail as that one's did.
  void take_over_from(const Session& earlier);
  // For a session that a bare host and port has come to name. Until a link shows better, a refusal there is a
  // death.
  void expect_at(const Ip& ip);
  // For a session without an id whose address has just been inserted. Its dial waits for a listener, and if
  // that turns out to be a peer that we have lost, the two begin anew.
  void allow_renewal() {
    may_renew_ = true;
    absence_.reset();
  }
  bool may_renew() const { return may_renew_; }

  // The rest is for the connection manager. Of a call that comes in:
  void hear(const Hello& request);
  Verdict judge(const Hello& request);
  // For an answer that refuses it.
  Terms terms_of_refusal() const;
  void take_call(ConnectionRequest& call);
  // For a session without an id: whether a caller with our peer's port should wait for our dial's answer.
  bool may_be_dialling();
  // What an answer, or the memory of an earlier session, has shown. The first two end the dial.
  void merge_into(Session& owner);
  void turn_out_to_be_self();
  void begin_ended(Status cause, uint16_t generation);
  void follow(const Session& dead) { generation_ = static_cast<uint16_t>(dead.generation_ + 1); }
  void learn_id(EndpointId id);

 protected:
  // Before each frame is handled. Until its first one, a caller may have missed our answer and hung up, so
  // nothing is entrusted to the link.
  void note_frame() {
    if (state_ == State::kAnswered) [[unlikely]]
      begin_using_link();
  }

  // From here on the session ends within the failure detector's deadline. `last_frame` is a goodbye, or any
  // other frame if the peer is to see a death.
  void begin_closing(Bytes last_frame);
  // Once nothing is unsent: hands the peer all that the link has accepted, and the last frame. If the link
  // breaks first, the session may resume, and must then be left again.
  void leave();

  // The requests and answers that the peer must get, and that no link has accepted yet.
  virtual size_t unsent() const { return 0; }
  // Of the bulk that we send, and that we fetch.
  virtual std::array<Transit, 2> bulk_transits() const { return {}; }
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

  // Why a session has died. Each is a sentence of its warning.
  enum class Loss { kReported, kDeath, kAbandoned, kOutage };

  // A goodbye that has come in a call, ahead of what the link may still bring.
  struct Farewell {
    uint64_t logged_frames;  // that must come first
    AnswerFrame frame;
  };

  // In session.cpp: the first link.
  Terms terms(uint32_t epoch) const;
  Hello request(Purpose purpose) const;
  bool has_link() const { return resumable_ != nullptr ? resumable_->has_link() : link_ != nullptr; }
  bool awaits_answer() const { return connector_ && connector_->awaits_answer(); }
  bool is_with_self() const { return observer_ == nullptr && address_.id == caller_.address.id; }
  Status take_link(LinkKind kind, const Terms& theirs, const OpenLink& open);
  Status take_link(Carrier& carrier, const Terms& theirs);
  void begin_using_link();
  void warn_of_fallback() const;
  void dial();
  void connect_to_self();
  void on_answer(const Hello& answer, Carrier& carrier, Ip ip) final;
  void take_answer(const Hello& answer, Carrier& carrier, const Ip& ip);
  void on_turned_down(const Hello& answer);
  void on_call_failed(const Attempt& attempt) final;
  void on_hopeless() final;
  void stop_dialling(Status cause);
  void on_closed(Status status) final;

  // In ending.cpp.
  void review_in(Duration pause) { loop().at(now() + pause, review_); }
  void review_soon();
  void review();
  FailureDetector::Situation situation();
  bool is_owed() const;
  bool lacks_damaged_frame() const { return state_ == State::kResuming && detector_.lacks_damaged_frame(); }
  bool says_goodbye() const {
    return type_of({last_frame_.data(), last_frame_.size()}) == FrameType::kGoodbye;
  }
  bool calls_to_say_goodbye() const { return says_goodbye() && state_ == State::kResuming && !is_owed(); }
  void give_up_dialling();
  void give_up_closing();
  void lose(Loss loss);
  void take_farewell();
  void end(Status cause);
  [[gnu::format(printf, 2, 3)]] void warn(const char* format, ...) const;

  // In answering.cpp.
  bool accept_call(const ConnectionRequest& call);

  // In resumption.cpp.
  void note_way_back(const Address& advertised, const std::optional<Ip>& ip, bool has_answered);
  void interrupt(Status cause);
  void look_for_better_link();
  void move_to_better_link();

  // In connection.cpp.
  void on_connection_answer(const Hello& answer, Carrier& carrier, const Ip& ip);
  void fail_to_connect(Status cause, const PrivateData& data);

  ConnectionManager& manager_;
  const Caller& caller_;
  Address address_;
  State state_ = State::kIdle;
  Link* established_ = nullptr;
  std::unique_ptr<Link> link_;
  ResumableLink* resumable_ = nullptr;  // `link_`, unless that is plain shared memory
  uint32_t epoch_ = 0;
  uint16_t generation_ = 0;
  bool checks_integrity_ = false;
  Terms their_terms_;
  LinkFailures passed_over_;  // by the call that made the latest link, if it was ours

  std::unique_ptr<Connector> connector_;
  std::unique_ptr<ConnectionRequest> next_call_;  // it is answered once the present link has closed
  uint32_t calls_crossed_ = 0;
  bool wanted_ = false;  // connect() has been called, and no failure has been reported since
  ConnectionObserver* observer_ = nullptr;
  std::optional<Status> absence_;  // what operations fail with if nobody has followed an earlier peer here
  bool may_renew_ = false;

  Address way_back_;  // where to look for the peer after a break, with its home first
  FailureDetector detector_{caller_.params};
  bool awaits_shared_memory_ = false;  // only a shortage of descriptors kept it from being the link
  std::optional<uint32_t> first_verbs_rank_;
  std::unique_ptr<PathProbe> probe_;
  Duration probe_pause_{};
  boost::container::static_vector<std::byte, sizeof(AnswerFrame)> last_frame_;  // empty until we close
  bool is_leaving_ = false;
  bool log_is_delivered_ =
      false;  // a link that we were leaving got all but the last frame to the peer's kernel
  std::optional<Farewell> farewell_;
  mutable Loss loss_ = Loss::kReported;
  std::optional<Status> ending_;  // set once we have cut it
  Status cause_;
  Task connect_to_self_{Callback<>::to<&Session::connect_to_self>(this)};
  Task review_{Callback<>::to<&Session::review>(this)};
};

}  // namespace tether
