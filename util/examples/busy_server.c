// An FI_EP_MSG server that rejects some requests, each with a reason, then accepts one and prints its
// message. Its counterpart is retrying_client.c.
#include <arpa/inet.h>
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "setup.h"

// Only FI_CONNREQ comes with an fi_info, which the caller frees.
static struct fi_info* await_event(const struct Side* side, uint32_t expected, int timeout) {
  struct fi_eq_cm_entry entry = {0};
  uint32_t event = 0;
  check("fi_eq_sread", fi_eq_sread(side->eq, &event, &entry, sizeof entry, timeout, 0));
  require(event == expected, "an unexpected event came");
  return entry.info;
}

static struct fid_pep* start_listening(const struct Side* side) {
  struct fid_pep* listener = NULL;
  check("fi_passive_ep", fi_passive_ep(side->fabric, side->info, &listener, NULL));
  check("fi_pep_bind", fi_pep_bind(listener, &side->eq->fid, 0));
  check("fi_listen", fi_listen(listener));
  struct sockaddr_in address;
  size_t size = sizeof address;
  check("fi_getname", fi_getname(&listener->fid, &address, &size));
  printf("listening on port %d\n", ntohs(address.sin_port));
  fflush(stdout);
  return listener;
}

static void reject(struct fid_pep* listener, struct fi_info* request, int ahead) {
  char reason[32];
  snprintf(reason, sizeof reason, "busy, %d ahead of you", ahead);
  check("fi_reject", fi_reject(listener, request->handle, reason, strlen(reason)));
  fi_freeinfo(request);
}

static void serve(const struct Side* side, struct fi_info* request) {
  char text[64];
  struct fid_ep* endpoint = open_msg_endpoint(side, request);
  fi_freeinfo(request);
  check("fi_recv", fi_recv(endpoint, text, sizeof text, NULL, FI_ADDR_UNSPEC, NULL));
  check("fi_accept", fi_accept(endpoint, NULL, 0));
  await_event(side, FI_CONNECTED, kPatienceMilliseconds);
  const size_t length = await_completion(side->cq).len;
  printf("the client says \"%.*s\"\n", (int)length, text);
  await_event(side, FI_SHUTDOWN, kPatienceMilliseconds);
  check("fi_close", fi_close(&endpoint->fid));
}

int main(int argc, char** argv) {
  require(argc == 4, "Usage: busy-server ADDRESS PORT REJECTIONS (port 0 takes a free one)");
  const int rejections = parse_count(argv[3]);
  const int forever = -1;
  const struct Side side = open_side(argv[1], argv[2], FI_SOURCE);
  struct fid_pep* listener = start_listening(&side);
  for (int ahead = rejections; ahead > 0; --ahead)
    reject(listener, await_event(&side, FI_CONNREQ, forever), ahead);
  serve(&side, await_event(&side, FI_CONNREQ, forever));
  check("fi_close", fi_close(&listener->fid));
  close_side(&side);
  return EXIT_SUCCESS;
}
