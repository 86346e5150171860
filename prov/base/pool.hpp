// A growing pool of objects at stable addresses, each named by a handle that a peer may safely echo.
#pragma once

#include <sanitizer/asan_interface.h>

#include <boost/core/noncopyable.hpp>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace tether {

// A slot's index and generation. It is never 0, and it stops resolving when its object is released.
using Handle = uint64_t;

template <class T>
class Pool : boost::noncopyable {
 public:
  Pool() = default;
  ~Pool() {
    for_each([this](T& object) { release(object); });
  }

  // After this, the next acquire() needs no memory.
  void make_room() {
    if (free_ == nullptr) [[unlikely]]
      grow();
  }

  template <class... Args>
  T& acquire(Args&&... args) {
    make_room();
    Slot& slot = *free_;
    ASAN_UNPOISON_MEMORY_REGION(slot.storage, sizeof(T));
    T* object = nullptr;
    if constexpr (sizeof...(Args) == 0) {
      object = new (slot.storage) T;  // without "()", which would clear the buffers inside
    } else {
      object = new (slot.storage) T(std::forward<Args>(args)...);
    }
    free_ = slot.next_free;
    ++slot.generation;
    ++in_use_;
    return *object;
  }

  void release(T& object) {
    Slot& slot = slot_of(object);
    object.~T();
    ASAN_POISON_MEMORY_REGION(slot.storage, sizeof(T));
    ++slot.generation;
    slot.next_free = std::exchange(free_, &slot);
    --in_use_;
  }

  static Handle handle_of(const T& object) {
    const Slot& slot = slot_of(const_cast<T&>(object));
    return uint64_t{slot.generation} << 32 | slot.index;
  }

  // Null for a handle that is stale or made up.
  T* find(Handle handle) {
    const auto index = static_cast<uint32_t>(handle);
    if (index / kBlockSlots >= blocks_.size()) return nullptr;
    Slot& slot = blocks_[index / kBlockSlots][index % kBlockSlots];
    return slot.live() && slot.generation == handle >> 32 ? slot.object() : nullptr;
  }

  // `visit` may release any object.
  template <class Visit>
  void for_each(Visit visit) {
    for (size_t index = 0; in_use_ > 0 && index < blocks_.size() * kBlockSlots; ++index) {
      Slot& slot = blocks_[index / kBlockSlots][index % kBlockSlots];
      if (slot.live()) visit(*slot.object());
    }
  }

  size_t in_use() const { return in_use_; }

 private:
  // What the pool touches lies beside the start of the object, which is the part that is used most.
  struct Slot {
    uint32_t index;
    uint32_t generation;  // odd while the slot holds an object
    Slot* next_free;
    alignas(T) std::byte storage[sizeof(T)];

    bool live() const { return generation % 2 == 1; }
    T* object() { return std::launder(reinterpret_cast<T*>(storage)); }
  };

  static Slot& slot_of(T& object) {
    return *reinterpret_cast<Slot*>(reinterpret_cast<std::byte*>(&object) - offsetof(Slot, storage));
  }

  // About 4 KiB a block, so that a pool that is barely used costs little.
  static constexpr size_t kBlockSlots = sizeof(T) <= 128 ? 32 : sizeof(T) <= 1024 ? 8 : 1;

  [[gnu::noinline]] void grow() {
    const size_t first = blocks_.size() * kBlockSlots;
    Slot* block = blocks_.emplace_back(std::make_unique<Slot[]>(kBlockSlots)).get();
    for (size_t i = kBlockSlots; i-- > 0;) {
      block[i].index = static_cast<uint32_t>(first + i);
      block[i].next_free = std::exchange(free_, &block[i]);
    }
  }

  std::vector<std::unique_ptr<Slot[]>> blocks_;
  Slot* free_ = nullptr;
  size_t in_use_ = 0;
};

}  // namespace tether
