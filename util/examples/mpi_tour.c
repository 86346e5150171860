// Takes an MPI library through the features that lean hardest on its network, and checks every result.
// Each rank sends to its right-hand neighbour in a ring, so any number of ranks from two up will do.
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  kSmall = 100,            // Travels eagerly.
  kLarge = (1 << 20) + 3,  // Needs a rendezvous.
  kGuard = 0xff,           // No payload byte has this value.
};

static int rank;
static int ranks;
static int left;
static int right;
static unsigned char outgoing[kLarge];
static unsigned char incoming[kLarge];

static void require(bool condition, const char* complaint) {
  if (condition) return;
  fprintf(stderr, "mpi-tour: rank %d: %s\n", rank, complaint);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static unsigned char pattern(int sender, int tag, int offset) {
  return (unsigned char)((31 * sender + 7 * tag + offset) % 251);
}

static void prepare_buffers(int tag) {
  for (int i = 0; i < kLarge; ++i) {
    outgoing[i] = pattern(rank, tag, i);
    incoming[i] = kGuard;
  }
}

static void check_incoming(int tag, int size) {
  for (int i = 0; i < size; ++i) require(incoming[i] == pattern(left, tag, i), "a received byte is wrong");
  for (int i = size; i < kLarge; ++i) require(incoming[i] == kGuard, "a byte past the message was written");
}

static void check_status(const MPI_Status* status, int tag, int size) {
  int count = 0;
  MPI_Get_count(status, MPI_BYTE, &count);
  require(status->MPI_SOURCE == left, "a status names the wrong source");
  require(status->MPI_TAG == tag, "a status names the wrong tag");
  require(count == size, "a status gives the wrong length");
}

// Sends `size` bytes to the right, tagged with their size, while `receive` deals with those from the left.
static void pass_on(int size, void (*receive)(int size)) {
  MPI_Request request;
  prepare_buffers(size);
  MPI_Isend(outgoing, size, MPI_BYTE, right, size, MPI_COMM_WORLD, &request);
  receive(size);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void receive_from(int source, int tag, int size) {
  MPI_Status status;
  MPI_Recv(incoming, kLarge, MPI_BYTE, source, tag, MPI_COMM_WORLD, &status);
  check_status(&status, size, size);
  check_incoming(size, size);
}

static void receive_directed(int size) { receive_from(left, size, size); }

static void receive_wildcard(int size) { receive_from(MPI_ANY_SOURCE, MPI_ANY_TAG, size); }

static void receive_probed(int size) {
  MPI_Status status;
  MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
  check_status(&status, size, size);
  receive_directed(size);
}

static void receive_claimed(int size) {
  MPI_Message message;
  MPI_Status status;
  MPI_Mprobe(left, size, MPI_COMM_WORLD, &message, &status);
  check_status(&status, size, size);
  int visible = 0;
  MPI_Iprobe(left, size, MPI_COMM_WORLD, &visible, MPI_STATUS_IGNORE);
  require(!visible, "a claimed message can still be probed");
  MPI_Mrecv(incoming, size, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  check_incoming(size, size);
}

static void receive_truncated(int size) {
  const int room = size - 5;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  const int result = MPI_Recv(incoming, room, MPI_BYTE, left, size, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  int error_class = MPI_SUCCESS;
  MPI_Error_class(result, &error_class);
  require(error_class == MPI_ERR_TRUNCATE, "a short receive did not give MPI_ERR_TRUNCATE");
  check_incoming(size, room);
}

static void pass_small_and_large(void (*receive)(int size)) {
  pass_on(kSmall, receive);
  pass_on(kLarge, receive);
}

static void sizes(void) {
  for (int size = 0; size < kLarge; size = 3 * size + 1) pass_on(size, receive_directed);
  pass_on(kLarge, receive_directed);
}

static void wildcards(void) { pass_small_and_large(receive_wildcard); }
static void probe(void) { pass_small_and_large(receive_probed); }
static void matched_probe(void) { pass_small_and_large(receive_claimed); }
static void truncation(void) { pass_small_and_large(receive_truncated); }

static void order(void) {
  MPI_Request requests[2];
  prepare_buffers(0);
  MPI_Isend(outgoing, kLarge, MPI_BYTE, right, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend(outgoing, kSmall, MPI_BYTE, right, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Status status;
  MPI_Recv(incoming, kLarge, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
  check_status(&status, 0, kLarge);
  MPI_Recv(incoming, kLarge, MPI_BYTE, left, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
  check_status(&status, 0, kSmall);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void synchronous_send(void) {
  MPI_Request request;
  prepare_buffers(kSmall);
  MPI_Issend(outgoing, kSmall, MPI_BYTE, right, kSmall, MPI_COMM_WORLD, &request);
  MPI_Barrier(MPI_COMM_WORLD);
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  require(!done, "a synchronous send completed before its receive was posted");
  MPI_Barrier(MPI_COMM_WORLD);
  receive_directed(kSmall);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void cancel(void) {
  MPI_Request request;
  MPI_Status status;
  MPI_Irecv(incoming, kSmall, MPI_BYTE, left, kSmall, MPI_COMM_WORLD, &request);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  int cancelled = 0;
  MPI_Test_cancelled(&status, &cancelled);
  require(cancelled, "a receive that nothing matched was not cancelled");
  MPI_Barrier(MPI_COMM_WORLD);
  pass_on(kSmall, receive_directed);  // The cancelled receive must not take this one.
}

static void collectives(void) {
  int sum = 0;
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  require(sum == ranks * (ranks - 1) / 2, "MPI_Allreduce gave the wrong sum");

  prepare_buffers(0);
  const int share = kLarge / ranks;
  MPI_Alltoall(outgoing, share, MPI_BYTE, incoming, share, MPI_BYTE, MPI_COMM_WORLD);
  for (int i = 0; i < share * ranks; ++i) {
    require(incoming[i] == pattern(i / share, 0, rank * share + i % share), "MPI_Alltoall gave a wrong byte");
  }

  MPI_Bcast(outgoing, kLarge, MPI_BYTE, 0, MPI_COMM_WORLD);
  for (int i = 0; i < kLarge; ++i) require(outgoing[i] == pattern(0, 0, i), "MPI_Bcast gave a wrong byte");
}

static const struct {
  void (*run)(void);
  const char* claim;
} kSteps[] = {
    {sizes, "eager and rendezvous messages, from 0 bytes to over 1 MiB"},
    {wildcards, "MPI_ANY_SOURCE and MPI_ANY_TAG"},
    {order, "a small message does not overtake a large one"},
    {probe, "MPI_Probe"},
    {matched_probe, "MPI_Mprobe and MPI_Mrecv"},
    {synchronous_send, "a synchronous send waits for its receive"},
    {cancel, "MPI_Cancel of a receive"},
    {truncation, "short receives give MPI_ERR_TRUNCATE and the bytes that fit"},
    {collectives, "MPI_Allreduce, MPI_Alltoall and MPI_Bcast"},
};

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  require(ranks >= 2, "start at least two ranks");
  left = (rank + ranks - 1) % ranks;
  right = (rank + 1) % ranks;

  for (size_t i = 0; i < sizeof kSteps / sizeof kSteps[0]; ++i) {
    kSteps[i].run();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("verified on %d ranks: %s\n", ranks, kSteps[i].claim);
  }
  fflush(stdout);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
