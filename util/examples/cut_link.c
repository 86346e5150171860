// Cuts a link in mid-stream through fi_ext_tether.h, and shows that each message arrives once and in order.
// Two endpoints on one host use shared memory, which cannot be cut, so run it with FI_TETHER_LINKS=tcp.
#include <inttypes.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_tether.h>
#include <stdio.h>
#include <stdlib.h>

#include "setup.h"

enum { kWindow = 100, kWindows = 10 };

static const char* const kLinks[] = {"no link", "shm", "verbs", "tcp"};
static const char* const kStates[] = {"idle", "connecting", "connected", "resuming", "closed", "dead"};
static const char* const kEvents[] = {NULL, "link lost", "resumed", "peer dead", "peer closed"};

static void send_number(const struct Network* net, uint64_t number) {
  ssize_t result = 0;
  while ((result = fi_inject(net->sender, &number, sizeof number, net->receiver_address)) == -FI_EAGAIN) {
    fi_cq_read(net->cq, NULL, 0);
  }
  check("fi_inject", result);
}

static void expect_number(const struct Network* net, uint64_t expected) {
  uint64_t number = 0;
  check("fi_recv", fi_recv(net->receiver, &number, sizeof number, NULL, FI_ADDR_UNSPEC, NULL));
  await_completion(net->cq);
  require(number == expected, "a message was lost, repeated or overtaken");
}

static const struct fi_tether_ops* open_ops(struct fid_ep* endpoint) {
  void* ops = NULL;
  check("fi_open_ops", fi_open_ops(&endpoint->fid, FI_TETHER_OPS_1, 0, &ops, NULL));
  return ops;
}

// What the receiver has not read yet goes with its socket, so the sender has to replay it.
static void cut_at_receiver(const struct Network* net) {
  const int result = open_ops(net->receiver)->cut_link(net->receiver, net->sender_address);
  require(result != -FI_EOPNOTSUPP, "shared memory cannot be cut; set FI_TETHER_LINKS=tcp");
  check("cut_link", result);
}

static void print_peer(const struct Network* net, const struct fi_tether_ops* ops) {
  struct fi_tether_peer peer;
  check("get_peer", ops->get_peer(net->sender, net->receiver_address, &peer));
  printf("peer: %s, %s, reconnects=%" PRIu32 "\n", kStates[peer.state], kLinks[peer.link], peer.reconnects);
}

static void print_events(const struct Network* net, const struct fi_tether_ops* ops) {
  struct fi_tether_event event;
  while (ops->read_event(net->sender, &event) == 0) {
    printf("event: %s, %s, %s", kEvents[event.type], kLinks[event.link], event.name);
    if (event.error != 0) printf(" (%s)", fi_strerror(event.error));
    printf("\n");
  }
}

int main(void) {
  struct Network net = open_network(FI_MSG);
  enable_network(&net);

  // The sender's events are recorded from this call on.
  const struct fi_tether_ops* ops = open_ops(net.sender);
  print_peer(&net, ops);

  for (uint64_t window = 0; window < kWindows; ++window) {
    for (uint64_t i = 0; i < kWindow; ++i) send_number(&net, window * kWindow + i);
    if (window == kWindows / 2) cut_at_receiver(&net);
    for (uint64_t i = 0; i < kWindow; ++i) expect_number(&net, window * kWindow + i);
  }

  print_events(&net, ops);
  print_peer(&net, ops);
  struct fi_tether_stats stats;
  check("get_stats", ops->get_stats(net.sender, FI_TETHER_LINK_NONE, &stats, sizeof stats));
  printf("statistics: eager=%" PRIu64 " reconnects=%" PRIu64 " replayed=%" PRIu64 "\n", stats.eager,
         stats.reconnects, stats.replayed);
  printf("all %d messages arrived once and in order\n", kWindows * kWindow);
  close_network(&net);
  return EXIT_SUCCESS;
}
