// Preloaded under qemu-user, where Criterion could not otherwise start its own program again for each test:
// it puts TETHER_EMULATOR in front of that program. So the host needs no binfmt_misc entry.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kMostArguments = 64, kMostVariables = 1024 };

int execve(const char* path, char* const argv[], char* const envp[]) {
  char* command[kMostArguments] = {getenv("TETHER_EMULATOR"), "-0", argv[0], (char*)path};
  for (size_t i = 1; argv[i] != NULL && i + 4 < kMostArguments; ++i) command[i + 3] = argv[i];
  // The emulator cannot load this file itself, and QEMU_SET_ENV brings it back for the program.
  char* variables[kMostVariables] = {NULL};
  for (size_t i = 0, kept = 0; envp[i] != NULL && kept + 1 < kMostVariables; ++i) {
    if (strncmp(envp[i], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0) variables[kept++] = envp[i];
  }
  return (int)syscall(SYS_execve, command[0], command, variables);
}
