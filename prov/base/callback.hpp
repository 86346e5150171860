// A member function bound to its object. Unlike std::function, it may be destroyed while it runs.
#pragma once

namespace tether {

template <class... Args>
class Callback {
 public:
  Callback() = default;

  template <auto method, class T>
  static Callback to(T* object) {
    return Callback(object, [](void* self, Args... args) { (static_cast<T*>(self)->*method)(args...); });
  }

  explicit operator bool() const { return call_ != nullptr; }
  void operator()(Args... args) const { call_(object_, args...); }

 private:
  Callback(void* object, void (*call)(void*, Args...)) : object_(object), call_(call) {}

  void* object_ = nullptr;
  void (*call_)(void*, Args...) = nullptr;
};

}  // namespace tether
