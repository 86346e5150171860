// A library that is loaded at run time, so that the plugin also works on a host that lacks it.
#pragma once

#include <dlfcn.h>

#include <array>
#include <cstdio>

namespace tether {

// A forwarder is a function of ours with the name and the type of a library's function. It calls this.
template <auto forwarder>
inline decltype(forwarder) imported = nullptr;

// It is never unloaded, and has no destructor, since our threads may outlive static objects.
class SharedLibrary {
 public:
  // The program does not get to see the library's symbols.
  explicit SharedLibrary(const char* file) : file_(file), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr)
      std::snprintf(obstacle_.data(), obstacle_.size(), "%s cannot be loaded (%s)", file, dlerror());
  }

  // Sets imported<forwarder> to what the dynamic linker would have chosen.
  template <auto forwarder>
  void bind(const char* name, const char* version) {
    imported<forwarder> = reinterpret_cast<decltype(forwarder)>(find(name, version));
  }

  // Why no forwarder may be called, or null if the library has every function.
  const char* obstacle() const { return obstacle_.front() != '\0' ? obstacle_.data() : nullptr; }

 private:
  void* find(const char* name, const char* version) {
    if (obstacle() != nullptr) return nullptr;
    void* const function = dlvsym(handle_, name, version);
    if (function == nullptr) {
      std::snprintf(obstacle_.data(), obstacle_.size(), "%s is too old (it lacks %s of %s)", file_, name,
                    version);
      return nullptr;
    }
    // A definition in the program or in a preloaded library comes first. Those have no version.
    void* const first = dlsym(RTLD_DEFAULT, name);
    dlerror();  // A miss is no error for the program to find.
    return first != nullptr && first != dlsym(handle_, name) ? first : function;
  }

  const char* file_;
  void* handle_;
  std::array<char, 320> obstacle_{};
};

}  // namespace tether
