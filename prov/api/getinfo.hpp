// fi_getinfo: whether we meet the hints, and with which addresses.
#pragma once

#include <rdma/fabric.h>

namespace tether {

struct InfoQuery {
  uint32_t version;
  const char* node;
  const char* service;
  uint64_t flags;
  const fi_info* hints;
};

int get_info(const InfoQuery& query, fi_info** result);

}  // namespace tether
