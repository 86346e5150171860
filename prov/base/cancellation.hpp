// Keeps pthread_cancel from acting in the middle of the provider's work.
#pragma once

#include <pthread.h>

#include <boost/core/noncopyable.hpp>

namespace tether {

// Most system calls are cancellation points, and unwinding from one would leave its operation half done.
// While this lives, a request to cancel the thread stays pending. It costs two locked instructions, so on the
// path of a small message it belongs only around a system call.
class NoCancellation : boost::noncopyable {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace tether
