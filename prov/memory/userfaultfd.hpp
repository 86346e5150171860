// The kernel's interface for userfaultfd, with what the headers of Linux 4.18 lack. A plugin that is built
// with those can then use a newer kernel.
#pragma once

#include <linux/ioctl.h>
#include <linux/userfaultfd.h>

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

#ifndef UFFDIO_CONTINUE
struct uffdio_continue {  // NOLINT(readability-identifier-naming): it is the kernel's.
  uffdio_range range;
  __u64 mode;
  __s64 mapped;
};
#define UFFDIO_CONTINUE_MODE_DONTWAKE 1
#define UFFDIO_CONTINUE _IOWR(UFFDIO, 0x07, uffdio_continue)
#endif
