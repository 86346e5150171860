/* The latency test of tether-bench for any MPI library: ping-pong SIZE SECONDS CPU CPU, on two ranks. */
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): glibc names it so.
#include <mpi.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kPage = 4096 };

struct Pair {
  int rank;
  size_t size;
  unsigned char* out;
  unsigned char* in;
  uint64_t serial; /* It starts each message, and is checked while the clock runs. */
  unsigned batch;  /* The rest changes with it, and is checked afterwards. */
};

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "ping-pong: %s\n", what);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

static void pin_to(size_t cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  require(sched_setaffinity(0, sizeof set, &set) == 0, "the CPU is not available");
}

static unsigned char* allocate(size_t size) {
  unsigned char* buffer = aligned_alloc(kPage, (size / kPage + 1) * kPage);
  require(buffer != NULL, "not enough memory");
  return buffer;
}

static unsigned char pattern(unsigned batch, size_t offset) {
  return (unsigned char)((offset * UINT64_C(0x9e3779b97f4a7c15) >> 56) + batch);
}

static void give(const struct Pair* pair) {
  memcpy(pair->out, &pair->serial, sizeof pair->serial);
  MPI_Send(pair->out, (int)pair->size, MPI_BYTE, 1 - pair->rank, 0, MPI_COMM_WORLD);
}

static void take(const struct Pair* pair) {
  MPI_Recv(pair->in, (int)pair->size, MPI_BYTE, 1 - pair->rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  require(memcmp(pair->in, &pair->serial, sizeof pair->serial) == 0, "wrong serial number");
}

/* Returns the seconds that rank 0 took, on both ranks. */
static double run_batch(struct Pair* pair, long rounds) {
  ++pair->batch;
  for (size_t i = sizeof pair->serial; i < pair->size; ++i) pair->out[i] = pattern(pair->batch, i);
  MPI_Barrier(MPI_COMM_WORLD);

  const double start = MPI_Wtime();
  for (long round = 0; round < rounds; ++round) {
    ++pair->serial;
    if (pair->rank == 0) give(pair);
    take(pair);
    if (pair->rank == 1) give(pair);
  }
  double seconds = MPI_Wtime() - start;

  MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  for (size_t i = sizeof pair->serial; i < pair->size; ++i) {
    require(pair->in[i] == pattern(pair->batch, i), "wrong payload");
  }
  return seconds;
}

/* One batch alone may have paid for the connection or lost its CPU. */
static double better_of_two(struct Pair* pair, long rounds) {
  const double first = run_batch(pair, rounds);
  const double second = run_batch(pair, rounds);
  return first < second ? first : second;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  struct Pair pair = {0};
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &pair.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  require(argc == 5 && ranks == 2, "it takes two ranks, a size, a time and two CPUs");
  pair.size = strtoul(argv[1], NULL, 10);
  require(pair.size >= sizeof pair.serial && pair.size <= INT32_MAX, "the size must be from 8 B to 2 GiB");
  const double time = strtod(argv[2], NULL);
  pin_to(strtoul(argv[3 + pair.rank], NULL, 10));
  pair.out = allocate(pair.size);
  pair.in = allocate(pair.size);

  long rounds = 1;
  double seconds = 0;
  while ((seconds = better_of_two(&pair, rounds)) < time / 16) rounds *= 2;
  rounds = 1 + (long)((double)rounds * time / seconds);
  seconds = run_batch(&pair, rounds);
  if (pair.rank == 0) printf("microseconds: %g\n", 1e6 * seconds / (double)(2 * rounds));

  free(pair.out);
  free(pair.in);
  MPI_Finalize();
  return 0;
}
