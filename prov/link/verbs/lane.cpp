// The lane of a verbs link: windows onto our memory, and RDMA READs of the peer's.
#include "link/verbs/lane.hpp"

#include "base/params.hpp"

namespace tether {

constexpr const char* kThroughBuffers = "long messages are copied through buffers";

VerbsLane::VerbsLane(QueuePair& pair, PieceWriter& writer)
    : Lane({.alignment = 64,
            .largest_read =
                align_down(std::min<size_t>(pair.nic().largest_message(), 1 << 30), kLargestReadAlign)}),
      pair_(pair),
      writer_(writer) {}

RemoteKey VerbsLane::expose(Bytes memory, MemoryRegion* region) {
  Nic& nic = pair_.nic();
  if (memory.empty() || nic.quota().exposures == 0 || writer_.is_ending()) return {};
  Window& window = exposures_.acquire();
  if (const Status status = window.open(nic.registrar(), memory, region, IBV_ACCESS_REMOTE_READ);
      !status.ok()) {
    nic.registrar().warn_of_limit(status, kThroughBuffers);
    exposures_.release(window);
    return {};
  }
  --nic.quota().exposures;
  writer_.bind(window);
  return {{window.key(), Pool<Window>::handle_of(window)}};
}

// A read that comes later fails the peer's queue pair, and its session resumes on another.
void VerbsLane::revoke(const RemoteKey& key) {
  Window* const window = exposures_.find(key.words[1]);
  if (window == nullptr) return;
  exposures_.release(*window);
  ++pair_.nic().quota().exposures;
}

void VerbsLane::get(const RemoteRead& read, MemoryRegion* region) {
  if (writer_.is_ending()) return refuse(read, Status(FI_ECONNABORTED));
  Registrar& registrar = pair_.nic().registrar();
  auto registration =
      read.target.size() > kLargestPiece ? registrar.pin_for_transfer(read.target, region) : Registration();
  if (!registration.ok()) {
    registrar.warn_of_limit(registration.status(), kThroughBuffers);
    return refuse(read, Status(FI_EOPNOTSUPP));
  }
  reads_.push_back({read, *registration});
  flush();
}

void VerbsLane::stop_reading() {
  Lane::stop_reading();
  for (; !reads_.empty(); reads_.pop_front()) refuse(reads_.front().read, Status(FI_EOPNOTSUPP));
}

bool VerbsLane::flush() {
  if (!writer_.flush()) return false;
  for (; !reads_.empty(); reads_.pop_front()) {
    if (!writer_.has_room()) return false;
    post(std::move(reads_.front()));
  }
  return true;
}

void VerbsLane::post(QueuedRead queued) {
  const RemoteRead& read = queued.read;
  const Queues& queues = pair_.queues();
  const auto buffer = queued.registration ? std::nullopt : std::optional(queues.next_buffer());
  ibv_sge entry = buffer ? queues.send_buffers().entry(*buffer, read.target.size())
                         : ibv_sge{address_of(read.target.data()), static_cast<uint32_t>(read.target.size()),
                                   queued.registration->lkey};
  ibv_send_wr request{};
  request.sg_list = &entry;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_READ;
  request.wr.rdma = {read.address, static_cast<uint32_t>(read.key.words[0])};
  writer_.post(request, {.buffer = buffer,
                         .read = {{read.on_done, read.target, std::move(queued.registration)}},
                         .is_signalled = true});
}

// Its buffer is free already, but nothing has been posted since.
void VerbsLane::on_retired(QueuePair::Work& work, Status status) {
  if (!work.read) return;
  const MutableBytes target = work.read->target;
  if (status.ok() && !can_read()) status = Status(FI_ECANCELED);
  if (status.ok() && work.buffer)
    copy_bytes(target.data(), {pair_.queues().send_buffers().at(*work.buffer), target.size()});
  work.read->registration.reset();
  work.read->on_done(status);
}

void VerbsLane::give_back_reads() {
  while (auto work = pair_.retire(nullptr)) on_retired(*work, Status(FI_ECONNABORTED));
  for (const QueuedRead& queued : std::exchange(reads_, {})) queued.read.on_done(Status(FI_ECONNABORTED));
  report_refusals();
}

void VerbsLane::refuse(const RemoteRead& read, Status status) {
  refusals_.emplace_back(read.on_done, status);
  pair_.nic().loop().soon(report_refusals_);
}

void VerbsLane::report_refusals() {
  while (!refusals_.empty()) {
    const auto [on_done, status] = refusals_.front();
    refusals_.pop_front();
    on_done(status);
  }
}

}  // namespace tether
