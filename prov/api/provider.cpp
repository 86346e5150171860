// The provider as libfabric knows it, and the plugin's entry point.
#include "api/provider.hpp"

#include <rdma/providers/fi_prov.h>

#include "api/fabric.hpp"
#include "api/getinfo.hpp"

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
          return guarded([&] { return get_info({version, node, service, flags, hints}, info); });
        },
    .fabric = [](fi_fabric_attr* attr, fid_fabric** fabric,
                 void* context) { return open_object<Fabric>(fabric, attr, context); },
    .cleanup = [] {}};

}  // namespace

Result<Params> current_params() {
  return parse_params([](const ParamSpec& spec) {
    if (spec.is_secret) return std::getenv((std::string("FI_TETHER_") + spec.name).c_str());
    char* value = nullptr;
    fi_param_get_str(&provider, spec.name, &value);
    return value;
  });
}

Result<Params> params_for(const fi_info& info, const Key& domain_key) {
  auto params = current_params();
  auto key = params.ok() ? key_in(info.domain_attr, domain_key) : params.status();
  if (key.ok()) key = key_in(info.ep_attr, *key);
  if (!key.ok()) return key.status();
  params->has_key_from_program = static_cast<bool>(*key);
  if (*key) params->key = *key;
  if (info.ep_attr != nullptr && info.ep_attr->type == FI_EP_MSG) {
    params->handshake = Handshake::kTcp;
    params->verbs_depth = params->verbs_depth.value_or(kConnectionVerbsDepth);
  }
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
