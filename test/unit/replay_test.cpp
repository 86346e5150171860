// What the log sends again on a new link.
#include "session/resumable_link.hpp"
#include "test/unit/support.hpp"

namespace tether {
namespace {

class RecordingLink final : public Link {
 public:
  explicit RecordingLink(std::vector<Buffer>& frames) : Link({}), frames_(frames) {}

  Posted send(Bytes header, Iov payload) override {
    frames_.push_back(flatten({header}, payload));
    return Posted::kAccepted;
  }
  Posted send_ref(uint64_t /*label*/, Bytes /*payload*/, Token /*token*/) override { return Posted::kDown; }
  void close(Bytes /*last_frame*/) override {}
  void abort() override {}

 private:
  std::vector<Buffer>& frames_;
};

class DeafSink final : public LinkSink {  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
  void on_frame(Bytes /*frame*/) override {}
  std::byte* place(uint64_t /*label*/, size_t /*length*/) override { return nullptr; }
  void on_placed(uint64_t /*label*/, size_t /*length*/) override {}
  void on_returned(Token /*token*/) override {}
  void on_read(Token /*token*/, Status /*status*/) override {}
  void on_writable() override {}
  void on_closed(Status /*status*/) override {}
};

}  // namespace

TIMED_TEST(replay, a_lent_frame_is_copied_when_its_link_ends_unless_it_was_acknowledged) {
  const std::unique_ptr<EventLoop> loop = must(EventLoop::open());
  DeafSink sink;
  ResumableLink log(*loop, sink, 1 << 20, false);
  LinkSink& from_below = log;
  std::vector<Buffer> sent;
  log.resume(std::make_unique<RecordingLink>(sent), 0);

  std::vector<Buffer> payloads;
  for (size_t i = 0; i < 3; ++i) {
    const Bytes bytes = noise(10'000, i);
    const Buffer& payload = payloads.emplace_back(bytes.begin(), bytes.end());
    cr_assert(log.lend(bytes_of(MessageHeader{.type = FrameType::kEager}), payload) == Posted::kBorrowed);
  }
  from_below.on_frame(bytes_of(SessionHeader{.accepted = 1}));
  payloads[0] = Buffer();  // a sanitizer would see a copy of it
  from_below.on_closed(Status(FI_ECONNRESET));
  for (Buffer& payload : payloads) std::ranges::fill(payload, std::byte{});

  std::vector<Buffer> replayed;
  log.resume(std::make_unique<RecordingLink>(replayed), 1);
  cr_expect(replayed == std::vector(sent.begin() + 1, sent.end()));
}

}  // namespace tether
