// A program that is stuck outside libfabric, with a message and a receive whose tags differ. It takes its
// argument for its name, prints its endpoints' ids, and ends when its input does.
#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "util/examples/setup.h"

enum { kIdAt = 8, kSentTag = 0x2b, kWantedTag = 0x2a };

static void print_id(struct fid_ep* endpoint) {
  unsigned char name[64];
  size_t size = sizeof name;
  check("fi_getname", fi_getname(&endpoint->fid, name, &size));
  uint64_t id = 0;
  memcpy(&id, name + kIdAt, sizeof id);
  printf("%" PRIu64 "\n%" PRIx64 "\n", id, id);
}

int main(int argc, char** argv) {
  static const char kPayload[] = "confidential";
  char buffer[64];
  require(argc == 2 && prctl(PR_SET_NAME, argv[1]) == 0, "usage: stuck NAME");
  struct Network net = open_network(FI_TAGGED);
  enable_network(&net);
  check("fi_trecv", fi_trecv(net.receiver, buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, kWantedTag, 0, NULL));
  struct iovec iov = {(void*)kPayload, sizeof kPayload};
  const struct fi_msg_tagged message = {
      .msg_iov = &iov, .iov_count = 1, .addr = net.receiver_address, .tag = kSentTag};
  check("fi_tsendmsg", fi_tsendmsg(net.sender, &message, FI_DELIVERY_COMPLETE));
  await_completion(net.cq);
  print_id(net.sender);
  print_id(net.receiver);
  fflush(stdout);
  while (getchar() != EOF) continue;
  close_network(&net);
  return EXIT_SUCCESS;
}
