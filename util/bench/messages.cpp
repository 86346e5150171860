// Allocates message buffers and defines the pattern in their bodies.
#include "util/bench/messages.hpp"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace tether::bench {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kWord = sizeof(std::uint64_t);

// Fibonacci hashing has no short period, so a piece that lands in the wrong place shows.
// Every byte differs from one batch to the next, so a stale one shows too.
std::uint64_t pattern(std::uint64_t batch, std::size_t offset) {
  return (offset * 0x9e3779b97f4a7c15) ^ ((batch & 0xff) * 0x0101010101010101);
}

// Calls `visit(piece, word)` for each word of a body. The last piece may be shorter than its word.
void for_each_word(std::span<std::byte> bytes, std::uint64_t batch, auto visit) {
  std::size_t offset = kWord;
  for (; offset + kWord <= bytes.size(); offset += kWord) {
    visit(bytes.subspan(offset, kWord), pattern(batch, offset));
  }
  if (offset < bytes.size()) visit(bytes.subspan(offset), pattern(batch, offset));
}

std::span<std::byte> body_of(std::span<std::byte> bytes) {
  return bytes.subspan(std::min(kWord, bytes.size()));
}

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace

void Message::fill_body(std::uint64_t batch) const {
  for_each_word(bytes, batch, [](std::span<std::byte> piece, std::uint64_t word) {
    std::memcpy(piece.data(), &word, piece.size());
  });
}

void Message::check_body(std::uint64_t batch) const {
  for_each_word(bytes, batch, [this](std::span<std::byte> piece, std::uint64_t word) {
    if (std::memcmp(piece.data(), &word, piece.size()) == 0) return;
    throw std::runtime_error("wrong payload in the word at byte " +
                             std::to_string(piece.data() - bytes.data()));
  });
}

void Message::paint_body(std::uint64_t serial) const {
  const std::span<std::byte> body = body_of(bytes);
  std::memset(body.data(), static_cast<unsigned char>(serial), body.size());
}

// If the first line is right and each line equals the one before it, all are right.
void Message::check_paint(std::uint64_t serial) const {
  const std::span<std::byte> body = body_of(bytes);
  const std::span<std::byte> line = body.first(std::min(kCacheLine, body.size()));
  const std::span<std::byte> rest = body.subspan(line.size());
  if (!std::ranges::all_of(line, [&](std::byte byte) { return byte == static_cast<std::byte>(serial); }) ||
      std::memcmp(rest.data(), body.data(), rest.size()) != 0) {
    throw std::runtime_error("wrong payload in the body of message " + std::to_string(serial));
  }
}

void Message::throw_wrong_stamp(std::uint64_t serial) {
  throw std::runtime_error("wrong payload at the start of message " + std::to_string(serial));
}

MessagePool::MessagePool(std::size_t count, std::size_t size, std::size_t offset) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t stride = round_up(std::max(offset + size, kCacheLine), kCacheLine);
  const std::size_t total = round_up(std::max(count * stride, page), page);
  // Up to four pools are in use at once. Refusing here is kinder than the out-of-memory killer.
  if (total / page <= static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) / 5) {
    memory_.reset(static_cast<std::byte*>(std::aligned_alloc(page, total)));
  }
  if (!memory_) {
    throw std::runtime_error("not enough memory for " + std::to_string(total >> 20) + " MiB of buffers");
  }
  std::memset(memory_.get(), 0, total);
  messages_.resize(count);
  for (std::size_t i = 0; i < count; ++i) messages_[i].bytes = {memory_.get() + i * stride + offset, size};
}

}  // namespace tether::bench
