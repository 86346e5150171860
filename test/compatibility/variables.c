// Tries each NAME=VALUE argument alone, and leaves what Tether printed in a file named by its position.
// The file ends with "refused" if fi_getinfo found nothing. Otherwise six messages pass between two
// endpoints, unless the argument starts with a question mark.
#define _POSIX_C_SOURCE 200809L  // NOLINT(bugprone-reserved-identifier): POSIX names it so.

#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/examples/setup.h"

enum { kLongest = 300001 };

static bool finds_tether(void) {
  struct fi_info* hints = fi_allocinfo();
  if (hints == NULL) abort();
  hints->fabric_attr->prov_name = strdup("tether");
  struct fi_info* info = NULL;
  const int result = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info);
  fi_freeinfo(hints);
  fi_freeinfo(info);
  return result == 0;
}

static void pass_messages(void) {
  static const size_t kSizes[] = {2048, 2049, 8192, 8193, 65536, kLongest};
  static char sent[kLongest];
  static char received[kLongest];
  struct Network net = open_network(FI_MSG);
  enable_network(&net);
  for (size_t i = 0; i < sizeof kSizes / sizeof kSizes[0]; ++i) {
    memset(sent, (int)i + 1, kSizes[i]);
    check("fi_recv", fi_recv(net.receiver, received, kSizes[i], NULL, FI_ADDR_UNSPEC, NULL));
    check("fi_send", fi_send(net.sender, sent, kSizes[i], NULL, net.receiver_address, NULL));
    await_completion(net.cq);
    await_completion(net.cq);
    require(memcmp(sent, received, kSizes[i]) == 0, "a message was damaged");
  }
  close_network(&net);
}

static void try_setting(char* setting) {
  const bool only_asks = setting[0] == '?';
  const char* const name = setting + only_asks;
  char* const sign = strchr(setting, '=');
  if (sign == NULL) abort();
  *sign = '\0';
  const char* const inherited = getenv(name);
  char* const old_value = inherited != NULL ? strdup(inherited) : NULL;
  setenv(name, sign + 1, 1);
  if (!finds_tether()) {
    fputs("refused\n", stderr);
  } else if (!only_asks) {
    pass_messages();
  }
  old_value != NULL ? setenv(name, old_value, 1) : unsetenv(name);
  free(old_value);
}

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    char path[16];
    snprintf(path, sizeof path, "%d", i);
    if (freopen(path, "w", stderr) == NULL) abort();
    setvbuf(stderr, NULL, _IONBF, 0);
    try_setting(argv[i]);
  }
  return EXIT_SUCCESS;
}
