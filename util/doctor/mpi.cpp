// The command line that puts the MPI library on the PATH onto Tether, as tether-mpi(7) gives it.
#include <array>
#include <cstdio>
#include <memory>

#include "util/doctor/checks.hpp"
#include "util/doctor/environment.hpp"

namespace tether::doctor {
namespace {

struct MpiLibrary {
  const char* mark;  // in the output of mpiexec --version
  const char* command;
};

// Intel MPI's launcher is a Hydra too.
constexpr auto kLibraries = std::to_array<MpiLibrary>({
    {"Intel(R) MPI", "I_MPI_FABRICS=ofi mpiexec -n 2 ./app"},
    {"HYDRA", "MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 mpiexec -n 2 ./app"},
    {") 4.",
     "mpirun -n 2 -x FI_PROVIDER_PATH -x FI_PROVIDER --mca pml cm --mca mtl ofi --mca "
     "mtl_ofi_provider_include tether --mca btl self --mca osc sm,pt2pt ./app"},
    {"(Open MPI) 5.",
     "mpirun -n 2 -x FI_PROVIDER_PATH -x FI_PROVIDER --mca pml cm --mca mtl ofi --mca btl self,ofi --mca osc "
     "sm,rdma --mca opal_common_ofi_provider_include tether ./app"},
});

std::string version_of_mpiexec() {
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen("mpiexec --version 2>/dev/null </dev/null", "r"),
                                                   pclose);
  std::string text(4096, '\0');
  text.resize(pipe ? std::fread(text.data(), 1, text.size(), pipe.get()) : 0);
  return text;
}

}  // namespace

void advise_on_mpi(Findings& findings, const std::filesystem::path& plugin_folder) {
  const std::string version = version_of_mpiexec();
  for (const MpiLibrary& library : kLibraries) {
    if (version.find(library.mark) == std::string::npos) continue;
    return findings.give_command("FI_PROVIDER_PATH=" + shell_word(plugin_folder) + " FI_PROVIDER=tether " +
                                 library.command);
  }
  findings.add({Verdict::kError, "mpi",
                version.empty() ? "there is no mpiexec on the PATH"
                                : "this MPI library is unknown: " + version.substr(0, version.find('\n')),
                "put the bin folder of Open MPI 4 or 5, MPICH or Intel MPI at the front of PATH"});
}

}  // namespace tether::doctor
