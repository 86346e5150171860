// Runs each fuzz target on its seeds and its corpus, without libFuzzer, and reports in TAP.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "test/fuzz/target.hpp"

int main(int count, char** arguments) {
  if (count != 2) return std::fprintf(stderr, "Usage: %s CORPUS\n", arguments[0]), 2;
  setenv("FI_LOG_LEVEL", "warn", 0);  // warnings then go to libfabric's log, which is not open
  for (const tether::FuzzTarget* target : tether::kFuzzTargets) {
    for (const auto& seed : target->seeds()) target->run(seed);
    size_t inputs = 0;
    std::error_code error;
    const std::filesystem::path folder = std::filesystem::path(arguments[1]) / target->name;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
      std::ifstream file(entry.path(), std::ios::binary);
      const std::vector<char> input(std::istreambuf_iterator<char>(file), {});
      // After a crash, the last of these lines names the input.
      std::printf("# %s\n", entry.path().c_str());
      std::fflush(stdout);
      target->run(std::as_bytes(std::span(input)));
      ++inputs;
    }
    std::printf("%s - %s replays its %zu inputs\n", inputs > 0 ? "ok" : "not ok", folder.filename().c_str(),
                inputs);
  }
}
