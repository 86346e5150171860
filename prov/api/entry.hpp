// What stands between the application's call and our code: no exception gets out, and no cancellation in.
#pragma once

#include "base/cancellation.hpp"
#include "base/guarded.hpp"

namespace tether {

// The span of a call that is not on the path of a message. It may make any system call, and take any mutex.
class ControlCall : boost::noncopyable {
 public:
  ControlCall() { ++depth; }
  ~ControlCall() { --depth; }

  // A signal handler can ask this about the code that it has interrupted.
  static bool is_running_in_this_thread() { return depth > 0; }

 private:
  static inline thread_local int depth = 0;
  NoCancellation no_cancellation_;
};

template <class Body>
auto control_call(Body body) noexcept -> decltype(body()) {
  const ControlCall call;
  return guarded(body);
}

template <class Method>
struct ClassOf;
template <class Self, class Member>
struct ClassOf<Member Self::*> {
  using Type = Self;
};

// Fits the slot of an operations table that has `method`'s arguments after the object's handle. This one is
// for calls that poll or wait.
template <auto method, class Return, class Handle, class... Args>
Return polling_entry_point(Handle* handle, Args... arguments) {
  using Self = typename ClassOf<decltype(method)>::Type;
  return guarded([&] { return (Self::of(handle).*method)(arguments...); });
}

// The same for a control call.
template <auto method, class Return, class Handle, class... Args>
Return entry_point(Handle* handle, Args... arguments) {
  const ControlCall call;
  return polling_entry_point<method, Return>(handle, arguments...);
}

}  // namespace tether
