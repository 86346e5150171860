// What every libfabric object of ours is made of.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "base/bytes.hpp"
#include "base/log.hpp"
#include "base/status.hpp"

namespace tether {

// Fits any slot of an operations table, which callers use without looking.
template <class Return, class... Args>
Return unsupported(Args... /*arguments*/) {
  return -FI_ENOSYS;
}

// No exception crosses the C ABI. Ours are only those of exhaustion, from the standard library.
template <class Body>
auto guarded(Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& exception) {
    log_warning(
        "out of memory or of another resource (%s); check `ulimit -v` and the memory limit of the job",
        exception.what());
    return -FI_ENOMEM;
  }
}

template <class Method>
struct ClassOf;
template <class Self, class Member>
struct ClassOf<Member Self::*> {
  using Type = Self;
};

// Fits the slot of an operations table that has `method`'s arguments after the object's handle.
template <auto method, class Return, class Handle, class... Args>
Return entry_point(Handle* handle, Args... arguments) {
  using Self = typename ClassOf<decltype(method)>::Type;
  return guarded([&] { return (Self::of(handle).*method)(arguments...); });
}

// The value of one of libfabric's enums, which a later version may have extended.
template <class Enum>
int number_in(const Enum& field) {
  int number = 0;
  static_assert(sizeof field == sizeof number);
  std::memcpy(&number, &field, sizeof number);
  return number;
}

// `Handle` is the struct that the application holds, which starts with a fid.
template <class Self, class Handle>
class Object : public Handle {
 public:
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  static Self& of(Handle* handle) { return static_cast<Self&>(*handle); }
  static Self& of(::fid* header) { return of(reinterpret_cast<Handle*>(header)); }
  // Null for an object of another class, or of another provider.
  static Self* checked(::fid* header) {
    return header != nullptr && header->ops == &fid_ops ? &of(header) : nullptr;
  }

  // What `Self` may hide with its own.
  int bind(::fid* /*other*/, uint64_t /*flags*/) { return -FI_ENOSYS; }
  int control(int /*command*/, void* /*argument*/) { return -FI_ENOSYS; }
  int to_text(char* /*buffer*/, size_t /*length*/) { return -FI_ENOSYS; }
  int open_ops(const char* /*name*/, uint64_t /*flags*/, void** /*table*/) { return -FI_ENOSYS; }

 private:
  friend Self;
  template <class>
  friend class Use;

  Object(size_t fid_class, void* context) : Handle{} { this->fid = {fid_class, context, &fid_ops}; }
  ~Object() = default;

  static int close(::fid* header) {
    // Not through of(): under UBSan, GCC 12 finds a null path in that cast and warns of it.
    if (static_cast<Object*>(reinterpret_cast<Handle*>(header))->users_ > 0) return -FI_EBUSY;
    delete &of(header);
    return 0;
  }

  static inline fi_ops fid_ops{
      .size = sizeof(fi_ops),
      .close = close,
      .bind = [](::fid* self, ::fid* other,
                 uint64_t flags) { return guarded([&] { return of(self).bind(other, flags); }); },
      .control = [](::fid* self, int command,
                    void* argument) { return guarded([&] { return of(self).control(command, argument); }); },
      .ops_open =
          [](::fid* self, const char* name, uint64_t flags, void** table, void* /*context*/) {
            return guarded([&] { return of(self).open_ops(name, flags, table); });
          },
      .tostr =
          [](const ::fid* self, char* buffer, size_t length) {
            return guarded([&] { return of(const_cast<::fid*>(self)).to_text(buffer, length); });
          },
      .ops_set = unsupported};

  std::atomic<int> users_ = 0;  // sequentially consistent: objects open and close in any thread
};

// Keeps an object open: while it lasts, fi_close gives FI_EBUSY.
template <class T>
class Use {
 public:
  Use() = default;
  explicit Use(T& object) : object_(&object) { ++object.users_; }

  explicit operator bool() const { return object_ != nullptr; }
  T* get() const { return object_.get(); }
  T& operator*() const { return *object_; }
  T* operator->() const { return object_.get(); }

 private:
  struct Release {
    void operator()(T* object) const { --object->users_; }
  };
  std::unique_ptr<T, Release> object_;
};

// Gives a new object to the application, which owns it until fi_close.
template <class T, class Handle>
int hand_over(Result<std::unique_ptr<T>> opened, Handle** handle) {
  if (opened.ok()) *handle = opened->release();
  return opened.status().code();
}

// The body of a call that opens a T.
template <class T, class Handle, class... Args>
int open_object(Handle** handle, Args&&... arguments) {
  if (handle == nullptr) return -FI_EINVAL;
  return guarded([&] { return hand_over(T::open(std::forward<Args>(arguments)...), handle); });
}

}  // namespace tether
