// Every variable that is meant for Tether: whether it has such a name, and what the plugin says to its value.
#include <algorithm>
#include <list>

#include "base/spelling.hpp"
#include "base/text.hpp"
#include "util/doctor/checks.hpp"
#include "util/doctor/environment.hpp"
#include "util/doctor/settings.hpp"
#include "util/doctor/station.hpp"

namespace tether::doctor {
namespace {

// Its value is not shown, since it may be the key. It is unset, or the plugin would warn of it too.
void report_misspelt(Findings& findings, const Misspelling& variable) {
  findings.add(
      {Verdict::kWarning, "variables",
       in_quotes(variable.name) + " is no variable of Tether, and has no effect",
       variable.is_near ? "rename it to " + variable.nearest : "unset it; fi_tether(7) lists the variables"});
  unsetenv(variable.name.c_str());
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
  const std::vector<std::string> known = known_names();
  for (const Misspelling& variable : misspelt_variables(known)) report_misspelt(findings, variable);
  const std::vector<std::string> names = environment_names();
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) check_value(findings, name, known);
  }
  if (std::ranges::find_first_of(names, known) == names.end())
    findings.add({Verdict::kOk, "variables", "every FI_TETHER_* variable has its default"});
}

}  // namespace tether::doctor
