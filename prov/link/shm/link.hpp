// A link between two processes on one host: a ring each way, and a Unix socket for wake-ups and hang-up.
#pragma once

#include <boost/container/deque.hpp>

#include "link/shm/frame_copier.hpp"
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

class ShmLink final : public Link {
 public:
  static Result<std::unique_ptr<Link>> open(ShmHome& home, ShmPeer peer, LinkSink& sink);
  ShmLink(ShmHome& home, ShmPeer peer, uint64_t salt, LinkSink& sink);

  Posted send(Bytes header, Iov payload) override;
  Posted send_ref(uint64_t label, Bytes payload, Token token) override;
  RingWriter* ring() override { return &writer_; }
  RemoteKey expose(Bytes /*memory*/, MemoryRegion* /*known*/) override { return exposures_.expose(); }
  void revoke(const RemoteKey& key) override { exposures_.revoke(key); }
  Posted read(const RemoteRead& read, Token token) override;
  void stop_reading() override { lose_reads(); }
  void close(Bytes last_frame) override;
  void abort() override;

 private:
  struct QueuedRead {
    RemoteRead read;
    Token token;
  };

  void write_inline(RecordKind kind, Bytes header, Iov payload, size_t length);
  Posted send_long(RecordKind kind, Bytes header, Iov payload, size_t length);
  bool note_pooled_frame();
  Posted refuse();
  void on_room();
  void wake_peer();

  void drain();
  void look_ahead();
  bool deliver(RecordKind kind, Bytes bytes);
  bool deliver_bulk(Bytes bytes);
  void run_reads();
  void complete_read(Status status);

  void on_socket(uint32_t events);
  void end(Status status);
  void report_end();

  ShmHome& home_;
  LinkSink& sink_;
  ShmPeer peer_;
  bool open_ = true;
  RingWriter writer_;
  RingReader reader_;
  RingPoller::Member member_;
  ChunkPool::Holder chunks_;
  FrameCopier copier_;
  uint32_t heard_at_ = 0;  // the reader's position at the latest pooled frame
  Exposures exposures_;
  boost::container::deque<QueuedRead> reads_;
  Watch watch_;
  Status end_status_;
  Task run_reads_{Callback<>::to<&ShmLink::run_reads>(this)};
  Task report_end_{Callback<>::to<&ShmLink::report_end>(this)};
};

}  // namespace tether
