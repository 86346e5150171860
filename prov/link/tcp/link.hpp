// A link over one TCP connection.
#pragma once

#include "link/tcp/burst.hpp"
#include "link/tcp/reader.hpp"
#include "link/tcp/watchdog.hpp"
#include "link/tcp/writer.hpp"

namespace tether {

class TcpLink final : public Link {
 public:
  static Result<std::unique_ptr<Link>> open(EventLoop& loop, SpareBuffer& spare, Fd socket,
                                            const Watchdog& watchdog, LinkSink& sink);
  TcpLink(EventLoop& loop, SpareBuffer& spare, Fd socket, const Watchdog& watchdog, LinkSink& sink);

  Posted send(Bytes header, Iov payload) override;
  Posted send_ref(uint64_t label, Bytes payload, Token token) override;
  void expect_bulk(bool is_expected) override { writer_.expect_bulk(is_expected); }
  void recall() override;
  void close(Bytes last_frame) override;
  void abort() override;
  void sever() override;

 private:
  enum class State {
    kOpen,
    kReadOnly,  // it is severed, or a write failed; what the kernel holds is still delivered
    kClosing,
    kEnded
  };

  Posted refuse();
  bool after_write(Status status);
  void stop_writing();
  void on_ready(uint32_t events);
  void on_room();
  void return_token();
  void watch_peer();
  void linger();
  void end(Status status);
  void report_end();

  EventLoop& loop_;
  LinkSink& sink_;
  Watch watch_;
  StreamReader reader_;
  StreamWriter writer_;
  Burst burst_;
  Watchdog watchdog_;
  State state_ = State::kOpen;
  bool owes_writable_ = false;
  bool is_reading_ = false;  // a burst of answers then takes one system call, afterwards
  std::optional<Token> borrowed_;
  bool is_borrowed_unreadable_ = false;
  uint64_t must_arrive_ = 0;        // while closing: the stream up to the last frame
  std::optional<Time> safe_since_;  // when that was acknowledged
  Status end_status_;
  Task watch_peer_{Callback<>::to<&TcpLink::watch_peer>(this)};
  Task linger_{Callback<>::to<&TcpLink::linger>(this)};
  Task report_end_{Callback<>::to<&TcpLink::report_end>(this)};
};

}  // namespace tether
