// The line that an endpoint prints as it closes, and the choice of link that it shows.
#include <sys/socket.h>
#include <unistd.h>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(statistics);

Test(statistics, count_what_was_sent_and_received) {
  on_each_link([] {
    const size_t eager_max = configuration().link.eager_max;
    Pair pair;
    for (const size_t size : {size_t{0}, kSmall, eager_max, eager_max + 1, kLarge}) pair.transfer(size, size);
    for (Endpoint* endpoint : {&pair.sender, &pair.receiver}) {
      const Statistics statistics = endpoint->close();
      check_text(statistics.links, configuration().link.name);
      check_eq(statistics.peers, 1, "peers");
      check_eq(statistics.eager, 3, "eager");
      check_eq(statistics.streamed, configuration().link.largest_streamed > 0, "streamed");
      check_eq(statistics.streamed + statistics.rendezvous, 2, "streamed and rendezvous");
      check(statistics.frames >= 5, "there are fewer frames than messages");
      check(statistics.bytes >= kSmall + 2 * eager_max + 1 + kLarge, "there are fewer bytes than were sent");
      check_eq(statistics.bounce_reads + statistics.retransmits + statistics.reconnects, 0, "mishaps");
      check_eq(statistics.replayed + statistics.mismatches, 0, "repairs");
    }
  });
}

Test(statistics, are_not_printed_unasked_or_for_an_unused_link) {
  check_text(Endpoint().close().links, "");
  const Variable unset("FI_TETHER_STATS", nullptr);
  StderrCapture capture;
  Pair pair;
  pair.transfer(kLarge, kLarge);
  const std::string links = pair.sender.close().links + pair.receiver.close().links;
  check_text(capture.finish() + links, "");
}

Test(statistics, show_that_one_endpoint_picks_the_best_link_for_each_peer) {
  Endpoint hub;
  Endpoint near;
  const Variable tcp_only("FI_TETHER_LINKS", "tcp");
  Endpoint called;
  Endpoint caller;
  flush(hub, near);
  flush(hub, called);
  flush(caller, hub);
  const Statistics statistics = hub.close();
  check_text(statistics.links, "shm,tcp");
  check_eq(statistics.peers, 3, "peers");
  check_text(near.close().links, "shm");
  check_text(called.close().links, "tcp");
  check_text(caller.close().links, "tcp");
}

// Ranks share a stderr, where a line in pieces would mix with the others. A packet socket shows the pieces.
Test(statistics, leave_in_a_single_write) {
  Endpoint peer;
  const Domain domain;
  const auto av = domain.open_av();
  const auto cq = domain.open_cq();
  auto endpoint = domain.open_endpoint();
  domain.enable(endpoint.get(), av.get(), cq.get());
  const Send send(peer, peer.peer(name_of(endpoint.get())), kSmall, {.flags = FI_DELIVERY_COMPLETE});
  fi_cq_tagged_entry entry{};
  progress_until([&] { return fi_cq_read(cq.get(), &entry, 1) == -FI_EAGAIN && send.done; }, "delivery");

  int ends[2];
  check_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), "socketpair");
  {
    const StderrCapture restores_stderr;
    dup2(ends[0], STDERR_FILENO);
    endpoint.reset();
  }
  char packet[1024] = "";
  check(read(ends[1], packet, sizeof packet - 1) > 0, "nothing was printed");
  check_eq(record_statistics(packet).eager, 1, "eager");
  check(read(ends[1], packet, sizeof packet) < 0, "there was a second write");
  for (const int end : ends) close(end);
}
