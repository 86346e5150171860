// What the command line of tether-bench asks for.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <variant>
#include <vector>

namespace tether::bench {

using Seconds = std::chrono::duration<double>;

enum class Test { kLatency, kStream, kMatch, kReset };

struct Options {
  Test test = Test::kLatency;
  std::vector<std::string> providers{"tether"};
  std::vector<std::string> plugins;  // Folders; a lone empty name leaves FI_PROVIDER_PATH as it is.
  std::vector<std::size_t> sizes;
  std::vector<std::size_t> posted;  // Receives kept waiting; a lone 0 outside the match test.
  std::vector<unsigned> cpus;       // Empty: choose two.
  unsigned runs = 5;
  Seconds time{0.2};
  Seconds timeout{30};
};

// Returns the options, or the status to exit with once help, the version or a complaint is printed.
std::variant<Options, int> parse_options(int argc, char** argv);

}  // namespace tether::bench
