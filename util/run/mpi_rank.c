// mpi-rank LIBRARY...: one rank of the job that `tether-doctor --mpi` runs, on the first of these libraries
// that loads. It needs no compiler or header of that library, and links no libfabric that could take the
// place of the library's.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void* library;

// ISO C has no cast from the result of dlsym to a function.
typedef union {
  void* address;
  int (*init)(int*, char***);
  int (*barrier_by_pointer)(void*);
  int (*barrier_by_number)(int);
  int (*finalize)(void);
} Function;

static Function function(const char* name) {
  const Function found = {dlsym(library, name)};
  if (found.address != NULL) return found;
  fprintf(stderr, "%s\n", dlerror());
  exit(EXIT_FAILURE);
}

// Open MPI's handles are addresses. MPICH and Intel MPI share an interface whose handles are numbers.
static int barrier(void) {
  enum { kMpichCommWorld = 0x44000000 };
  void* const open_mpi_world = dlsym(library, "ompi_mpi_comm_world");
  const Function call = function("MPI_Barrier");
  return open_mpi_world != NULL ? call.barrier_by_pointer(open_mpi_world)
                                : call.barrier_by_number(kMpichCommWorld);
}

int main(int argc, char** argv) {
  for (int i = 1; i < argc && library == NULL; ++i) library = dlopen(argv[i], RTLD_NOW | RTLD_GLOBAL);
  if (library == NULL) {
    fprintf(stderr, "the MPI library cannot be loaded: %s\n", argc > 1 ? dlerror() : "none is named");
    return EXIT_FAILURE;
  }
  return function("MPI_Init").init(NULL, NULL) || barrier() || function("MPI_Finalize").finalize();
}
