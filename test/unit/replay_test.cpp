// What the log sends again on a new link.
#include "session/replay_log.hpp"
#include "test/unit/loop.hpp"
#include "test/unit/support.hpp"

namespace tether {
namespace {

class RecordingLink final : public Stream {
 public:
  explicit RecordingLink(std::vector<Buffer>& frames) : Stream({}), frames_(frames) {}

  std::byte* reserve(FrameKind kind, size_t head, size_t /*payload*/) override {
    return head_.reserve(kind, head);
  }
  Posted commit(Iov payload, Loan /*loan*/) override {
    frames_.push_back(flatten({head_.bytes()}, payload));
    return Posted::kAccepted;
  }
  void close(Arrivals /*arrivals*/) override {}

 private:
  StagedHead head_;
  std::vector<Buffer>& frames_;
};

class DeafSink final : public StreamSink {  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
  void on_frame(Bytes /*frame*/) override {}
  std::byte* place(uint64_t /*label*/, size_t /*length*/) override { return nullptr; }
  void on_placed(uint64_t /*label*/, size_t /*length*/) override {}
  void on_writable() override {}
  bool is_awaited() override { return false; }
  void on_closed(const StreamEnd& /*end*/) override {}
};

}  // namespace

TIMED_TEST(replay, a_lent_frame_is_copied_when_its_link_ends_unless_it_was_acknowledged) {
  const std::unique_ptr<EventLoop> loop = open_loop();
  DeafSink sink;
  BufferPool buffers;
  ReplayLog log(*loop, buffers, sink, 1 << 20);
  StreamSink& from_below = log;
  std::vector<Buffer> sent;
  log.resume(std::make_unique<RecordingLink>(sent), 0);

  std::vector<Buffer> payloads;
  for (size_t i = 0; i < 3; ++i) {
    const Bytes bytes = noise(10'000, i);
    const Buffer& payload = payloads.emplace_back(bytes.begin(), bytes.end());
    cr_assert(log.send(FrameKind::kLasting, bytes_of(MessageHeader{.type = FrameType::kEager}),
                       std::array{iovec_of(payload)}, 1) == Posted::kBorrowed);
  }
  from_below.on_frame(bytes_of(SessionHeader{.accepted = 1}));
  payloads[0] = Buffer();  // a sanitizer would see a copy of it
  from_below.on_closed({Status(FI_ECONNRESET)});
  for (Buffer& payload : payloads) std::ranges::fill(payload, std::byte{});

  std::vector<Buffer> replayed;
  log.resume(std::make_unique<RecordingLink>(replayed), 1);
  cr_expect(replayed == std::vector(sent.begin() + 1, sent.end()));
}

}  // namespace tether
