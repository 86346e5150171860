// A link between two processes on one host: a ring each way, and a Unix socket for wake-ups and hang-up.
#include "link/shm/link.hpp"

#include <sys/socket.h>

#include "base/cancellation.hpp"
#include "base/random.hpp"
#include "link/socket.hpp"

namespace tether {
namespace {

constexpr StreamLimits kShmLimits{.kind = LinkKind::kShm,
                                  .eager_max = 8 << 10,
                                  .shortest_piece = 8 << 10,
                                  .largest_bulk = 64 << 10,
                                  .commit_is_arrival = true,
                                  .largest_streamed = kLargestStreamed};
static_assert(slots_for(kLargestLastFrame) == 1 && slots_for(kReadyRoom) == 1);

// Of a pooled frame, so that its header and the start of its payload miss together.
constexpr size_t kPrefetchedBytes = 1024;

// What lies from `offset` to the end of the pool, or of the reserve of `ring`. `home` is that ring's
// writer's.
MutableBytes pooled_from(uint32_t offset, HomeMemory& home, PairMemory& pair, size_t ring) {
  if (offset < kPoolBytes) return MutableBytes(home.pool).subspan(offset);
  return MutableBytes(pair.reserves[ring]).subspan(std::min(offset - kPoolBytes, kChunkBytes));
}

}  // namespace

Result<std::unique_ptr<Stream>> ShmLink::open(ShmHome& home, ShmPeer peer, StreamSink& sink) {
  auto salt = random_value<uint64_t>();
  if (!salt.ok()) return salt.status();
  home.free_chunks_of_former_readers();
  const bool has_socket = peer.socket.valid();
  auto link = std::make_unique<ShmLink>(home, std::move(peer), *salt, sink);
  if (const Status status = has_socket ? link->watch_.want(EPOLLIN | EPOLLRDHUP) : Status(); !status.ok())
    return status;
  return {std::move(link)};
}

ShmLink::ShmLink(ShmHome& home, ShmPeer peer, uint64_t salt, StreamSink& sink)
    : Stream(kShmLimits, &cma_),
      home_(home),
      sink_(sink),
      peer_(std::move(peer)),
      writer_(peer_.pair->rings[peer_.ring_out], peer_.home->doorbell,
              Callback<>::to<&ShmLink::wake_peer>(this)),
      member_(home.poller, {peer_.pair->rings[peer_.ring_in], Callback<>::to<&ShmLink::wake_peer>(this)},
              writer_, sink, Callback<>::to<&ShmLink::on_pooled>(this),
              Callback<>::to<&ShmLink::on_room>(this)),
      chunks_(home.pool, writer_),
      cma_(home.loop, home.guards, home.is_crowded, peer_.pid, salt),
      watch_(home.loop, std::move(peer_.socket), Callback<uint32_t>::to<&ShmLink::on_socket>(this)) {}

std::byte* ShmLink::reserve(FrameKind kind, size_t head, size_t payload) {
  reserved_.head = head;
  reserved_.length = head + payload;
  if (kind >= FrameKind::kBulk || reserved_.length > kLongestRecord) [[unlikely]]
    return reserve_unusual(kind);
  return writer_.has_room(reserved_.length) ? writer_.next_record() : refuse();
}

[[gnu::noinline]] std::byte* ShmLink::reserve_unusual(FrameKind kind) {
  if (kind == FrameKind::kLast) {
    reserved_.special = open_ ? Special::kLast : Special::kNo;
    return open_ ? writer_.next_record() : nullptr;
  }
  if (!writer_.has_room(sizeof(PoolReference))) return refuse();
  // The payload starts on a line, which makes both of its copies faster.
  const size_t padding = align_up(reserved_.head, kLine) - reserved_.head;
  const auto offset = chunks_.allocate(align_up(padding + reserved_.length, kLine));
  if (!offset) return refuse();
  reserved_.special = kind == FrameKind::kBulk ? Special::kPooledBulk : Special::kPooledFrame;
  reserved_.offset = static_cast<uint32_t>(*offset + padding);
  return pooled_frame();
}

std::byte* ShmLink::pooled_frame() const {
  return pooled_from(reserved_.offset, *home_.memory, *peer_.pair, peer_.ring_out).data();
}

Posted ShmLink::commit(Iov payload, Loan /*loan*/) {
  if (!payload.empty() || reserved_.special != Special::kNo) [[unlikely]]
    return commit_unusual(payload);
  publish(RecordKind::kFrame, reserved_.length);
  return Posted::kAccepted;
}

bool ShmLink::has_room_for(size_t length) {
  return writer_.has_room(kLongestRecord) && chunks_.has_room_for(length);
}

void ShmLink::commit_ready_room(size_t length) noexcept {
  writer_.stamp(RecordKind::kFrame, length, 1);
  ready_room_ = writer_.ready_record();
  writer_.ring_bell();
}

inline void ShmLink::publish(RecordKind record, size_t length) {
  writer_.publish(record, length);
  ready_room_ = writer_.ready_record();
}

[[gnu::noinline]] Posted ShmLink::commit_unusual(Iov payload) {
  const Special special = std::exchange(reserved_.special, Special::kNo);
  if (special > Special::kLast) return commit_pooled(special, payload);
  // The last frame publishes this, so a peer that ends on that frame gets its chunks back.
  if (special == Special::kLast)
    peer_.pair->rings[peer_.ring_in].reader_gone.store(1, std::memory_order_relaxed);
  gather(writer_.next_record() + reserved_.head, payload);
  publish(RecordKind::kFrame, reserved_.length);
  if (special == Special::kLast) end({});
  return Posted::kAccepted;
}

Posted ShmLink::commit_pooled(Special special, Iov payload) {
  const auto [none, head, length, offset] = reserved_;
  gather(pooled_frame() + head, payload);
  copy_bytes(writer_.next_record(), bytes_of(PoolReference{offset, static_cast<uint32_t>(length)}));
  publish(special == Special::kPooledBulk ? RecordKind::kPooledBulk : RecordKind::kPooledFrame,
          sizeof(PoolReference));
  return Posted::kAccepted;
}

[[gnu::noinline]] std::byte* ShmLink::refuse() {
  if (open_) member_.await_room();
  return nullptr;
}

void ShmLink::on_room() {
  if (open_) sink_.on_writable();
}

void ShmLink::wake_peer() {
  if (watch_.fd() < 0) return home_.loop.stir();
  const NoCancellation no_cancellation;
  ::send(watch_.fd(), "", 1, MSG_NOSIGNAL);  // a full socket has woken it already
}

void ShmLink::on_pooled() {
  if (!deliver_pooled()) end(Status(EPROTO));
}

size_t ShmLink::peek(std::span<Bytes> frames) const {
  size_t count = 0;
  for (RingReader ahead = member_.reader(); count < frames.size() && ahead.ready(); ++count) {
    const uint32_t length = ahead.length_if(RecordKind::kFrame);
    if (length > kLongestRecord) break;
    frames[count] = ahead.take(length);
  }
  return count;
}

bool ShmLink::deliver_pooled() {
  const bool is_bulk = reader().length_if(RecordKind::kPooledBulk) == sizeof(PoolReference);
  if (!is_bulk && reader().length_if(RecordKind::kPooledFrame) != sizeof(PoolReference)) return false;
  const auto reference = load_at<PoolReference>(reader().take(sizeof(PoolReference)), 0);
  const Bytes rest = pooled_from(reference.offset, *peer_.home, *peer_.pair, peer_.ring_in);
  if (reference.length > std::min(rest.size(), kLargestFrame)) return false;
  Bytes frame = rest.first(reference.length);
  for (size_t at = 0; at < std::min(frame.size(), kPrefetchedBytes); at += kLine)
    __builtin_prefetch(&frame[at]);
  if (!is_bulk) {
    sink_.on_frame(frame);
    return true;
  }
  const auto label = take<uint64_t>(frame);
  if (!label || frame.empty()) return false;
  sink_.land(*label, frame);
  return true;
}

void ShmLink::on_socket(uint32_t events) {
  std::array<std::byte, 64> wake_ups{};
  if (events == EPOLLIN && recv(watch_.fd(), wake_ups.data(), wake_ups.size(), 0) != 0) return;
  // A ring holds no more than this, so a peer that writes on cannot keep us here.
  for (const uint32_t start = reader().position();
       reader().position() - start < kRingSlots && reader().ready();)
    member_.drain();
  end(Status(FI_ECONNRESET));
}

void ShmLink::end(Status status) {
  if (!std::exchange(open_, false)) return;
  end_status_ = status;
  writer_.close();
  ready_room_ = nullptr;
  reader().stop();
  cma_.halt();
  // Release: it pairs with the peer's look for a reader that has gone.
  peer_.pair->rings[peer_.ring_in].reader_gone.store(1, std::memory_order_release);
  if (has_hung_up(watch_.fd())) {
    chunks_.release_all();
  } else {
    home_.keep_chunks_for({peer_.pair, &peer_.pair->rings[peer_.ring_out]}, peer_.pid, chunks_);
  }
  watch_.stop();
  home_.loop.soon(report_end_);
}

void ShmLink::report_end() {
  watch_.release();
  cma_.give_back_reads();
  sink_.on_closed({end_status_});
}

}  // namespace tether
