// A correct program for test/tools/memcheck.test. Two processes trade messages, reads, writes and atomics.
// Whatever arrives lands in fresh heap memory and is compared, so memcheck reports each byte that it takes
// for undefined.
#define _POSIX_C_SOURCE 200809L  // NOLINT(bugprone-reserved-identifier): POSIX names it so.

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/examples/setup.h"

// The ways of moving a long message take turns, so each size is sent several times.
enum { kLongest = (1 << 20) + 3, kRepeats = 8, kShortfall = 5, kRegionKey = 1 };
static const size_t kSizes[] = {8, 1001, 5003, 20005, 100007, kLongest};

static unsigned char pattern[kLongest];

// One process. It has two endpoints, and uses the first.
struct Rank {
  struct Network net;
  fi_addr_t peer;
  int socket;
  bool leads;
};

static unsigned char* allocate(size_t size) {
  unsigned char* const memory = malloc(size);
  if (memory == NULL) abort();
  return memory;
}

static void compare_and_free(unsigned char* bytes, size_t size) {
  require(memcmp(bytes, pattern, size) == 0, "the bytes are wrong");
  free(bytes);
}

// It spins, since some paths are taken only while both sides poll.
static void await_entry(const struct Rank* rank, int error) {
  struct fi_cq_err_entry entry = {0};
  ssize_t result = 0;
  while ((result = fi_cq_read(rank->net.cq, &entry, 1)) == -FI_EAGAIN) continue;
  check("reading the queue", result == -FI_EAVAIL ? fi_cq_readerr(rank->net.cq, &entry, 0) : result);
  require(entry.err == error, "an operation had the wrong outcome");
}

// Makes progress until the other process has come as far.
static void meet(const struct Rank* rank) {
  char byte = 0;
  require(send(rank->socket, &byte, 1, 0) == 1, "the other process is gone");
  ssize_t result = 0;
  while ((result = recv(rank->socket, &byte, 1, MSG_DONTWAIT)) < 0) fi_cq_read(rank->net.cq, NULL, 0);
  require(result == 1, "the other process is gone");
}

static void introduce(struct Rank* rank) {
  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  check("fi_getname", fi_getname(&rank->net.sender->fid, name, &size));
  require(send(rank->socket, name, size, 0) > 0 && recv(rank->socket, name, sizeof name, 0) > 0,
          "the other process is gone");
  require(fi_av_insert(rank->net.av, name, 1, &rank->peer, 0, NULL) == 1, "fi_av_insert failed");
}

static void pass_message(const struct Rank* rank, size_t size, int repeat) {
  struct fid_ep* const endpoint = rank->net.sender;
  const bool is_expected = repeat % 4 != 1;
  const size_t room = repeat % 4 == 2 ? size - kShortfall : size;
  if (rank->leads) {
    if (is_expected) meet(rank);
    check("fi_tsend", fi_tsend(endpoint, pattern, size, NULL, rank->peer, 0, NULL));
    if (!is_expected) meet(rank);
    await_entry(rank, 0);
    return;
  }
  unsigned char* const buffer = allocate(room);
  if (!is_expected) meet(rank);
  check("fi_trecv", fi_trecv(endpoint, buffer, room, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
  if (is_expected) meet(rank);
  await_entry(rank, room < size ? FI_ETRUNC : 0);
  compare_and_free(buffer, room);
}

// Each process writes the other's region, and reads it back.
static void access_region(const struct Rank* rank, size_t size) {
  struct fid_ep* const endpoint = rank->net.sender;
  unsigned char* const memory = allocate(size);
  unsigned char* const copy = allocate(size);
  unsigned char* const fetched = allocate(1);
  const unsigned char zero = 0;
  struct fid_mr* region = NULL;
  check("fi_mr_reg", fi_mr_reg(rank->net.domain, memory, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                               kRegionKey, 0, &region, NULL));
  meet(rank);
  check("fi_write", fi_write(endpoint, pattern, size, NULL, rank->peer, 0, kRegionKey, NULL));
  await_entry(rank, 0);
  check("fi_read", fi_read(endpoint, copy, size, NULL, rank->peer, 0, kRegionKey, NULL));
  await_entry(rank, 0);
  check("fi_fetch_atomic", fi_fetch_atomic(endpoint, &zero, 1, NULL, fetched, NULL, rank->peer, 0, kRegionKey,
                                           FI_UINT8, FI_SUM, NULL));
  await_entry(rank, 0);
  meet(rank);
  check("fi_close", fi_close(&region->fid));
  compare_and_free(memory, size);
  compare_and_free(copy, size);
  compare_and_free(fetched, 1);
}

static void send_to_self(const struct Rank* rank, size_t size) {
  const struct Network* const net = &rank->net;
  unsigned char* const buffer = allocate(size);
  check("fi_trecv", fi_trecv(net->sender, buffer, size, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
  check("fi_tsend", fi_tsend(net->sender, pattern, size, NULL, net->sender_address, 0, NULL));
  await_completion(net->cq);
  await_completion(net->cq);
  compare_and_free(buffer, size);
}

int main(void) {
  for (size_t i = 0; i < sizeof pattern; ++i) pattern[i] = (unsigned char)(i % 251);
  fi_freeinfo(find_tether(FI_EP_RDM, 0, NULL, NULL, 0));  // Loading takes long, and is done once for both.
  int sockets[2];
  require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "socketpair failed");
  const pid_t child = fork();
  require(child >= 0, "fork failed");
  close(sockets[child == 0]);
  struct Rank rank = {.net = open_network(FI_TAGGED | FI_RMA | FI_ATOMIC),
                      .socket = sockets[child != 0],
                      .leads = child != 0};
  enable_network(&rank.net);
  introduce(&rank);
  for (size_t i = 0; i < sizeof kSizes / sizeof kSizes[0]; ++i) {
    for (int repeat = 0; repeat < kRepeats; ++repeat) pass_message(&rank, kSizes[i], repeat);
    access_region(&rank, kSizes[i]);
    send_to_self(&rank, kSizes[i]);
  }
  meet(&rank);
  close_network(&rank.net);
  int status = 0;
  require(child == 0 || (waitpid(child, &status, 0) == child && status == 0), "the other process failed");
  return EXIT_SUCCESS;
}
