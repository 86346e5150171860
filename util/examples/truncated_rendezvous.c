// Sends large messages from unaligned addresses into receives that are a few bytes too short, and checks
// the error entry, the bytes that fit, and the guard bytes around them. Both endpoints are in this process.
#define _POSIX_C_SOURCE 200809L  // NOLINT(bugprone-reserved-identifier): POSIX names it so.

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
  kMessages = 32,
  kLength = (1 << 20) + 3,  // Far above the eager limit.
  kMargin = 64,
  kGuard = 0xff,  // The payload never has this value.
  kPatienceSeconds = 30,
};

struct Network {
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
  struct fid_cq* cq;
  struct fid_ep* sender;
  struct fid_ep* receiver;
  fi_addr_t receiver_address;
};

static _Alignas(kMargin) unsigned char source[kLength + kMargin];
static _Alignas(kMargin) unsigned char target[kLength + 3 * kMargin];

static void require(bool condition, const char* complaint) {
  if (condition) return;
  fprintf(stderr, "truncated-rendezvous: %s\n", complaint);
  exit(EXIT_FAILURE);
}

static void check(const char* call, ssize_t result) {
  if (result >= 0) return;
  fprintf(stderr, "truncated-rendezvous: %s: %s\n", call, fi_strerror((int)-result));
  exit(EXIT_FAILURE);
}

static struct fi_info* find_tether(void) {
  struct fi_info* hints = fi_allocinfo();
  require(hints != NULL, "out of memory");
  hints->caps = FI_TAGGED;
  hints->ep_attr->type = FI_EP_RDM;
  hints->fabric_attr->prov_name = strdup("tether");
  struct fi_info* info = NULL;
  check("fi_getinfo", fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
  fi_freeinfo(hints);
  return info;
}

static struct fid_ep* open_endpoint(const struct Network* net) {
  struct fid_ep* endpoint = NULL;
  check("fi_endpoint", fi_endpoint(net->domain, net->info, &endpoint, NULL));
  check("fi_ep_bind", fi_ep_bind(endpoint, &net->av->fid, 0));
  check("fi_ep_bind", fi_ep_bind(endpoint, &net->cq->fid, FI_TRANSMIT | FI_RECV));
  check("fi_enable", fi_enable(endpoint));
  return endpoint;
}

static struct Network open_network(void) {
  struct Network net = {.info = find_tether()};
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};
  check("fi_fabric", fi_fabric(net.info->fabric_attr, &net.fabric, NULL));
  check("fi_domain", fi_domain(net.fabric, net.info, &net.domain, NULL));
  check("fi_av_open", fi_av_open(net.domain, &av_attr, &net.av, NULL));
  check("fi_cq_open", fi_cq_open(net.domain, &cq_attr, &net.cq, NULL));
  net.sender = open_endpoint(&net);
  net.receiver = open_endpoint(&net);

  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  check("fi_getname", fi_getname(&net.receiver->fid, name, &size));
  require(fi_av_insert(net.av, name, 1, &net.receiver_address, 0, NULL) == 1, "fi_av_insert failed");
  return net;
}

static void close_network(const struct Network* net) {
  struct fid* objects[] = {&net->sender->fid, &net->receiver->fid, &net->cq->fid,
                           &net->av->fid,     &net->domain->fid,   &net->fabric->fid};
  for (size_t i = 0; i < sizeof objects / sizeof objects[0]; ++i) check("fi_close", fi_close(objects[i]));
  fi_freeinfo(net->info);
}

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
  const struct Network net = open_network();
  printf("provider %s, libfabric %u.%u\n", net.info->fabric_attr->prov_name, FI_MAJOR(fi_version()),
         FI_MINOR(fi_version()));
  for (size_t tag = 0; tag < kMessages; ++tag) send_truncated(&net, tag);
  printf("verified %d unaligned, truncated messages of %d bytes: FI_ETRUNC, lengths, tag, bytes, guards\n",
         kMessages, kLength);
  fflush(stdout);
  close_network(&net);
  return EXIT_SUCCESS;
}
