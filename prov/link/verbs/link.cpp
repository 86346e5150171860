// The life of a link over one queue pair: connecting, probing a quiet peer, and draining at the end.
#include "link/verbs/link.hpp"

#include "base/log.hpp"
#include "base/params.hpp"

namespace tether {
namespace {

// In ticks of a quarter second.
constexpr uint32_t kIdleProbeTicks = 60;
constexpr uint32_t kListeningTicks = 20;
constexpr uint32_t kLastFrameTicks = 4;  // behind bulk that nobody reads
constexpr uint32_t kDrainTicks = 4;
// For a receive that was under way, which the marker does not cover. Not every device has the event for it.
constexpr Duration kReceiveFlush = std::chrono::milliseconds(1);

LinkLimits limits_on(const Nic& nic) {
  return {.kind = LinkKind::kVerbs,
          .eager_max = 16 << 10,  // four pieces cost less than registering both buffers
          .largest_bulk = kLargestPiece - sizeof(uint64_t),
          .read_align = 64,
          .largest_read = align_down(std::min<size_t>(nic.largest_message(), 1 << 30), kLargestReadAlign),
          .accepted_is_received = false,
          .rank = nic.rank()};
}

}  // namespace

VerbsLink::VerbsLink(std::unique_ptr<QueuePair> pair, LinkSink& sink)
    : Link(limits_on(pair->nic())), sink_(&sink), pair_(std::move(pair)) {
  pair_->queues().join(pair_->number(), *this);
}

VerbsLink::~VerbsLink() {
  if (state_ < State::kDraining) pair_->halt();
  destroy_pair();
  pair_->queues().leave(pair_->number());
  nic().quota().exposures += static_cast<uint32_t>(exposures_.in_use());
  drop_ring();
}

Status VerbsLink::connect(const QueuePairAddress& peer, Turn turn) {
  if (state_ != State::kUnconnected) return Status(FI_ENOTCONN);
  const Status status = pair_->connect(peer);
  if (status.ok()) state_ = turn == Turn::kFirst ? State::kOpen : State::kListening;
  return status;
}

void VerbsLink::verify_path() {
  is_verifying_ = true;
  queue(PieceKind::kNothing, {});
}

Status VerbsLink::hand_to(LinkSink& sink) {
  const Status status = state_ <= State::kOpen ? pair_->allow_remote_access() : Status(FI_ECONNRESET);
  if (!status.ok()) return status;
  sink_ = &sink;
  is_admitted_ = true;
  log_info("a queue pair on %s becomes a link", nic().name().c_str());
  return {};
}

// A completion also stands for the unsignalled work before it, which has succeeded.
void VerbsLink::on_sent(const ibv_wc& completion) {
  const bool has_failed = completion.status != IBV_WC_SUCCESS;
  if (has_failed && state_ < State::kDraining) {
    log_info("a queue pair on %s has failed: %s", nic().name().c_str(), ibv_wc_status_str(completion.status));
    end(Status(completion.status == IBV_WC_RETRY_EXC_ERR ? FI_ETIMEDOUT : FI_EREMOTEIO));
  }
  while (auto work = pair_->retire(&completion)) {
    if (work->read) finish_read(*work, has_failed ? Status(FI_ECONNABORTED) : Status());
  }
  if (state_ == State::kClosing && outgoing_.empty() && pair_->is_idle()) end({});
  if (state_ == State::kDraining && has_marker_ && pair_->is_idle() && !report_end_.pending())
    nic().loop().at(now() + kReceiveFlush, report_end_);
  if (state_ == State::kOpen && std::exchange(is_verifying_, false)) sink_->on_writable();
}

void VerbsLink::on_room() {
  if (state_ == State::kDraining && !has_marker_) {
    has_marker_ = pair_->post_drain_marker();
    if (!has_marker_) pair_->queues().await_room(*this);
  }
  if (pump() && state_ == State::kOpen && owes_writable_ && has_room()) {
    owes_writable_ = false;
    sink_->on_writable();
  }
}

void VerbsLink::on_tick() {
  const uint32_t pieces = std::exchange(pieces_received_, 0);
  switch (state_) {
    case State::kOpen:
      probe_if_due(std::exchange(has_sent_, false), pieces > 0);
      return review_ring(pieces);
    case State::kListening:
      if (++waiting_ticks_ > kListeningTicks) end(Status(FI_ETIMEDOUT));
      return;
    case State::kClosing: {
      const bool is_safe =
          pair_->works_that_must_arrive() == 0 && std::ranges::none_of(outgoing_, [](const Outgoing& o) {
            return o.kind == PieceKind::kFrame && !o.is_last;
          });
      if (is_safe && ++waiting_ticks_ > kLastFrameTicks) end(Status(FI_ECANCELED));
      return;
    }
    case State::kDraining:
      if (++waiting_ticks_ > kDrainTicks) nic().loop().soon(report_end_);
      return;
    default:
      return;
  }
}

// Only a request that goes unanswered shows that the peer is gone. A probe also brings back what unsignalled
// requests hold.
void VerbsLink::probe_if_due(bool has_sent, bool has_received) {
  quiet_ticks_ = has_sent || has_received ? 0 : quiet_ticks_ + 1;
  if (has_sent || pair_->awaits_completion() || !pair_->has_room()) return;
  // Until the peer has admitted us, a probe is a SEND, and uses up one of its receives.
  const bool is_awaited = quiet_ticks_ > (has_admitted_us_ ? 0 : 3) && sink_->is_awaited();
  if (pair_->is_idle() && !is_awaited && quiet_ticks_ < kIdleProbeTicks) return;
  if (has_admitted_us_) {
    ibv_send_wr request{};
    request.opcode = IBV_WR_RDMA_WRITE;
    post(request, {.is_signalled = true});
  } else {
    post_piece(PieceKind::kNothing, {}, {}, false, true);
  }
  has_sent_ = false;
  quiet_ticks_ = 0;
}

void VerbsLink::close(Bytes last_frame) {
  if (state_ > State::kOpen) return;  // it is ending already
  if (state_ == State::kUnconnected || (state_ == State::kListening && last_frame.empty())) return abort();
  outgoing_.push_back({last_frame.empty() ? PieceKind::kNothing : PieceKind::kFrame,
                       {last_frame.begin(), last_frame.end()},
                       0,
                       true});
  if (state_ == State::kListening) return;
  state_ = State::kClosing;
  waiting_ticks_ = 0;
  pump();
}

void VerbsLink::abort() {
  is_delivering_ = false;
  end(Status(FI_ECONNABORTED));
}

// Frames that have arrived are ahead of the marker in the completion queue, and are still delivered.
void VerbsLink::end(Status status) {
  if (state_ >= State::kDraining) return;
  const bool has_posted = std::exchange(state_, State::kDraining) != State::kUnconnected;
  end_status_ = status;
  waiting_ticks_ = 0;
  pair_->halt();
  has_posted ? on_room() : nic().loop().soon(report_end_);
}

// A device may refuse to destroy a queue pair that has a window bound to it, as Soft-RoCE does.
void VerbsLink::destroy_pair() {
  exposures_.for_each([](Window& window) { window.unbind(); });
  if (ring_) ring_->window().unbind();
  pair_->destroy();
}

void VerbsLink::report_end() {
  pair_->queues().poll_to_the_end();
  report_end_.cancel();
  state_ = State::kEnded;
  is_delivering_ = false;
  destroy_pair();
  while (auto work = pair_->retire(nullptr)) {
    if (work->read) finish_read(*work, Status(FI_ECONNABORTED));
  }
  for (const QueuedRead& read : std::exchange(reads_, {}))
    sink_->on_read(read.token, Status(FI_ECONNABORTED));
  report_unread();
  sink_->on_closed(end_status_);
}

}  // namespace tether
