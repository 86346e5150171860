/* What a program may know and ask of Tether beyond libfabric's own headers. See fi_ext_tether(3). */
#ifndef FI_EXT_TETHER_H
#define FI_EXT_TETHER_H

#include <rdma/fabric.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For fi_fabric_attr's prov_name. It is also the name of the fabric and of the domain. */
#define FI_TETHER_PROV_NAME "tether"

/* fi_ep_attr's protocol. The top bit marks a provider's own. */
#define FI_PROTO_TETHER 0x800007e7U

/* The length of an address in the native format, FI_FORMAT_UNSPEC. Take it from fi_getname where you can. */
#define FI_TETHER_ADDR_SIZE 48

/* fi_open_ops on an active endpoint gives a struct fi_tether_ops for this name. */
#define FI_TETHER_OPS_1 "tether_ops_1"

enum fi_tether_link { FI_TETHER_LINK_NONE, FI_TETHER_LINK_SHM, FI_TETHER_LINK_VERBS, FI_TETHER_LINK_TCP };

/* The fields of a statistics line; see fi_tether(7). Later releases add to the end. */
struct fi_tether_stats {
  uint64_t peers;
  uint64_t frames;
  uint64_t bytes;
  uint64_t eager;
  uint64_t rendezvous;
  uint64_t reads;
  uint64_t bounce_reads;
  uint64_t retransmits;
  uint64_t reconnects;
  uint64_t pulls;
  uint64_t replayed;
  uint64_t mismatches;
  uint64_t work_requests;
  uint64_t signalled;
  uint64_t registrations;
  uint64_t ring_writes;
  uint64_t pinned;
  uint64_t by_tcp;
  uint64_t by_datagram;
  uint64_t by_cm;
  uint64_t streamed;
  uint64_t direct;
  uint64_t cache_hits;
  uint64_t cache_misses;
  uint64_t commands;
  uint64_t rests;
};

/* What one network interface or RDMA port has done for striped transfers, with all peers. */
struct fi_tether_rail {
  char name[80];
  enum fi_tether_link link;
  uint64_t opened; /* rails; a session's own link is not counted, though its bytes are */
  uint64_t lost;
  uint64_t sent; /* bytes, without those that peers read by RDMA */
  uint64_t received;
};

enum fi_tether_state {
  FI_TETHER_PEER_IDLE, /* not dialled yet, never reached, or its link was closed for want of room */
  FI_TETHER_PEER_CONNECTING,
  FI_TETHER_PEER_CONNECTED,
  FI_TETHER_PEER_RESUMING, /* its link is lost, and operations wait for another */
  FI_TETHER_PEER_CLOSED,   /* it said goodbye */
  FI_TETHER_PEER_DEAD
};

struct fi_tether_peer {
  enum fi_tether_state state;
  enum fi_tether_link link; /* FI_TETHER_LINK_NONE unless it is connected */
  int error;                /* why it is dead, as a positive fabric error number; else 0 */
  uint32_t reconnects;
};

enum fi_tether_event_type {
  FI_TETHER_EVENT_LINK_LOST = 1,
  FI_TETHER_EVENT_RESUMED,
  FI_TETHER_EVENT_PEER_DEAD,
  FI_TETHER_EVENT_PEER_CLOSED
};

struct fi_tether_event {
  enum fi_tether_event_type type;
  enum fi_tether_link link; /* the new one after FI_TETHER_EVENT_RESUMED, else the last one */
  int error;                /* the cause of a loss or a death, as a positive fabric error number; else 0 */
  uint32_t missed;          /* events before this one that were dropped, since nobody read them */
  fi_addr_t addr;           /* FI_ADDR_NOTAVAIL if the peer is not in the address vector */
  char name[64];            /* the peer's host and port */
};

/* Each gives 0 or a negative fabric error number, and follows the endpoint's threading rules.
 * A connected endpoint ignores `addr`. */
struct fi_tether_ops {
  size_t size;
  /* Fills the first `size` bytes of `stats`. FI_TETHER_LINK_NONE gives the sum over all links. */
  int (*get_stats)(struct fid_ep* ep, enum fi_tether_link link, struct fi_tether_stats* stats, size_t size);
  /* It dials nobody. */
  int (*get_peer)(struct fid_ep* ep, fi_addr_t addr, struct fi_tether_peer* peer);
  /* Takes the oldest event, or gives -FI_EAGAIN. It makes no progress. */
  int (*read_event)(struct fid_ep* ep, struct fi_tether_event* event);
  /* Breaks the link as a network fault would. -FI_ENOTCONN without one, -FI_EOPNOTSUPP on shared memory. */
  int (*cut_link)(struct fid_ep* ep, fi_addr_t addr);
  /* Replaces the endpoint's FI_TETHER_FAULTS. NULL or a blank text means none. */
  int (*set_faults)(struct fid_ep* ep, const char* faults);
  /* These four write text as snprintf does, and give its whole length instead of 0. */
  /* The peer's link, and why each better one was passed over. -FI_ENOTCONN without one. */
  int (*explain_link)(struct fid_ep* ep, fi_addr_t addr, char* text, size_t size);
  /* A line for each group of unfinished operations and of unexpected messages. */
  int (*list_waits)(struct fid_ep* ep, char* text, size_t size);
  /* "on: " or "off: ", and why, of the cache of RDMA registrations. */
  int (*explain_cache)(struct fid_ep* ep, char* text, size_t size);
  /* A line for each IP address of this host: whether peers are given it, and why it has its rank. */
  int (*explain_addresses)(struct fid_ep* ep, char* text, size_t size);
  /* Fills up to `count` entries, and gives how many there are instead of 0. */
  int (*get_rails)(struct fid_ep* ep, struct fi_tether_rail* rails, size_t count);
};

#ifdef __cplusplus
}
#endif

#endif
