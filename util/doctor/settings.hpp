// The FI_TETHER_* variables of this host, and how they differ from those of another.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "util/doctor/findings.hpp"

namespace tether::doctor {

// The plugin keeps this one from libfabric, which would log its value.
inline constexpr const char* kKeyVariable = "FI_TETHER_AUTH_KEY";

std::vector<std::string> known_names();

// As they are sent to the other doctor. The key is left out: two hosts that can talk have the same one.
std::string own_settings();

// `other` is absent if the other doctor has not told its settings.
void compare_settings(Findings& findings, const std::string& own, const std::optional<std::string>& other);

}  // namespace tether::doctor
