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

// Bulk is copied into registered buffers, which is why it serves where the program's are not registered.
StreamLimits limits_on(const Nic& nic) {
  return {.kind = LinkKind::kVerbs,
          .eager_max = 16 << 10,
          .shortest_piece = kLargestPiece - sizeof(uint64_t),
          .largest_bulk = kLargestPiece - sizeof(uint64_t),
          .commit_is_arrival = false,
          .largest_streamed = kLargestStreamedOnVerbs,
          .longest_piece = 4096,
          .rank = nic.rank()};
}

}  // namespace

VerbsLink::VerbsLink(std::unique_ptr<QueuePair> pair, StreamSink& sink)
    : Stream(limits_on(pair->nic()), &own_lane_), sink_(&sink), pair_(std::move(pair)) {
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
  kind_ = kind;
  head_ = head;
  if (kind == FrameKind::kLast) return last_frame_.data();
  if (writable_ != Writable::kWithRoom && writer_.takes_frames()) return writer_.next_piece();
  writable_ = Writable::kWithRoom;
  return nullptr;
}

Posted VerbsLink::commit(Iov payload, Loan /*loan*/) {
  if (kind_ == FrameKind::kLast) {
    close_after(Bytes(last_frame_).first(head_));
  } else {
    writer_.write(kind_ == FrameKind::kBulk ? PieceKind::kBulk : PieceKind::kFrame, head_, payload);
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
  if (!status.ok()) {
    arrivals_ = Arrivals::kDrop;
    end(status);
  } else if (state_ == State::kOpen && (writable_ == Writable::kWithRoom || writer_.backlog() > 0)) {
    on_room();  // the piece may have brought credit
  }
}

// A completion also stands for the unsignalled work before it, which has succeeded.
void VerbsLink::on_sent(const ibv_wc& completion) {
  const bool has_failed = completion.status != IBV_WC_SUCCESS;
  if (has_failed && state_ < State::kHalted) {
    log_info("a queue pair on %s has failed: %s", nic().name().c_str(), ibv_wc_status_str(completion.status));
    end(Status(completion.status == IBV_WC_RETRY_EXC_ERR ? FI_ETIMEDOUT : FI_EREMOTEIO));
  }
  while (auto work = pair_->retire(&completion)) {
    if (work->invalidated != 0 && !has_failed) writer_.windows().on_invalidated(work->invalidated);
    own_lane_.on_retired(*work, has_failed ? Status(FI_ECONNABORTED) : Status());
  }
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
  writer_.flush();
  // Either could use all the room there is, so the lane and the frames take turns at having it first.
  if (is_lanes_turn_ && writer_.has_room()) {
    is_lanes_turn_ = false;
    own_lane_.flush();
  }
  if (state_ == State::kOpen && writable_ == Writable::kWithRoom && writer_.takes_frames()) {
    writable_ = Writable::kNotOwed;
    is_lanes_turn_ = true;
    sink_->on_writable();
  }
  own_lane_.flush();
}

void VerbsLink::on_tick() {
  const bool has_received = reader_.on_tick();
  switch (state_) {
    case State::kOpen:
      writer_.on_tick();
      // Its wait for credit may be over.
      if (writable_ == Writable::kWithRoom || writer_.backlog() > 0) pair_->queues().await_room_now(*this);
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
  const bool is_admitted = reader_.admission() == PieceReader::Admission::kMutual;
  const bool is_awaited = quiet_ticks_ > (is_admitted ? 0 : 3) && sink_->is_awaited();
  if (pair_->is_idle() && !is_awaited && quiet_ticks_ < kIdleProbeTicks) return;
  probe();
  quiet_ticks_ = 0;
}

void VerbsLink::signal() {
  if (state_ == State::kOpen && pair_->ends_unsignalled() && pair_->has_room()) probe();
}

// Until the peer has admitted us, a probe is a SEND, and uses up one of its receives.
void VerbsLink::probe() {
  ibv_send_wr write{};
  write.opcode = IBV_WR_RDMA_WRITE;
  reader_.admission() == PieceReader::Admission::kMutual ? writer_.post(write, {.is_signalled = true})
                                                         : writer_.post_empty_piece();
  writer_.take_has_posted();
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
  if (has_posted && !status.ok()) nic().forget_port();  // no event tells of a new MTU
  pair_->halt();
  has_posted ? on_room() : nic().loop().soon(report_end_);
}

// A device may refuse to destroy a queue pair that has a window bound to it, as Soft-RoCE does.
void VerbsLink::destroy_pair() {
  writer_.windows().unbind_all();
  pair_->destroy();
}

void VerbsLink::report_end() {
  pair_->queues().poll_to_the_end();
  report_end_.cancel();
  enter(State::kEnded);
  arrivals_ = Arrivals::kDrop;
  destroy_pair();
  own_lane_.give_back_all();
  sink_->on_closed({end_status_});
}

}  // namespace tether
