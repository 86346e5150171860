// Preloaded under qemu-user, where Criterion could not otherwise start its own program again for each test:
// it puts TETHER_EMULATOR in front of that program. So the host needs no binfmt_misc entry.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kMostArguments = 64 };

int execve(const char* path, char* const argv[], char* const envp[]) {
  char* command[kMostArguments] = {getenv("TETHER_EMULATOR"), "-0", argv[0], (char*)path};
  for (size_t i = 1; argv[i] != NULL && i + 4 < kMostArguments; ++i) command[i + 3] = argv[i];
  return (int)syscall(SYS_execve, command[0], command, envp);
}
