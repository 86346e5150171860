// The two ways in which the doctor talks to the plugin beside libfabric's calls: variables and stderr.
#include "util/doctor/environment.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"

namespace tether::doctor {
namespace {

void set_variable(const std::string& name, const std::optional<std::string>& value) {
  value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
}

}  // namespace

std::optional<std::string> variable(const std::string& name) {
  const char* const value = std::getenv(name.c_str());
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

bool is_allowed(const std::string& link) {
  const std::vector<std::string> names = split(normalize(variable("FI_TETHER_LINKS").value_or("")), ", \t");
  return names.empty() || names.front() == "all" || std::ranges::count(names, link) > 0;
}

Override::Override(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)), before_(variable(name_)) {
  set_variable(name_, value);
}

Override::~Override() { set_variable(name_, before_); }

Warnings::Warnings()
    : original_(dup(STDERR_FILENO), "dup"), file_(memfd_create("warnings", 0), "memfd_create") {
  check_system(dup2(file_.get(), STDERR_FILENO), "dup2");
}

Warnings::~Warnings() { dup2(original_.get(), STDERR_FILENO); }

std::vector<std::string> Warnings::lines() const {
  constexpr std::string_view kPrefix = "tether: ";
  std::string text(static_cast<size_t>(check_system(lseek(file_.get(), 0, SEEK_END), "lseek")), '\0');
  check_system(pread(file_.get(), text.data(), text.size(), 0), "pread");
  std::vector<std::string> lines = split(text, "\n");
  for (std::string& line : lines) {
    if (line.starts_with(kPrefix)) line.erase(0, kPrefix.size());
  }
  return lines;
}

std::string Warnings::last_or(const std::string& otherwise) const {
  const std::vector<std::string> all = lines();
  return all.empty() ? otherwise : all.back();
}

}  // namespace tether::doctor
