// tether-doctor: reads the command line, and runs the checks that it asks for.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "base/text.hpp"
#include "util/doctor/checks.hpp"

namespace tether::doctor {
namespace {

constexpr int kUsageError = 2;

struct Request {
  bool json = false;
  bool mpi = false;
  bool listen = false;
  std::uint16_t own_port = 0;
  std::string host;
  std::string port;
};

// "10.0.0.2:4711", "node7:4711" or "[fd00::2]:4711".
void read_address(const std::string& text, Request& request) {
  const size_t colon = text.rfind(':');
  const auto port = colon != std::string::npos ? parse_count(text.substr(colon + 1)) : std::nullopt;
  std::string_view host = trim(std::string_view(text).substr(0, colon));
  const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
  if (is_bracketed) host = host.substr(1, host.size() - 2);
  if (!port || *port == 0 || *port > UINT16_MAX || host.empty() ||
      (!is_bracketed && host.find(':') != std::string_view::npos))
    throw CLI::ValidationError(in_quotes(text) + " is not HOST:PORT, as `tether-doctor --listen` prints it");
  request.host = host;
  request.port = std::to_string(*port);
}

void describe_options(CLI::App& app, Request& request) {
  app.set_version_flag("--version", "tether-doctor " PACKAGE_VERSION);
  app.failure_message([](const CLI::App* self, const CLI::Error& error) {
    return "tether-doctor: " + CLI::FailureMessage::simple(self, error);
  });
  CLI::Option* const address =
      app.add_option("address", "Try the link to a host that listens there")
          ->each([&request](const std::string& text) { read_address(text, request); })
          ->option_text("HOST:PORT");
  CLI::Option* const listen =
      app.add_flag("--listen", request.listen, "Wait for a doctor on another host")->excludes(address);
  app.add_option("--port", request.own_port, "The port to listen on (default: any, as a job does)")
      ->needs(listen)
      ->option_text("N");
  app.add_flag("--mpi", request.mpi,
               "Run a short job on the MPI library on the PATH, and print its command line")
      ->excludes(address, listen);
  app.add_flag("--json", request.json, "Print the findings as JSON");
}

void examine(const Request& request, Findings& findings) {
  if (request.mpi) return try_mpi(findings);
  const PluginSearch plugin = find_plugin(findings);
  findings.add(plugin.finding);
  if (!findings.has_error()) check_variables(findings);
  if (!findings.has_error()) check_interfaces(findings);
  if (findings.has_error()) return;
  const bool has_rdma = check_rdma(findings);
  if (request.listen) return await_other_host(findings, request.own_port);
  if (!request.host.empty()) return call_other_host(findings, request.host, request.port);
  check_cross_memory_attach(findings);
  check_limits(findings, has_rdma);
  if (has_rdma) check_registration_cache(findings);
  test_links(findings, has_rdma);
}

}  // namespace
}  // namespace tether::doctor

int main(int argc, char** argv) {
  using namespace tether::doctor;
  Request request;
  CLI::App app("Checks whether Tether can run on this host, or between two, and says what to do if not.",
               "tether-doctor");
  describe_options(app, request);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kUsageError;
  }
  // The plugin's warnings then come as plain lines, which the checks read.
  unsetenv("FI_LOG_LEVEL");
  Findings findings(request.json);
  try {
    examine(request, findings);
  } catch (const std::exception& error) {
    findings.add({Verdict::kError, "doctor", error.what(),
                  "see the lines above, and `FI_LOG_LEVEL=info fi_info -p tether`"});
  }
  return findings.finish();
}
