// The FI_TETHER_* variables of this host, and how they differ from those of another.
#include "util/doctor/settings.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "base/text.hpp"
#include "util/common/fabric.hpp"
#include "util/doctor/environment.hpp"

namespace tether::doctor {
namespace {

// No variable can hold it, so it ends each NAME=VALUE.
constexpr std::string_view kSettingEnd("\0", 1);

// These name what a host has, and their letter case matters.
bool is_about_hardware(std::string_view name) {
  constexpr std::array kNames{"FI_TETHER_IFACE", "FI_TETHER_DEVICE", "FI_TETHER_GID_INDEX"};
  return std::ranges::count(kNames, name) > 0;
}

bool mean_the_same(const std::string& name, const std::string& one, const std::string& other) {
  if (is_about_hardware(name)) return split(one, ", \t") == split(other, ", \t");
  const auto agree = [&](auto parse) { return parse(one) && parse(one) == parse(other); };
  if (name.ends_with("TIMEOUT")) return agree(parse_duration) || one == other;
  return agree(parse_size) || agree(parse_switch) ||
         std::ranges::is_permutation(split(normalize(one), ", \t"), split(normalize(other), ", \t"));
}

std::string shown(const std::string& value) { return value.empty() ? "not set" : in_quotes(value); }

}  // namespace

std::vector<std::string> known_names() {
  fi_param* params = nullptr;
  int count = 0;
  check("fi_getparams", fi_getparams(&params, &count));
  std::vector<std::string> names{kKeyVariable};
  for (const fi_param& param : std::span(params, static_cast<size_t>(count))) {
    if (std::string_view(param.name).starts_with("FI_TETHER_")) names.emplace_back(param.name);
  }
  fi_freeparams(params);
  return names;
}

std::string own_settings() {
  std::string text;
  for (const std::string& name : known_names()) {
    if (const auto value = variable(name); value && name != kKeyVariable)
      text.append(name).append("=").append(trim(*value)).append(kSettingEnd);
  }
  return text;
}

void compare_settings(Findings& findings, const std::string& own, const std::optional<std::string>& other) {
  if (!other) {
    return findings.add({Verdict::kNote, "settings", "the other doctor is too old to tell its variables",
                         "install the same build on both hosts"});
  }
  std::map<std::string, std::array<std::string, 2>> values;
  for (const size_t host : {0U, 1U}) {
    for (const std::string& setting : split(host == 0 ? own : *other, kSettingEnd)) {
      const size_t equals = setting.find('=');
      if (equals != std::string::npos) values[setting.substr(0, equals)][host] = setting.substr(equals + 1);
    }
  }
  std::erase_if(
      values, [](const auto& entry) { return mean_the_same(entry.first, entry.second[0], entry.second[1]); });
  if (values.empty())
    findings.add({Verdict::kOk, "settings", "both hosts have the same FI_TETHER_* variables"});
  for (const auto& [name, pair] : values) {
    findings.add({is_about_hardware(name) ? Verdict::kNote : Verdict::kWarning, "settings",
                  name + " is " + shown(pair[0]) + " here, and " + shown(pair[1]) + " on the other host",
                  "unless that is meant, give both the same value, as tether-run does for a job"});
  }
}

}  // namespace tether::doctor
