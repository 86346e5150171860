// Checks MPI_Comm_spawn: the job starts two more ranks of this program, and exchanges messages with each.
#include <stdlib.h>

#include "support.h"

enum { kChildren = 2 };

void check_spawn(void) {
  char* part[] = {"spawn", NULL};
  MPI_Comm children;
  MPI_Comm_spawn(program, part, kChildren, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
  for (int child = 0; rank == 0 && child < kChildren; ++child) {
    unsigned char* out = new_payload(child, kLarge);
    unsigned char* in = new_guarded(kLarge);
    MPI_Send(out, kLarge, MPI_BYTE, child, 0, children);
    MPI_Recv(in, kLarge, MPI_BYTE, child, 0, children, MPI_STATUS_IGNORE);
    REQUIRE(is_payload(in, rank, child, kLarge) && margin_is_intact(in, kLarge));
    free(in);
    free(out);
  }
  MPI_Comm_disconnect(&children);
}

bool serve_parent_if_spawned(void) {
  MPI_Comm parent;
  MPI_Comm_get_parent(&parent);
  if (parent == MPI_COMM_NULL) return false;
  unsigned char* echo = new_guarded(kLarge);
  MPI_Recv(echo, kLarge, MPI_BYTE, 0, 0, parent, MPI_STATUS_IGNORE);
  MPI_Send(echo, kLarge, MPI_BYTE, 0, 0, parent);
  free(echo);
  MPI_Comm_disconnect(&parent);
  return true;
}
