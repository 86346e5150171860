// libFuzzer's entry points. TETHER_FUZZ_TARGET names the target, and its seeds go into TETHER_FUZZ_SEEDS.
#include <cstdlib>
#include <fstream>
#include <string>

#include "test/fuzz/target.hpp"

namespace {

const tether::FuzzTarget* chosen_target = nullptr;

void write_seeds(const std::string& folder) {
  size_t count = 0;
  for (const auto& seed : chosen_target->seeds()) {
    std::ofstream(folder + "/seed-" + std::to_string(++count), std::ios::binary)
        .write(reinterpret_cast<const char*>(seed.data()), static_cast<std::streamsize>(seed.size()));
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are libFuzzer's.
extern "C" [[gnu::visibility("default")]] int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  setenv("FI_LOG_LEVEL", "warn", 0);  // warnings then go to libfabric's log, which is not open
  const char* const name = std::getenv("TETHER_FUZZ_TARGET");
  for (const tether::FuzzTarget* target : tether::kFuzzTargets) {
    if (name != nullptr && target->name == name) chosen_target = target;
  }
  tether::require(chosen_target != nullptr, "TETHER_FUZZ_TARGET is hello, frames or engine");
  if (const char* const folder = std::getenv("TETHER_FUZZ_SEEDS")) write_seeds(folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::byte* input, size_t length) {
  chosen_target->run({input, length});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
