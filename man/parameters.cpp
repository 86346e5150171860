// Prints the manual's list of FI_TETHER_* variables, from the table that the provider parses them by.
#include <cstdio>

#include "base/params.hpp"

int main() {
  for (const tether::ParamSpec& spec : tether::param_table()) {
    std::printf("`FI_TETHER_%s`\n: %s\n  Allowed: %s.\n  Default: %s.\n\n", spec.name, spec.meaning,
                spec.allowed, spec.default_value);
  }
}
