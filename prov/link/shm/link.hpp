// A link between two processes on one host: a ring each way, and a Unix socket for wake-ups and hang-up.
#pragma once

#include "link/shm/home.hpp"

namespace tether {

// What a handshake gathers about the other side.
struct ShmPeer {
  Fd socket;  // none on a link to oneself
  pid_t pid;  // 0 if it lies outside our PID namespace
  std::shared_ptr<PairMemory> pair;
  std::shared_ptr<HomeMemory> home;
  size_t ring_out;
  size_t ring_in;
};

class ShmLink final : public Stream {
 public:
  static Result<std::unique_ptr<Stream>> open(ShmHome& home, ShmPeer peer, StreamSink& sink);
  ShmLink(ShmHome& home, ShmPeer peer, uint64_t salt, StreamSink& sink);

  std::byte* reserve(FrameKind kind, size_t head, size_t payload) override;
  Posted commit(Iov payload, Loan loan) override;
  bool has_room_for(size_t length) override;
  void commit_ready_room(size_t length) noexcept override;
  size_t peek(std::span<Bytes> frames) const override;
  void close(Arrivals /*arrivals*/) override { end(Status(FI_ECONNABORTED)); }

 private:
  enum class Special : uint8_t { kNo, kLast, kPooledFrame, kPooledBulk };

  // The frame between reserve() and commit().
  struct Reserved {
    Special special;
    size_t head;
    size_t length;
    uint32_t offset;  // in the pool, if it lies there
  };

  std::byte* reserve_unusual(FrameKind kind);
  Posted commit_unusual(Iov payload);
  Posted commit_pooled(Special special, Iov payload);
  void publish(RecordKind record, size_t length);
  std::byte* pooled_frame() const;
  std::byte* refuse();
  void on_room();
  void wake_peer();

  RingReader& reader() { return member_.reader(); }
  void on_pooled();
  bool deliver_pooled();

  void on_socket(uint32_t events);
  void end(Status status);
  void report_end();

  ShmHome& home_;
  StreamSink& sink_;
  ShmPeer peer_;
  bool open_ = true;
  Reserved reserved_{};
  RingWriter writer_;
  RingPoller::Member member_;
  ChunkPool::Holder chunks_;
  CmaLane cma_;
  Watch watch_;
  Status end_status_;
  Task report_end_{Callback<>::to<&ShmLink::report_end>(this)};
};

}  // namespace tether
