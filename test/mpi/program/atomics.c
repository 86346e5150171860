// Checks accumulates, fetch-and-add and compare-and-swap, with every rank aiming at rank 0's window.
#include <stdint.h>
#include <string.h>

#include "support.h"

enum { kDraws = 20, kTerms = 2000 };

// The window holds 64-bit integers, and the operations start at this one.
enum { kPlace = 3, kWords = kPlace + kTerms };

static void draw_tickets(MPI_Win window) {
  const int64_t one = 1;
  int64_t last = -1;
  int64_t sum = 0;
  for (int i = 0; i < kDraws; ++i) {
    int64_t ticket = -1;
    MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, kPlace, MPI_SUM, window);
    MPI_Win_flush(0, window);
    REQUIRE(ticket > last);
    last = ticket;
    sum += ticket;
  }
  // A ticket that was drawn twice would lower the sum.
  const int64_t drawn = (int64_t)ranks * kDraws;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  REQUIRE(sum == drawn * (drawn - 1) / 2);
}

static void elect_owner(MPI_Win window) {
  const int64_t nobody = 0;
  const int64_t candidate = rank + 1;
  int64_t found = -1;
  MPI_Compare_and_swap(&candidate, &nobody, &found, MPI_INT64_T, 0, kPlace, window);
  MPI_Win_flush(0, window);
  int64_t winners = found == nobody ? candidate : 0;
  MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  REQUIRE(winners == (found == nobody ? candidate : found));
}

// Accumulates from one rank to one place take effect in order, with no flush between them.
static void replace_in_order(MPI_Win window) {
  int64_t values[kDraws];
  int64_t found = -1;
  for (int i = 0; i < kDraws; ++i) {
    values[i] = i + 1;
    MPI_Accumulate(&values[i], 1, MPI_INT64_T, right, kPlace, 1, MPI_INT64_T, MPI_REPLACE, window);
  }
  MPI_Fetch_and_op(NULL, &found, MPI_INT64_T, right, kPlace, MPI_NO_OP, window);
  MPI_Win_flush(right, window);
  REQUIRE(found == kDraws);
}

static void add_vectors(MPI_Win window) {
  int64_t terms[kTerms];
  int64_t sums[kTerms];
  for (int i = 0; i < kTerms; ++i) terms[i] = i + rank;
  MPI_Accumulate(terms, kTerms, MPI_INT64_T, 0, kPlace, kTerms, MPI_INT64_T, MPI_SUM, window);
  MPI_Win_flush(0, window);
  MPI_Barrier(MPI_COMM_WORLD);

  MPI_Request request;
  MPI_Rget_accumulate(terms, kTerms, MPI_INT64_T, sums, kTerms, MPI_INT64_T, 0, kPlace, kTerms, MPI_INT64_T,
                      MPI_NO_OP, window, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  for (int i = 0; i < kTerms; ++i) REQUIRE(sums[i] == i * ranks + ranks * (ranks - 1) / 2);
}

// On one host a library may serve a window of MPI_Win_allocate by itself, so this one has our own memory.
static void on_zeroed_window(void (*check)(MPI_Win)) {
  static int64_t words[kWords];
  MPI_Win window;
  MPI_Win_create(words, sizeof words, sizeof *words, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_lock_all(0, window);
  memset(words, 0, sizeof words);
  MPI_Win_sync(window);
  MPI_Barrier(MPI_COMM_WORLD);
  check(window);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

void check_atomics(void) {
  on_zeroed_window(draw_tickets);
  on_zeroed_window(replace_in_order);
  on_zeroed_window(add_vectors);
}

void check_compare_and_swap(void) { on_zeroed_window(elect_owner); }
