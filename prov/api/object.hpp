// What every libfabric object of ours is made of.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "api/entry.hpp"
#include "base/bytes.hpp"
#include "base/status.hpp"

namespace tether {

// Fits any slot of an operations table, which callers use without looking.
template <class Return, class... Args>
Return unsupported(Args... /*arguments*/) {
  return -FI_ENOSYS;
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
  bool is_inherited() const { return false; }  // this process is a forked child, and the object its parent's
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
    const ControlCall call;
    // Not through of(): under UBSan, GCC 12 finds a null path in that cast and warns of it.
    const bool is_in_use = static_cast<Object*>(reinterpret_cast<Handle*>(header))->users_ > 0;
    // A thread of the parent may have been changing it, and its descriptors are gone, so it is left as it is.
    if (of(header).is_inherited()) return 0;
    if (is_in_use) return -FI_EBUSY;
    delete &of(header);
    return 0;
  }

  static inline fi_ops fid_ops{
      .size = sizeof(fi_ops),
      .close = close,
      .bind = [](::fid* self, ::fid* other,
                 uint64_t flags) { return control_call([&] { return of(self).bind(other, flags); }); },
      .control =
          [](::fid* self, int command, void* argument) {
            return control_call([&] { return of(self).control(command, argument); });
          },
      .ops_open =
          [](::fid* self, const char* name, uint64_t flags, void** table, void* /*context*/) {
            return control_call([&] { return of(self).open_ops(name, flags, table); });
          },
      .tostr =
          [](const ::fid* self, char* buffer, size_t length) {
            return control_call([&] { return of(const_cast<::fid*>(self)).to_text(buffer, length); });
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
  return control_call([&] { return hand_over(T::open(std::forward<Args>(arguments)...), handle); });
}

// Fits the slot that opens a T in a Parent, from its attributes.
template <class T, class Parent, class ParentHandle, class Attributes, class Handle>
int open_in(ParentHandle* parent, Attributes* attributes, Handle** handle, void* context) {
  return open_object<T>(handle, Parent::of(parent), attributes, context);
}

}  // namespace tether
