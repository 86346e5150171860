// What the parts of mpi-check share: the ring of ranks, payloads that can be verified, and the verdict.
#pragma once

#include <mpi.h>
#include <stdbool.h>

enum {
  kSmall = 100,
  kLarge = (1 << 19) + 3,  // Needs a rendezvous.
  kSizeCount = 5,
  kGuard = 0xff,  // No payload byte has this value.
};

// Empty, injected, eager, and two that need a rendezvous.
extern const int kSizes[kSizeCount];

// Each rank sends to its right-hand neighbour, so any number of ranks from two up will do.
extern int rank;
extern int ranks;
extern int left;
extern int right;
extern const char* program;  // This one, as it was started.

// Ends the job unless the condition holds.
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
_Noreturn void give_up(const char* file, int line, const char* condition);

// Each buffer has room for `size` bytes and a margin of guards. The caller frees it.
unsigned char* new_guarded(int size);
unsigned char* new_payload(int tag, int size);

unsigned char payload_byte(int sender, int tag, int offset);
bool is_payload(const unsigned char* bytes, int sender, int tag, int size);
bool margin_is_intact(const unsigned char* buffer, int size);

// Whether a guarded buffer holds just the left-hand neighbour's payload.
bool came_from_left(const unsigned char* buffer, int tag, int size);
bool describes(const MPI_Status* status, int tag, int size);

// The parts. Every rank calls each of them.
void check_send_then_compute(void);
void check_compute_then_receive(void);
void check_modes(void);
void check_persistent(void);
void check_persistent_buffered(void);
void check_order(void);
void check_probe(void);
void check_matched_probe(void);
void check_cancel(void);
void check_truncation(void);
void check_long_truncation(void);
void check_datatypes(void);
void check_collectives(void);
void check_fence(void);
void check_post_start(void);
void check_lock(void);
void check_lock_all(void);
void check_atomics(void);
void check_compare_and_swap(void);
void check_empty_windows(void);
void check_dynamic_window(void);
void check_allocated_window(void);
void check_shared_window(void);
void check_threads(void);
void check_spawn(void);

// For the ranks that check_spawn() starts. False in any other.
bool serve_parent_if_spawned(void);
