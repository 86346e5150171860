// Running other programs through the shell.
#pragma once

#include <string>

namespace tether::doctor {

// As one word of a shell's command line.
std::string shell_word(const std::string& text);

struct ShellResult {
  int status;
  std::string output;
};

// The output has stderr too.
ShellResult run_in_shell(const std::string& command);

}  // namespace tether::doctor
