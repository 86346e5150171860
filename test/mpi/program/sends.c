// Checks point-to-point messages in each send mode: blocking, immediate and persistent.
#include <stdlib.h>
#include <string.h>

#include "support.h"

typedef int Send(const void*, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Request(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);

static const struct Mode {
  Send* blocking;
  Request* immediate;
  Request* persistent;
} kModes[] = {
    {MPI_Send, MPI_Isend, MPI_Send_init},
    {MPI_Ssend, MPI_Issend, MPI_Ssend_init},
    {MPI_Rsend, MPI_Irsend, MPI_Rsend_init},
    {MPI_Bsend, MPI_Ibsend, MPI_Bsend_init},
};

enum { kStandard, kSynchronous, kReady, kBuffered, kModeCount };
enum { kRestarts = 2 };

// The tag differs from one exchange to the next, so that stale bytes do not pass.
static void for_each_size(int mode, void (*exchange)(const struct Mode*, int tag, int size)) {
  int room = kRestarts * (kLarge + MPI_BSEND_OVERHEAD);
  void* buffer = new_guarded(room);
  for (int i = 0; i < kSizeCount; ++i) {
    MPI_Buffer_attach(buffer, room);
    exchange(&kModes[mode], mode * kSizeCount + i, kSizes[i]);
    MPI_Buffer_detach((void*)&buffer, &room);
  }
  free(buffer);
}

static void send_both_ways(const struct Mode* mode, int tag, int size) {
  unsigned char* out = new_payload(tag, size);
  unsigned char* in[2] = {new_guarded(size), new_guarded(size)};
  MPI_Request requests[3];
  MPI_Status statuses[3];
  for (int i = 0; i < 2; ++i) MPI_Irecv(in[i], size, MPI_BYTE, left, tag, MPI_COMM_WORLD, &requests[i]);
  MPI_Barrier(MPI_COMM_WORLD);  // A ready send needs its receive posted.
  mode->blocking(out, size, MPI_BYTE, right, tag, MPI_COMM_WORLD);
  mode->immediate(out, size, MPI_BYTE, right, tag, MPI_COMM_WORLD, &requests[2]);
  MPI_Waitall(3, requests, statuses);
  for (int i = 0; i < 2; ++i) {
    REQUIRE(describes(&statuses[i], tag, size) && came_from_left(in[i], tag, size));
    free(in[i]);
  }
  free(out);
}

static void synchronous_send_waits(int size) {
  unsigned char* out = new_payload(0, size);
  unsigned char* in = new_guarded(size);
  MPI_Request request;
  int done = 0;
  MPI_Issend(out, size, MPI_BYTE, right, 0, MPI_COMM_WORLD, &request);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  REQUIRE(!done);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Recv(in, size, MPI_BYTE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  REQUIRE(came_from_left(in, 0, size));
  free(in);
  free(out);
}

static void replace_and_send_to_self(int size) {
  unsigned char* bytes = new_payload(1, size);
  unsigned char* copy = new_guarded(size);
  MPI_Sendrecv_replace(bytes, size, MPI_BYTE, right, 1, left, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv(bytes, size, MPI_BYTE, rank, 2, copy, size, MPI_BYTE, rank, 2, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  REQUIRE(came_from_left(copy, 1, size));
  free(copy);
  free(bytes);
}

void check_modes(void) {
  for (int mode = 0; mode < kModeCount; ++mode) for_each_size(mode, send_both_ways);
  for (int i = 0; i < kSizeCount; ++i) {
    synchronous_send_waits(kSizes[i]);
    replace_and_send_to_self(kSizes[i]);
  }
}

static void restart(const struct Mode* mode, int tag, int size) {
  unsigned char* out = new_payload(tag, size);
  unsigned char* in = new_guarded(size);
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Recv_init(in, size, MPI_BYTE, left, tag, MPI_COMM_WORLD, &requests[0]);
  mode->persistent(out, size, MPI_BYTE, right, tag, MPI_COMM_WORLD, &requests[1]);
  for (int round = 0; round < kRestarts; ++round) {
    memset(in, kGuard, (size_t)size);
    MPI_Start(&requests[0]);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Start(&requests[1]);
    MPI_Waitall(2, requests, statuses);
    REQUIRE(describes(&statuses[0], tag, size) && came_from_left(in, tag, size));
  }
  for (int i = 0; i < 2; ++i) MPI_Request_free(&requests[i]);
  free(in);
  free(out);
}

void check_persistent(void) {
  for (int mode = kStandard; mode <= kReady; ++mode) for_each_size(mode, restart);
}

void check_persistent_buffered(void) { for_each_size(kBuffered, restart); }
