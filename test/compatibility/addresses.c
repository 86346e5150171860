// Uses native addresses that were stored as bytes. The arguments are addresses in hexadecimal. The first is
// that of port 7471 on 127.0.0.1, with no endpoint id, and the others are only inserted and looked up.
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/examples/setup.h"

// The layout of version 1.
enum { kSize = 64, kPortAt = 2, kPortSize = 2, kIdAt = 8, kIdSize = 8, kMostAddresses = 16 };

typedef unsigned char Address[kSize];

static void parse_address(const char* text, Address address) {
  require(strlen(text) == 2 * sizeof(Address), "an address has 128 digits");
  for (size_t i = 0; i < kSize; ++i) {
    const char digits[] = {text[2 * i], text[2 * i + 1], '\0'};
    address[i] = (unsigned char)strtoul(digits, NULL, 16);
  }
}

// Inserts them `at_once` at a time into a new address vector.
static void check_lookup(struct fid_domain* domain, enum fi_av_type type, Address* addresses, size_t count,
                         size_t at_once) {
  struct fi_av_attr attr = {.type = type};
  struct fid_av* av = NULL;
  fi_addr_t entries[kMostAddresses] = {0};
  check("fi_av_open", fi_av_open(domain, &attr, &av, NULL));
  for (size_t i = 0; i < count; i += at_once)
    require(fi_av_insert(av, addresses[i], at_once, &entries[i], 0, NULL) == (int)at_once,
            "a stored address was not inserted");
  for (size_t i = 0; i < count; ++i) {
    Address found;
    size_t size = sizeof found;
    check("fi_av_lookup", fi_av_lookup(av, entries[i], found, &size));
    require(size == kSize && memcmp(found, addresses[i], kSize) == 0, "a stored address came back changed");
  }
  check("fi_close", fi_close(&av->fid));
}

// Around them are a name of this release and entries that are no address, one of them first.
static void check_mixed_array(const struct Network* net, Address* addresses, size_t count) {
  unsigned char array[(kMostAddresses + 3) * kSize] = {0};
  memcpy(array + kSize, addresses, count * kSize);
  unsigned char* const live = array + (count + 2) * kSize;
  size_t live_size = kSize;
  check("fi_getname", fi_getname(&net->receiver->fid, live, &live_size));
  fi_addr_t entries[kMostAddresses + 3] = {0};
  require(fi_av_insert(net->av, array, count + 3, entries, 0, NULL) == (int)count + 1,
          "a mixed array was not inserted");
  require(entries[0] == FI_ADDR_NOTAVAIL && entries[count + 1] == FI_ADDR_NOTAVAIL, "a hole was inserted");
  for (size_t i = 1; i < count + 3; ++i) {
    if (i == count + 1) continue;
    Address found;
    size_t size = sizeof found;
    check("fi_av_lookup", fi_av_lookup(net->av, entries[i], found, &size));
    require(size == (i <= count ? kSize : live_size) && memcmp(found, array + i * kSize, size) == 0,
            "an address of a mixed array came back changed");
    check("fi_av_remove", fi_av_remove(net->av, &entries[i], 1, 0));
  }
}

static void check_reaches(const struct Network* net, Address address, struct fid_ep* listener) {
  static const char kText[] = "stored";
  char received[sizeof kText] = "";
  fi_addr_t entry = FI_ADDR_NOTAVAIL;
  require(fi_av_insert(net->av, address, 1, &entry, 0, NULL) == 1, "a stored address was not inserted");
  check("fi_recv", fi_recv(listener, received, sizeof received, NULL, FI_ADDR_UNSPEC, NULL));
  check("fi_send", fi_send(net->sender, kText, sizeof kText, NULL, entry, NULL));
  await_completion(net->cq);
  await_completion(net->cq);
  require(strcmp(received, kText) == 0, "the listener got another message");
}

static void check_reaches_named_port(const struct Network* net, Address address) {
  struct fi_info* info = NULL;
  struct fi_info* hints = fi_dupinfo(net->info);
  if (hints == NULL) abort();
  check("fi_getinfo", fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", "7471", FI_SOURCE, hints, &info));
  struct fid_ep* listener = NULL;
  check("fi_endpoint", fi_endpoint(net->domain, info, &listener, NULL));
  check("fi_ep_bind", fi_ep_bind(listener, &net->av->fid, 0));
  check("fi_ep_bind", fi_ep_bind(listener, &net->cq->fid, FI_TRANSMIT | FI_RECV));
  check("fi_enable", fi_enable(listener));
  check_reaches(net, address, listener);
  check("fi_close", fi_close(&listener->fid));
  fi_freeinfo(hints);
  fi_freeinfo(info);
}

// An endpoint's id is random, so the stored address gets the id and the port of one that is open.
static void check_reaches_by_id(const struct Network* net, Address address) {
  Address live;
  size_t size = sizeof live;
  check("fi_getname", fi_getname(&net->receiver->fid, live, &size));
  memcpy(address + kPortAt, live + kPortAt, kPortSize);
  memcpy(address + kIdAt, live + kIdAt, kIdSize);
  check_reaches(net, address, net->receiver);
}

int main(int argc, char** argv) {
  const size_t count = (size_t)argc - 1;
  require(count >= 1 && count <= kMostAddresses, "usage: addresses ADDRESS...");
  Address addresses[kMostAddresses] = {{0}};
  for (size_t i = 0; i < count; ++i) parse_address(argv[i + 1], addresses[i]);

  struct Network net = open_network(FI_MSG);
  check("fi_enable", fi_enable(net.sender));
  check("fi_enable", fi_enable(net.receiver));
  const enum fi_av_type types[] = {FI_AV_TABLE, FI_AV_MAP};
  for (size_t i = 0; i < sizeof types / sizeof types[0]; ++i) {
    check_lookup(net.domain, types[i], addresses, count, 1);
    check_lookup(net.domain, types[i], addresses, count, count);
  }
  check_mixed_array(&net, addresses, count);
  check_reaches_named_port(&net, addresses[0]);
  check_reaches_by_id(&net, addresses[0]);
  close_network(&net);
  return EXIT_SUCCESS;
}
