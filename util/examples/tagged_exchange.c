// Sends two tagged messages in the opposite order to their receives: the tag decides where each one lands.
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "setup.h"

static void send_text(const struct Network* net, uint64_t tag, const char* text) {
  ssize_t result = 0;
  // FI_EAGAIN asks for progress, which reading the queue makes.
  while ((result = fi_tsend(net->sender, text, strlen(text) + 1, NULL, net->receiver_address, tag, NULL)) ==
         -FI_EAGAIN) {
    fi_cq_read(net->cq, NULL, 0);
  }
  check("fi_tsend", result);
}

int main(void) {
  struct Network net = open_network(FI_TAGGED);
  enable_network(&net);

  char texts[2][16] = {""};
  for (uint64_t tag = 1; tag <= 2; ++tag) {
    check("fi_trecv",
          fi_trecv(net.receiver, texts[tag - 1], sizeof texts[0], NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
  }
  send_text(&net, 2, "second");
  send_text(&net, 1, "first");

  // Each send and each receive has a completion.
  for (int i = 0; i < 4; ++i) await_completion(net.cq);
  for (int tag = 1; tag <= 2; ++tag) printf("tag %d brought \"%s\"\n", tag, texts[tag - 1]);
  close_network(&net);
  return EXIT_SUCCESS;
}
