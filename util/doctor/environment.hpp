// The two ways in which the doctor talks to the plugin beside libfabric's calls: variables and stderr.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "util/common/system.hpp"

namespace tether::doctor {

std::optional<std::string> variable(const std::string& name);

// By FI_TETHER_LINKS, which must be valid.
bool is_allowed(const std::string& link);

// Sets or unsets a variable for as long as it lives.
class Override {
 public:
  Override(std::string name, const std::optional<std::string>& value);
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

// Keeps the plugin's warnings off stderr for as long as it lives.
class Warnings {
 public:
  Warnings();
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings();

  std::vector<std::string> lines() const;
  // The plugin's own words for a failure, if it had any.
  std::string last_or(const std::string& otherwise) const;

 private:
  Descriptor original_;
  Descriptor file_;
};

}  // namespace tether::doctor
