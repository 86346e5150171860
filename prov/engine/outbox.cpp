// The ordered stream of messages to one peer: eager frames and rendezvous starts, and their acks.
#include "engine/outbox.hpp"

namespace tether {
namespace {

// With injects of 4 KiB, that is 4 MiB for a peer that is slow to connect or to read.
constexpr size_t kMostQueued = 1024;

}  // namespace

Status Outbox::enqueue(const SendArguments& arguments) {
  Session& session = channel_.session();
  if (session.has_ended()) return refuse_for_ended_peer(arguments);
  if (queued_count_ >= kMostQueued) return Status(FI_EAGAIN);
  session.connect();
  queued_.push_back(channel_.resources().sends.acquire(arguments));
  direct_below_ = 0;
  if (++queued_count_ == 1 && session.link() != nullptr) flush();
  return {};
}

Status Outbox::refuse_for_ended_peer(const SendArguments& arguments) {
  const Status death = channel_.session().cause();
  // An error entry without a context crashes some callers, and this one can be told directly.
  if (arguments.inject && !arguments.report.on_success) return death;
  if (!death.ok() || arguments.report.on_success) {
    channel_.resources().transmit.write(arguments.report, death.ok() ? Status(FI_ESHUTDOWN) : death);
  }
  return {};
}

void Outbox::on_connected() {
  const LinkLimits& limits = channel_.link().limits();
  eager_max_ = channel_.resources().params.eager_max.value_or(limits.eager_max);
  level_on_acceptance_ = limits.accepted_is_received ? CompletionLevel::kTransmit : CompletionLevel::kInject;
}

bool Outbox::flush() {
  while (!queued_.empty()) {
    if (!transmit(queued_.front())) return false;
    --queued_count_;
  }
  direct_below_ = eager_max_ + 1;
  return true;
}

bool Outbox::transmit(Send& send) {
  if (send.length > eager_max_ || send.level == CompletionLevel::kMatch) {
    if (offers_.offer(send) != Posted::kAccepted) return false;
    ++sent_;
    channel_.statistics().bytes += send.length;
    return true;
  }
  const bool needs_ack = send.level > level_on_acceptance_;
  if (needs_ack) send.header.flags |= MessageHeader::kWantsAck;
  if (send_eager(send.header, view_of(send.iov), send.length) != Posted::kAccepted) return false;
  if (needs_ack) {
    send.sequence = sent_;
    awaiting_ack_.splice(awaiting_ack_.end(), queued_, queued_.begin());
  } else {
    finish(send, {});
  }
  return true;
}

bool Outbox::on_ack(uint64_t accepted) {
  if (accepted > sent_) return false;
  while (!awaiting_ack_.empty() && awaiting_ack_.front().sequence <= accepted)
    finish(awaiting_ack_.front(), {});
  return true;
}

void Outbox::finish(Send& send, Status status) {
  channel_.resources().transmit.write(send.report, status);
  channel_.resources().sends.release(send);
}

void Outbox::unqueue(Send& send, Status status) {
  finish(send, status);
  --queued_count_;
}

bool Outbox::cancel(const void* context) {
  const auto send = std::ranges::find_if(queued_, [&](const Send& s) { return s.report.context == context; });
  if (send == queued_.end()) return false;
  unqueue(*send, Status(FI_ECANCELED));
  restart();
  return true;
}

void Outbox::drop_unreported() {
  // A later send that stays would overtake a dropped one, but nobody was promised the dropped one.
  const size_t eager_max = channel_.session().link() != nullptr
                               ? eager_max_
                               : channel_.resources().params.eager_max.value_or(kLargestEager);
  for (auto next = queued_.begin(); next != queued_.end();) {
    Send& send = *next++;
    if (send.report.on_success || send.length > eager_max) unqueue(send, Status(FI_ECANCELED));
  }
}

void Outbox::fail_all(Status status, bool loud) {
  const auto outcome = [&](const Send& send) { return loud || send.report.on_success ? status : Status(); };
  direct_below_ = 0;
  while (!awaiting_ack_.empty()) finish(awaiting_ack_.front(), outcome(awaiting_ack_.front()));
  while (!queued_.empty()) unqueue(queued_.front(), outcome(queued_.front()));
}

void Outbox::adopt(Outbox& other) {
  queued_.splice(queued_.end(), other.queued_);
  queued_count_ += std::exchange(other.queued_count_, 0);
  direct_below_ = 0;
  restart();
}

void Outbox::restart() {
  if (channel_.session().link() != nullptr) flush();
}

}  // namespace tether
