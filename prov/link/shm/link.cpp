// A link between two processes on one host: a ring each way, and a Unix socket for wake-ups and hang-up.
#include "link/shm/link.hpp"

#include <sys/socket.h>

#include "base/cancellation.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "link/socket.hpp"

namespace tether {
namespace {

constexpr LinkLimits kShmLimits{.kind = LinkKind::kShm,
                                .eager_max = 8 << 10,
                                .largest_bulk = 64 << 10,
                                .read_align = kLine,
                                .largest_read = 2 << 20,  // a few hundred microseconds without polling
                                .accepted_is_received = true};
static_assert(slots_for(kLargestLastFrame) == 1);

// Of a pooled frame, so that its header and the start of its payload miss together.
constexpr size_t kPrefetchedBytes = 1024;
constexpr uint32_t kRecordsPerPoll = 64;

// What lies from `offset` to the end of the pool, or of the reserve of `ring`. `home` is that ring's
// writer's.
MutableBytes pooled_from(uint32_t offset, HomeMemory& home, PairMemory& pair, size_t ring) {
  if (offset < kPoolBytes) return MutableBytes(home.pool).subspan(offset);
  return MutableBytes(pair.reserves[ring]).subspan(std::min(offset - kPoolBytes, kChunkBytes));
}

}  // namespace

Result<std::unique_ptr<Link>> ShmLink::open(ShmHome& home, ShmPeer peer, LinkSink& sink) {
  auto salt = random_value<uint64_t>();
  if (!salt.ok()) return salt.status();
  home.free_chunks_of_former_readers();
  const bool has_socket = peer.socket.valid();
  auto link = std::make_unique<ShmLink>(home, std::move(peer), *salt, sink);
  if (const Status status = has_socket ? link->watch_.want(EPOLLIN | EPOLLRDHUP) : Status(); !status.ok())
    return status;
  return {std::move(link)};
}

ShmLink::ShmLink(ShmHome& home, ShmPeer peer, uint64_t salt, LinkSink& sink)
    : Link(kShmLimits),
      home_(home),
      sink_(sink),
      peer_(std::move(peer)),
      writer_(peer_.pair->rings[peer_.ring_out], peer_.home->doorbell,
              Callback<>::to<&ShmLink::wake_peer>(this)),
      reader_(peer_.pair->rings[peer_.ring_in], Callback<>::to<&ShmLink::wake_peer>(this)),
      member_(home.poller, reader_, writer_, Callback<>::to<&ShmLink::drain>(this),
              Callback<>::to<&ShmLink::on_room>(this)),
      chunks_(home.pool, writer_),
      exposures_(home.guards, salt),
      watch_(home.loop, std::move(peer_.socket), Callback<uint32_t>::to<&ShmLink::on_socket>(this)) {
  if (peer_.pid == 0) lose_reads();
}

Posted ShmLink::send(Bytes header, Iov payload) {
  const size_t length = header.size() + total_length(payload);
  if (length > kLongestRecord) return send_long(RecordKind::kPooledFrame, header, payload, length);
  if (!writer_.has_room(length)) [[unlikely]]
    return refuse();
  write_inline(RecordKind::kFrame, header, payload, length);
  return Posted::kAccepted;
}

Posted ShmLink::send_ref(uint64_t label, Bytes payload, Token /*token*/) {
  return send_long(RecordKind::kPooledBulk, bytes_of(label), std::array{iovec_of(payload)},
                   sizeof label + payload.size());
}

inline void ShmLink::write_inline(RecordKind kind, Bytes header, Iov payload, size_t length) {
  std::byte* const record = writer_.next_record();
  copy_bytes(record, header);
  gather(record + header.size(), payload);
  writer_.publish(kind, length);
}

Posted ShmLink::send_long(RecordKind kind, Bytes header, Iov payload, size_t length) {
  if (!writer_.has_room(sizeof(PoolReference))) return refuse();
  // The payload starts on a line, which makes both of its copies faster.
  const size_t padding = align_up(header.size(), kLine) - header.size();
  const size_t span = align_up(padding + length, kLine);
  const auto offset = chunks_.allocate(span);
  if (!offset) return refuse();
  const PoolReference reference{static_cast<uint32_t>(*offset + padding), static_cast<uint32_t>(length)};
  std::byte* const frame = pooled_from(reference.offset, *home_.memory, *peer_.pair, peer_.ring_out).data();
  copy_bytes(frame, header);
  copier_.copy(frame + header.size(), payload, length - header.size());
  write_inline(kind, bytes_of(reference), {}, sizeof reference);
  const bool pause_is_likely = note_pooled_frame();
  if (pause_is_likely && kind == RecordKind::kPooledFrame && *offset < kPoolBytes) {
    // The next frame tends to be as long.
    const size_t likely = std::min(span, home_.pool.left_in_chunk());
    copier_.claim(std::span(home_.memory->pool).subspan(*offset + span, likely));
  }
  return Posted::kAccepted;
}

// Gives whether a pause is likely to follow it. None does in a stream, among many peers, or while
// the peer's frames are being answered.
bool ShmLink::note_pooled_frame() {
  const bool is_answer =
      std::exchange(heard_at_, reader_.position()) != reader_.position() && !reader_.ready();
  return std::exchange(home_.latest_in_pool, this) == this && is_answer;
}

Posted ShmLink::refuse() {
  if (!open_) return Posted::kDown;
  member_.await_room();
  return Posted::kBusy;
}

void ShmLink::on_room() {
  if (open_) sink_.on_writable();
}

void ShmLink::wake_peer() {
  if (watch_.fd() < 0) return home_.loop.stir();
  const NoCancellation no_cancellation;
  ::send(watch_.fd(), "", 1, MSG_NOSIGNAL);  // a full socket has woken it already
}

void ShmLink::drain() {
  for (uint32_t i = 0; i < kRecordsPerPoll && open_ && reader_.ready(); ++i) {
    if (i % kMostForeseen == 1 && sink_.wants_foresight()) look_ahead();  // never for a lone frame
    const auto record = reader_.front();
    if (record && record->kind == RecordKind::kFrame) [[likely]] {
      sink_.on_frame(record->bytes);
      reader_.pop(*record);
      continue;
    }
    if (!record || !deliver(record->kind, record->bytes)) return end(Status(EPROTO));
    reader_.pop(*record);
    reader_.publish();  // the writer may be waiting for the chunk
  }
}

void ShmLink::look_ahead() {
  boost::container::static_vector<Bytes, kMostForeseen> frames;
  for (RingReader ahead = reader_; frames.size() < kMostForeseen && ahead.ready();) {
    const auto record = ahead.front();
    if (!record || record->kind != RecordKind::kFrame) break;
    frames.push_back(record->bytes);
    ahead.skip(*record);
  }
  sink_.foresee({frames.data(), frames.size()});
}

bool ShmLink::deliver(RecordKind kind, Bytes bytes) {
  const auto reference = take<PoolReference>(bytes);
  if (!reference) return false;
  const Bytes rest = pooled_from(reference->offset, *peer_.home, *peer_.pair, peer_.ring_in);
  if (reference->length > std::min(rest.size(), kLargestFrame)) return false;
  const Bytes frame = rest.first(reference->length);
  for (size_t at = 0; at < std::min(frame.size(), kPrefetchedBytes); at += kLine)
    __builtin_prefetch(&frame[at]);
  if (kind != RecordKind::kPooledFrame) return kind == RecordKind::kPooledBulk && deliver_bulk(frame);
  sink_.on_frame(frame);
  return true;
}

bool ShmLink::deliver_bulk(Bytes bytes) {
  const auto label = take<uint64_t>(bytes);
  if (!label || bytes.empty()) return false;
  sink_.land(*label, bytes);
  return true;
}

Posted ShmLink::read(const RemoteRead& read, Token token) {
  if (!open_) return Posted::kDown;
  reads_.push_back({read, token});
  home_.loop.soon(run_reads_);
  return Posted::kBorrowed;
}

void ShmLink::run_reads() {
  for (size_t copied = 0; open_ && !reads_.empty() && copied < kShmLimits.largest_read;) {
    const RemoteRead& read = reads_.front().read;
    copied += read.target.size();
    const bool could_read = limits().read_align != 0;
    const Status status = could_read ? read_guarded(peer_.pid, read) : Status(FI_EPERM);
    if (could_read && status.error() == FI_EPERM) {
      log_info("process %d cannot be read; its long messages take two copies", peer_.pid);
      lose_reads();
    }
    complete_read(status);
  }
  if (open_ && !reads_.empty()) home_.loop.soon(run_reads_);
}

void ShmLink::complete_read(Status status) {
  const Token token = reads_.front().token;
  reads_.pop_front();
  sink_.on_read(token, status);
}

void ShmLink::on_socket(uint32_t events) {
  std::array<std::byte, 64> wake_ups;
  if (events == EPOLLIN && recv(watch_.fd(), wake_ups.data(), wake_ups.size(), 0) != 0) return;
  // A ring holds no more than this, so a peer that writes on cannot keep us here.
  for (uint32_t i = 0; i < kRingSlots; i += kRecordsPerPoll) drain();
  end(Status(FI_ECONNRESET));
}

void ShmLink::close(Bytes last_frame) {
  // The last frame publishes it, so a peer that ends on that frame gets its chunks back.
  peer_.pair->rings[peer_.ring_in].reader_gone.store(1, std::memory_order_relaxed);
  if (open_) write_inline(RecordKind::kFrame, last_frame, {}, last_frame.size());
  end({});
}

void ShmLink::abort() { end(Status(FI_ECONNABORTED)); }

void ShmLink::end(Status status) {
  if (!std::exchange(open_, false)) return;
  end_status_ = status;
  writer_.close();
  exposures_.revoke_all();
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
  while (!reads_.empty()) complete_read(Status(FI_ECONNABORTED));
  sink_.on_closed(end_status_);
}

}  // namespace tether
