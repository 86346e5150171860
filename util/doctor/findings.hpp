// What the checks have found, as text or as JSON.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace tether::doctor {

// Only an error means that Tether cannot run.
enum class Verdict { kOk, kNote, kWarning, kError };

struct Finding {
  Verdict verdict;
  std::string check;
  std::string text;
  std::string remedy = {};
  std::map<std::string, double> figures = {};  // for programs; the text has them too
};

class Findings {
 public:
  explicit Findings(bool as_json) : as_json_(as_json) {}

  // Text is printed at once.
  void add(Finding finding);
  // A command line for the user. In text it is all that goes to stdout, so that a shell can take it from
  // there.
  void give_command(const std::string& command, Finding proof);
  bool has_error() const;
  // Prints what is left, and gives the exit status.
  int finish() const;

 private:
  bool as_json_;
  std::vector<Finding> findings_;
  std::string command_;
};

}  // namespace tether::doctor
