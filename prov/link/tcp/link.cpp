// A link over one TCP connection.
#include "link/tcp/link.hpp"

#include <sys/socket.h>

namespace tether {

using namespace std::chrono_literals;

constexpr StreamLimits kTcpLimits{
    .kind = LinkKind::kTcp,
    .eager_max = 64 << 10,
    .shortest_piece = kLargestTcpBulk,
    .largest_bulk = kLargestTcpBulk,
    .commit_is_arrival = false,
    .largest_streamed = 96 << 10};  // beyond it, two more copies cost more than a FIN

// The kernel's buffer is the real one; this only saves calls while that is full.
constexpr size_t kLargestBacklog = 64 << 10;
// How long the last frame may wait behind bulk that nobody reads. It outlasts a delayed ACK.
constexpr Duration kLastFrameGrace = 1s;

Result<std::unique_ptr<Stream>> TcpLink::open(EventLoop& loop, SpareBuffer& spare, Fd socket,
                                              const Watchdog& watchdog, StreamSink& sink) {
  Watchdog::guard_link(socket.get());
  auto link = std::make_unique<TcpLink>(loop, spare, std::move(socket), watchdog, sink);
  if (const Status status = link->watch_.want(EPOLLIN); !status.ok()) return status;
  return {std::move(link)};
}

TcpLink::TcpLink(EventLoop& loop, SpareBuffer& spare, Fd socket, const Watchdog& watchdog, StreamSink& sink)
    : Stream(kTcpLimits),
      loop_(loop),
      sink_(sink),
      watch_(loop, std::move(socket), Callback<uint32_t>::to<&TcpLink::on_ready>(this)),
      reader_(sink, spare),
      writer_(watch_.fd()),
      burst_(loop, watch_.fd()),
      watchdog_(watchdog) {
  burst_.release();
}

void TcpLink::begin_checking() {
  limits_.is_checked = true;
  writer_.begin_checking();
}

// Once anything is refused, so is everything, or small frames could keep a bulk frame out for ever.
std::byte* TcpLink::reserve(FrameKind kind, size_t head, size_t /*payload*/) {
  if (state_ != State::kOpen) return nullptr;
  const bool has_room =
      kind == FrameKind::kBulk ? writer_.idle() : !owes_writable_ && writer_.backlog() < kLargestBacklog;
  if (has_room || kind == FrameKind::kLast) return head_.reserve(kind, head);
  owes_writable_ = true;
  return nullptr;
}

Posted TcpLink::commit(Iov payload, Loan loan) {
  if (head_.kind() == FrameKind::kBulk) return send_bulk(bytes_in(payload.front()), loan);
  return head_.kind() == FrameKind::kLast ? send_last_frame() : send_frame(payload);
}

Posted TcpLink::send_frame(Iov payload) {
  using enum TcpWriter::Pace;
  const bool leads = head_.kind() == FrameKind::kLeading;
  const bool in_burst = !leads && burst_.takes_frame(head_.bytes().size() + total_length(payload));
  const TcpWriter::Pace pace = leads ? kWithNext : !in_burst ? kAlone : is_reading_ ? kDeferred : kInBurst;
  const Status status = writer_.write(head_.bytes(), payload, pace);
  if (pace != kDeferred && !after_write(status))
    return status.error() == EFAULT ? Posted::kFault : Posted::kRefused;
  if (in_burst) burst_.hold();
  writer_.has_lead() ? loop_.soon(send_deferred_) : send_deferred_.cancel();
  return Posted::kAccepted;
}

Posted TcpLink::send_bulk(Bytes payload, Loan loan) {
  Bytes head = head_.bytes();
  burst_.release();
  loan_ = loan;
  if (!after_write(writer_.write_bulk(*take<uint64_t>(head), payload))) return Posted::kRefused;
  return writer_.borrowing() ? Posted::kBorrowed : Posted::kAccepted;
}

// Input is still read: the peer's own last frame may be in it, and closing a socket with unread bytes drops
// what is not yet sent.
Posted TcpLink::send_last_frame() {
  state_ = State::kClosing;
  must_arrive_ = writer_.end_of_last_frame();
  burst_.release();
  after_write(writer_.write(head_.bytes(), {}, TcpWriter::Pace::kAlone));
  loop_.soon(linger_);
  return Posted::kAccepted;
}

// A link that has stopped writing needs no copy, and may have stopped because none can be made.
void TcpLink::recall(Loan loan) {
  if (loan != loan_ || !writer_.borrowing() || (state_ != State::kOpen && state_ != State::kClosing)) return;
  if (!writer_.recall().ok()) stop_writing();
}

bool TcpLink::after_write(Status status) {
  loop_.warm_up();
  if (!watch_peer_.pending()) loop_.at(now() + watchdog_.period(), watch_peer_);
  if (status.ok()) status = watch_.want(writer_.idle() ? EPOLLIN : EPOLLIN | EPOLLOUT);
  if (status.ok()) return true;
  if (status.error() == EFAULT && writer_.borrowing()) end_.unreadable = loan_;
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

// No frame has followed a leading one after all.
void TcpLink::send_deferred() {
  if (writer_.has_lead() && (state_ == State::kOpen || state_ == State::kClosing)) on_room();
}

void TcpLink::on_room() {
  if (after_write(writer_.flush()) && writer_.idle() && std::exchange(owes_writable_, false) &&
      state_ == State::kOpen)
    sink_.on_writable();
}

void TcpLink::watch_peer() {
  if (state_ == State::kEnded) return;
  if (watchdog_.has_gone_silent(watch_.fd())) return end(Status(FI_ETIMEDOUT));
  if (writer_.acknowledged() != writer_.end()) loop_.at(now() + watchdog_.period(), watch_peer_);
}

void TcpLink::linger() {
  if (state_ != State::kClosing) return;
  const uint64_t acknowledged = writer_.acknowledged();
  if (acknowledged == writer_.end_of_last_frame()) return end({});
  if (!safe_since_ && acknowledged >= must_arrive_) safe_since_ = now();
  if (safe_since_ && now() - *safe_since_ > kLastFrameGrace) return end(Status(FI_ECANCELED));
  loop_.at(now() + 100us, linger_);
}

void TcpLink::close(Arrivals arrivals) {
  if (arrivals == Arrivals::kDrop) return end(Status(FI_ECONNABORTED));
  if (state_ != State::kOpen) return;
  end_.status = Status(FI_ECONNABORTED);
  loop_.warm_up();
  stop_writing();
}

void TcpLink::end(Status status) {
  if (std::exchange(state_, State::kEnded) == State::kEnded) return;
  if (end_.status.ok() || status.error() == FI_ECRC) end_.status = status;
  burst_.stop();
  reader_.stop_delivering();
  watch_.stop();
  loop_.soon(report_end_);
}

void TcpLink::report_end() {
  watch_.release();
  sink_.on_closed({end_.status, end_.unreadable, reader_.unwritable()});
}

}  // namespace tether
