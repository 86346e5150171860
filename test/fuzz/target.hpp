// The fuzz targets, and what they share: a reader of their input, and a way to fail.
#pragma once

#include <array>
#include <source_location>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/clock.hpp"

namespace tether {

using Seeds = std::vector<std::vector<std::byte>>;

struct FuzzTarget {
  std::string_view name;  // also that of its folder in the corpus
  void (*run)(Bytes input);
  Seeds (*seeds)();
};

extern const FuzzTarget kHelloTarget;
extern const FuzzTarget kFramesTarget;
extern const FuzzTarget kEngineTarget;
inline constexpr std::array kFuzzTargets{&kHelloTarget, &kFramesTarget, &kEngineTarget};

// Aborts, saying `what` was expected.
void require(bool holds, const char* what, std::source_location caller = std::source_location::current());

// The targets link their own now(), which only this moves.
void pass_time(Duration time);

// Past its end, an input reads as zeros.
class FuzzInput {
 public:
  explicit FuzzInput(Bytes bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  Bytes rest() { return bytes(rest_.size()); }
  Bytes bytes(size_t most) {
    const Bytes front = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(front.size());
    return front;
  }

  template <FixedLayout T>
  T value() {
    T value{};
    copy_bytes(reinterpret_cast<std::byte*>(&value), bytes(sizeof value));
    return value;
  }
  uint8_t byte() { return value<uint8_t>(); }
  size_t below(size_t count) { return byte() % count; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  // Most are short, and the longest is a little more than a frame holds.
  size_t length() {
    const size_t code = byte();
    return code < 200 ? code : (code - 199) * (code - 199) * 23;
  }

 private:
  Bytes rest_;
};

constexpr bool has_bit(unsigned bits, unsigned index) { return (bits >> index & 1) != 0; }

}  // namespace tether
