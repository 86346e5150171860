// Checks collective operations, short and long, blocking and not, and on a communicator that was split off.
#include <stdlib.h>

#include "support.h"

static unsigned char* block(unsigned char* blocks, int index, int size) {
  return blocks + (size_t)index * (size_t)size;
}

static void broadcast(int size) {
  const int root = ranks - 1;
  unsigned char* bytes = rank == root ? new_payload(0, size) : new_guarded(size);
  MPI_Bcast(bytes, size, MPI_BYTE, root, MPI_COMM_WORLD);
  REQUIRE(is_payload(bytes, root, 0, size) && margin_is_intact(bytes, size));
  free(bytes);
}

static void gather_and_scatter(int size) {
  unsigned char* own = new_payload(1, size);
  unsigned char* all = new_guarded(ranks * size);
  unsigned char* back = new_guarded(size);
  MPI_Gather(own, size, MPI_BYTE, all, size, MPI_BYTE, 0, MPI_COMM_WORLD);
  MPI_Scatter(all, size, MPI_BYTE, back, size, MPI_BYTE, 0, MPI_COMM_WORLD);
  REQUIRE(is_payload(back, rank, 1, size));
  MPI_Allgather(own, size, MPI_BYTE, all, size, MPI_BYTE, MPI_COMM_WORLD);
  for (int i = 0; i < ranks; ++i) REQUIRE(is_payload(block(all, i, size), i, 1, size));
  free(back);
  free(all);
  free(own);
}

static void all_to_all(int size) {
  unsigned char* out = new_guarded(ranks * size);
  unsigned char* in = new_guarded(ranks * size);
  for (int i = 0; i < ranks * size; ++i) out[i] = payload_byte(rank, i / size, i % size);
  MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
  for (int i = 0; i < ranks; ++i) REQUIRE(is_payload(block(in, i, size), i, rank, size));
  free(in);
  free(out);
}

static void reduce(int count) {
  int* terms = calloc((size_t)count, sizeof *terms);
  int* results = calloc((size_t)count, sizeof *results);
  REQUIRE(terms != NULL && results != NULL);
  for (int i = 0; i < count; ++i) terms[i] = i + rank;

  MPI_Request request;
  MPI_Iallreduce(terms, results, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  for (int i = 0; i < count; ++i) REQUIRE(results[i] == i * ranks + ranks * (ranks - 1) / 2);
  MPI_Scan(terms, results, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  for (int i = 0; i < count; ++i) REQUIRE(results[i] == i * (rank + 1) + rank * (rank + 1) / 2);
  MPI_Reduce(terms, results, count, MPI_INT, MPI_MAX, 0, MPI_COMM_WORLD);
  for (int i = 0; rank == 0 && i < count; ++i) REQUIRE(results[i] == i + ranks - 1);
  free(results);
  free(terms);
}

static void count_even_and_odd_ranks(void) {
  MPI_Comm half;
  int members = 1;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  MPI_Allreduce(MPI_IN_PLACE, &members, 1, MPI_INT, MPI_SUM, half);
  REQUIRE(members == (ranks + 1 - rank % 2) / 2);
  MPI_Comm_free(&half);
}

void check_collectives(void) {
  const int sizes[] = {kSmall, 100003};
  for (int i = 0; i < 2; ++i) {
    broadcast(sizes[i]);
    gather_and_scatter(sizes[i]);
    all_to_all(sizes[i]);
    reduce(sizes[i]);
  }
  count_even_and_odd_ranks();
}
