// Descriptors that a link's library opens, in a process that has closed a standard stream.
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "test/link/rig.hpp"

namespace tether {

TIMED_TEST(descriptors, a_library_gets_no_standard_number_during_a_hold_and_the_stream_stays_closed) {
  close(STDIN_FILENO);
  {
    const StandardStreamsHold hold;
    const int opened = eventfd(0, EFD_CLOEXEC);
    cr_expect(opened > STDERR_FILENO);
    close(opened);
  }
  cr_expect(fcntl(STDIN_FILENO, F_GETFD) < 0);
}

}  // namespace tether
