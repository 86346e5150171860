// Checks derived datatypes, with gaps at the sender, at the receiver and at both.
#include <stddef.h>
#include <stdlib.h>

#include "support.h"

// `count` blocks of `length` bytes, each `stride` bytes after the last.
struct Layout {
  int count;
  int length;
  int stride;
};

static MPI_Datatype commit(struct Layout layout) {
  MPI_Datatype type;
  MPI_Type_vector(layout.count, layout.length, layout.stride, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  return type;
}

static void exchange(struct Layout from, struct Layout to) {
  const int extent = to.count * to.stride;
  unsigned char* out = new_payload(0, from.count * from.stride);
  unsigned char* in = new_guarded(extent);
  MPI_Datatype types[2] = {commit(from), commit(to)};
  MPI_Sendrecv(out, 1, types[0], right, 0, in, 1, types[1], left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int i = 0, sent = 0; i < extent; ++i) {
    if (i % to.stride >= to.length) {
      REQUIRE(in[i] == kGuard);
    } else {
      REQUIRE(in[i] == payload_byte(left, 0, sent / from.length * from.stride + sent % from.length));
      ++sent;
    }
  }
  REQUIRE(margin_is_intact(in, extent));
  for (int i = 0; i < 2; ++i) MPI_Type_free(&types[i]);
  free(in);
  free(out);
}

static void exchange_records(void) {
  enum { kRecords = 3000 };
  static struct Record {
    char letter;
    double number;
  } out[kRecords], in[kRecords];
  const int lengths[] = {1, 1};
  const MPI_Aint offsets[] = {offsetof(struct Record, letter), offsetof(struct Record, number)};
  const MPI_Datatype members[] = {MPI_CHAR, MPI_DOUBLE};
  MPI_Datatype type;
  MPI_Type_create_struct(2, lengths, offsets, members, &type);
  MPI_Type_commit(&type);
  for (int i = 0; i < kRecords; ++i) out[i] = (struct Record){(char)('a' + i % 26), rank + i / 4.0};
  MPI_Sendrecv(out, kRecords, type, right, 0, in, kRecords, type, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < kRecords; ++i) REQUIRE(in[i].letter == 'a' + i % 26 && in[i].number == left + i / 4.0);
  MPI_Type_free(&type);
}

void check_datatypes(void) {
  // A few long blocks may be handed to the provider as a vector; many short ones get packed.
  const struct Layout layouts[] = {{4, 5, 9}, {3, 40000, 40007}, {9000, 11, 16}};
  for (size_t i = 0; i < sizeof layouts / sizeof layouts[0]; ++i) {
    const int size = layouts[i].count * layouts[i].length;
    const struct Layout contiguous = {1, size, size};
    exchange(layouts[i], contiguous);
    exchange(contiguous, layouts[i]);
    exchange(layouts[i], layouts[i]);
  }
  exchange_records();
}
