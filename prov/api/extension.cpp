// The operations of <rdma/fi_ext_tether.h>.
#include "api/endpoint.hpp"
#include "api/error_text.hpp"
#include "api/operations.hpp"
#include "base/address_choice.hpp"

namespace tether {
namespace {

constexpr PerLinkKind<fi_tether_link> kPublicLinks{
    {FI_TETHER_LINK_SHM, FI_TETHER_LINK_VERBS, FI_TETHER_LINK_TCP}};

// In the order of Session::State and of PeerEvent::Type.
constexpr std::array kPublicStates{
    FI_TETHER_PEER_IDLE,     FI_TETHER_PEER_CONNECTING, FI_TETHER_PEER_CONNECTING, FI_TETHER_PEER_CONNECTED,
    FI_TETHER_PEER_RESUMING, FI_TETHER_PEER_IDLE,       FI_TETHER_PEER_CLOSED,     FI_TETHER_PEER_DEAD};
constexpr std::array kPublicEvents{FI_TETHER_EVENT_LINK_LOST, FI_TETHER_EVENT_RESUMED,
                                   FI_TETHER_EVENT_PEER_DEAD, FI_TETHER_EVENT_PEER_CLOSED};

static_assert(kPublicStates.size() == static_cast<size_t>(Session::State::kDead) + 1);
static_assert(sizeof(fi_tether_stats) == sizeof(Statistics));

// Fits the slot that has `operation`'s arguments after the endpoint.
template <auto operation, class... Args>
int locked_entry(fid_ep* handle, Args... arguments) {
  Endpoint* const endpoint = handle != nullptr ? Endpoint::checked(&handle->fid) : nullptr;
  if (endpoint == nullptr) return -FI_EINVAL;
  return control_call([&] {
    const Endpoint::Lock lock(*endpoint);
    return operation(*endpoint, arguments...);
  });
}

// Null for a peer that has no session.
Result<Session*> session_of(Endpoint& endpoint, fi_addr_t index) {
  if (!endpoint.is_connection() && endpoint.addresses() == nullptr) return Status(FI_EOPBADSTATE);
  if (!endpoint.is_connection() && !endpoint.addresses()->address_of(index)) return Status(FI_EINVAL);
  Peer* const peer = endpoint.is_enabled() ? endpoint.engine().known_peer_at(index) : nullptr;
  return peer != nullptr ? &peer->session() : nullptr;
}

int get_stats(Endpoint& endpoint, fi_tether_link link, fi_tether_stats* stats, size_t size) {
  const int wanted = number_in(link);
  if (stats == nullptr || wanted < FI_TETHER_LINK_NONE || wanted > FI_TETHER_LINK_TCP) return -FI_EINVAL;
  std::vector<uint64_t> sum = values_of({});
  const PerLinkKind<Statistics> all = endpoint.statistics();
  for (const LinkKind kind : kLinkKinds) {
    if (wanted != FI_TETHER_LINK_NONE && wanted != kPublicLinks[kind]) continue;
    std::ranges::transform(sum, values_of(all[kind]), sum.begin(), std::plus());
  }
  std::memset(stats, 0, size);  // a later release's header has more fields
  std::memcpy(stats, sum.data(), std::min(size, sizeof *stats));
  return 0;
}

int get_rails(Endpoint& endpoint, fi_tether_rail* rails, size_t count) {
  if (rails == nullptr && count > 0) return -FI_EINVAL;
  if (!endpoint.is_enabled()) return 0;
  size_t known = 0;
  for (const auto& [place, rail] : endpoint.engine().manager().rail_statistics()) {
    if (!rail.has_striped() || known++ >= count) continue;
    fi_tether_rail& entry = rails[known - 1];
    entry = {{}, kPublicLinks[place.first], rail.opened, rail.lost, rail.sent, rail.received};
    give_text(place.second.c_str(), entry.name, sizeof entry.name);
  }
  return static_cast<int>(known);
}

int get_peer(Endpoint& endpoint, fi_addr_t index, fi_tether_peer* result) {
  auto found = result != nullptr ? session_of(endpoint, index) : Status(FI_EINVAL);
  if (!found.ok()) return found.status().code();
  *result = {};
  if (const Session* const session = *found) {
    *result = {
        .state = kPublicStates[static_cast<size_t>(session->state())],
        .link = session->stream() != nullptr ? kPublicLinks[*session->link_kind()] : FI_TETHER_LINK_NONE,
        .error = session->cause().error(),
        .reconnects = session->reconnects()};
  }
  return 0;
}

int read_event(Endpoint& endpoint, fi_tether_event* result) {
  if (result == nullptr) return -FI_EINVAL;
  const auto event = endpoint.is_enabled() ? endpoint.engine().events().take() : std::nullopt;
  if (!event) return -FI_EAGAIN;
  *result = {
      .type = kPublicEvents[static_cast<size_t>(event->type)],
      .link = event->link ? kPublicLinks[*event->link] : FI_TETHER_LINK_NONE,
      .error = event->cause.error(),
      .missed = event->missed,
      .addr = endpoint.addresses() != nullptr ? endpoint.addresses()->find(event->names) : FI_ADDR_NOTAVAIL,
      .name = {}};
  give_text(event->names.front().where().c_str(), result->name, sizeof result->name);
  return 0;
}

int cut_link(Endpoint& endpoint, fi_addr_t index) {
  auto session = session_of(endpoint, index);
  if (!session.ok()) return session.status().code();
  return *session != nullptr ? (*session)->break_link().code() : -FI_ENOTCONN;
}

int set_faults(Endpoint& endpoint, const char* text) {
  auto chances = parse_fault_chances(text);
  if (chances.ok()) endpoint.set_faults(*chances);
  return chances.status().code();
}

int print_into(char* buffer, size_t size, const std::string& text) {
  return buffer != nullptr || size == 0 ? std::snprintf(buffer, size, "%s", text.c_str()) : -FI_EINVAL;
}

int explain_link(Endpoint& endpoint, fi_addr_t index, char* text, size_t size) {
  auto session = session_of(endpoint, index);
  if (!session.ok()) return session.status().code();
  if (*session == nullptr || (*session)->stream() == nullptr) return -FI_ENOTCONN;
  return print_into(text, size, (*session)->explain_link());
}

int list_waits(Endpoint& endpoint, char* text, size_t size) {
  return print_into(text, size, endpoint.is_enabled() ? endpoint.engine().describe_waits() : "");
}

int explain_cache(Endpoint& endpoint, char* text, size_t size) {
  return print_into(text, size, explain_registration_cache(endpoint.params()));
}

int list_addresses(Endpoint& endpoint, char* text, size_t size) {
  const auto& given = endpoint.address().ips;
  return print_into(text, size,
                    explain_addresses(endpoint.params().interfaces, {given.data(), given.size()}));
}

}  // namespace

fi_tether_ops extension_ops{.size = sizeof(fi_tether_ops),
                            .get_stats = locked_entry<get_stats>,
                            .get_peer = locked_entry<get_peer>,
                            .read_event = locked_entry<read_event>,
                            .cut_link = locked_entry<cut_link>,
                            .set_faults = locked_entry<set_faults>,
                            .explain_link = locked_entry<explain_link>,
                            .list_waits = locked_entry<list_waits>,
                            .explain_cache = locked_entry<explain_cache>,
                            .explain_addresses = locked_entry<list_addresses>,
                            .get_rails = locked_entry<get_rails>};

}  // namespace tether
