// Checks which receive gets which message: order, wildcards, probes, matched probes and cancellation.
#include <stdlib.h>

#include "support.h"

// One message of each size, on its way to the right-hand neighbour. Its tag is its index in kSizes.
struct Volley {
  unsigned char* payloads[kSizeCount];
  MPI_Request requests[kSizeCount];
};

// The largest goes first, so that a small message would overtake it if it could.
static void launch(struct Volley* volley) {
  for (int tag = kSizeCount - 1; tag >= 0; --tag) {
    volley->payloads[tag] = new_payload(tag, kSizes[tag]);
    MPI_Isend(volley->payloads[tag], kSizes[tag], MPI_BYTE, right, tag, MPI_COMM_WORLD,
              &volley->requests[tag]);
  }
}

static void finish(struct Volley* volley) {
  for (int tag = 0; tag < kSizeCount; ++tag) {
    MPI_Wait(&volley->requests[tag], MPI_STATUS_IGNORE);
    free(volley->payloads[tag]);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

static void receive(int source, int wanted_tag, int tag) {
  unsigned char* in = new_guarded(kLarge);
  MPI_Status status;
  MPI_Recv(in, kLarge, MPI_BYTE, source, wanted_tag, MPI_COMM_WORLD, &status);
  REQUIRE(describes(&status, tag, kSizes[tag]) && came_from_left(in, tag, kSizes[tag]));
  free(in);
}

static bool is_waiting(int tag) {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  return found;
}

void check_order(void) {
  struct Volley volley;
  launch(&volley);
  for (int tag = kSizeCount - 1; tag >= 0; --tag) receive(MPI_ANY_SOURCE, MPI_ANY_TAG, tag);
  finish(&volley);

  launch(&volley);
  for (int tag = 0; tag < kSizeCount; ++tag) receive(left, tag, tag);
  finish(&volley);
}

void check_probe(void) {
  struct Volley volley;
  launch(&volley);
  REQUIRE(!is_waiting(kSizeCount));
  for (int tag = kSizeCount - 1; tag >= 0; --tag) {
    MPI_Status status;
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    REQUIRE(describes(&status, tag, kSizes[tag]) && is_waiting(tag));
    receive(left, tag, tag);
    REQUIRE(!is_waiting(tag));
  }
  finish(&volley);
}

// Odd tags take the blocking calls, and even ones the immediate calls.
static MPI_Message claim(int tag) {
  MPI_Message message;
  MPI_Status status;
  if (tag % 2 == 1) {
    MPI_Mprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &message, &status);
  } else {
    for (int found = 0; !found;) MPI_Improbe(left, tag, MPI_COMM_WORLD, &found, &message, &status);
  }
  REQUIRE(describes(&status, tag, kSizes[tag]) && !is_waiting(tag));
  return message;
}

static void receive_claimed(MPI_Message message, int tag) {
  unsigned char* in = new_guarded(kSizes[tag]);
  MPI_Status status;
  if (tag % 2 == 1) {
    MPI_Mrecv(in, kSizes[tag], MPI_BYTE, &message, &status);
  } else {
    MPI_Request request;
    MPI_Imrecv(in, kSizes[tag], MPI_BYTE, &message, &request);
    MPI_Wait(&request, &status);
  }
  REQUIRE(describes(&status, tag, kSizes[tag]) && came_from_left(in, tag, kSizes[tag]));
  free(in);
}

void check_matched_probe(void) {
  struct Volley volley;
  MPI_Message messages[kSizeCount];
  launch(&volley);
  for (int tag = 0; tag < kSizeCount; ++tag) messages[tag] = claim(tag);
  for (int tag = kSizeCount - 1; tag >= 0; --tag) receive_claimed(messages[tag], tag);
  finish(&volley);
}

void check_cancel(void) {
  unsigned char* in = new_guarded(kLarge);
  for (int tag = 0; tag < kSizeCount; ++tag) {
    MPI_Request request;
    MPI_Status status;
    int cancelled = 0;
    MPI_Irecv(in, kLarge, MPI_BYTE, tag % 2 == 1 ? MPI_ANY_SOURCE : left, tag, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    REQUIRE(cancelled);
  }
  MPI_Barrier(MPI_COMM_WORLD);

  // The messages that those receives would have matched go to later ones.
  struct Volley volley;
  launch(&volley);
  for (int tag = 0; tag < kSizeCount; ++tag) receive(left, tag, tag);
  finish(&volley);
  REQUIRE(margin_is_intact(in, 0));
  free(in);
}
