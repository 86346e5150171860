// The part of a verbs link that serves rendezvous: windows onto our memory, and reads of the peer's.
#include "link/verbs/link.hpp"

namespace tether {
namespace {

constexpr const char* kThroughBuffers = "long messages are copied through buffers";

}  // namespace

RemoteKey VerbsLink::expose(Bytes memory, MemoryRegion* known) {
  uint32_t& quota = nic().quota().exposures;
  if (memory.empty() || quota == 0 || state_ > State::kOpen) return {};
  Window& window = exposures_.acquire();
  if (const Status status = window.open(nic().registrar(), memory, known, IBV_ACCESS_REMOTE_READ);
      !status.ok()) {
    nic().registrar().warn_of_limit(status, kThroughBuffers);
    exposures_.release(window);
    return {};
  }
  --quota;
  if (window.needs_binding()) unbound_.push_back(window);
  return {{window.key(), Pool<Window>::handle_of(window)}};
}

// A read that comes later fails the peer's queue pair, and its session resumes on another.
void VerbsLink::revoke(const RemoteKey& key) {
  Window* const window = exposures_.find(key.words[1]);
  if (window == nullptr) return;
  exposures_.release(*window);
  ++nic().quota().exposures;
}

Posted VerbsLink::read(const RemoteRead& read, Token token) {
  if (state_ > State::kOpen) return Posted::kDown;
  auto registration = read.target.size() > kLargestPiece
                          ? nic().registrar().pin_for_transfer(read.target, read.known)
                          : Registration();
  if (registration.ok()) {
    reads_.push_back({read, token, *registration});
    pump();
  } else {
    nic().registrar().warn_of_limit(registration.status(), kThroughBuffers);
    unread_.push_back(token);
    nic().loop().soon(report_unread_);
  }
  return Posted::kBorrowed;
}

void VerbsLink::stop_reading() {
  lose_reads();
  for (; !reads_.empty(); reads_.pop_front()) unread_.push_back(reads_.front().token);
  if (!unread_.empty()) nic().loop().soon(report_unread_);
}

void VerbsLink::post_read(QueuedRead queued) {
  const RemoteRead& read = queued.read;
  const Queues& queues = pair_->queues();
  const auto buffer = queued.registration ? std::nullopt : std::optional(queues.next_buffer());
  ibv_sge entry = buffer ? queues.send_buffers().entry(*buffer, read.target.size())
                         : ibv_sge{address_of(read.target.data()), static_cast<uint32_t>(read.target.size()),
                                   queued.registration->lkey};
  ibv_send_wr request{};
  request.sg_list = &entry;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_READ;
  request.wr.rdma = {read.address, static_cast<uint32_t>(read.key.words[0])};
  post(request, {.buffer = buffer,
                 .read = {{queued.token, read.target, std::move(queued.registration)}},
                 .is_signalled = true});
}

// Its buffer is free already, but nothing has been posted since.
void VerbsLink::finish_read(QueuePair::Work& work, Status status) {
  const MutableBytes target = work.read->target;
  if (status.ok() && limits().read_align == 0) status = Status(FI_ECANCELED);
  if (status.ok() && work.buffer)
    copy_bytes(target.data(), {pair_->queues().send_buffers().at(*work.buffer), target.size()});
  work.read->registration.reset();
  sink_->on_read(work.read->token, status);
}

void VerbsLink::report_unread() {
  for (const Token token : std::exchange(unread_, {})) sink_->on_read(token, Status(FI_EOPNOTSUPP));
}

}  // namespace tether
