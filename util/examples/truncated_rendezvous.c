// Sends large messages from unaligned addresses into receives that are a few bytes too short, and checks
// the error entry, the bytes that fit, and the guard bytes around them. Both endpoints are in this process.
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "setup.h"

enum {
  kMessages = 32,
  kLength = (1 << 20) + 3,  // Far above the eager limit.
  kMargin = 64,
  kGuard = 0xff,  // The payload never has this value.
};

static _Alignas(kMargin) unsigned char source[kLength + kMargin];
static _Alignas(kMargin) unsigned char target[kLength + 3 * kMargin];

// Waits for the send's completion and the receive's error entry, and returns the latter.
// Reading the queue is what moves both endpoints along.
static struct fi_cq_err_entry await_both(const struct Network* net) {
  const time_t deadline = time(NULL) + kPatienceSeconds;
  struct fi_cq_err_entry error = {0};
  bool sent = false;
  while (!sent || error.err == 0) {
    require(time(NULL) < deadline, "a message did not complete in time");
    struct fi_cq_tagged_entry entry;
    const ssize_t result = fi_cq_read(net->cq, &entry, 1);
    if (result == -FI_EAVAIL) {
      check("fi_cq_readerr", fi_cq_readerr(net->cq, &error, 0));
      if (error.err != FI_ETRUNC) check("an operation failed", -error.err);
    } else if (result != -FI_EAGAIN) {
      check("fi_cq_read", result);
      require(entry.flags & FI_SEND, "a receive that was too short succeeded");
      sent = true;
    }
  }
  return error;
}

static void post_send(const struct Network* net, const unsigned char* bytes, uint64_t tag) {
  ssize_t result = 0;
  while ((result = fi_tsend(net->sender, bytes, kLength, NULL, net->receiver_address, tag, NULL)) ==
         -FI_EAGAIN) {
    fi_cq_read(net->cq, NULL, 0);
  }
  check("fi_tsend", result);
}

static bool only_guards(const unsigned char* begin, const unsigned char* end) {
  while (begin < end && *begin == kGuard) ++begin;
  return begin == end;
}

// The tag also picks the two misalignments and the shortfall, so that each message is cut differently.
static void send_truncated(const struct Network* net, size_t tag) {
  const unsigned char* from = source + 1 + tag % 7;
  unsigned char* to = target + kMargin + 1 + tag % 5;
  const size_t shortfall = 1000 + tag % 9;
  const size_t room = kLength - shortfall;
  for (size_t i = 0; i < sizeof source; ++i) source[i] = (unsigned char)((i + tag) % 251);
  memset(target, kGuard, sizeof target);

  check("fi_trecv", fi_trecv(net->receiver, to, room, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
  post_send(net, from, tag);
  const struct fi_cq_err_entry error = await_both(net);

  require(error.len == room && error.olen == shortfall, "the error entry has the wrong lengths");
  require(error.tag == tag, "the error entry has the wrong tag");
  require(memcmp(to, from, room) == 0, "the bytes that fit are wrong");
  require(only_guards(target, to), "bytes before the receive buffer were overwritten");
  require(only_guards(to + room, target + sizeof target), "bytes after the receive buffer were overwritten");
}

int main(void) {
  struct Network net = open_network(FI_TAGGED);
  enable_network(&net);
  printf("provider %s, libfabric %u.%u\n", net.info->fabric_attr->prov_name, FI_MAJOR(fi_version()),
         FI_MINOR(fi_version()));
  for (size_t tag = 0; tag < kMessages; ++tag) send_truncated(&net, tag);
  printf("verified %d unaligned, truncated messages of %d bytes: FI_ETRUNC, lengths, tag, bytes, guards\n",
         kMessages, kLength);
  fflush(stdout);
  close_network(&net);
  return EXIT_SUCCESS;
}
