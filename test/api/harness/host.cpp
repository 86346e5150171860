// Reads /proc, and runs a test on all links at once.
#include "host.hpp"

#include <dirent.h>
#include <sys/mman.h>

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <deque>
#include <filesystem>

namespace tether::test {
namespace {

// This file counts pages one by one, where /proc/self/statm gives an estimate.
int64_t read_resident_bytes() {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen("/proc/self/smaps_rollup", "r"), std::fclose);
  int64_t kib = 0;
  check(file != nullptr && std::fscanf(file.get(), "%*[^\n] Rss: %" SCNd64, &kib) == 1,
        "cannot read the resident size");
  return kib * 1024;
}

int64_t read_descriptor_count() {
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir("/proc/self/fd"), closedir);
  if (directory == nullptr) fail("cannot list the descriptors");
  int64_t count = 0;
  while (readdir(directory.get()) != nullptr) ++count;
  return count;
}

}  // namespace

Footprint Footprint::now() { return {read_resident_bytes(), read_descriptor_count()}; }

void print_figure(const char* format, ...) {
  char text[200];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  dprintf(STDOUT_FILENO, "%s: %s\n", configuration().link.name, text);
}

void* map_for_children(size_t size) {
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(memory != MAP_FAILED, "cannot map shared memory");
  return memory;
}

bool has_rdma_device() {
  std::error_code error;
  return !std::filesystem::is_empty("/dev/infiniband", error) && !error;
}

size_t lines_with(std::string_view text, std::string_view part) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string_view::npos; ++at) {
    ++count;
    at = text.find('\n', at);
    if (at == std::string_view::npos) break;
  }
  return count;
}

void on_each_link_apart(Body body) {
  static Body body_to_run;
  static Link link_to_use;
  body_to_run = body;
  std::deque<Child> children;
  for (const Link& link : tested_links()) {
    link_to_use = link;
    children.emplace_back([](const Channel&) { run_in({link_to_use}, body_to_run); });
  }
  for (Child& child : children) {
    child.sleep_until_closed();
    child.join();
  }
}

}  // namespace tether::test
