// Checks MPI_THREAD_MULTIPLE: several threads of each rank exchange messages on one communicator at once.
#include <pthread.h>
#include <stdlib.h>

#include "support.h"

enum { kThreads = 3 };

static void* exchange(void* first_tag) {
  for (int i = 0; i < kSizeCount; ++i) {
    const int tag = *(const int*)first_tag + i;
    const int size = kSizes[i];
    unsigned char* out = new_payload(tag, size);
    unsigned char* in = new_guarded(size);
    MPI_Status status;
    MPI_Sendrecv(out, size, MPI_BYTE, right, tag, in, size, MPI_BYTE, left, tag, MPI_COMM_WORLD, &status);
    REQUIRE(describes(&status, tag, size) && came_from_left(in, tag, size));
    free(in);
    free(out);
  }
  return NULL;
}

void check_threads(void) {
  pthread_t threads[kThreads];
  int first_tags[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    first_tags[i] = i * kSizeCount;
    REQUIRE(pthread_create(&threads[i], NULL, exchange, &first_tags[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) REQUIRE(pthread_join(threads[i], NULL) == 0);
}
