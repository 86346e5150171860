// Makes the connection to the other host, and passes the command line over it.
#include "util/bench/other_host.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <stdexcept>

#include "util/bench/sockets.hpp"

namespace tether::bench {
namespace {

// Records travel as they lie in memory, so the hosts need the same version and byte order.
struct Greeting {
  std::array<char, 32> program{"tether-bench " PACKAGE_VERSION};
  std::uint32_t byte_order = 1;
  std::uint32_t arguments = 0;
};

using Argument = std::array<char, 1024>;
constexpr std::uint32_t kMostArguments = 256;

}  // namespace

OtherHost OtherHost::call(const std::string& host, std::uint16_t port) { return {connect_to(host, port), 0}; }

OtherHost OtherHost::await_call(const std::string& host, std::uint16_t port) {
  const Descriptor listener = listen_at(host, port);
  std::printf("# listening at %s port %u\n", local_ip(listener.get()).c_str(), local_port(listener.get()));
  std::fflush(stdout);
  return {accept_from(listener), 1};
}

template <typename Record>
Record OtherHost::receive(Seconds timeout) const {
  if (!channel_.ready(std::chrono::ceil<std::chrono::milliseconds>(timeout))) {
    throw std::runtime_error("the other host did not answer in time (see --timeout)");
  }
  if (const std::optional<Record> record = channel_.receive<Record>()) return *record;
  throw OtherHostQuit();
}

void OtherHost::send_arguments(const std::vector<std::string>& arguments) const {
  const auto fits = [](const std::string& text) { return text.size() < sizeof(Argument); };
  if (arguments.size() > kMostArguments || !std::ranges::all_of(arguments, fits)) {
    throw std::runtime_error("the command line is too long for the other host");
  }
  channel_.send(Greeting{.arguments = static_cast<std::uint32_t>(arguments.size())});
  for (const std::string& text : arguments) {
    Argument argument{};
    copy_text(argument, text);
    channel_.send(argument);
  }
}

std::vector<std::string> OtherHost::receive_arguments(Seconds timeout) const {
  const Greeting ours;
  const auto theirs = receive<Greeting>(timeout);
  if (theirs.program != ours.program || theirs.byte_order != ours.byte_order ||
      theirs.arguments > kMostArguments) {
    throw std::runtime_error("the caller is not tether-bench " PACKAGE_VERSION " with this byte order");
  }
  std::vector<std::string> arguments(theirs.arguments);
  for (std::string& text : arguments) {
    const auto argument = receive<Argument>(timeout);
    text.assign(argument.begin(), std::ranges::find(argument, '\0'));
  }
  return arguments;
}

Team OtherHost::team() const {
  Team team{.rank = rank_, .channels = {nullptr, nullptr}, .ip = local_ip(channel_.fd()), .one_host = false};
  team.channels[team.partner()] = &channel_;
  return team;
}

void OtherHost::finish_run(Seconds timeout) const {
  channel_.send(std::byte{});
  receive<std::byte>(timeout);
}

}  // namespace tether::bench
