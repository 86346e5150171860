// One port's queues among many peers.
#include <bit>
#include <cinttypes>
#include <deque>

#include "guest.hpp"
#include "interposer.hpp"

using namespace tether::test;

GUEST_SUITE(crowd);

namespace {

constexpr Envelope kInjectedKiB{.form = Form::kInject, .seed = 1};

// As mlx5 lays out a send queue: each request has room for a window's bind, and then for its inline data.
size_t bytes_on_mlx5(const ibv_qp_cap& queue) {
  const auto rounded = [](size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; };
  const size_t request =
      192 + std::max(size_t{16} * queue.max_send_sge, rounded(4 + queue.max_inline_data, 16));
  return std::bit_ceil(rounded(request, 64) * queue.max_send_wr);
}

}  // namespace

Test(crowd, after_one_message_to_each_of_127_peers_a_stream_signals_at_most_one_send_in_16) {
  constexpr size_t kMessages = 1024;
  limit_descriptors(4096);
  use_manual_progress();
  Pair pair;
  pair.flush();
  const Variable depth("FI_TETHER_VERBS_DEPTH", "2");
  std::deque<Endpoint> idle;
  while (idle.size() < 127) {
    flush(pair.sender, idle.emplace_back());
    idle.back().pause();
  }
  std::deque<Receive> receives;
  for (size_t i = 0; i < kMessages; ++i) receives.emplace_back(pair.receiver, kKiB);
  for (const Endpoint& peer : idle) Send(pair.sender, peer, kKiB, kInjectedKiB);
  take_asked();
  const Meter meter(pair.sender);
  std::deque<Send> sends;
  for (size_t i = 0; i < kMessages; ++i) sends.emplace_back(pair.sender, pair.receiver, kKiB);
  for (size_t i = 0; i < kMessages; ++i) receives[i].expect(sends[i]);
  const Asked::Sends stream = take_asked().busiest;
  report("%zu work requests, %zu signalled", stream.all, stream.signalled);
  // One more is the first, which follows a send to another peer.
  check(stream.signalled <= (stream.all + 15) / 16 + 1 + meter.most_probes(),
        "too many requests were signalled");
  pair.sender.close();
}

Test(crowd, with_64_senders_a_polling_receiver_never_makes_a_nic_pause) {
  constexpr size_t kSenders = 64;
  constexpr size_t kEach = 64;  // Together, far more than there are receives.
  use_manual_progress();
  Endpoint receiver;
  const Variable depth("FI_TETHER_VERBS_DEPTH", "64");
  std::deque<Endpoint> senders;
  while (senders.size() < kSenders) {
    flush(senders.emplace_back(), receiver);
    senders.back().pause();
  }
  const uint64_t pauses = counter_of("rxe0", "send_rnr_err");
  std::deque<Receive> receives;
  for (size_t i = 0; i < kSenders * kEach; ++i) receives.emplace_back(receiver, 8);
  std::deque<Send> sends;
  for (Endpoint& sender : senders) {
    for (size_t i = 0; i < kEach; ++i) sends.emplace_back(sender, receiver, 8, Envelope{.seed = 1});
    sender.resume();
  }
  const auto has_all = [&] {
    for (int i = 0; i < 16; ++i) receiver.poll();
    return receives.back().done.load();
  };
  progress_until(has_all, "the messages");
  for (const Receive& receive : receives) receive.expect(8, {.seed = 1});
  for (Send& send : sends) send.finish();
  check_eq(counter_of("rxe0", "send_rnr_err"), pauses, "receiver-not-ready answers");
  receiver.close();
}

Test(crowd, a_peer_s_send_queue_takes_at_most_16_kib_on_mlx5) {
  const Domain loads_every_provider;  // Another may try out a queue pair.
  take_asked();
  Pair().flush();
  const Asked asked = take_asked();
  check(!asked.send_queues.empty(), "no queue pair was made");
  for (const ibv_qp_cap& queue : asked.send_queues) {
    check(bytes_on_mlx5(queue) <= 16 * kKiB, "the send queue is too large");
    check_eq(queue.max_recv_wr, 0, "receives of its own");
  }
}

Test(crowd, a_dial_does_not_query_the_port_again) {
  use_manual_progress();
  Endpoint hub;
  const Variable depth("FI_TETHER_VERBS_DEPTH", "2");
  std::deque<Endpoint> peers(4);
  flush(hub, peers[0]);
  for (size_t i = 1; i < peers.size(); ++i) flush(peers[0], peers[i]);
  const size_t queries = calls_of("ibv_query_port");
  for (size_t i = 1; i < peers.size(); ++i) flush(hub, peers[i]);
  check_eq(calls_of("ibv_query_port"), queries, "queries");
}
