// The set-up that the libfabric examples share. Any failure prints a message and ends the program.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdbool.h>

enum { kPatienceSeconds = 30, kPatienceMilliseconds = 1000 * kPatienceSeconds };

void require(bool condition, const char* complaint);
void check(const char* call, ssize_t result);
int parse_count(const char* text);

// The last three arguments go to fi_getinfo.
struct fi_info* find_tether(enum fi_ep_type type, uint64_t caps, const char* node, const char* service,
                            uint64_t flags);

// Waits for one successful completion.
struct fi_cq_tagged_entry await_completion(struct fid_cq* cq);

// Two FI_EP_RDM endpoints in one process. They share the queue, so reading it moves both along.
struct Network {
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
  struct fid_cq* cq;
  struct fid_ep* sender;
  struct fid_ep* receiver;
  fi_addr_t sender_address;
  fi_addr_t receiver_address;
};

// Counters can be bound between these two calls.
struct Network open_network(uint64_t caps);
void enable_network(struct Network* net);
// Closes the endpoints ahead of the rest, for an example that has bound objects of its own to them.
void close_endpoints(struct Network* net);
void close_network(struct Network* net);

// What one side of FI_EP_MSG connections keeps from one connection to the next.
struct Side {
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_eq* eq;
  struct fid_cq* cq;
};

struct Side open_side(const char* node, const char* service, uint64_t flags);
struct fid_ep* open_msg_endpoint(const struct Side* side, struct fi_info* info);
void close_side(const struct Side* side);
