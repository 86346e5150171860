// Fills a peer's table with RMA writes. The target posts nothing: a counter tells it when all have landed.
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>

#include "setup.h"

enum { kWrites = 100, kKey = 7 };

// The hints named no mr_mode bit, so the key is the one that we chose and the address is an offset.
static void write_square(const struct Network* net, uint64_t index) {
  const uint64_t square = index * index;
  ssize_t result = 0;
  while ((result = fi_write(net->sender, &square, sizeof square, NULL, net->receiver_address,
                            index * sizeof square, kKey, NULL)) == -FI_EAGAIN) {
    fi_cq_read(net->cq, NULL, 0);
  }
  check("fi_write", result);
  await_completion(net->cq);
}

int main(void) {
  struct Network net = open_network(FI_RMA | FI_RMA_EVENT);
  struct fi_cntr_attr attr = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC};
  struct fid_cntr* landed = NULL;
  check("fi_cntr_open", fi_cntr_open(net.domain, &attr, &landed, NULL));
  check("fi_ep_bind", fi_ep_bind(net.receiver, &landed->fid, FI_REMOTE_WRITE));
  enable_network(&net);

  uint64_t table[kWrites] = {0};
  struct fid_mr* region = NULL;
  check("fi_mr_reg", fi_mr_reg(net.domain, table, sizeof table, FI_REMOTE_WRITE, 0, kKey, 0, &region, NULL));

  for (uint64_t i = 0; i < kWrites; ++i) write_square(&net, i);
  check("fi_cntr_wait", fi_cntr_wait(landed, kWrites, kPatienceMilliseconds));
  for (uint64_t i = 0; i < kWrites; ++i) require(table[i] == i * i, "a counted write has not landed");
  printf("the target counted %d writes, and its table is full\n", (int)fi_cntr_read(landed));

  check("fi_close", fi_close(&region->fid));
  close_endpoints(&net);
  check("fi_close", fi_close(&landed->fid));
  close_network(&net);
  return EXIT_SUCCESS;
}
