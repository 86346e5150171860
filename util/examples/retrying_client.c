// An FI_EP_MSG client that, when it is rejected, says why, drops the endpoint, waits and tries again.
// Its counterpart is busy_server.c.
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <threads.h>

#include "setup.h"

static const struct timespec kPause = {.tv_nsec = 100000000};

// The rejecter's private data comes in the error entry. A port with no listener gives the same error, bare.
static void report_refusal(const struct Side* side, int attempt) {
  char reason[256];
  struct fi_eq_err_entry error = {.err_data = reason, .err_data_size = sizeof reason};
  check("fi_eq_readerr", fi_eq_readerr(side->eq, &error, 0));
  if (error.err != FI_ECONNREFUSED) check("connecting", -error.err);
  if (error.err_data_size == 0) {
    printf("attempt %d: refused, with no reason\n", attempt);
  } else {
    printf("attempt %d: rejected: %.*s\n", attempt, (int)error.err_data_size, reason);
  }
}

// An endpoint connects only once, so each attempt opens its own. Returns NULL if it was refused.
static struct fid_ep* try_to_connect(const struct Side* side, int attempt) {
  struct fid_ep* endpoint = open_msg_endpoint(side, side->info);
  check("fi_connect", fi_connect(endpoint, side->info->dest_addr, NULL, 0));
  struct fi_eq_cm_entry entry;
  uint32_t event = 0;
  const ssize_t result = fi_eq_sread(side->eq, &event, &entry, sizeof entry, kPatienceMilliseconds, 0);
  if (result == -FI_EAVAIL) {
    report_refusal(side, attempt);
    check("fi_close", fi_close(&endpoint->fid));
    return NULL;
  }
  check("fi_eq_sread", result);
  require(event == FI_CONNECTED, "an unexpected event came");
  printf("attempt %d: connected\n", attempt);
  return endpoint;
}

static void greet(const struct Side* side, struct fid_ep* endpoint) {
  static const char kGreeting[] = "hello";
  check("fi_send", fi_send(endpoint, kGreeting, sizeof kGreeting - 1, NULL, FI_ADDR_UNSPEC, NULL));
  await_completion(side->cq);
  check("fi_shutdown", fi_shutdown(endpoint, 0));
  check("fi_close", fi_close(&endpoint->fid));
}

int main(int argc, char** argv) {
  require(argc == 4, "Usage: retrying-client ADDRESS PORT ATTEMPTS");
  const int limit = parse_count(argv[3]);
  const struct Side side = open_side(argv[1], argv[2], 0);
  struct fid_ep* endpoint = NULL;
  for (int attempt = 1; attempt <= limit && endpoint == NULL; ++attempt) {
    if (attempt > 1) thrd_sleep(&kPause, NULL);
    endpoint = try_to_connect(&side, attempt);
  }
  const bool connected = endpoint != NULL;
  if (connected) greet(&side, endpoint);
  close_side(&side);
  require(connected, "giving up");
  return EXIT_SUCCESS;
}
