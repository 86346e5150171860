// Recognizes a libfabric that is older than the one that the plugin was built against. It lacks a version of
// a symbol that the plugin needs, and passes the plugin over in silence.
#pragma once

#include <filesystem>
#include <optional>

#include "util/doctor/findings.hpp"

// The doctor itself must start under such a libfabric. It asks for API 1.17, so it takes the versions of
// these functions that 1.17 has. Its files are compiled as one unit, and this holds for them all.
asm(".symver fi_getinfo, fi_getinfo@FABRIC_1.3\n"
    ".symver fi_dupinfo, fi_dupinfo@FABRIC_1.3\n"
    ".symver fi_freeinfo, fi_freeinfo@FABRIC_1.3");

namespace tether::doctor {

// A finding, if that is what the dynamic linker's `complaint` about the plugin means.
std::optional<Finding> blame_old_libfabric(Verdict verdict, const std::filesystem::path& plugin,
                                           const std::filesystem::path& library,
                                           const std::string& complaint);

// The MPI library on the PATH may bring another libfabric than the one that is `in_use` here.
void check_libfabric_of_mpi(Findings& findings, const std::filesystem::path& plugin,
                            const std::filesystem::path& in_use);

}  // namespace tether::doctor
