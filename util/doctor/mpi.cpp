// Runs two ranks through tether-run on the MPI library on the PATH, and sees from their statistics what
// carried them.
#include <algorithm>
#include <array>
#include <cstdio>

#include "base/text.hpp"
#include "util/doctor/checks.hpp"
#include "util/doctor/environment.hpp"
#include "util/doctor/shell.hpp"

namespace tether::doctor {
namespace {

struct MpiLibrary {
  const char* mark;  // in the output of mpiexec --version
  const char* name;
  const char* files;  // the names that its shared library may have
};

// Intel MPI's launcher is a Hydra too.
constexpr auto kLibraries = std::to_array<MpiLibrary>({
    {"Intel(R) MPI", "Intel MPI", "libmpi.so.12"},
    {"HYDRA", "MPICH", "libmpi.so.12 libmpich.so.12"},
    {") 4.", "Open MPI 4", "libmpi.so.40"},
    {"(Open MPI) 5.", "Open MPI 5", "libmpi.so.40"},
});

// The library beside the launcher, or else whichever the loader finds.
std::string words_for_files(const MpiLibrary& library, const std::filesystem::path& launcher) {
  const std::filesystem::path prefix = std::filesystem::canonical(launcher).parent_path().parent_path();
  std::string words;
  for (const std::filesystem::path& folder : {prefix / "lib", prefix / "lib64", prefix / "lib/release", {}}) {
    for (const std::string& file : split(library.files, " ")) words += " " + shell_word(folder / file);
  }
  return words;
}

std::filesystem::path rank_program(const std::filesystem::path& bin) {
  const std::filesystem::path in_build = bin / "run/mpi-rank";
  return std::filesystem::exists(in_build) ? in_build : bin / HELPERS_FROM_BIN / "mpi-rank";
}

// Libraries frame their messages with rows of dashes.
std::string first_words_of(const std::vector<std::string>& lines) {
  constexpr size_t kEnough = 400;
  std::string text;
  for (const std::string& line : lines) {
    if (text.size() < kEnough && line.find_first_not_of("-=*") != std::string::npos) text += " " + line;
  }
  return text.empty() ? "" : ":" + text;
}

void run_job(Findings& findings, const MpiLibrary& library, const std::filesystem::path& launcher) {
  constexpr int kTimedOut = 124;
  const std::filesystem::path bin = std::filesystem::canonical("/proc/self/exe").parent_path();
  const std::string start = shell_word(bin / "tether-run") + " --everywhere mpiexec -n 2";
  // This job does no harm as root, or on one CPU.
  const ShellResult job = run_in_shell(
      "FI_TETHER_STATS=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
      "OMPI_MCA_rmaps_base_oversubscribe=1 "
      "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe timeout --foreground -k 5 60 " +
      start + " " + shell_word(rank_program(bin)) + words_for_files(library, launcher));
  const std::vector<std::string> lines = split(job.output, "\n");
  const std::string subject = std::string("a job of two ranks on ") + library.name;
  if (job.status != 0) {
    return findings.add({Verdict::kError, "mpi",
                         subject + (job.status == kTimedOut ? " did not finish in a minute" : " failed") +
                             first_words_of(lines),
                         "correct what it names; tether-doctor without --mpi checks Tether alone"});
  }
  constexpr std::string_view kStatistics = "tether: link=";
  std::vector<std::string> links;
  for (const std::string& line : lines) {
    if (line.starts_with(kStatistics)) links.push_back(split(line, "= ").at(2));
  }
  if (links.size() < 2) {
    return findings.add(
        {Verdict::kError, "mpi", subject + " ran, but not on Tether",
         "take a build of the library that uses libfabric, and its own mpiexec; see tether-mpi(7)"});
  }
  const std::optional<std::string> path = variable("FI_PROVIDER_PATH");
  findings.give_command((path ? "FI_PROVIDER_PATH=" + shell_word(*path) + " " : "") + start + " ./app",
                        {Verdict::kOk, "mpi", subject + " ran on Tether, over " + links.front()});
}

}  // namespace

void try_mpi(Findings& findings) {
  const ShellResult launcher = run_in_shell("command -v mpiexec");
  const std::string version = launcher.status == 0 ? run_in_shell("mpiexec --version").output : "";
  for (const MpiLibrary& library : kLibraries) {
    if (version.find(library.mark) != std::string::npos)
      return run_job(findings, library, trim(launcher.output));
  }
  findings.add({Verdict::kError, "mpi",
                launcher.status != 0
                    ? "there is no mpiexec on the PATH"
                    : "this MPI library is unknown: " + version.substr(0, version.find('\n')),
                "put the bin folder of Open MPI 4 or 5, MPICH or Intel MPI at the front of PATH"});
}

}  // namespace tether::doctor
