// probe PLUGIN: tells tether-run whether libfabric loads the plugin, and whether Tether then offers an
// endpoint. The loader's reason is printed on stderr, where the plugin prints its own.
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>

enum { kUsageError = 2, kUnloadable = 3, kNoEndpoint = 4 };

int main(int argc, char** argv) {
  if (argc != 2) return kUsageError;
  if (dlopen(argv[1], RTLD_NOW) == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    return kUnloadable;
  }
  // FI_PROVIDER hides every other provider.
  struct fi_info* info = NULL;
  if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &info) != 0) return kNoEndpoint;
  fi_freeinfo(info);
  return EXIT_SUCCESS;
}
