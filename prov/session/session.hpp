// The connection to one other endpoint, from the first dial to its end. The protocol derives from it.
#pragma once

#include "session/dial.hpp"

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
    kDeparted,  // the peer closed its endpoint, or we closed ours
    kDead       // the link ended without a goodbye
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
  Reactor& reactor() const { return reactor_; }

  // Does nothing unless idle. The outcome comes in a later poll.
  void connect();
  // Each makes an idle session a connection, which is never dialled again.
  void connect_once(const Address& listener, const PrivateData& data, ConnectionObserver& observer);
  Status accept(Carrier& call, const Address& caller, const PrivateData& data, ConnectionObserver& observer);

  // Ends the session from this side, and hands the peer everything that the link has accepted.
  void leave(Bytes goodbye);
  // Ends it at once: after the peer's goodbye (no `cause`), or for a fault.
  void cut(Status cause = {});

 protected:
  // Before each frame is handled. Until its first one, a caller may have missed our answer and hung up, so
  // nothing is entrusted to the link.
  void note_frame() {
    if (state_ == State::kAnswered) [[unlikely]]
      establish();
  }

  // It must send a frame, which the other side may be waiting for.
  virtual void on_connected() = 0;
  // The session is idle again, and a later connect() starts afresh.
  virtual void on_unreachable(Status cause) = 0;
  // This session had no id, and its peer turns out to be `other`'s. It is never used again.
  virtual void on_merged(Session& other) = 0;
  // The link is gone.
  virtual void on_ended() = 0;

 private:
  friend class Switchboard;

  Status take_link(Result<std::unique_ptr<Link>> link);
  void establish();
  void connect_to_self();
  void on_connection_answer(const Hello& answer, Carrier& carrier);
  void fail_to_connect(Status cause, const PrivateData& data);
  void on_answer(const Hello& answer, std::unique_ptr<Carrier> carrier) final;
  void on_gave_up(Status cause) final;
  void on_closed(Status status) final;

  Switchboard& switchboard_;
  Reactor& reactor_;
  Address address_;
  State state_ = State::kIdle;
  std::unique_ptr<Dial> dial_;
  std::unique_ptr<Link> link_;
  ConnectionObserver* observer_ = nullptr;
  Link* established_ = nullptr;
  bool wanted_ = false;           // connect() has been called, and no failure has been reported since
  std::optional<Status> ending_;  // set once we have asked the link to close
  Status cause_;
  Task connect_to_self_{Callback<>::to<&Session::connect_to_self>(this)};
};

}  // namespace tether
