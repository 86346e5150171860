// Opens and closes the libfabric objects of the examples.
#define _POSIX_C_SOURCE 200809L  // NOLINT(bugprone-reserved-identifier): POSIX names it so.

#include "setup.h"

#include <limits.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void require(bool condition, const char* complaint) {
  if (condition) return;
  fprintf(stderr, "%s\n", complaint);
  exit(EXIT_FAILURE);
}

void check(const char* call, ssize_t result) {
  if (result >= 0) return;
  fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
  exit(EXIT_FAILURE);
}

int parse_count(const char* text) {
  char* end = NULL;
  const long count = strtol(text, &end, 10);
  require(end != text && *end == '\0' && count >= 0 && count < INT_MAX, "a count must be a whole number");
  return (int)count;
}

struct fi_info* find_tether(enum fi_ep_type type, uint64_t caps, const char* node, const char* service,
                            uint64_t flags) {
  struct fi_info* hints = fi_allocinfo();
  if (hints == NULL) abort();
  hints->caps = caps;
  hints->ep_attr->type = type;
  if (node != NULL) hints->addr_format = FI_SOCKADDR_IN;
  hints->fabric_attr->prov_name = strdup("tether");
  struct fi_info* info = NULL;
  check("fi_getinfo", fi_getinfo(FI_VERSION(1, 17), node, service, flags, hints, &info));
  fi_freeinfo(hints);
  return info;
}

static struct fid_cq* open_cq(struct fid_domain* domain) {
  struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
  struct fid_cq* cq = NULL;
  check("fi_cq_open", fi_cq_open(domain, &attr, &cq, NULL));
  return cq;
}

struct fi_cq_tagged_entry await_completion(struct fid_cq* cq) {
  struct fi_cq_tagged_entry entry;
  const ssize_t result = fi_cq_sread(cq, &entry, 1, NULL, kPatienceMilliseconds);
  if (result == -FI_EAVAIL) {
    struct fi_cq_err_entry error = {0};
    check("fi_cq_readerr", fi_cq_readerr(cq, &error, 0));
    check("an operation failed", -error.err);
  }
  check("fi_cq_sread", result);
  return entry;
}

// Binds the endpoint to its completion queue and to one more object: an address vector or an event queue.
static struct fid_ep* open_endpoint(struct fid_domain* domain, struct fi_info* info, struct fid_cq* cq,
                                    struct fid* other) {
  struct fid_ep* endpoint = NULL;
  check("fi_endpoint", fi_endpoint(domain, info, &endpoint, NULL));
  check("fi_ep_bind", fi_ep_bind(endpoint, other, 0));
  check("fi_ep_bind", fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV));
  return endpoint;
}

struct Network open_network(uint64_t caps) {
  struct Network net = {.info = find_tether(FI_EP_RDM, caps, NULL, NULL, 0)};
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  check("fi_fabric", fi_fabric(net.info->fabric_attr, &net.fabric, NULL));
  check("fi_domain", fi_domain(net.fabric, net.info, &net.domain, NULL));
  check("fi_av_open", fi_av_open(net.domain, &av_attr, &net.av, NULL));
  net.cq = open_cq(net.domain);
  net.sender = open_endpoint(net.domain, net.info, net.cq, &net.av->fid);
  net.receiver = open_endpoint(net.domain, net.info, net.cq, &net.av->fid);
  return net;
}

static fi_addr_t enable_and_insert(struct fid_ep* endpoint, struct fid_av* av) {
  check("fi_enable", fi_enable(endpoint));
  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  check("fi_getname", fi_getname(&endpoint->fid, name, &size));
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  require(fi_av_insert(av, name, 1, &address, 0, NULL) == 1, "fi_av_insert failed");
  return address;
}

void enable_network(struct Network* net) {
  net->sender_address = enable_and_insert(net->sender, net->av);
  net->receiver_address = enable_and_insert(net->receiver, net->av);
}

void close_endpoints(struct Network* net) {
  check("fi_close", fi_close(&net->sender->fid));
  check("fi_close", fi_close(&net->receiver->fid));
  net->sender = net->receiver = NULL;
}

void close_network(struct Network* net) {
  if (net->sender != NULL) close_endpoints(net);
  struct fid* objects[] = {&net->cq->fid, &net->av->fid, &net->domain->fid, &net->fabric->fid};
  for (size_t i = 0; i < sizeof objects / sizeof objects[0]; ++i) check("fi_close", fi_close(objects[i]));
  fi_freeinfo(net->info);
}

struct Side open_side(const char* node, const char* service, uint64_t flags) {
  struct Side side = {.info = find_tether(FI_EP_MSG, FI_MSG, node, service, flags)};
  struct fi_eq_attr eq_attr = {.wait_obj = FI_WAIT_UNSPEC};
  check("fi_fabric", fi_fabric(side.info->fabric_attr, &side.fabric, NULL));
  check("fi_domain", fi_domain(side.fabric, side.info, &side.domain, NULL));
  check("fi_eq_open", fi_eq_open(side.fabric, &eq_attr, &side.eq, NULL));
  side.cq = open_cq(side.domain);
  return side;
}

struct fid_ep* open_msg_endpoint(const struct Side* side, struct fi_info* info) {
  struct fid_ep* endpoint = open_endpoint(side->domain, info, side->cq, &side->eq->fid);
  check("fi_enable", fi_enable(endpoint));
  return endpoint;
}

void close_side(const struct Side* side) {
  struct fid* objects[] = {&side->cq->fid, &side->domain->fid, &side->eq->fid, &side->fabric->fid};
  for (size_t i = 0; i < sizeof objects / sizeof objects[0]; ++i) check("fi_close", fi_close(objects[i]));
  fi_freeinfo(side->info);
}
