// The connection to one other endpoint, from the first dial to its end, over any number of links.
#pragma once

#include "session/acceptor.hpp"
#include "session/explanations.hpp"
#include "session/link_stack.hpp"
#include "session/path_probe.hpp"
#include "session/rails.hpp"
#include "session/rest.hpp"
#include "session/tally.hpp"
#include "session/way_back.hpp"

namespace tether {

class ConnectionManager;
class Session;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final

// The protocol that a session carries.
class SessionUser : public RailUser {
 public:
  // The requests and answers that the peer must get, and that no link has accepted yet.
  virtual size_t unsent() const = 0;
  // Of the bulk that we send, and that we receive.
  virtual std::array<Transit, 2> bulk_transits() const = 0;

  // Whether it has something to send or to fetch.
  virtual bool needs_link() const = 0;
  // Whether the peer is fetching bulk from it on this link, or may be reading it.
  virtual bool is_serving() const = 0;

  // It must send a frame, which the other side may be waiting for.
  virtual void on_connected(OpeningCredit credit) = 0;
  // The link is gone, and its reads are back. on_resumed() or on_ended() follows. The status is ok if the
  // link was closed on purpose, which is no news to the program.
  virtual void on_interrupted(const StreamEnd& end) = 0;
  virtual void on_resumed() = 0;
  // The session is idle again, and a later connect() starts afresh.
  virtual void on_unreachable(Status cause) = 0;
  // The session had no id, and its peer turns out to be `other`'s. It is never used again.
  virtual void on_merged(Session& other) = 0;
  // The last link is gone.
  virtual void on_ended() = 0;

 protected:
  ~SessionUser() = default;
};

// What becomes of an FI_EP_MSG connection, which unlike a session is the program's business.
class ConnectionObserver {
 public:
  virtual void on_established(const PrivateData& data) = 0;
  virtual void on_refused(Status cause, const PrivateData& data) = 0;
  virtual void on_shut_down() = 0;

 protected:
  ~ConnectionObserver() = default;
};

class Session final : private StreamSink,
                      private ConnectorSink,
                      private LinkBudget::Tenant,
                      boost::noncopyable {
 public:
  enum class State {
    kIdle,
    kDialling,
    kAnswered,  // we have accepted the peer's call, and await its first frame
    kConnected,
    kResuming,  // the link is lost, and another may take its place
    kResting,   // one side has closed the link for want of room, and nobody needs one yet
    kDeparted,  // the peer closed its endpoint, or we closed ours
    kDead       // it ended without a goodbye
  };

  Session(ConnectionManager& manager, Address address, SessionUser& user);

  const Address& address() const { return address_; }
  EventLoop& loop() const { return caller_.loop; }
  BufferPool& buffers() const { return caller_.buffers; }
  const Params& params() const { return caller_.params; }
  State state() const { return state_; }
  bool has_ended() const { return state_ >= State::kDeparted; }
  // Why a dead session ended.
  Status cause() const { return cause_; }
  // What its operations fail with once it is ending.
  Status end_status() const { return cause_.ok() ? Status(FI_ESHUTDOWN) : cause_; }
  // Its link has just been reset, and the next call will show why.
  bool may_have_died() const { return state_ == State::kResuming && detector_.was_just_reset(); }
  // Numbers the sessions that these two endpoints have had.
  uint16_t generation() const { return generation_; }
  uint32_t reconnects() const { return static_cast<uint32_t>(tally_.total().reconnects); }
  const Tally& tally() const { return tally_; }
  const PathHistory& history() const { return history_; }

  // Of the latest link. Both sides give a link the same epoch.
  std::optional<LinkKind> link_kind() const { return link_kind_; }
  uint32_t epoch() const { return epoch_; }
  Statistics& statistics() { return tally_.recent(); }

  // Null unless connected.
  Stream* stream() const { return stream_; }
  Lane* lane() const { return stream_ != nullptr ? stream_->lane() : nullptr; }
  // These two need a stream. The first counts the frame.
  Posted send(FrameKind kind, Bytes head, Iov payload = {}, Loan loan = kNoLoan);
  std::string explain_link() const;
  // That of its stream, if it has one, and then those of its rails.
  std::vector<Exit> exits_in_use() const;

  // Null unless it is connected, by a kind of link that can have rails, and the settings allow them.
  Rails* rails();
  // For a transfer of this length. Gives whether to stripe it.
  bool seek_rails(uint64_t length) {
    return length > params().longest_unstriped && rails() != nullptr && rails_->seek();
  }
  // For a rail that is much faster than the stream. RDMA's ports are ranked by speed already.
  void move_stream_to(const Rail& rail);
  // Of the stream's own interface or port.
  RailStatistics& rail_statistics() const { return caller_.rail_statistics[{exit_.kind, exit_.name}]; }

  // It dials only if idle or resting. The outcome comes in a later poll.
  void connect();
  // The same only if resting.
  void wake();
  // False for a frame that no honest peer sends.
  bool on_rest(const RestFrame& frame);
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

  // From here on the session ends within the failure detector's deadline. `last_frame` is a goodbye, or any
  // other answer if the peer is to see a death.
  void begin_closing(const AnswerFrame& last_frame);
  // Once nothing is unsent: hands the peer all that the link has accepted, and the last frame. If the link
  // breaks first, the session may resume, and must then be left again.
  void leave();
  // Ends the session at once: after the peer's goodbye (no `cause`), or for a fault that the caller reports.
  void cut(Status cause = {});
  // Ends only the link, as a fault in the network would.
  Status break_link();
  // For an operation that fails since the session is dead. It warns, unless that has been said.
  void report_loss() const;

  // Work that has run out of memory is half done, so this session cannot go on. The others can.
  template <class Work>
  void contain(Work work) {
    try {
      work();
    } catch (const std::bad_alloc&) {
      run_out_of_memory();
    }
  }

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
  bool has_seat() const { return seat_.use() > Use::kInLine && seat_.use() != Use::kLeaving; }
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

 private:
  using Use = LinkBudget::Seat::Use;

  // How far our own closing has come.
  enum class Closing {
    kNotBegun,
    kBegun,
    kLeaving,      // the link has the last frame
    kLogDelivered  // a link that we were leaving got all but the last frame to the peer's kernel
  };

  // A goodbye that has come in a call, ahead of what the link may still bring.
  struct Farewell {
    uint64_t logged_frames;  // that must come first
    AnswerFrame frame;
  };

  bool awaits_answer() const { return connector_ && connector_->awaits_answer(); }
  bool is_with_self() const { return observer_ == nullptr && address_.id == caller_.address.id; }
  bool is_closing() const { return closing_ != Closing::kNotBegun; }
  bool says_goodbye() const { return last_frame_.type == FrameType::kGoodbye; }
  bool calls_to_say_goodbye() const { return says_goodbye() && state_ == State::kResuming && !is_owed(); }
  bool is_owed() const;

  // Calling.
  Terms terms(uint32_t epoch) const;
  Hello request(Purpose purpose) const;
  void dial();
  void connect_to_self();
  void on_answer(const Hello& answer, Carrier& carrier, Ip ip) override;
  void take_answer(const Hello& answer, Carrier& carrier, const Ip& ip);
  void take_connection_answer(const Hello& answer, Carrier& carrier, const Ip& ip);
  void on_turned_down(const Hello& answer);
  void on_call_failed(const Attempt& attempt) override;
  void on_hopeless() override;
  void stop_dialling(Status cause, const PrivateData& data = {});
  bool accept_call(const ConnectionRequest& call);

  // Having a link.
  Status take_link(LinkKind kind, const Terms& theirs, const OpenLink& open);
  Status take_link(Carrier& carrier, const Terms& theirs);
  void note_way_back(const WayBack::Sighting& sighting);
  void begin_using_link();
  void move_to_better_link();
  void on_frame(Bytes frame) override;
  void on_first_frame(Bytes frame);
  std::byte* place(uint64_t label, size_t length) override { return user_.place(label, length); }
  void on_placed(uint64_t label, size_t length) override { user_.on_placed(label, length); }
  void on_damaged(uint64_t label) override;
  void on_writable() override { user_.on_writable(); }
  bool is_awaited() override { return user_.is_awaited(); }

  // Resting.
  bool is_needed() { return is_closing() || user_.needs_link() || is_awaited() || is_owed(); }
  void take_seat(bool cannot_call_back);
  std::optional<Reluctance> reluctance(Duration seated_for) override;
  void give_way() override;
  void take_turn() override { dial(); }
  void close_to_rest(uint8_t next_rail);
  void begin_rest();
  void check_on_peer();

  // Losing it, and ending.
  void on_closed(const StreamEnd& stream_end) override;
  void interrupt(const StreamEnd& stream_end);
  void review_in(Duration pause) { loop().at(now() + pause, review_); }
  void review_soon();
  void review();
  FailureDetector::Situation situation();
  Damage damage() const;
  void take_farewell();
  void lose(Loss loss);
  void run_out_of_memory();
  void end(Status cause);

  SessionUser& user_;
  State state_ = State::kIdle;
  Stream* stream_ = nullptr;
  Tally tally_;
  ConnectionManager& manager_;
  const Caller& caller_;
  Address address_;
  uint16_t generation_ = 0;

  LinkStack links_;
  uint32_t epoch_ = 0;
  Terms their_terms_;
  LinkFailures passed_over_;  // by the call that made the latest link, if it was ours
  std::optional<LinkKind> link_kind_;
  PerLinkKind<bool> has_used_;
  Exit exit_;  // of the latest link
  bool has_dialled_link_ = false;
  std::vector<Exit> proven_exits_;  // by rails, or beside them
  PathHistory history_{caller_, address_};
  std::unique_ptr<Rails> rails_;

  LinkBudget::Seat seat_{caller_.budget, *this};
  bool may_rest_ = false;  // both sides of the latest link can call
  Rest rest_;
  Task check_on_peer_{Callback<>::to<&Session::check_on_peer>(this)};

  std::unique_ptr<Connector> connector_;
  std::unique_ptr<ConnectionRequest> next_call_;  // it is answered once the present link has closed
  uint32_t calls_crossed_ = 0;
  bool is_wanted_ = false;  // connect() has been called, and no failure has been reported since
  ConnectionObserver* observer_ = nullptr;
  std::optional<Status> absence_;  // what operations fail with if nobody has followed an earlier peer here
  bool may_renew_ = false;

  WayBack way_back_;
  FailureDetector detector_{caller_.params};
  PathProbe probe_{caller_, Callback<>::to<&Session::move_to_better_link>(this)};
  Closing closing_ = Closing::kNotBegun;
  AnswerFrame last_frame_{};
  std::optional<Farewell> farewell_;
  mutable std::optional<Loss> unreported_loss_;
  std::optional<Status> ending_;  // set once we have cut it
  Status cause_;
  Task connect_to_self_{Callback<>::to<&Session::connect_to_self>(this)};
  Task review_{Callback<>::to<&Session::review>(this)};
};

// As users are told it.
constexpr const char* name_of(Session::State state) {
  constexpr std::array kNames{"idle",     "connecting", "connecting", "connected",
                              "resuming", "idle",       "closed",     "dead"};
  static_assert(kNames.size() == static_cast<size_t>(Session::State::kDead) + 1);
  return kNames[static_cast<size_t>(state)];
}

}  // namespace tether
