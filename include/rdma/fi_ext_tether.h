/* What a program may know of Tether beyond libfabric's own headers. See fi_tether(7). */
#ifndef FI_EXT_TETHER_H
#define FI_EXT_TETHER_H

/* For fi_fabric_attr's prov_name. It is also the name of the fabric and of the domain. */
#define FI_TETHER_PROV_NAME "tether"

/* fi_ep_attr's protocol. The top bit marks a provider's own. */
#define FI_PROTO_TETHER 0x800007e7U

/* The length of an address in the native format, FI_FORMAT_UNSPEC. */
#define FI_TETHER_ADDR_SIZE 64

#endif
