// A link over one TCP connection.
#include "link/tcp/link.hpp"

#include <sys/socket.h>

namespace tether {
namespace {

using namespace std::chrono_literals;

constexpr LinkLimits kTcpLimits{.kind = LinkKind::kTcp,
                                .eager_max = 64 << 10,
                                .largest_bulk = kLargestTcpBulk,
                                .read_align = 0,
                                .largest_read = 0,
                                .accepted_is_received = false,
                                .largest_push = 512 << 10};

// The kernel's buffer is the real one; this only saves calls while that is full.
constexpr size_t kLargestBacklog = 64 << 10;
// How long the last frame may wait behind bulk that nobody reads. It outlasts a delayed ACK.
constexpr Duration kLastFrameGrace = 1s;

}  // namespace

Result<std::unique_ptr<Link>> TcpLink::open(EventLoop& loop, SpareBuffer& spare, Fd socket,
                                            const Watchdog& watchdog, LinkSink& sink) {
  if (const Status status = Watchdog::guard_link(socket.get()); !status.ok()) return status;
  auto link = std::make_unique<TcpLink>(loop, spare, std::move(socket), watchdog, sink);
  if (const Status status = link->watch_.want(EPOLLIN); !status.ok()) return status;
  return {std::move(link)};
}

TcpLink::TcpLink(EventLoop& loop, SpareBuffer& spare, Fd socket, const Watchdog& watchdog, LinkSink& sink)
    : Link(kTcpLimits),
      loop_(loop),
      sink_(sink),
      watch_(loop, std::move(socket), Callback<uint32_t>::to<&TcpLink::on_ready>(this)),
      reader_(sink, spare),
      writer_(watch_.fd()),
      burst_(loop, watch_.fd()),
      watchdog_(watchdog) {
  burst_.release();
}

Posted TcpLink::send(Bytes header, Iov payload) {
  // Once anything is refused, so is everything, or small frames could keep a bulk frame out for ever.
  if (state_ != State::kOpen || owes_writable_ || writer_.backlog() >= kLargestBacklog) return refuse();
  const bool in_burst = !writer_.expects_bulk() && burst_.takes_frame(header.size() + total_length(payload));
  if (in_burst && is_reading_) {
    writer_.defer(header, payload);
  } else if (const Status status = writer_.write(header, payload, in_burst); !after_write(status)) {
    return status.error() == EFAULT ? Posted::kFault : Posted::kDown;
  }
  if (in_burst) burst_.hold();
  return Posted::kAccepted;
}

Posted TcpLink::send_ref(uint64_t label, Bytes payload, Token token) {
  if (state_ != State::kOpen || !writer_.idle()) return refuse();
  burst_.release();
  if (!after_write(writer_.write_bulk(label, payload)) && !is_borrowed_unreadable_) return Posted::kDown;
  if (!writer_.borrowing()) return Posted::kAccepted;
  borrowed_ = token;
  return Posted::kBorrowed;
}

// A link that has stopped writing needs no copy, and may have stopped because none can be made.
void TcpLink::recall() {
  if (state_ == State::kOpen || state_ == State::kClosing) writer_.recall();
}

Posted TcpLink::refuse() {
  if (state_ != State::kOpen) return Posted::kDown;
  owes_writable_ = true;
  return Posted::kBusy;
}

bool TcpLink::after_write(Status status) {
  loop_.warm_up();
  if (!watch_peer_.pending()) loop_.at(now() + watchdog_.period(), watch_peer_);
  if (status.ok()) status = watch_.want(writer_.idle() ? EPOLLIN : EPOLLIN | EPOLLOUT);
  if (status.ok()) return true;
  is_borrowed_unreadable_ = status.error() == EFAULT && writer_.borrowing();
  stop_writing();
  return false;
}

// The reader finds the end of the stream after the frames that have arrived, and ends the link.
void TcpLink::stop_writing() {
  state_ = State::kReadOnly;
  shutdown(watch_.fd(), SHUT_RDWR);
}

void TcpLink::on_ready(uint32_t events) {
  if ((events & ~uint32_t{EPOLLOUT}) != 0) {
    is_reading_ = true;
    const Status status = reader_.read(watch_.fd());
    is_reading_ = false;
    if (state_ == State::kEnded) return;
    if (status.ok()) {
      loop_.note_input(watch_);
      if (reader_.is_in_burst()) burst_.expect_more();
    } else if (status.error() != FI_EAGAIN) {
      const bool all_arrived =
          state_ == State::kClosing && writer_.acknowledged() >= writer_.end_of_last_frame();
      return end(all_arrived ? Status() : status);
    }
  }
  if (((events & EPOLLOUT) != 0 || writer_.has_deferred()) && state_ != State::kReadOnly) on_room();
}

void TcpLink::on_room() {
  if (!after_write(writer_.flush())) return;
  // Both are settled before either upcall, since the sink may send from them.
  const bool writable = writer_.idle() && std::exchange(owes_writable_, false);
  if (!writer_.borrowing()) return_token();
  if (writable && state_ == State::kOpen) sink_.on_writable();
}

void TcpLink::return_token() {
  if (const auto token = std::exchange(borrowed_, std::nullopt)) sink_.on_returned(*token);
}

void TcpLink::watch_peer() {
  if (state_ == State::kEnded) return;
  if (watchdog_.has_gone_silent(watch_.fd())) return end(Status(FI_ETIMEDOUT));
  if (writer_.acknowledged() != writer_.end()) loop_.at(now() + watchdog_.period(), watch_peer_);
}

// Input is still read: the peer's own last frame may be in it, and closing a socket with unread bytes drops
// what is not yet sent.
void TcpLink::close(Bytes last_frame) {
  if (state_ != State::kOpen) return;  // it is ending already
  state_ = State::kClosing;
  must_arrive_ = writer_.end_of_last_frame();
  burst_.release();
  after_write(writer_.write(last_frame, {}, false));
  loop_.soon(linger_);
}

void TcpLink::linger() {
  if (state_ != State::kClosing) return;
  const uint64_t acknowledged = writer_.acknowledged();
  if (acknowledged == writer_.end_of_last_frame()) return end({});
  if (!safe_since_ && acknowledged >= must_arrive_) safe_since_ = now();
  if (safe_since_ && now() - *safe_since_ > kLastFrameGrace) return end(Status(FI_ECANCELED));
  loop_.at(now() + 100us, linger_);
}

void TcpLink::abort() { end(Status(FI_ECONNABORTED)); }

void TcpLink::sever() {
  if (state_ != State::kOpen) return;
  end_status_ = Status(FI_ECONNABORTED);
  loop_.warm_up();
  stop_writing();
}

void TcpLink::end(Status status) {
  if (std::exchange(state_, State::kEnded) == State::kEnded) return;
  if (end_status_.ok() || status.error() == FI_ECRC) end_status_ = status;
  burst_.stop();
  reader_.stop_delivering();
  watch_.stop();
  loop_.soon(report_end_);
}

void TcpLink::report_end() {
  watch_.release();
  if (is_borrowed_unreadable_ && borrowed_) sink_.on_unreadable(*borrowed_);
  if (const auto label = reader_.unwritable()) sink_.on_unwritable(*label);
  return_token();
  sink_.on_closed(end_status_);
}

}  // namespace tether
