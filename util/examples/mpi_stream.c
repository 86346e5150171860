/* Two MPI ranks exchange checked messages and count by fetch-and-add, for as long as a file exists.
 * Usage: mpi-stream FILE [INTEGERS_IN_THE_LONGEST_MESSAGE] */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kMostIntegers = 2000000 };

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "wrong: %s\n", what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void exchange(int rank, int round, int longest) {
  static int out[kMostIntegers];
  static int in[kMostIntegers];
  const int count = round % 2 == 0 ? 1 + round % 500 : longest - round % 1000;
  for (int i = 0; i < count; ++i) out[i] = round + i + rank;
  MPI_Sendrecv(out, count, MPI_INT, 1 - rank, 0, in, count, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  for (int i = 0; i < count; ++i) require(in[i] == round + i + 1 - rank, "a message");
}

static void count_at_peer(int rank, int round, MPI_Win window) {
  const int one = 1;
  int before = -1;
  MPI_Win_lock(MPI_LOCK_SHARED, 1 - rank, 0, window);
  MPI_Fetch_and_op(&one, &before, MPI_INT, 1 - rank, 0, MPI_SUM, window);
  MPI_Win_unlock(1 - rank, window);
  require(before == round, "the counter");
  /* Inside a blocking send, Open MPI 4's mtl/ofi would not answer the peer's unlock. */
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  require((argc == 2 || argc == 3) && size == 2, "it takes two ranks and the name of a file");
  const long longest = argc == 3 ? strtol(argv[2], NULL, 10) : 40000;
  require(longest >= 1000 && longest <= kMostIntegers, "the longest message has 1000 to 2000000 integers");
  int counter = 0;
  MPI_Win window;
  MPI_Win_create(&counter, sizeof counter, sizeof counter, MPI_INFO_NULL, MPI_COMM_WORLD, &window);

  int round = 0;
  for (int goes_on = 1; goes_on; ++round) {
    goes_on = access(argv[1], F_OK) == 0;
    MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
    exchange(rank, round, (int)longest);
    count_at_peer(rank, round, window);
  }
  MPI_Win_free(&window);
  if (rank == 0) printf("verified %d rounds\n", round);
  return MPI_Finalize();
}
