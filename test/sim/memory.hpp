// The heap, which counts its blocks, and which can run out while the provider's code runs.
#pragma once

#include <cstddef>

namespace tether::sim {

class Weather;

// It decides which allocations fail. With null, none does.
void set_heap_weather(Weather* weather);
size_t live_allocations();

// Says whose code runs, for as long as it lives.
class Running {
 public:
  enum Code { kSimulator, kProvider };

  explicit Running(Code code);
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running();

 private:
  Code outer_;
};

template <class Call>
auto in_provider(Call call) {
  const Running running(Running::kProvider);
  return call();
}

// For a fake that stands for code of the provider's which allocates. It may throw std::bad_alloc.
void pretend_to_allocate();

}  // namespace tether::sim
