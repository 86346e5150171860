// Keeps pthread_cancel from acting in the middle of the provider's work.
#pragma once

#include <pthread.h>

namespace tether {

// Most system calls are cancellation points, and unwinding from one would leave its operation half done.
// While this lives, a request to cancel the thread stays pending. It costs two locked instructions, so on the
// path of a small message it belongs only around a system call.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace tether
