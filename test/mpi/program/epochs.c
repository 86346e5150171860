// Checks puts and gets under each kind of synchronisation, and on windows of each kind.
#include <stdlib.h>

#include "support.h"

// Opens and closes an epoch in which every rank may access its right-hand neighbour.
struct Epoch {
  void (*open)(MPI_Win);
  void (*close)(MPI_Win);
};

static void fence(MPI_Win window) { MPI_Win_fence(0, window); }

static MPI_Group group_of(int member) {
  MPI_Group world;
  MPI_Group group;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, 1, &member, &group);
  MPI_Group_free(&world);
  return group;
}

static void post_and_start(MPI_Win window) {
  MPI_Group origin = group_of(left);
  MPI_Group target = group_of(right);
  MPI_Win_post(origin, 0, window);
  MPI_Win_start(target, 0, window);
  MPI_Group_free(&origin);
  MPI_Group_free(&target);
}

static void complete_and_wait(MPI_Win window) {
  MPI_Win_complete(window);
  MPI_Win_wait(window);
}

static void lock(MPI_Win window) { MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window); }

// A passive target sees what was put once it has locked its own window.
static void unlock(MPI_Win window) {
  MPI_Win_unlock(right, window);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
  MPI_Win_unlock(rank, window);
}

static void lock_all(MPI_Win window) { MPI_Win_lock_all(0, window); }

static void flush_and_unlock_all(MPI_Win window) {
  MPI_Win_flush_all(window);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_sync(window);
  MPI_Win_unlock_all(window);
}

static const struct Epoch kFence = {fence, fence};
static const struct Epoch kPostStart = {post_and_start, complete_and_wait};
static const struct Epoch kLock = {lock, unlock};
static const struct Epoch kLockAll = {lock_all, flush_and_unlock_all};

// Puts `size` bytes into the neighbour's window and gets them back.
static void round_trip(struct Epoch epoch, MPI_Win window, MPI_Aint place, int size) {
  unsigned char* out = new_payload(size, size);
  unsigned char* back = new_guarded(size);
  epoch.open(window);
  if (size > 0) MPI_Put(out, size, MPI_BYTE, right, place, size, MPI_BYTE, window);
  epoch.close(window);
  epoch.open(window);
  if (size > 0) MPI_Get(back, size, MPI_BYTE, right, place, size, MPI_BYTE, window);
  epoch.close(window);
  REQUIRE(is_payload(back, rank, size, size) && margin_is_intact(back, size));
  free(back);
  free(out);
}

// The window starts a byte before the place, and the sizes grow, so each has untouched bytes on both sides.
static void check_epoch(struct Epoch epoch) {
  unsigned char* memory = new_guarded(1 + kLarge);
  MPI_Win window;
  MPI_Win_create(memory, 1 + kLarge, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  for (int i = 0; i < kSizeCount; ++i) {
    round_trip(epoch, window, 1, kSizes[i]);
    REQUIRE(memory[0] == kGuard && came_from_left(memory + 1, kSizes[i], kSizes[i]));
    MPI_Barrier(MPI_COMM_WORLD);
  }
  MPI_Win_free(&window);
  free(memory);
}

void check_fence(void) { check_epoch(kFence); }
void check_post_start(void) { check_epoch(kPostStart); }
void check_lock(void) { check_epoch(kLock); }
void check_lock_all(void) { check_epoch(kLockAll); }

// Rank 0 exposes `size` bytes, and the others nothing.
static void with_empty_windows(struct Epoch epoch, int size) {
  unsigned char* memory = new_guarded(size);
  MPI_Win window;
  MPI_Win_create(rank == 0 ? memory : NULL, rank == 0 ? size : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  round_trip(epoch, window, 0, right == 0 ? size : 0);
  MPI_Win_free(&window);
  REQUIRE(rank != 0 || came_from_left(memory, size, size));
  free(memory);
}

void check_empty_windows(void) {
  with_empty_windows(kFence, 0);
  with_empty_windows(kFence, kSmall);
  with_empty_windows(kLock, kLarge);
}

void check_dynamic_window(void) {
  unsigned char* memory = new_guarded(kLarge);
  MPI_Win window;
  MPI_Aint own = 0;
  MPI_Aint place = 0;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_attach(window, memory, kLarge);
  MPI_Get_address(memory, &own);
  MPI_Sendrecv(&own, 1, MPI_AINT, left, 0, &place, 1, MPI_AINT, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  round_trip(kLock, window, place, kLarge);
  REQUIRE(came_from_left(memory, kLarge, kLarge));
  MPI_Win_detach(window, memory);
  MPI_Win_free(&window);
  free(memory);
}

void check_allocated_window(void) {
  unsigned char* memory = NULL;
  MPI_Win window;
  MPI_Win_allocate(kLarge, 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void*)&memory, &window);
  round_trip(kLock, window, 0, kLarge);
  REQUIRE(is_payload(memory, left, kLarge, kLarge));
  MPI_Win_free(&window);
}

// Each rank stores into its own part, and loads from those of all ranks that share memory with it.
void check_shared_window(void) {
  MPI_Comm host;
  int own = 0;
  int members = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &own);
  MPI_Comm_size(host, &members);
  unsigned char* part = NULL;
  MPI_Win window;
  MPI_Win_allocate_shared(kSmall, 1, MPI_INFO_NULL, host, (void*)&part, &window);
  fence(window);
  for (int i = 0; i < kSmall; ++i) part[i] = payload_byte(own, 0, i);
  fence(window);
  for (int member = 0; member < members; ++member) {
    MPI_Aint size = 0;
    int unit = 0;
    MPI_Win_shared_query(window, member, &size, &unit, (void*)&part);
    REQUIRE(size >= kSmall && is_payload(part, member, 0, kSmall));
  }
  fence(window);
  MPI_Win_free(&window);
  MPI_Comm_free(&host);
}
