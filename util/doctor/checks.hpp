// The checks. The doctor is an ordinary client of libfabric, so that it sees what a job would see, and so
// that it still starts when a library of the plugin is missing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "util/doctor/findings.hpp"

namespace tether::doctor {

// The file that libfabric has loaded, or what keeps it from doing so.
struct PluginSearch {
  std::filesystem::path loaded;
  Finding finding;
};
PluginSearch find_plugin(Findings& findings);

// These need the plugin, and the later ones valid variables.
void check_variables(Findings& findings);
void check_interfaces(Findings& findings);
// The remedy for an endpoint that has failed as `cause` says, if that is for want of a free port.
std::optional<std::string> remedy_for_full_range(const std::string& cause);
// True if Tether has an RDMA port.
bool check_rdma(Findings& findings);
void test_links(Findings& findings, bool has_rdma);
void await_other_host(Findings& findings, std::uint16_t port);
void call_other_host(Findings& findings, const std::string& host, const std::string& port);

void check_cross_memory_attach(Findings& findings);
void check_limits(Findings& findings, bool has_rdma);
void check_registration_cache(Findings& findings);

// This one leaves it to tether-run to find the plugin.
void try_mpi(Findings& findings);

}  // namespace tether::doctor
