// Checks that messages move while a rank computes, which here means that it makes no MPI call. Ranks 0 and 1
// must share their working directory, since a file tells the one that computes when to stop.
#define _POSIX_C_SOURCE 200809L  // NOLINT(bugprone-reserved-identifier)
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "support.h"

enum { kNameSize = 64, kSends = 1000, kSendSize = 1000, kMostNaps = 6000 };

static void name_file(char* name, int pid) { snprintf(name, kNameSize, "mpi-check.%d", pid); }

static void compute_until_told(void) {
  char name[kNameSize];
  name_file(name, getpid());
  for (int naps = 0; remove(name) != 0; ++naps) {
    REQUIRE(naps < kMostNaps);
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
  }
}

static void tell(int pid) {
  char name[kNameSize];
  name_file(name, pid);
  FILE* file = fopen(name, "w");
  REQUIRE(file != NULL && fclose(file) == 0);
}

// As a job's first part, this is the first message between the two.
void check_send_then_compute(void) {
  int pid = getpid();
  if (rank == 0) {
    MPI_Send(&pid, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    compute_until_told();
  } else if (rank == 1) {
    MPI_Recv(&pid, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    tell(pid);
  }
}

static void post_many_sends(void) {
  static MPI_Request requests[kSends];
  unsigned char* out = new_payload(1, kSendSize);
  int pid = 0;
  MPI_Recv(&pid, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < kSends; ++i) MPI_Isend(out, kSendSize, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &requests[i]);
  tell(pid);
  for (int i = 0; i < kSends; ++i) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
  free(out);
}

void check_compute_then_receive(void) {
  if (rank == 0) post_many_sends();
  if (rank != 1) return;
  const int pid = getpid();
  MPI_Send(&pid, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  compute_until_told();
  for (int i = 0; i < kSends; ++i) {
    unsigned char* in = new_guarded(kSendSize);
    MPI_Recv(in, kSendSize, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    REQUIRE(came_from_left(in, 1, kSendSize));
    free(in);
  }
}
