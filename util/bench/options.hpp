// What the command line of tether-bench asks for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "util/bench/case.hpp"
#include "util/bench/side.hpp"

namespace tether::bench {

struct Options {
  Case common;  // What all rows share. The lists below give the rest.
  std::vector<std::string> providers{"tether"};
  std::vector<std::string> plugins;
  std::vector<std::size_t> sizes;
  std::vector<std::size_t> posted;
  std::vector<Load> loads;

  std::vector<unsigned> cpus;  // Empty: choose two.
  unsigned runs = 5;
  Length length;
  Seconds timeout{30};
  std::string csv;

  std::string listen;
  std::string connect;
  std::uint16_t port = 18600;

  // The rows that are compared at one size.
  [[nodiscard]] std::vector<Case> cases_at(std::size_t size) const;
  [[nodiscard]] bool loaded() const { return loads.size() > 1 || loads.front().kind != Load::Kind::kNone; }
};

// Returns the options, or the status to exit with once help, the version or a complaint is printed.
std::variant<Options, int> parse_options(const std::vector<std::string>& arguments);

}  // namespace tether::bench
