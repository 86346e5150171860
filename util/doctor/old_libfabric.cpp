// Recognizes a libfabric that is older than the one that the plugin was built against.
#include "util/doctor/old_libfabric.hpp"

#include "base/text.hpp"
#include "util/doctor/shell.hpp"

namespace tether::doctor {
namespace {

namespace fs = std::filesystem;

// Empty if there is no mpiexec on the PATH, or no libfabric in its prefix.
fs::path libfabric_beside_mpiexec() {
  std::error_code absent;
  for (const fs::path folder : split(variable("PATH").value_or(""), ":")) {
    const fs::path launcher = fs::canonical(folder / "mpiexec", absent);
    if (launcher.empty()) continue;
    // The first two are Intel MPI's.
    for (const char* place : {"opt/mpi/libfabric/lib", "libfabric/lib", "lib", "lib64"}) {
      fs::path library = launcher.parent_path().parent_path() / place / "libfabric.so.1";
      if (fs::exists(library, absent)) return library;
    }
    break;
  }
  return {};
}

// What the dynamic linker says of `plugin` under `library`. LD_PRELOAD would split a path at its spaces.
std::string try_to_link(const fs::path& plugin, const fs::path& library) {
  return run_in_shell("cd " + shell_word(library.parent_path()) +
                      " && LD_PRELOAD=./libfabric.so.1 LC_ALL=C ldd " + shell_word(plugin))
      .output;
}

}  // namespace

std::optional<Finding> blame_old_libfabric(Verdict verdict, const fs::path& plugin, const fs::path& library,
                                           const std::string& complaint) {
  const size_t quote = complaint.find("`FABRIC_");
  if (quote == std::string::npos) return std::nullopt;
  const std::string version = complaint.substr(quote + 1, complaint.find('\'', quote) - quote - 1);
  return Finding{verdict, "plugin",
                 library.string() + " cannot load " + plugin.string() +
                     ", which was built against a newer libfabric and needs " + version,
                 "build Tether against the oldest libfabric in use (a build against 1.17 loads under every "
                 "later one), or make the program use a newer libfabric"};
}

void check_libfabric_of_mpi(Findings& findings, const fs::path& plugin, const fs::path& in_use) {
  const fs::path library = libfabric_beside_mpiexec();
  std::error_code unreadable;
  if (library.empty() || fs::equivalent(library, in_use, unreadable)) return;
  auto finding = blame_old_libfabric(Verdict::kWarning, plugin, library, try_to_link(plugin, library));
  if (!finding) return;
  finding->text.insert(0, "the MPI library's own ");
  findings.add(*finding);
}

}  // namespace tether::doctor
