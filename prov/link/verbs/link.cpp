// The life of a link over one queue pair: connecting, probing a quiet peer, and draining at the end.
#include "link/verbs/link.hpp"

#include "base/log.hpp"

namespace tether {
namespace {

// In ticks of a quarter second.
constexpr uint32_t kIdleProbeTicks = 60;
constexpr uint32_t kListeningTicks = 20;
constexpr uint32_t kLastFrameTicks = 4;  // behind bulk that nobody reads
constexpr uint32_t kDrainTicks = 4;
// For a receive that was under way, which the marker does not cover. Not every device has the event for it.
constexpr Duration kReceiveFlush = std::chrono::milliseconds(1);

// Bulk is copied into registered buffers, which is why it serves where the program's cannot be registered.
StreamLimits limits_on(const Nic& nic) {
  return {.kind = LinkKind::kVerbs,
          .eager_max = 16 << 10,  // four pieces cost less than registering both buffers
          .shortest_piece = kLargestPiece - sizeof(uint64_t),
          .largest_bulk = kLargestPiece - sizeof(uint64_t),
          .commit_is_arrival = false,
          .rank = nic.rank()};
}

}  // namespace

VerbsLink::VerbsLink(std::unique_ptr<QueuePair> pair, StreamSink& sink)
    : Stream(limits_on(pair->nic()), &reads_), sink_(&sink), pair_(std::move(pair)) {
  pair_->queues().join(pair_->number(), *this);
}

VerbsLink::~VerbsLink() {
  if (state_ < State::kHalted) pair_->halt();
  destroy_pair();
  pair_->queues().leave(pair_->number());
}

void VerbsLink::enter(State state) {
  using Writer = PieceWriter::State;
  state_ = state;
  ticks_in_state_ = 0;
  writer_.set_state(state < State::kOpen       ? Writer::kWaiting
                    : state == State::kOpen    ? Writer::kOpen
                    : state == State::kClosing ? Writer::kFlushing
                                               : Writer::kStopped);
}

Status VerbsLink::connect(const QueuePairAddress& peer, Turn turn) {
  if (state_ != State::kUnconnected) return Status(FI_ENOTCONN);
  const Status status = pair_->connect(peer);
  if (status.ok()) enter(turn == Turn::kFirst ? State::kOpen : State::kListening);
  return status;
}

void VerbsLink::verify_path() {
  writable_ = Writable::kOnceAcknowledged;
  writer_.queue(PieceKind::kNothing, {}, true);
}

Status VerbsLink::hand_to(StreamSink& sink) {
  const Status status = state_ <= State::kOpen ? pair_->allow_remote_access() : Status(FI_ECONNRESET);
  if (!status.ok()) return status;
  sink_ = &sink;
  reader_.admit_peer();
  log_info("a queue pair on %s becomes a link", nic().name().c_str());
  return {};
}

// Once anything is refused, so is everything, until the sink has had its turn.
std::byte* VerbsLink::reserve(FrameKind kind, size_t head, size_t /*payload*/) {
  if (state_ > State::kOpen) return nullptr;
  if (kind == FrameKind::kLast ||
      (writable_ != Writable::kWithRoom && writer_.backlog() == 0 && writer_.has_room()))
    return head_.reserve(kind, head);
  writable_ = Writable::kWithRoom;
  return nullptr;
}

Posted VerbsLink::commit(Iov payload, Loan /*loan*/) {
  if (head_.kind() == FrameKind::kLast) {
    close_after(head_.bytes());
  } else {
    writer_.write(head_.kind() == FrameKind::kBulk ? PieceKind::kBulk : PieceKind::kFrame, head_.bytes(),
                  payload);
  }
  return Posted::kAccepted;
}

void VerbsLink::on_received(const ibv_wc& completion, Bytes buffer) {
  if (completion.status != IBV_WC_SUCCESS) return end(Status(FI_EREMOTEIO));
  if (arrivals_ == Arrivals::kDrop) return;
  if (state_ == State::kListening) {
    enter(writer_.backlog() == 0 ? State::kOpen : State::kClosing);
    kept_until_heard_.reset();
    on_room();
  }
  // After a piece that was not handled, no later one may be.
  Status status(FI_ENOMEM);
  try {
    status = reader_.take_piece(completion, buffer, *sink_) ? Status() : Status(EPROTO);
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(status, "take a frame");
  }
  if (status.ok()) return;
  arrivals_ = Arrivals::kDrop;
  end(status);
}

// A completion also stands for the unsignalled work before it, which has succeeded.
void VerbsLink::on_sent(const ibv_wc& completion) {
  const bool has_failed = completion.status != IBV_WC_SUCCESS;
  if (has_failed && state_ < State::kHalted) {
    log_info("a queue pair on %s has failed: %s", nic().name().c_str(), ibv_wc_status_str(completion.status));
    end(Status(completion.status == IBV_WC_RETRY_EXC_ERR ? FI_ETIMEDOUT : FI_EREMOTEIO));
  }
  while (auto work = pair_->retire(&completion))
    reads_.on_retired(*work, has_failed ? Status(FI_ECONNABORTED) : Status());
  if (state_ == State::kClosing && writer_.backlog() == 0 && pair_->is_idle()) end({});
  if (state_ == State::kDraining && pair_->is_idle() && !report_end_.pending())
    nic().loop().at(now() + kReceiveFlush, report_end_);
  if (state_ == State::kOpen && writable_ == Writable::kOnceAcknowledged) {
    writable_ = Writable::kNotOwed;
    sink_->on_writable();
  }
}

void VerbsLink::on_room() {
  if (state_ == State::kHalted)
    pair_->post_drain_marker() ? enter(State::kDraining) : pair_->queues().await_room(*this);
  if (reads_.flush() && state_ == State::kOpen && writable_ == Writable::kWithRoom && writer_.has_room()) {
    writable_ = Writable::kNotOwed;
    sink_->on_writable();
  }
}

void VerbsLink::on_tick() {
  const bool has_received = reader_.on_tick();
  switch (state_) {
    case State::kOpen:
      return probe_if_due(has_received);
    case State::kListening:
      if (++ticks_in_state_ > kListeningTicks) end(Status(FI_ETIMEDOUT));
      return;
    case State::kClosing:
      if (!writer_.holds_frames() && ++ticks_in_state_ > kLastFrameTicks) end(Status(FI_ECANCELED));
      return;
    case State::kHalted:
    case State::kDraining:
      if (++ticks_in_state_ > kDrainTicks) nic().loop().soon(report_end_);
      return;
    default:
      return;
  }
}

// Only a request that goes unanswered shows that the peer is gone. A probe also brings back what unsignalled
// requests hold.
void VerbsLink::probe_if_due(bool has_received) {
  const bool has_sent = writer_.take_has_posted();
  quiet_ticks_ = has_sent || has_received ? 0 : quiet_ticks_ + 1;
  if (has_sent || pair_->awaits_completion() || !pair_->has_room()) return;
  // Until the peer has admitted us, a probe is a SEND, and uses up one of its receives.
  const bool may_write = reader_.admission() == PieceReader::Admission::kMutual;
  const bool is_awaited = quiet_ticks_ > (may_write ? 0 : 3) && sink_->is_awaited();
  if (pair_->is_idle() && !is_awaited && quiet_ticks_ < kIdleProbeTicks) return;
  ibv_send_wr write{};
  write.opcode = IBV_WR_RDMA_WRITE;
  may_write ? writer_.post(write, {.is_signalled = true}) : writer_.post_empty_piece();
  writer_.take_has_posted();
  quiet_ticks_ = 0;
}

void VerbsLink::close_after(Bytes last_frame) {
  if (state_ > State::kOpen) return;  // it is ending already
  if (state_ == State::kUnconnected || (state_ == State::kListening && last_frame.empty()))
    return close(Arrivals::kDrop);
  writer_.queue_last(last_frame);
  if (state_ == State::kListening) return;
  enter(State::kClosing);
  writer_.flush();
}

void VerbsLink::close(Arrivals arrivals) {
  if (arrivals == Arrivals::kDrop) arrivals_ = arrivals;
  end(Status(FI_ECONNABORTED));
}

// Frames that have arrived are ahead of the marker in the completion queue, and are still delivered.
void VerbsLink::end(Status status) {
  if (state_ >= State::kHalted) return;
  const bool has_posted = state_ != State::kUnconnected;
  enter(State::kHalted);
  end_status_ = status;
  pair_->halt();
  has_posted ? on_room() : nic().loop().soon(report_end_);
}

// A device may refuse to destroy a queue pair that has a window bound to it, as Soft-RoCE does.
void VerbsLink::destroy_pair() {
  reads_.unbind_windows();
  reader_.unbind_ring();
  pair_->destroy();
}

void VerbsLink::report_end() {
  pair_->queues().poll_to_the_end();
  report_end_.cancel();
  enter(State::kEnded);
  arrivals_ = Arrivals::kDrop;
  destroy_pair();
  reads_.give_back_reads();
  sink_->on_closed({end_status_});
}

}  // namespace tether
