// Every variable that is meant for Tether: whether it has such a name, and what the plugin says to its value.
#include <algorithm>
#include <list>
#include <numeric>
#include <utility>

#include "base/text.hpp"
#include "util/doctor/checks.hpp"
#include "util/doctor/environment.hpp"
#include "util/doctor/station.hpp"

namespace tether::doctor {
namespace {

// The plugin keeps this one from libfabric, which would log its value.
constexpr const char* kKeyVariable = "FI_TETHER_AUTH_KEY";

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

// The letters that must be added, dropped or changed, whatever their case.
size_t edits_between(const std::string& one, const std::string& other) {
  const std::string from = normalize(one);
  std::vector<size_t> row(from.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : normalize(other)) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i)
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (from[i - 1] != letter)}));
  }
  return row.back();
}

// Its value is not shown, since it may be the key.
void check_unknown(Findings& findings, const std::string& name, const std::vector<std::string>& known) {
  constexpr size_t kMostEdits = 3;
  const auto edits = [&](const std::string& candidate) { return edits_between(name, candidate); };
  const std::string& nearest = *std::ranges::min_element(known, {}, edits);
  const bool is_near = edits(nearest) <= kMostEdits;
  if (!is_near && !normalize(name).starts_with("fi_tether")) return;
  findings.add({Verdict::kWarning, "variables",
                in_quotes(name) + " is no variable of Tether, and has no effect",
                is_near ? "rename it to " + nearest : "unset it; fi_tether(7) lists the variables"});
}

// The plugin stops at the first bad value, so it is shown one at a time.
void check_value(Findings& findings, const std::string& name, const std::vector<std::string>& known) {
  if (trim(*variable(name)).empty())
    return findings.add({Verdict::kWarning, "variables", name + " is blank, which counts as unset",
                         "give it a value, or unset it"});
  std::list<Override> others;
  for (const std::string& other : known) {
    if (other != name) others.emplace_back(other, std::nullopt);
  }
  const Warnings warnings;
  const bool works = find_tether() != nullptr;
  std::vector<std::string> complaints = warnings.lines();
  // The others are about the host, and are a later check's.
  std::erase_if(complaints, [&](const std::string& line) { return line.find(name) == std::string::npos; });
  const std::string setting = name + (name == kKeyVariable ? " is set" : "=" + in_quotes(*variable(name)));
  for (const std::string& complaint : complaints) {
    findings.add({works ? Verdict::kWarning : Verdict::kError, "variables", complaint,
                  "set " + name + " to what is allowed, or unset it"});
  }
  if (!complaints.empty()) return;
  if (name != "FI_TETHER_FAULTS") return findings.add({Verdict::kOk, "variables", setting});
  findings.add({Verdict::kWarning, "variables", setting + " makes transfers fail on purpose",
                "unset it, except in a test"});
}

}  // namespace

void check_variables(Findings& findings) {
  std::vector<std::string> names;
  for (char* const* entry = environ; *entry != nullptr; ++entry)
    names.emplace_back(*entry, std::string_view(*entry).substr(0, std::string_view(*entry).find('=')).size());
  std::ranges::sort(names);
  const std::vector<std::string> known = known_names();
  for (const std::string& name : names)
    std::ranges::count(known, name) > 0 ? check_value(findings, name, known)
                                        : check_unknown(findings, name, known);
  if (std::ranges::find_first_of(names, known) == names.end())
    findings.add({Verdict::kOk, "variables", "every FI_TETHER_* variable has its default"});
}

}  // namespace tether::doctor
