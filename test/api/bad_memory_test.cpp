// Buffers with a page that the kernel cannot touch: the one operation fails, and the peers go on.
#include "harness/extension.hpp"
#include "harness/holed_buffer.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(bad_memory);

namespace {

void check_few_reconnects(const Pair& pair) {
  check(live_statistics(pair.sender.ep()).reconnects <= 2, "the link broke again and again");
}

}  // namespace

Test(bad_memory, a_send_on_tcp_fails_with_efault) {
  skip_unless_tested(kTcp);
  run_in({kTcp}, [] {
    // Eager, streamed, pushed and pulled.
    for (const size_t size : {32 * kKiB, 80 * kKiB, 256 * kKiB, 2 * kMiB}) {
      for (const size_t hole : {size_t{0}, size / 2, size - HoledBuffer::kHoleSize}) {
        const Case name("%zu bytes with a hole at %zu", size, hole);
        Pair pair;
        pair.flush();
        const HoledBuffer source(size, hole);
        const Receive receive(pair.receiver, size);
        Operation send;
        post([&] {
          return try_send(pair.sender.ep(), pair.sender.peer(pair.receiver), source.iov(), {}, &send);
        });
        send.wait(EFAULT);
        if (size > kTcp.eager_max) {
          receive.wait(EFAULT);
        } else {
          Send next(pair.sender, pair.receiver, size);
          receive.expect(next);
        }
        pair.transfer(kLarge, kLarge);
        check_few_reconnects(pair);
      }
    }
  });
}

Test(bad_memory, a_long_receive_on_tcp_fails_with_efault) {
  skip_unless_tested(kTcp);
  run_in({kTcp}, [] {
    Pair pair;
    const HoledBuffer target(2 * kMiB, kMiB / 2);
    Operation receive;
    check_ok(try_receive(pair.receiver.ep(), target.iov(), {}, &receive), "posting the receive");
    const Send send(pair.sender, pair.receiver, 2 * kMiB);
    receive.wait(EFAULT);
    send.wait(EFAULT);
    pair.transfer(kLarge, kLarge);
    check_few_reconnects(pair);
  });
}
