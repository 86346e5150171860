// Workloads that a careless queue makes quadratic. test/tools/growth.test counts the instructions of each
// function whose name begins with "measured", at two sizes.
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#include "util/examples/setup.h"

// Fewer than a peer's queue holds.
enum { kSendsToAPeer = 500, kPatternClasses = 10 };

static char* contexts;

static void await_entry(const struct Network* net, int error, const void* context) {
  struct fi_cq_err_entry entry = {0};
  ssize_t result = 0;
  do {
    result = fi_cq_read(net->cq, &entry, 1);
  } while (result == -FI_EAGAIN);
  if (result == -FI_EAVAIL) result = fi_cq_readerr(net->cq, &entry, 0);
  require(result == 1 && entry.err == error && entry.op_context == context,
          "an entry is not the expected one");
}

static void inject(const struct Network* net, uint64_t tag) {
  ssize_t result = 0;
  while ((result = fi_tinject(net->sender, NULL, 0, net->receiver_address, tag)) == -FI_EAGAIN)
    fi_cq_read(net->cq, NULL, 0);
  check("fi_tinject", result);
}

static void pass_a_message(const struct Network* net) {
  check("fi_trecv", fi_trecv(net->receiver, NULL, 0, NULL, FI_ADDR_UNSPEC, UINT64_MAX, 0, contexts));
  inject(net, UINT64_MAX);
  await_entry(net, 0, contexts);
}

__attribute__((noinline)) static void measured_cancels(const struct Network* net, struct fid_ep* endpoint,
                                                       int count) {
  for (int i = count; i-- > 0;) {
    check("fi_cancel", fi_cancel(&endpoint->fid, &contexts[i]));
    await_entry(net, FI_ECANCELED, &contexts[i]);
  }
}

static void cancel_receives(const struct Network* net, int count) {
  for (int i = 0; i < count; ++i)
    check("fi_trecv", fi_trecv(net->receiver, NULL, 0, NULL, FI_ADDR_UNSPEC, (uint64_t)i, 0, &contexts[i]));
  measured_cancels(net, net->receiver, count);
}

// Nobody listens at these ports, so the sends stay queued.
static void cancel_sends(const struct Network* net, int count) {
  const size_t peer_count = (size_t)count / kSendsToAPeer + 1;
  fi_addr_t* const peers = calloc(peer_count, sizeof *peers);
  require(fi_av_insertsym(net->av, "127.0.0.1", 1, "1", peer_count, peers, 0, NULL) == (int)peer_count,
          "fi_av_insertsym failed");
  for (int i = 0; i < count; ++i)
    check("fi_tsend", fi_tsend(net->sender, NULL, 0, NULL, peers[i / kSendsToAPeer], 0, &contexts[i]));
  free(peers);
  measured_cancels(net, net->sender, count);
}

// Each ignores another bit, which no tag has, and every second one is directed.
__attribute__((noinline)) static void measured_receives(const struct Network* net, int count) {
  for (int i = count; i-- > 0;) {
    const fi_addr_t source = i % 2 == 0 ? net->sender_address : FI_ADDR_UNSPEC;
    const uint64_t ignore = UINT64_C(1) << (40 + i % kPatternClasses);
    check("fi_trecv", fi_trecv(net->receiver, NULL, 0, NULL, source, (uint64_t)i, ignore, &contexts[i]));
    await_entry(net, 0, &contexts[i]);
  }
}

static void receive_by_many_masks(const struct Network* net, int count) {
  for (int i = 0; i < count; ++i) inject(net, (uint64_t)i);
  pass_a_message(net);
  measured_receives(net, count);
}

int main(int argc, char** argv) {
  require(argc == 3, "usage: growth cancel-receives|cancel-sends|masks COUNT");
  const int count = parse_count(argv[2]);
  contexts = malloc((size_t)count);
  struct Network net = open_network(FI_TAGGED | FI_DIRECTED_RECV);
  enable_network(&net);
  pass_a_message(&net);
  if (strcmp(argv[1], "cancel-receives") == 0) {
    cancel_receives(&net, count);
  } else if (strcmp(argv[1], "cancel-sends") == 0) {
    cancel_sends(&net, count);
  } else {
    require(strcmp(argv[1], "masks") == 0, "there is no such workload");
    receive_by_many_masks(&net, count);
  }
  close_network(&net);
  free(contexts);
  return EXIT_SUCCESS;
}
