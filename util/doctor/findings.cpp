// What the checks have found, as text or as JSON.
#include "util/doctor/findings.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>

namespace tether::doctor {
namespace {

const char* name_of(Verdict verdict) {
  constexpr std::array kNames{"ok", "note", "warning", "error"};
  return kNames[static_cast<size_t>(verdict)];
}

// Paths and names may hold what a terminal would act on.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

void print(const Finding& finding, FILE* stream) {
  std::fprintf(stream, "%-8s %-12s %s\n", name_of(finding.verdict), finding.check.c_str(),
               printable(finding.text).c_str());
  if (!finding.remedy.empty())
    std::fprintf(stream, "%-8s %-12s %s\n", "", "  remedy:", printable(finding.remedy).c_str());
  std::fflush(stream);
}

}  // namespace

void Findings::add(Finding finding) {
  if (!as_json_) print(finding, stdout);
  findings_.push_back(std::move(finding));
}

void Findings::give_command(const std::string& command, Finding proof) {
  if (!as_json_) {
    print(proof, stderr);
    std::puts(command.c_str());
  }
  command_ = command;
  findings_.push_back(std::move(proof));
}

bool Findings::has_error() const {
  return std::ranges::count(findings_, Verdict::kError, &Finding::verdict) > 0;
}

int Findings::finish() const {
  if (as_json_) {
    using Json = nlohmann::json;
    Json report{{"version", PACKAGE_VERSION}, {"ok", !has_error()}, {"findings", Json::array()}};
    for (const Finding& finding : findings_) {
      Json entry{{"check", finding.check}, {"verdict", name_of(finding.verdict)}, {"text", finding.text}};
      if (!finding.remedy.empty()) entry["remedy"] = finding.remedy;
      for (const auto& [name, value] : finding.figures) entry[name] = value;
      report["findings"].push_back(entry);
    }
    if (!command_.empty()) report["command"] = command_;
    std::puts(report.dump(2, ' ', true, Json::error_handler_t::replace).c_str());
  }
  return has_error() ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace tether::doctor
