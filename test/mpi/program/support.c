// Makes and verifies the payloads of mpi-check.
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMargin = 64 };

const int kSizes[kSizeCount] = {0, kSmall, 6000, 70001, kLarge};

int rank;
int ranks;
int left;
int right;
const char* program;

void give_up(const char* file, int line, const char* condition) {
  fprintf(stderr, "mpi-check: rank %d: %s:%d: not true: %s\n", rank, file, line, condition);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  exit(EXIT_FAILURE);
}

unsigned char* new_guarded(int size) {
  unsigned char* buffer = malloc((size_t)size + kMargin);
  REQUIRE(buffer != NULL);
  return memset(buffer, kGuard, (size_t)size + kMargin);
}

unsigned char* new_payload(int tag, int size) {
  unsigned char* buffer = new_guarded(size);
  for (int i = 0; i < size; ++i) buffer[i] = payload_byte(rank, tag, i);
  return buffer;
}

unsigned char payload_byte(int sender, int tag, int offset) {
  return (unsigned char)((31 * sender + 7 * tag + offset) % 251);
}

bool is_payload(const unsigned char* bytes, int sender, int tag, int size) {
  for (int i = 0; i < size; ++i) {
    if (bytes[i] != payload_byte(sender, tag, i)) return false;
  }
  return true;
}

bool margin_is_intact(const unsigned char* buffer, int size) {
  for (int i = size; i < size + kMargin; ++i) {
    if (buffer[i] != kGuard) return false;
  }
  return true;
}

bool came_from_left(const unsigned char* buffer, int tag, int size) {
  return is_payload(buffer, left, tag, size) && margin_is_intact(buffer, size);
}

bool describes(const MPI_Status* status, int tag, int size) {
  int count = -1;
  MPI_Get_count(status, MPI_BYTE, &count);
  return status->MPI_SOURCE == left && status->MPI_TAG == tag && count == size;
}
