// Each way in which a program can put other pages at the address of a buffer.
#pragma once

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace tether::test {

// A buffer, and the file behind it, if any.
struct Replaceable {
  unsigned char* bytes;
  size_t size;
  int file = -1;
};

struct Replacement {
  const char* name;
  Replaceable (*allocate)(size_t size);
  void (*replace)(Replaceable& buffer);
  void (*release)(const Replaceable& buffer);
  bool is_cacheable = true;
};

namespace replacing {

inline void need(bool has_succeeded, const char* call) {
  if (has_succeeded) return;
  std::perror(call);
  std::abort();
}

inline unsigned char* map(void* place, size_t size, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int file = -1) {
  void* const pages =
      mmap(place, size, PROT_READ | PROT_WRITE, flags | (place != nullptr ? MAP_FIXED : 0), file, 0);
  need(pages != MAP_FAILED, "mmap");
  return static_cast<unsigned char*>(pages);
}

inline unsigned char* attach_segment(void* place, size_t size) {
  const int segment = shmget(IPC_PRIVATE, size, 0600);
  void* const pages = shmat(segment, place, place != nullptr ? SHM_REMAP : 0);
  need(reinterpret_cast<intptr_t>(pages) != -1 && shmctl(segment, IPC_RMID, nullptr) == 0, "shmat");
  return static_cast<unsigned char*>(pages);
}

inline Replaceable anonymous(size_t size) { return {map(nullptr, size), size}; }

template <int kSharing>
Replaceable of_a_file(size_t size) {
  const int file = memfd_create("replaceable", 0);
  need(ftruncate(file, static_cast<off_t>(size)) == 0, "ftruncate");
  return {map(nullptr, size, kSharing, file), size, file};
}

inline void unmap(const Replaceable& buffer) {
  need(munmap(buffer.bytes, buffer.size) == 0 && (buffer.file < 0 || close(buffer.file) == 0), "munmap");
}

inline void move(void* from, void* to, size_t size) {
  need(mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to, "mremap");
}

inline void truncate_file(Replaceable& buffer) {
  need(ftruncate(buffer.file, 0) == 0 && ftruncate(buffer.file, static_cast<off_t>(buffer.size)) == 0,
       "ftruncate");
}

// So long a block has a mapping of its own.
inline Replaceable from_malloc(size_t size) {
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
  malloc_trim(0);
  return {static_cast<unsigned char*>(std::malloc(size)), size};
}

// malloc first gets so much room that it will not move the break meanwhile.
inline Replaceable from_brk(size_t size) {
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  void* volatile blocks[64];
  for (auto& block : blocks) block = std::malloc(64 << 10);
  for (const auto& block : blocks) std::free(block);
  return {static_cast<unsigned char*>(sbrk(static_cast<intptr_t>(size))), size};
}

inline void lower_and_raise_the_break(Replaceable& buffer) {
  unsigned char* const top = buffer.bytes + buffer.size;
  need(sbrk(0) == top && brk(buffer.bytes) == 0 && brk(top) == 0, "brk");
}

inline constexpr size_t kPage = 4096;

}  // namespace replacing

inline constexpr Replacement kReplacements[] = {
    {"munmap and mmap", replacing::anonymous,
     [](Replaceable& buffer) { replacing::unmap(buffer), replacing::map(buffer.bytes, buffer.size); },
     replacing::unmap},
    {"mmap over it", replacing::anonymous,
     [](Replaceable& buffer) { replacing::map(buffer.bytes, buffer.size); }, replacing::unmap},
    {"mmap over one page", replacing::anonymous,
     [](Replaceable& buffer) { replacing::map(buffer.bytes + 3 * replacing::kPage, replacing::kPage); },
     replacing::unmap},
    {"mremap onto it", replacing::anonymous,
     [](Replaceable& buffer) {
       replacing::move(replacing::map(nullptr, buffer.size), buffer.bytes, buffer.size);
     },
     replacing::unmap},
    {"mremap away", replacing::anonymous,
     [](Replaceable& buffer) {
       const Replaceable elsewhere = replacing::anonymous(buffer.size);
       replacing::move(buffer.bytes, elsewhere.bytes, buffer.size);
       replacing::map(buffer.bytes, buffer.size);
       replacing::unmap(elsewhere);
     },
     replacing::unmap},
    {"MADV_DONTNEED", replacing::anonymous,
     [](Replaceable& buffer) {
       replacing::need(madvise(buffer.bytes, buffer.size, MADV_DONTNEED) == 0, "madvise");
     },
     replacing::unmap},
    {"MADV_FREE", replacing::anonymous,
     [](Replaceable& buffer) {
       replacing::need(madvise(buffer.bytes, buffer.size, MADV_FREE) == 0, "madvise");
     },
     replacing::unmap},
    {"shmat over it", replacing::anonymous,
     [](Replaceable& buffer) { replacing::attach_segment(buffer.bytes, buffer.size); }, replacing::unmap},
    {"shmat over one page", replacing::anonymous,
     [](Replaceable& buffer) {
       replacing::attach_segment(buffer.bytes + 3 * replacing::kPage, replacing::kPage);
     },
     replacing::unmap},
#ifndef __SANITIZE_ADDRESS__  // whose free() keeps the pages
    {"free and malloc", replacing::from_malloc,
     [](Replaceable& buffer) { std::free(buffer.bytes), buffer = replacing::from_malloc(buffer.size); },
     [](const Replaceable& buffer) { std::free(buffer.bytes); }},
#endif
    {"brk", replacing::from_brk, replacing::lower_and_raise_the_break, [](const Replaceable&) {}},
    {"another System V segment",
     [](size_t size) { return Replaceable{replacing::attach_segment(nullptr, size), size}; },
     [](Replaceable& buffer) { shmdt(buffer.bytes), replacing::attach_segment(buffer.bytes, buffer.size); },
     replacing::unmap, false},
    {"a hole in a shared file", replacing::of_a_file<MAP_SHARED>,
     [](Replaceable& buffer) {
       const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
       replacing::need(fallocate(buffer.file, mode, 0, static_cast<off_t>(buffer.size)) == 0, "fallocate");
     },
     replacing::unmap, false},
    {"truncating a shared file", replacing::of_a_file<MAP_SHARED>, replacing::truncate_file, replacing::unmap,
     false},
    {"truncating a private file", replacing::of_a_file<MAP_PRIVATE>, replacing::truncate_file,
     replacing::unmap, false},
};

}  // namespace tether::test
