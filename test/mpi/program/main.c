// mpi-check [PART...] runs the named parts, or all of them, and says which it has verified.
// A name after a minus sign leaves that part out. `mpi-check --list` names the parts.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

static const struct Part {
  const char* name;
  void (*check)(void);
} kParts[] = {
    {"send-then-compute", check_send_then_compute},
    {"compute-then-receive", check_compute_then_receive},
    {"modes", check_modes},
    {"persistent", check_persistent},
    {"persistent-buffered", check_persistent_buffered},
    {"order", check_order},
    {"probe", check_probe},
    {"matched-probe", check_matched_probe},
    {"cancel", check_cancel},
    {"truncation", check_truncation},
    {"long-truncation", check_long_truncation},
    {"datatypes", check_datatypes},
    {"collectives", check_collectives},
    {"fence", check_fence},
    {"post-start", check_post_start},
    {"lock", check_lock},
    {"lock-all", check_lock_all},
    {"atomics", check_atomics},
    {"compare-and-swap", check_compare_and_swap},
    {"empty-windows", check_empty_windows},
    {"dynamic-window", check_dynamic_window},
    {"allocated-window", check_allocated_window},
    {"shared-window", check_shared_window},
    {"threads", check_threads},
    {"spawn", check_spawn},
};

enum { kPartCount = sizeof kParts / sizeof kParts[0] };

static int index_of(const char* name) {
  for (int i = 0; i < kPartCount; ++i) {
    if (strcmp(kParts[i].name, name) == 0) return i;
  }
  fprintf(stderr, "mpi-check: there is no part '%s' (see --list)\n", name);
  exit(2);
}

static void choose_parts(int argc, char** argv, bool* chosen) {
  for (int i = 0; i < kPartCount; ++i) chosen[i] = argc == 1 || argv[1][0] == '-';
  for (int i = 1; i < argc; ++i) {
    const bool left_out = argv[i][0] == '-';
    chosen[index_of(argv[i] + left_out)] = !left_out;
  }
}

// Only a job with threads asks for them, since a library then takes other paths and refuses some components.
static void join_job(int thread_level) {
  int provided = 0;
  MPI_Init_thread(NULL, NULL, thread_level, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  REQUIRE(provided >= thread_level);
  REQUIRE(ranks >= 2);
  left = (rank + ranks - 1) % ranks;
  right = (rank + 1) % ranks;
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "--list") == 0) {
    for (int i = 0; i < kPartCount; ++i) puts(kParts[i].name);
    return EXIT_SUCCESS;
  }
  bool chosen[kPartCount];
  choose_parts(argc, argv, chosen);
  join_job(chosen[index_of("threads")] ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
  program = argv[0];
  const bool was_spawned = serve_parent_if_spawned();
  for (int i = 0; i < kPartCount && !was_spawned; ++i) {
    if (!chosen[i]) continue;
    kParts[i].check();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("verified on %d ranks: %s\n", ranks, kParts[i].name);
    fflush(stdout);
  }
  MPI_Finalize();
  return EXIT_SUCCESS;
}
