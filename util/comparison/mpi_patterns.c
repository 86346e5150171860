/* Times common patterns on any MPI library, on two ranks: patterns COUNT LEAST MOST SECONDS CPU CPU.
 * It prints the geometric mean over the first COUNT of ping-pong, exchange, allreduce and alltoall, at the
 * sizes from LEAST to MOST in steps of a factor of two. */
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): glibc names it so.
#include <math.h>
#include <mpi.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kPage = 4096 };

enum Pattern { kPingPong, kExchange, kAllreduce, kAlltoall, kPatterns };

struct Pair {
  int rank;
  enum Pattern pattern;
  size_t size;
  unsigned char* out;
  unsigned char* in;
  uint64_t serial; /* It starts each message, and is checked while the clock runs. */
  unsigned batch;  /* The rest changes with it, and is checked afterwards. */
};

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "patterns: %s\n", what);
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
  MPI_Send(pair->out, (int)pair->size, MPI_BYTE, 1 - pair->rank, 0, MPI_COMM_WORLD);
}

static void take(const struct Pair* pair, unsigned char* place) {
  MPI_Recv(place, (int)pair->size, MPI_BYTE, 1 - pair->rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Each buffer has two blocks of the size, since the other rank is both neighbours in an exchange. */
static void run_round(const struct Pair* pair) {
  const int size = (int)pair->size;
  MPI_Request sends[2];
  switch (pair->pattern) {
    case kPingPong:
      if (pair->rank == 0) give(pair);
      take(pair, pair->in);
      if (pair->rank == 1) give(pair);
      break;
    case kExchange:
      for (size_t i = 0; i < 2; ++i)
        MPI_Isend(pair->out + i * pair->size, size, MPI_BYTE, 1 - pair->rank, 0, MPI_COMM_WORLD, &sends[i]);
      for (size_t i = 0; i < 2; ++i) take(pair, pair->in + i * pair->size);
      MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
      break;
    case kAllreduce: /* Both ranks give the same words, which are then their maximum. */
      MPI_Allreduce(pair->out, pair->in, size / 4, MPI_INT32_T, MPI_MAX, MPI_COMM_WORLD);
      break;
    default:
      MPI_Alltoall(pair->out, size, MPI_BYTE, pair->in, size, MPI_BYTE, MPI_COMM_WORLD);
  }
}

/* Returns the seconds that rank 0 took, on both ranks. */
static double run_batch(struct Pair* pair, long rounds) {
  const size_t blocks = pair->pattern == kExchange || pair->pattern == kAlltoall ? 2 : 1;
  ++pair->batch;
  for (size_t i = 0; i < pair->size; ++i) pair->out[i] = pattern(pair->batch, i);
  memcpy(pair->out + pair->size, pair->out, pair->size);
  MPI_Barrier(MPI_COMM_WORLD);

  const double start = MPI_Wtime();
  for (long round = 0; round < rounds; ++round) {
    ++pair->serial;
    for (size_t i = 0; i < blocks; ++i)
      memcpy(pair->out + i * pair->size, &pair->serial, sizeof pair->serial);
    run_round(pair);
    for (size_t i = 0; i < blocks; ++i)
      require(memcmp(pair->in + i * pair->size, &pair->serial, sizeof pair->serial) == 0,
              "wrong serial number");
  }
  double seconds = MPI_Wtime() - start;

  MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  require(memcmp(pair->in, pair->out, blocks * pair->size) == 0, "wrong payload");
  return seconds;
}

/* One batch alone may have paid for the connection or lost its CPU. */
static double better_of_two(struct Pair* pair, long rounds) {
  const double first = run_batch(pair, rounds);
  const double second = run_batch(pair, rounds);
  return first < second ? first : second;
}

/* Of a round, or of a ping-pong's one way. */
static double microseconds(struct Pair* pair, double time) {
  long rounds = 1;
  double seconds = 0;
  while ((seconds = better_of_two(pair, rounds)) < time / 16) rounds *= 2;
  rounds = 1 + (long)((double)rounds * time / seconds);
  return 1e6 * run_batch(pair, rounds) / (double)(pair->pattern == kPingPong ? 2 * rounds : rounds);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  struct Pair pair = {0};
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &pair.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  require(argc == 7 && ranks == 2, "it takes two ranks, a count, two sizes, a time and two CPUs");
  const size_t count = strtoul(argv[1], NULL, 10);
  const size_t least = strtoul(argv[2], NULL, 10);
  const size_t most = strtoul(argv[3], NULL, 10);
  require(count >= 1 && count <= kPatterns, "the count must be from 1 to 4");
  require(least >= 8 && least % 8 == 0 && least <= most && most <= 1 << 30,
          "the sizes must be multiples of 8 B, up to 1 GiB");
  pin_to(strtoul(argv[5 + pair.rank], NULL, 10));
  pair.out = allocate(2 * most);
  pair.in = allocate(2 * most);

  double logarithms = 0;
  int figures = 0;
  for (pair.pattern = kPingPong; pair.pattern < count; ++pair.pattern) {
    for (pair.size = least; pair.size <= most; pair.size *= 2, ++figures) {
      const double figure = microseconds(&pair, strtod(argv[4], NULL));
      if (pair.rank == 0) printf("pattern %u, %zu bytes: %g\n", pair.pattern, pair.size, figure);
      logarithms += log(figure);
    }
  }
  if (pair.rank == 0) printf("microseconds: %g\n", exp(logarithms / figures));

  free(pair.out);
  free(pair.in);
  MPI_Finalize();
  return 0;
}
