// Uses all of the released fi_ext_tether.h, as the released fi_ext_tether(3) describes it. It prints the
// header's layout and the receiver's statistics. FI_TETHER_LINKS names one link: shm or tcp.
#define _POSIX_C_SOURCE 200809L  // NOLINT(bugprone-reserved-identifier): POSIX names it so.

#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fi_ext_tether.h"
#include "util/examples/setup.h"

#define REQUIRE(condition) require(condition, "not true: " #condition)

enum { kShort = 100, kLong = 300001, kGuard = 0x5a };

struct Fact {
  const char* name;
  size_t value;
};

// clang-format off
#define OFFSET(type, field) {#field, offsetof(struct fi_tether_##type, field)}
#define VALUE(constant) {#constant, constant}
// clang-format on

static const struct Fact kStatistics[] = {
    OFFSET(stats, peers),         OFFSET(stats, frames),      OFFSET(stats, bytes),
    OFFSET(stats, eager),         OFFSET(stats, rendezvous),  OFFSET(stats, reads),
    OFFSET(stats, bounce_reads),  OFFSET(stats, retransmits), OFFSET(stats, reconnects),
    OFFSET(stats, pulls),         OFFSET(stats, replayed),    OFFSET(stats, mismatches),
    OFFSET(stats, work_requests), OFFSET(stats, signalled),   OFFSET(stats, registrations),
    OFFSET(stats, ring_writes),   OFFSET(stats, pinned),      OFFSET(stats, by_tcp),
    OFFSET(stats, by_datagram),   OFFSET(stats, by_cm),
};

// The calls that fill a peer or an event are not told its size, so those two cannot grow.
static const struct Fact kOtherFacts[] = {
    OFFSET(peer, state),
    OFFSET(peer, link),
    OFFSET(peer, error),
    OFFSET(peer, reconnects),
    VALUE(sizeof(struct fi_tether_peer)),
    OFFSET(event, type),
    OFFSET(event, link),
    OFFSET(event, error),
    OFFSET(event, missed),
    OFFSET(event, addr),
    OFFSET(event, name),
    VALUE(sizeof(struct fi_tether_event)),
    OFFSET(ops, size),
    OFFSET(ops, get_stats),
    OFFSET(ops, get_peer),
    OFFSET(ops, read_event),
    OFFSET(ops, cut_link),
    OFFSET(ops, set_faults),
    OFFSET(ops, explain_link),
    OFFSET(ops, list_waits),
    VALUE(FI_PROTO_TETHER),
    VALUE(FI_TETHER_LINK_NONE),
    VALUE(FI_TETHER_LINK_SHM),
    VALUE(FI_TETHER_LINK_VERBS),
    VALUE(FI_TETHER_LINK_TCP),
    VALUE(FI_TETHER_PEER_IDLE),
    VALUE(FI_TETHER_PEER_CONNECTING),
    VALUE(FI_TETHER_PEER_CONNECTED),
    VALUE(FI_TETHER_PEER_RESUMING),
    VALUE(FI_TETHER_PEER_CLOSED),
    VALUE(FI_TETHER_PEER_DEAD),
    VALUE(FI_TETHER_EVENT_LINK_LOST),
    VALUE(FI_TETHER_EVENT_RESUMED),
    VALUE(FI_TETHER_EVENT_PEER_DEAD),
    VALUE(FI_TETHER_EVENT_PEER_CLOSED),
};

enum {
  kStatisticCount = sizeof kStatistics / sizeof kStatistics[0],
  kOtherFactCount = sizeof kOtherFacts / sizeof kOtherFacts[0],
};

static const char* link_name;
static enum fi_tether_link link_in_use;
static const struct fi_tether_ops* ops;
static struct Network net;

static void print_facts(const struct Fact* facts, int count) {
  for (int i = 0; i < count; ++i) printf("layout: %s %zu\n", facts[i].name, facts[i].value);
}

static void open_extension(void) {
  REQUIRE(strcmp(net.info->fabric_attr->prov_name, FI_TETHER_PROV_NAME) == 0);
  REQUIRE(strcmp(net.info->fabric_attr->name, FI_TETHER_PROV_NAME) == 0);
  REQUIRE(strcmp(net.info->domain_attr->name, FI_TETHER_PROV_NAME) == 0);
  REQUIRE(net.info->ep_attr->protocol == FI_PROTO_TETHER);
  void* table = NULL;
  check("fi_open_ops", fi_open_ops(&net.sender->fid, FI_TETHER_OPS_1, 0, &table, NULL));
  ops = table;
  REQUIRE(ops->size >= offsetof(struct fi_tether_ops, list_waits) + sizeof ops->list_waits);
}

static struct fi_tether_peer peer_at(fi_addr_t address) {
  struct fi_tether_peer peer;
  check("get_peer", ops->get_peer(net.sender, address, &peer));
  return peer;
}

static struct fi_tether_event await_event(enum fi_tether_event_type type, fi_addr_t address) {
  struct fi_tether_event event;
  int result = 0;
  while ((result = ops->read_event(net.sender, &event)) == -FI_EAGAIN) fi_cq_read(net.cq, NULL, 0);
  check("read_event", result);
  REQUIRE(event.type == type);
  REQUIRE(event.link == link_in_use && event.addr == address && event.missed == 0);
  REQUIRE(strncmp(event.name, "127.0.0.1:", strlen("127.0.0.1:")) == 0);
  return event;
}

static void post_message(size_t size) {
  static char sent[kLong];
  static char received[kLong];
  check("fi_recv", fi_recv(net.receiver, received, size, NULL, FI_ADDR_UNSPEC, NULL));
  check("fi_send", fi_send(net.sender, sent, size, NULL, net.receiver_address, NULL));
}

static void await_message(void) {
  await_completion(net.cq);
  await_completion(net.cq);
}

static void check_connecting(void) {
  char text[1000];
  const struct fi_tether_peer idle = peer_at(net.receiver_address);
  REQUIRE(idle.state == FI_TETHER_PEER_IDLE && idle.link == FI_TETHER_LINK_NONE);
  REQUIRE(ops->cut_link(net.sender, net.receiver_address) == -FI_ENOTCONN);
  REQUIRE(ops->explain_link(net.sender, net.receiver_address, text, sizeof text) == -FI_ENOTCONN);
  REQUIRE(ops->get_peer(net.sender, 1000, &(struct fi_tether_peer){0}) == -FI_EINVAL);

  post_message(kShort);
  REQUIRE(peer_at(net.receiver_address).state == FI_TETHER_PEER_CONNECTING);
  const int length = ops->list_waits(net.receiver, NULL, 0);
  REQUIRE(length > 0 && ops->list_waits(net.receiver, text, sizeof text) == (int)strlen(text));
  await_message();

  const struct fi_tether_peer peer = peer_at(net.receiver_address);
  REQUIRE(peer.state == FI_TETHER_PEER_CONNECTED && peer.link == link_in_use);
  REQUIRE(peer.error == 0 && peer.reconnects == 0);
  REQUIRE(ops->explain_link(net.sender, net.receiver_address, text, sizeof text) == (int)strlen(text));
  REQUIRE(strstr(text, link_name) != NULL);
  REQUIRE(ops->read_event(net.sender, &(struct fi_tether_event){0}) == -FI_EAGAIN);
}

static void check_cut(void) {
  const int result = ops->cut_link(net.sender, net.receiver_address);
  REQUIRE(result == (link_in_use == FI_TETHER_LINK_SHM ? -FI_EOPNOTSUPP : 0));
  if (result != 0) return;
  REQUIRE(await_event(FI_TETHER_EVENT_LINK_LOST, net.receiver_address).error > 0);
  REQUIRE(peer_at(net.receiver_address).state == FI_TETHER_PEER_RESUMING);
  post_message(kShort);
  await_message();
  REQUIRE(await_event(FI_TETHER_EVENT_RESUMED, net.receiver_address).error == 0);
  REQUIRE(peer_at(net.receiver_address).reconnects == 1);
}

static struct fi_tether_stats statistics_of_receiver(enum fi_tether_link link) {
  struct fi_tether_stats statistics;
  check("get_stats", ops->get_stats(net.receiver, link, &statistics, sizeof statistics));
  return statistics;
}

static uint64_t retransmits_with(const char* faults) {
  check("set_faults", ops->set_faults(net.receiver, faults));
  const uint64_t before = statistics_of_receiver(link_in_use).retransmits;
  for (int i = 0; i < 30; ++i) {
    post_message(kLong);
    await_message();
  }
  return statistics_of_receiver(link_in_use).retransmits - before;
}

static void check_faults(void) {
  REQUIRE(retransmits_with("bulk=0.2,seed=1") > 0);
  REQUIRE(retransmits_with(NULL) == 0);
  REQUIRE(ops->set_faults(net.receiver, "nonsense") < 0);
}

static void check_statistics(void) {
  const struct fi_tether_stats sum = statistics_of_receiver(FI_TETHER_LINK_NONE);
  REQUIRE(sum.peers == 1 && sum.rendezvous == 60 && sum.bytes > 60 * (uint64_t)kLong);
  REQUIRE(statistics_of_receiver(link_in_use).bytes == sum.bytes);
  REQUIRE(statistics_of_receiver(FI_TETHER_LINK_VERBS).frames == 0);

  struct fi_tether_stats part = {.bytes = kGuard};
  check("get_stats",
        ops->get_stats(net.receiver, link_in_use, &part, offsetof(struct fi_tether_stats, bytes)));
  REQUIRE(part.frames == sum.frames && part.bytes == kGuard);

  printf("statistics:");
  for (int i = 0; i < kStatisticCount; ++i) {
    uint64_t value = 0;
    memcpy(&value, (const char*)&sum + kStatistics[i].value, sizeof value);
    printf(" %s=%" PRIu64, kStatistics[i].name, value);
  }
  printf("\n");
}

// Starts a process that takes calls until it is killed. Its address will be in the pipe.
static pid_t start_victim(int* address_pipe) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t victim = fork();
  REQUIRE(victim >= 0);
  if (victim == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    net = open_network(FI_MSG);
    enable_network(&net);
    char name[FI_TETHER_ADDR_SIZE];
    size_t size = sizeof name;
    check("fi_getname", fi_getname(&net.receiver->fid, name, &size));
    REQUIRE(write(ends[1], name, size) == (ssize_t)size);
    for (struct fi_cq_tagged_entry entry;;) fi_cq_sread(net.cq, &entry, 1, NULL, -1);
  }
  close(ends[1]);
  *address_pipe = ends[0];
  return victim;
}

static void check_death(pid_t victim, int address_pipe) {
  char name[FI_TETHER_ADDR_SIZE];
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  REQUIRE(read(address_pipe, name, sizeof name) > 0);
  REQUIRE(fi_av_insert(net.av, name, 1, &address, 0, NULL) == 1);
  struct fi_msg empty = {.addr = address};
  check("fi_sendmsg", fi_sendmsg(net.sender, &empty, FI_COMPLETION | FI_DELIVERY_COMPLETE));
  await_completion(net.cq);
  REQUIRE(kill(victim, SIGKILL) == 0 && waitpid(victim, NULL, 0) == victim);
  if (link_in_use == FI_TETHER_LINK_TCP) await_event(FI_TETHER_EVENT_LINK_LOST, address);
  REQUIRE(await_event(FI_TETHER_EVENT_PEER_DEAD, address).error == FI_ECONNRESET);
  const struct fi_tether_peer peer = peer_at(address);
  REQUIRE(peer.state == FI_TETHER_PEER_DEAD && peer.error == FI_ECONNRESET);
}

static void check_goodbye(void) {
  check("fi_close", fi_close(&net.receiver->fid));
  REQUIRE(await_event(FI_TETHER_EVENT_PEER_CLOSED, net.receiver_address).error == 0);
  REQUIRE(peer_at(net.receiver_address).state == FI_TETHER_PEER_CLOSED);
  check("fi_close", fi_close(&net.sender->fid));
  net.sender = net.receiver = NULL;
}

int main(void) {
  link_name = getenv("FI_TETHER_LINKS");
  if (link_name == NULL) abort();
  link_in_use = strcmp(link_name, "shm") == 0 ? FI_TETHER_LINK_SHM : FI_TETHER_LINK_TCP;
  int address_pipe = -1;
  const pid_t victim = start_victim(&address_pipe);
  printf("layout: %s %s\n", FI_TETHER_PROV_NAME, FI_TETHER_OPS_1);
  print_facts(kStatistics, kStatisticCount);
  print_facts(kOtherFacts, kOtherFactCount);

  net = open_network(FI_MSG);
  enable_network(&net);
  open_extension();
  check_connecting();
  check_cut();
  check_faults();
  check_death(victim, address_pipe);
  check_statistics();
  check_goodbye();
  close_network(&net);
  return EXIT_SUCCESS;
}
