// What both white-box programs share: time limits, test data, and loopback networks.
#include "test/unit/support.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <random>

#include "base/fd.hpp"
#include "base/text.hpp"

namespace {
size_t largest_allocation = SIZE_MAX;
}

// These take the place of the library's throughout both programs.
void* operator new(size_t size) {
  void* const memory = size <= largest_allocation ? std::malloc(std::max<size_t>(size, 1)) : nullptr;
  return memory != nullptr ? memory : throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <criterion/hooks.h>
#include <criterion/internal/ordered-set.h>

#include "test/environment.hpp"

namespace tether {

void abort_on_leak() {
#ifdef __SANITIZE_ADDRESS__
  if (__lsan_do_recoverable_leak_check() != 0) std::abort();
#endif
}

Bytes noise(size_t length, size_t skew) {
  constexpr size_t kPage = 4096;
  alignas(kPage) static std::array<uint64_t, (kLongestNoise + kPage) / sizeof(uint64_t)> words;
  static size_t filled = 0;
  static std::mt19937_64 generator;
  cr_assert(length <= kLongestNoise);
  for (; filled * sizeof(uint64_t) < length + kPage; ++filled) words[filled] = generator();
  return std::as_bytes(std::span(words)).subspan(skew % kPage, length);
}

bool same_bytes(Bytes left, Bytes right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

Buffer from_hex(std::string_view text, size_t length) {
  Buffer bytes;
  for (const std::string& word : split(text, " ")) {
    cr_assert(word.size() % 2 == 0, "%s", word.c_str());
    for (size_t at = 0; at < word.size(); at += 2)
      bytes.push_back(static_cast<std::byte>(std::stoi(word.substr(at, 2), nullptr, 16)));
  }
  bytes.resize(std::max(bytes.size(), length));
  return bytes;
}

std::string stderr_of(const std::function<void()>& action) {
  unsetenv("FI_LOG_LEVEL");
  const Fd capture(memfd_create("stderr", 0));
  const Fd original(dup(STDERR_FILENO));
  dup2(capture.get(), STDERR_FILENO);
  action();
  dup2(original.get(), STDERR_FILENO);
  std::string text(static_cast<size_t>(lseek(capture.get(), 0, SEEK_END)), ' ');
  cr_assert(pread(capture.get(), text.data(), text.size(), 0) >= 0);
  return text;
}

bool runs_out_of_memory(size_t largest, const std::function<void()>& action) {
  bool has_run_out = false;
  largest_allocation = largest;
  try {
    action();
  } catch (const std::bad_alloc&) {
    has_run_out = true;
  }
  largest_allocation = SIZE_MAX;
  return has_run_out;
}

Key key_or_skip(std::string_view secret) {
  auto key = Key::from(std::as_bytes(std::span(secret)));
  if (key.status().error() == FI_ENOSYS) cr_skip_test("this build has no libsodium");
  return must(key);
}

Ip loopback(uint8_t host) { return Ip(bytes_of(std::array<uint8_t, 4>{127, 0, 0, host})); }

Params only_on(LinkKind kind) {
  Params params;
  params.links = {};
  params.links[kind] = true;
  return params;
}

void repeat_until(const std::function<void()>& step, const std::function<bool()>& done,
                  std::source_location caller) {
  const Time deadline = now() + std::chrono::seconds(20);
  while (!done()) {
    cr_assert(now() < deadline, "%s:%u waited in vain", caller.file_name(), caller.line());
    step();
  }
}

void must(Status status, std::source_location caller) {
  cr_assert(status.ok(), "%s:%u: %s", caller.file_name(), caller.line(), status.text());
}

}  // namespace tether

// Disabled tests would be reported as skipped, so these suites are taken off Criterion's list instead.
ReportHook(PRE_ALL)(criterion_test_set* all) {
  static criterion_ordered_set_node* left_out = nullptr;  // so that they are no leak
  for (criterion_ordered_set_node** place = &all->suites->first; *place != nullptr;) {
    criterion_ordered_set_node* const node = *place;
    const auto& suite = *reinterpret_cast<const criterion_suite_set*>(node + 1);
    const std::string_view name = suite.suite.name;
    const std::string_view ending = name.substr(name.rfind('_') + 1);
    if (!tether::test::is_link(ending) || tether::test::is_link_tested(ending)) {
      place = &node->next;
      continue;
    }
    --all->suites->size;
    all->tests -= suite.tests->size;
    *place = std::exchange(node->next, left_out);
    left_out = node;
  }
}
