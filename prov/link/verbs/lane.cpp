// The lane of a verbs link: windows onto our memory, and RDMA READs and WRITEs of the peer's.
#include "link/verbs/lane.hpp"

#include <rdma/fabric.h>

namespace tether {

VerbsLane::VerbsLane(QueuePair& pair, PieceWriter& writer)
    : Lane({.alignment = 64,
            .largest_read =
                align_down(std::min<size_t>(pair.nic().largest_message(), 1 << 30), kLargestReadAlign),
            .shortest_message = kLargestStreamedOnVerbs + 1}),
      pair_(pair),
      writer_(writer) {}

// Memory that we may only read cannot have a window.
RemoteKey VerbsLane::expose(Bytes memory, MemoryRegion* region) {
  Windows& windows = writer_.windows();
  Registrar& registrar = pair_.nic().registrar();
  if (memory.empty() || windows.is_full() || writer_.is_ending()) return {};
  std::optional<Windows::Opened> opened;
  if (windows.can_hold(memory))
    opened = windows.open_window(memory, registrar.pin_for_transfer(memory, region), IBV_ACCESS_REMOTE_READ);
  if (!opened && registrar.repays_in_one_transfer(memory))
    opened = windows.open_by_registering(memory, IBV_ACCESS_REMOTE_READ);
  return opened ? RemoteKey{{opened->key, opened->handle}} : RemoteKey{};
}

std::optional<Segment> VerbsLane::grant(MemoryRegion& region, uint64_t access) {
  return pair_.nic().registrar().open_to_peers(
      region, ((access & FI_REMOTE_READ) != 0 ? IBV_ACCESS_REMOTE_READ : 0) |
                  ((access & FI_REMOTE_WRITE) != 0 ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0));
}

void VerbsLane::get(const RemoteRead& read, MemoryRegion* region) {
  add({IBV_WR_RDMA_READ, read.target, read.address, read.key, read.on_done}, region, read.buffer);
}

void VerbsLane::put(const RemoteWrite& write, MemoryRegion* region) {
  add({IBV_WR_RDMA_WRITE, bytes_in(iovec_of(write.source)), write.address, write.key, write.on_done}, region);
}

// On a link that is ending, it waits to be given back.
void VerbsLane::add(Access access, MemoryRegion* region, Bytes buffer) {
  if (access.memory.size() > kLargestPiece && !writer_.is_ending())
    access.registration = pair_.nic().registrar().pin_for_transfer(access.memory, region, buffer);
  waiting_.push_back(std::move(access));
  if (!writer_.is_in_line()) flush();
}

void VerbsLane::flush() {
  if (!can_read() && !waiting_.empty()) pair_.nic().loop().soon(give_back_stopped_);
  while (can_read() && !waiting_.empty() && !writer_.awaits_empty_queue() && writer_.has_room()) {
    if (post_next_part(waiting_.front())) waiting_.pop_front();
  }
}

// True if that was the last. Work completes in order, and fails from some point on, so the last stands for
// all.
bool VerbsLane::post_next_part(Access& access) {
  if (access.posted == access.memory.size()) {
    post_flush(access);
    return true;
  }
  const bool is_read = access.opcode == IBV_WR_RDMA_READ;
  const MutableBytes rest = access.memory.subspan(access.posted);
  const MutableBytes part = access.registration ? rest : rest.first(std::min(rest.size(), kLargestPiece));
  const bool is_last = is_read && part.size() == rest.size();
  QueuePair::Work work{.registration = std::move(access.registration),
                       .on_done = is_last ? access.on_done : Callback<Status>(),
                       .is_signalled = is_last};
  ibv_sge entry{address_of(part.data()), static_cast<uint32_t>(part.size()),
                work.registration ? work.registration->lkey : 0};
  if (!work.registration) {
    const Queues& queues = pair_.queues();
    work.buffer = queues.next_buffer();
    entry = queues.send_buffers().entry(*work.buffer, part.size());
    is_read ? void(work.landing = part)
            : void(std::ranges::copy(part, queues.send_buffers().at(*work.buffer)));
  }
  access.is_with_device = work.registration != nullptr;
  ibv_send_wr request{};
  request.sg_list = &entry;
  request.num_sge = 1;
  request.opcode = access.opcode;
  request.wr.rdma = {access.address + access.posted, static_cast<uint32_t>(access.key.words[0])};
  access.posted += part.size();
  writer_.post(request, std::move(work));
  return is_last;
}

// A NIC acknowledges a write before its bytes are in memory, but answers a read only once they are.
void VerbsLane::post_flush(const Access& write) {
  const uint32_t buffer = pair_.queues().next_buffer();
  ibv_sge entry = pair_.queues().send_buffers().entry(buffer, 1);
  ibv_send_wr request{};
  request.sg_list = &entry;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_READ;
  request.wr.rdma = {kFlushWordAddress, static_cast<uint32_t>(write.key.words[1])};
  writer_.post(request, {.buffer = buffer, .on_done = write.on_done, .is_signalled = true});
}

// Its buffer is free already, but nothing has been posted since.
void VerbsLane::on_retired(QueuePair::Work& work, Status status) {
  if (status.ok() && !can_read()) status = Status(FI_ECANCELED);
  if (status.ok() && work.buffer)
    copy_bytes(work.landing.data(), {pair_.queues().send_buffers().at(*work.buffer), work.landing.size()});
  work.registration.reset();
  if (work.on_done) work.on_done(status);
}

void VerbsLane::stop_reading() {
  Lane::stop_reading();
  flush();
}

// A write whose memory the device has comes back behind that, like any other.
void VerbsLane::give_back_stopped() {
  while (!waiting_.empty()) {
    const Access& access = waiting_.front();
    if (access.is_with_device && !writer_.has_room()) return;
    if (access.is_with_device) post_flush(access);
    const Callback<Status> on_done = access.is_with_device ? Callback<Status>() : access.on_done;
    waiting_.pop_front();
    if (on_done) on_done(Status(FI_EOPNOTSUPP));
  }
}

void VerbsLane::give_back_all() {
  while (auto work = pair_.retire(nullptr)) on_retired(*work, Status(FI_ECONNABORTED));
  while (!waiting_.empty()) {
    const Callback<Status> on_done = waiting_.front().on_done;
    waiting_.pop_front();
    on_done(Status(FI_ECONNABORTED));
  }
}

}  // namespace tether
