// What is shared is shared out: a link among the kinds of frame, and descriptors among the dials.
#include "test/unit/forged.hpp"

namespace tether {

TIMED_TEST(fairness, a_link_that_stays_full_carries_some_of_everything) {
  constexpr size_t kWaiting = 40;  // of each kind
  constexpr size_t kLength = kWaiting * (16 << 10);
  Forgery forgery;
  const CtsFrame pull{.transfer = offer_of(forgery, kLength), .label = 1, .offset = 0, .length = kLength};
  forgery.peer.link()->fill();
  forgery.peer.send(bytes_of(pull));
  for (size_t i = 0; i < kWaiting; ++i) {
    forgery.peer.send(access_of({FrameType::kRead}, 1, 8));
    must(forgery.known().send_queue().enqueue(
        {.header = {FrameType::kEager}, .iov = {}, .length = 0, .report = {&forgery, FI_SEND, false}}));
  }
  forgery.hear();
  for (size_t i = 0; i < kWaiting / 2; ++i) forgery.peer.link()->drain(1);
  const std::vector<Buffer> heard = forgery.hear();
  for (const FrameType type : {FrameType::kReply, FrameType::kEager})
    cr_expect(std::ranges::count(heard, type, type_of) > 0, "no frame of type %d", static_cast<int>(type));
  cr_expect(forgery.peer.line()->bulk_frames > 0);
}

TIMED_TEST(fairness, only_64_busy_peers_are_called_at_a_second_address) {
  constexpr uint8_t kPeers = 99;
  Subject subject({});
  for (uint8_t host = 1; host <= kPeers; ++host) {
    subject.table.insert(forged_address(host));
    subject.engine.peer_at(host - 1U)->session().connect();
  }
  // Each listener takes the hello, and says nothing. The second calls are due after 2 s.
  std::optional<Time> end;
  while (!end || now() < *end) {
    while (const auto line = subject.shm.waiting_dial()) line->open();
    subject.loop.poll();
    usleep(1000);
    if (!end && subject.living_lines().size() >= kPeers + 64) end = now() + std::chrono::milliseconds(300);
  }
  cr_expect(subject.living_lines().size() == kPeers + 64, "%zu calls", subject.living_lines().size());
}

}  // namespace tether
