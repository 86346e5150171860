// The heap, which counts its blocks, and which can run out while the provider's code runs.
#include "test/sim/memory.hpp"

#include <cstdlib>
#include <new>

#include "test/sim/weather.hpp"

namespace tether::sim {
namespace {

// The alignment of an inject's copy decides how it is read, so it must not depend on the heap's history.
constexpr size_t kArrayAlignment = 64;

Weather* heap_weather = nullptr;
Running::Code running_code = Running::kSimulator;
size_t live_blocks = 0;

void* allocate_block(size_t size, size_t alignment) {
  pretend_to_allocate();
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, size) != 0) throw std::bad_alloc();
  ++live_blocks;
  return memory;
}

void free_block(void* memory) {
  if (memory != nullptr) --live_blocks;
  std::free(memory);
}

}  // namespace

void set_heap_weather(Weather* weather) { heap_weather = weather; }

size_t live_allocations() { return live_blocks; }

Running::Running(Code code) : outer_(running_code) { running_code = code; }

Running::~Running() { running_code = outer_; }

void pretend_to_allocate() {
  if (running_code == Running::kProvider && heap_weather != nullptr && heap_weather->refuses_allocation())
    throw std::bad_alloc();
}

}  // namespace tether::sim

void* operator new(size_t size) { return tether::sim::allocate_block(size, alignof(std::max_align_t)); }
void* operator new[](size_t size) { return tether::sim::allocate_block(size, tether::sim::kArrayAlignment); }
void* operator new[](size_t size, std::align_val_t alignment) {
  return tether::sim::allocate_block(size, static_cast<size_t>(alignment));
}
void operator delete(void* memory) noexcept { tether::sim::free_block(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { tether::sim::free_block(memory); }
void operator delete[](void* memory) noexcept { tether::sim::free_block(memory); }
void operator delete[](void* memory, size_t /*size*/) noexcept { tether::sim::free_block(memory); }
void operator delete[](void* memory, std::align_val_t /*alignment*/) noexcept {
  tether::sim::free_block(memory);
}
void operator delete[](void* memory, size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  tether::sim::free_block(memory);
}
