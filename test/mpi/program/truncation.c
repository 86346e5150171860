// Checks that a receive which is too short fails with MPI_ERR_TRUNCATE, and writes nothing past its end.
#include <stdlib.h>

#include "support.h"

enum { kShortfall = 13 };

static void truncate_one(int size, bool receive_first) {
  const int room = size - kShortfall;
  unsigned char* out = new_payload(0, size);
  unsigned char* in = new_guarded(room);
  MPI_Request send;
  MPI_Request receive;
  if (receive_first) {
    MPI_Irecv(in, room, MPI_BYTE, left, 0, MPI_COMM_WORLD, &receive);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Isend(out, size, MPI_BYTE, right, 0, MPI_COMM_WORLD, &send);
  } else {
    MPI_Isend(out, size, MPI_BYTE, right, 0, MPI_COMM_WORLD, &send);
    MPI_Probe(left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, room, MPI_BYTE, left, 0, MPI_COMM_WORLD, &receive);
  }
  int error_class = MPI_SUCCESS;
  MPI_Error_class(MPI_Wait(&receive, MPI_STATUS_IGNORE), &error_class);
  REQUIRE(error_class == MPI_ERR_TRUNCATE);
  REQUIRE(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);
  REQUIRE(margin_is_intact(in, room));
  free(in);
  free(out);
}

static void truncate_early_and_late(int size) {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  truncate_one(size, true);
  truncate_one(size, false);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

void check_truncation(void) { truncate_early_and_late(kSmall); }

void check_long_truncation(void) {
  for (int i = 0; i < kSizeCount; ++i) {
    if (kSizes[i] > kSmall) truncate_early_and_late(kSizes[i]);
  }
}
