// The provider as libfabric knows it, and the plugin's entry point.
#include "api/provider.hpp"

#include <rdma/providers/fi_prov.h>
#include <strings.h>

#include <bit>

#include "api/fabric.hpp"
#include "api/getinfo.hpp"
#include "base/ptracer.hpp"
#include "base/spelling.hpp"

namespace tether {
namespace {

// Writable, since libfabric keeps its own state in it.
fi_provider provider{
    .version = FI_VERSION(TETHER_MAJOR, TETHER_MINOR),
    .fi_version = 0,
    .context = {},
    .name = kProviderName,
    .getinfo =
        [](uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
           fi_info** info) {
          return control_call([&] { return get_info({version, node, service, flags, hints}, info); });
        },
    .fabric = [](fi_fabric_attr* attr, fid_fabric** fabric,
                 void* context) { return open_object<Fabric>(fabric, attr, context); },
    // libfabric calls this from its destructor, which runs after the exit handlers and the destructors of all
    // that use it. The plugin is never unloaded, and keeps libfabric loaded, so that happens only at exit.
    .cleanup =
        [] {
          guarded([] {
            Process::instance().wind_down_for_exit();
            return 0;
          });
        }};

std::string variable_of(const ParamSpec& spec) { return std::string("FI_TETHER_") + spec.name; }

// Only libfabric knows where its libfabric.conf is, and it answers only for a variable that is defined. It
// neither parses nor logs the value of a type that it does not know, but still says whether there is one.
// The definition comes this late so that `fi_info -e` does not list the variable with its value.
bool is_in_libfabric_conf(const ParamSpec& secret) {
  constexpr int kOpaqueType = 0x7fff;
  if (fi_version() < FI_VERSION(1, 18)) return false;  // it reads no such file
  // libfabric's list of variables has no lock.
  const auto lock = Process::instance().lock();
  std::array<std::byte, 64> unused{};
  if (fi_param_get(&provider, secret.name, unused.data()) == -FI_ENOENT)
    fi_param_define(&provider, secret.name, std::bit_cast<fi_param_type>(kOpaqueType), "%s", secret.meaning);
  return fi_param_get(&provider, secret.name, unused.data()) != -FI_ENODATA;
}

// libfabric logs every line of that file at FI_LOG_LEVEL=info, so a secret is not taken from there. To go on
// without it would admit anybody.
Status refuse_secrets_in_libfabric_conf() {
  for (const ParamSpec& spec : param_table()) {
    if (!spec.is_secret || std::getenv(variable_of(spec).c_str()) != nullptr) continue;
    if (!is_in_libfabric_conf(spec)) continue;
    log_warning(
        "%s is set in libfabric.conf, whose lines libfabric writes to its log; remove it there, and set it "
        "in the environment",
        variable_of(spec).c_str());
    return Status(FI_EINVAL);
  }
  return {};
}

}  // namespace

Result<Params> current_params() {
  if (const Status status = refuse_secrets_in_libfabric_conf(); !status.ok()) return status;
  return parse_params([](const ParamSpec& spec) {
    if (spec.is_secret) return std::getenv(variable_of(spec).c_str());
    char* value = nullptr;
    fi_param_get_str(&provider, spec.name, &value);
    return value;
  });
}

// No value is shown, since it may be the key.
void warn_of_misspelt_variables() {
  static std::atomic<bool> has_warned = false;  // relaxed: it orders nothing
  if (has_warned.exchange(true, std::memory_order_relaxed)) return;
  std::vector<std::string> known;
  std::ranges::transform(param_table(), std::back_inserter(known), variable_of);
  for (const Misspelling& variable : misspelt_variables(known)) {
    log_warning("%s is no variable of Tether, and has no effect; the nearest is %s",
                in_quotes(variable.name).c_str(), variable.nearest.c_str());
  }
}

// A DSCP is the upper six bits of a traffic class. What libfabric's labels mean on a fabric, only its site
// knows.
static std::optional<size_t> traffic_class_in(const fi_info& info) {
  uint32_t tclass = info.tx_attr != nullptr ? info.tx_attr->tclass : 0;
  if (tclass == FI_TC_UNSPEC && info.domain_attr != nullptr) tclass = info.domain_attr->tclass;
  return tclass >= FI_TC_DSCP && tclass < FI_TC_DSCP + 64 ? std::optional<size_t>((tclass - FI_TC_DSCP) << 2)
                                                          : std::nullopt;
}

const char* interface_named_in(const fi_info& info) {
  const char* const name = info.domain_attr != nullptr ? info.domain_attr->name : nullptr;
  return name != nullptr && strcasecmp(name, kProviderName) != 0 ? name : nullptr;
}

Result<Params> params_for(const fi_info& info, const Key& domain_key) {
  auto params = current_params();
  auto key = params.ok() ? key_in(info.domain_attr, domain_key) : params.status();
  if (key.ok()) key = key_in(info.ep_attr, *key);
  if (!key.ok()) return key.status();
  params->has_key_from_program = static_cast<bool>(*key);
  if (*key) params->key = *key;
  if (const char* const interface = interface_named_in(info))
    params->interfaces = params->interfaces.narrowed_to(interface);
  if (!params->traffic_class) params->traffic_class = traffic_class_in(info);
  if (info.ep_attr != nullptr && info.ep_attr->type == FI_EP_MSG) {
    params->handshake = Handshake::kTcp;
    params->verbs_depth = params->verbs_depth.value_or(kConnectionVerbsDepth);
  }
  if (params->ptracer && params->links[LinkKind::kShm]) allow_any_ptracer();
  return params;
}

}  // namespace tether

// It runs under libfabric's lock even when another provider is wanted, so it opens nothing.
extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  using tether::provider;
  // libfabric hides a provider from programs that ask for a later version than this.
  provider.fi_version = fi_version();
  tether::log_as(&provider);
  for (const tether::ParamSpec& spec : tether::param_table()) {
    if (spec.is_secret) continue;
    fi_param_define(&provider, spec.name, FI_PARAM_STRING, "%s Allowed: %s. (default: %s)", spec.meaning,
                    spec.allowed, spec.default_value);
  }
  return &provider;
}
