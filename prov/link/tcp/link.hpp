// A link over one TCP connection.
#pragma once

#include "link/tcp/burst.hpp"
#include "link/tcp/reader.hpp"
#include "link/tcp/watchdog.hpp"
#include "link/tcp/writer.hpp"

namespace tether {

class TcpLink final : public Stream {
 public:
  static Result<std::unique_ptr<Stream>> open(EventLoop& loop, SpareBuffer& spare, Fd socket,
                                              const Watchdog& watchdog, StreamSink& sink);
  TcpLink(EventLoop& loop, SpareBuffer& spare, Fd socket, const Watchdog& watchdog, StreamSink& sink);

  std::byte* reserve(FrameKind kind, size_t head, size_t payload) override;
  Posted commit(Iov payload, Loan loan) override;
  void begin_checking() override;
  void recall(Loan loan) override;
  void close(Arrivals arrivals) override;

 private:
  enum class State {
    kOpen,
    kReadOnly,  // it is being closed, or a write failed; what the kernel holds is still delivered
    kClosing,
    kEnded
  };

  Posted send_frame(Iov payload);
  Posted send_bulk(Bytes payload, Loan loan);
  Posted send_last_frame();
  bool after_write(Status status);
  void stop_writing();
  void on_ready(uint32_t events);
  void on_room();
  void send_deferred();
  void watch_peer();
  void linger();
  void end(Status status);
  void report_end();

  EventLoop& loop_;
  StreamSink& sink_;
  Watch watch_;
  TcpReader reader_;
  TcpWriter writer_;
  Burst burst_;
  Watchdog watchdog_;
  State state_ = State::kOpen;
  bool owes_writable_ = false;
  bool is_reading_ = false;  // a burst of answers then takes one system call, afterwards
  StagedHead head_;
  Loan loan_ = kNoLoan;             // of the latest bulk frame
  uint64_t must_arrive_ = 0;        // while closing: the stream up to the last frame
  std::optional<Time> safe_since_;  // when that was acknowledged
  StreamEnd end_;
  Task watch_peer_{Callback<>::to<&TcpLink::watch_peer>(this)};
  Task send_deferred_{Callback<>::to<&TcpLink::send_deferred>(this)};
  Task linger_{Callback<>::to<&TcpLink::linger>(this)};
  Task report_end_{Callback<>::to<&TcpLink::report_end>(this)};
};

}  // namespace tether
