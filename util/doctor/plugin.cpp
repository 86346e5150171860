// Whether libfabric loads the plugin. It does not say why not, so the doctor repeats its search.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "base/text.hpp"
#include "util/common/fabric.hpp"
#include "util/doctor/checks.hpp"
#include "util/doctor/environment.hpp"
#include "util/doctor/old_libfabric.hpp"
#include "util/doctor/shell.hpp"

namespace tether::doctor {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPluginFile = "libtether-fi.so";

fs::path loaded_file(std::string_view name) {
  std::pair<std::string_view, fs::path> search{name, {}};
  const auto look = [](dl_phdr_info* object, size_t /*size*/, void* state) {
    auto& [wanted, found] = *static_cast<decltype(search)*>(state);
    if (fs::path(object->dlpi_name).filename() == wanted)
      found = fs::absolute(object->dlpi_name).lexically_normal();
    return found.empty() ? 0 : 1;
  };
  dl_iterate_phdr(look, &search);
  return search.second;
}

bool holds_plugin(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / kPluginFile, unreadable);
}

bool is_listed() {
  fi_info* first = nullptr;
  if (fi_getinfo(kApiVersion, nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &first) != 0) return false;
  const Owned<fi_info> list(first);
  for (const fi_info* entry = first; entry != nullptr; entry = entry->next) {
    if (std::string_view(entry->fabric_attr->prov_name) == "tether") return true;
  }
  return false;
}

// libfabric reads the variable once, so this comes before any call of it.
void check_provider_filter(Findings& findings) {
  const std::string filter = variable("FI_PROVIDER").value_or("");
  const bool is_named = std::ranges::count(split(normalize(filter), "^,"), "tether") > 0;
  if (!filter.empty() && is_named == filter.starts_with('^')) {
    findings.add({Verdict::kWarning, "plugin",
                  "FI_PROVIDER=" + in_quotes(filter) + " hides Tether from programs",
                  "export FI_PROVIDER=tether"});
  }
  unsetenv("FI_PROVIDER");
}

Finding why_not_loaded(const fs::path& file, const fs::path& library) {
  if (dlopen(file.c_str(), RTLD_NOW) != nullptr) {
    return {Verdict::kError, "plugin", file.string() + " can be loaded, but libfabric does not take it",
            "run `FI_LOG_LEVEL=debug fi_info -p tether` for libfabric's reason"};
  }
  const std::string reason = dlerror();
  if (const auto finding = blame_old_libfabric(Verdict::kError, file, library, reason)) return *finding;
  const bool lacks_library = reason.find("No such file") != std::string::npos;
  return {Verdict::kError, "plugin", file.string() + " cannot be loaded: " + reason,
          lacks_library ? "install that library, or add its folder to LD_LIBRARY_PATH"
                        : "build and install Tether again on this system"};
}

Finding why_not_found(const std::string& searched) {
  Finding finding{Verdict::kError, "plugin", std::string(kPluginFile) + " is not in " + searched,
                  "export FI_PROVIDER_PATH=FOLDER, with the folder that holds it"};
  // Where it lies in a build folder, and where it was to be installed.
  for (const fs::path& folder :
       {fs::canonical("/proc/self/exe").parent_path().parent_path(), fs::path(PLUGIN_FOLDER)}) {
    if (!holds_plugin(folder)) continue;
    finding.remedy = "export FI_PROVIDER_PATH=" + shell_word(folder);
    break;
  }
  return finding;
}

}  // namespace

PluginSearch find_plugin(Findings& findings) {
  check_provider_filter(findings);
  const fs::path library = loaded_file("libfabric.so.1");
  if (is_listed()) {
    const fs::path file = loaded_file(kPluginFile);
    check_libfabric_of_mpi(findings, file, library);
    const std::string version =
        std::to_string(FI_MAJOR(fi_version())) + "." + std::to_string(FI_MINOR(fi_version()));
    return {file,
            {Verdict::kOk, "plugin",
             "libfabric " + version + " (" + library.string() + ") loads " + file.string()}};
  }
  const std::optional<std::string> path = variable("FI_PROVIDER_PATH");
  const std::string usual = fs::canonical(library).parent_path() / "libfabric";
  for (const std::string& folder : split(path.value_or(usual), ":")) {
    if (holds_plugin(folder)) return {{}, why_not_loaded(fs::absolute(folder) / kPluginFile, library)};
  }
  return {{},
          why_not_found(path ? "FI_PROVIDER_PATH=" + *path : usual + ", and FI_PROVIDER_PATH is not set")};
}

}  // namespace tether::doctor
