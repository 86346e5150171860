// The trial of a link: one station sends messages, and the other sends each of them back.
#include "util/doctor/echo.hpp"

#include <algorithm>
#include <utility>

namespace tether::doctor {
namespace {

using Clock = std::chrono::steady_clock;

// The tags. A greeting holds the caller's name. An echo that does not know a tag sends its message back.
enum Errand : std::uint64_t { kGreeting = 1, kBounce, kFarewell, kCallersSettings, kEchosSettings };

std::string text_in(const std::vector<std::byte>& buffer, size_t size) {
  return {reinterpret_cast<const char*>(buffer.data()), size};
}

}  // namespace

Echo::Echo(const Place& place, std::string settings)
    : buffer_(Trial::kLongest), settings_(std::move(settings)), station_(place) {}

bool Echo::serve() {
  if (!station_.is_sending() && !std::exchange(is_receiving_, true)) station_.receive(buffer_);
  const auto message = station_.poll();
  if (!message) return false;
  is_receiving_ = false;
  if (link_.empty()) {
    if (message->tag != kGreeting || message->len != FI_TETHER_ADDR_SIZE)
      throw std::runtime_error("the caller is not tether-doctor");
    station_.meet(buffer_.data());
    link_ = station_.explain_link();
  }
  if (message->tag == kCallersSettings) {
    settings_of_caller_ = text_in(buffer_, message->len);
    station_.send(std::as_bytes(std::span(settings_)), kEchosSettings);
    return true;
  }
  station_.send(std::span(buffer_).first(message->len), message->tag);
  is_finished_ = message->tag == kFarewell;
  return true;
}

Trial::Trial(const Place& place, std::function<void()> meanwhile)
    : sent_(kLongest), received_(kLongest), station_(place), meanwhile_(std::move(meanwhile)) {}

fi_cq_tagged_entry Trial::ask(size_t size, std::uint64_t tag) {
  station_.receive(received_);
  station_.send(std::span(sent_).first(size), tag);
  // Tether's own timeout comes first, and says more.
  const auto deadline = Clock::now() + 2 * kPatience;
  std::optional<fi_cq_tagged_entry> answer;
  for (unsigned polls = 1; !answer || station_.is_sending(); ++polls) {
    meanwhile_();
    if (const auto entry = station_.poll()) answer = entry;
    if (polls % 256 == 0 && Clock::now() > deadline)
      throw TransferFailed(FI_ENODATA, "the peer does not answer");
  }
  return *answer;
}

void Trial::exchange(size_t size, std::uint64_t tag) {
  const fi_cq_tagged_entry answer = ask(size, tag);
  if (answer.len != size || answer.tag != tag) throw std::runtime_error("the answer is not tether-doctor's");
}

std::string Trial::greet(const void* echo_name) {
  station_.meet(echo_name);
  std::ranges::copy(station_.name(), sent_.begin());
  exchange(FI_TETHER_ADDR_SIZE, kGreeting);
  return station_.explain_link();
}

std::optional<std::string> Trial::swap_settings(const std::string& own) {
  const size_t size = std::min(own.size(), kLongest);
  std::ranges::copy(std::as_bytes(std::span(own)).first(size), sent_.begin());
  const fi_cq_tagged_entry answer = ask(size, kCallersSettings);
  return answer.tag == kEchosSettings ? std::optional(text_in(received_, answer.len)) : std::nullopt;
}

double Trial::bounce(size_t size, std::chrono::milliseconds length) {
  const auto message = std::span(sent_).first(size);
  for (size_t i = 0; i < size; ++i) message[i] = static_cast<std::byte>(i % 251);
  std::vector<Clock::duration> times;
  for (const auto end = Clock::now() + length; times.empty() || Clock::now() < end;) {
    message.back() = static_cast<std::byte>(times.size());
    const auto start = Clock::now();
    exchange(size, kBounce);
    times.push_back(Clock::now() - start);
    if (!std::ranges::equal(message, std::span(received_).first(size)))
      throw TransferFailed(FI_ECRC, "a message came back damaged");
  }
  const auto median = times.begin() + std::ssize(times) / 2;
  std::ranges::nth_element(times, median);
  return std::chrono::duration<double>(*median).count() / 2;
}

void Trial::finish() { exchange(0, kFarewell); }

}  // namespace tether::doctor
