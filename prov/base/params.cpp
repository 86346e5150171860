// The FI_TETHER_* variables: one table that feeds the parser, `fi_info -e` and the manual.
#include "base/params.hpp"

#include <algorithm>
#include <bit>

#include "base/log.hpp"
#include "base/text.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

template <class T, class Field>
bool store(const std::optional<T>& parsed, Field& field) {
  if (parsed) field = T{*parsed};
  return parsed.has_value();
}

// For a value from `least` to `most`, which each of the `fields` gets.
template <class T, class... Fields>
bool store_within(const std::optional<T>& parsed, std::type_identity_t<T> least, std::type_identity_t<T> most,
                  Fields&... fields) {
  return parsed >= least && parsed <= most && (store(parsed, fields) && ...);
}

// `words` are in the order of the enum.
template <class Enum>
bool store_word(std::string_view value, std::initializer_list<std::string_view> words, Enum& field) {
  const auto* const word = std::ranges::find(words, normalize(value));
  if (word != words.end()) field = static_cast<Enum>(word - words.begin());
  return word != words.end();
}

bool parse_links(std::string_view value, Params& params) {
  const std::vector<std::string> names = split(normalize(value), ", \t");
  if (names.size() == 1 && names[0] == "all") return true;
  params.links = {};
  for (const std::string& name : names) {
    const auto* kind = std::ranges::find_if(kLinkKinds, [&](LinkKind k) { return name == name_of(k); });
    if (kind == kLinkKinds.end()) return false;
    params.links[*kind] = true;
  }
  return !names.empty();
}

bool parse_interfaces(std::string_view value, Params& params) {
  return store(InterfaceFilter::parse(value), params.interfaces);
}

bool parse_ports(std::string_view value, Params& params) {
  const size_t dash = std::min(value.find_first_of("-:"), value.size());
  const auto first = parse_count(value.substr(0, dash));
  const auto last = dash < value.size() ? parse_count(value.substr(dash + 1)) : first;
  if (first < 1U || last < first || last > uint64_t{UINT16_MAX}) return false;
  params.ports = {static_cast<uint16_t>(*first), static_cast<uint16_t>(*last)};
  return true;
}

bool parse_rails(std::string_view value, Params& params) {
  return store_within(parse_count(value), 1, kMostRails, params.rails);
}

bool parse_max_links(std::string_view value, Params& params) {
  return store_within(parse_amount(value), 1, 1'000'000'000, params.max_links);
}

bool parse_devices(std::string_view value, Params& params) {
  return !(params.devices = split(value, ", \t")).empty();
}

bool parse_handshake(std::string_view value, Params& params) {
  return store_word(value, {"auto", "tcp", "ud"}, params.handshake);
}

bool parse_verbs_depth(std::string_view value, Params& params) {
  return store_within(parse_amount(value), 1, 16384, params.verbs_depth);
}

bool parse_mr_cache(std::string_view value, Params& params) {
  return store_within(parse_switch(value) == false ? 0 : parse_size(value), 0, 1UL << 40, params.mr_cache) &&
         (params.mr_cache == 0 || params.mr_cache >= 4096);  // "1" may mean "on"
}

// Of a field in a packet's header.
template <auto field, uint64_t most>
bool parse_field(std::string_view value, Params& params) {
  const std::optional<uint64_t> hex = parse_hex(value);
  return store_within(hex ? hex : parse_count(value), 0, most, params.*field);
}

bool parse_partition(std::string_view value, Params& params) {
  constexpr uint64_t kFullMember = 0x8000;
  const uint64_t key = parse_hex(value).value_or(0);
  return store_within(std::optional(key & ~kFullMember), 1, kFullMember - 1, params.partition);
}

bool parse_retry_timeout(std::string_view value, Params& params) {
  return store_within(parse_duration(value), 1ms, 10min, params.retry_timeout);
}

bool parse_relaxed_ordering(std::string_view value, Params& params) {
  return store(parse_switch(value), params.relaxed_ordering);
}

bool parse_ptracer(std::string_view value, Params& params) {
  return store(parse_switch(value), params.ptracer);
}

bool parse_eager_max(std::string_view value, Params& params) {
  return store_within(parse_size(value), 0, kLargestEager, params.eager_max);
}

bool parse_read_align(std::string_view value, Params& params) {
  return store_within(parse_size(value), 1, kLargestReadAlign, params.read_align) &&
         std::has_single_bit(*params.read_align);
}

bool parse_max_retransmits(std::string_view value, Params& params) {
  return store_within(parse_amount(value), 0, 1'000'000, params.max_retransmits);
}

bool parse_bulk(std::string_view value, Params& params) {
  return store_word(value, {"auto", "get", "pipeline"}, params.bulk);
}

bool parse_progress(std::string_view value, Params& params) {
  return store_word(value, {"standby", "manual", "auto"}, params.progress);
}

bool parse_timeout(std::string_view value, Params& params) {
  return store_within(parse_duration(value), 1ms, 24h, params.timeout, params.connect_timeout);
}

bool parse_unexpected_bytes(std::string_view value, Params& params) {
  return store_within(parse_size(value), 1, 1UL << 40, params.unexpected_bytes, params.most_unexpected_bytes);
}

bool parse_unexpected_messages(std::string_view value, Params& params) {
  return store_within(parse_amount(value), 1, 1'000'000'000, params.unexpected_messages,
                      params.most_unexpected_messages);
}

bool parse_replay_bytes(std::string_view value, Params& params) {
  return store_within(parse_size(value), 1, 1 << 30, params.replay_bytes);
}

bool parse_integrity(std::string_view value, Params& params) {
  params.integrity = parse_switch(value);
  return params.integrity.has_value();
}

bool parse_key(std::string_view value, Params& params) {
  auto key = Key::from(std::as_bytes(std::span(trim(value))));
  if (key.ok()) params.key = *key;
  return key.ok();
}

bool parse_fault(const std::string& name, const std::string& value, FaultChances& faults) {
  if (name == "bulk") return store(parse_chance(value), faults.bulk);
  if (name == "bounce") return store(parse_chance(value), faults.bounce);
  if (name == "second_post") return store(parse_chance(value), faults.second_post);
  return name == "seed" && store(parse_count(value), faults.seed);
}

bool parse_faults(std::string_view value, Params& params) {
  std::vector<std::string> seen;
  for (const std::string& item : split(normalize(value), ",")) {
    const std::vector<std::string> sides = split(item, "=");
    if (sides.size() != 2 || std::ranges::count(seen, sides[0]) > 0) return false;
    if (!parse_fault(sides[0], sides[1], params.faults)) return false;
    seen.push_back(sides[0]);
  }
  return !seen.empty();
}

bool parse_contexts(std::string_view value, Params& params) {
  return store(parse_switch(value), params.offers_contexts);
}

bool parse_stats(std::string_view value, Params& params) { return store(parse_switch(value), params.stats); }

bool parse_stall_report(std::string_view value, Params& params) {
  if (parse_switch(value) == false) return true;
  return store(parse_duration(value), params.stall_report) && params.stall_report <= 24h &&
         (params.stall_report == 0s || params.stall_report >= 10ms);
}

constexpr auto kTable = std::to_array<ParamSpec>({
    {"LINKS", "The links that may carry data.", "a list out of shm, verbs and tcp", "all", parse_links},
    {"IFACE", "The network interfaces whose IP addresses may be used, best first, for TCP and for RoCE.",
     "a list of names, patterns and subnets, such as eth0,ib*,10.1.0.0/16; all after a ^ are excluded, as in "
     "^docker0,virbr0",
     "every interface that is up; loopback only if there is no other", parse_interfaces},
    {"PORTS", "The TCP ports at which endpoints listen, unless the program names one.",
     "a range within 1 to 65535, such as 20100-20200", "any that the kernel gives", parse_ports},
    {"RAILS", "The most interfaces or RDMA ports over which long transfers with one peer are striped.",
     "a whole number from 1 to 16", "8", parse_rails},
    {"MAX_LINKS",
     "The network links that an FI_EP_RDM endpoint keeps. Above it, the one that has been idle longest is "
     "closed until it is needed.",
     "a number from 1 to 1000000000, such as 500 or 4k",
     "what `ulimit -n` and the RDMA device leave room for", parse_max_links},
    {"DEVICE", "The RDMA ports that may be used, best first, even if FI_TETHER_IFACE leaves them out.",
     "a list of devices or ports, such as mlx5_0 or mlx5_0:1", "every port, the fastest and nearest first",
     parse_devices},
    {"HANDSHAKE", "How an FI_EP_RDM endpoint sets up a queue pair with a peer.", "auto, tcp or ud", "auto",
     parse_handshake},
    {"VERBS_DEPTH",
     "The work requests that one peer may have on its send queue. Every other RDMA queue is sized from it.",
     "a whole number from 1 to 16384", "48, with the other queues as for 128; 32 on FI_EP_MSG",
     parse_verbs_depth},
    {"MR_CACHE",
     "The memory that a process keeps registered for RDMA after its transfers, which is never more than half "
     "of `ulimit -l`.",
     "a size from 4 KiB to 1 TiB, or 0 for none", "1 GiB; 0 where the kernel has MADV_GUARD_INSTALL",
     parse_mr_cache},
    {"TRAFFIC_CLASS",
     "The traffic class of RDMA packets. On RoCE it is four times the DSCP, plus the ECN bits.",
     "a whole number from 0 to 255", "that of a DSCP in the program's tclass, or else 0",
     parse_field<&Params::traffic_class, 255>},
    {"SERVICE_LEVEL", "The service level of RDMA packets.", "a whole number from 0 to 15", "0",
     parse_field<&Params::service_level, 15>},
    {"PKEY", "The partition of RDMA packets. A port that is not in it is not used.",
     "a partition key in hexadecimal, such as 0x8001", "the first with full membership", parse_partition},
    {"GID_INDEX", "The entry of an RDMA port's GID table that is its address.",
     "a whole number from 0 to 255", "the one that is most like the peer's, on RoCE v2 if there is one",
     parse_field<&Params::gid_index, 255>},
    {"RETRY_TIMEOUT",
     "How long an RDMA device repeats a packet before the link counts as broken. It is rounded to what "
     "devices can do.",
     "a time from 1 ms to 10 min", "0.5 s", parse_retry_timeout},
    {"RELAXED_ORDERING",
     "Lets an RDMA device write to memory in any order, which is much faster on some CPUs.", "0 or 1", "1",
     parse_relaxed_ordering},
    {"PTRACER",
     "Keeps cross-memory attach working under Yama's ptrace_scope=1. Any process of the same user may then "
     "attach to this one, and read and write its memory.",
     "0 or 1", "0", parse_ptracer},
    {"EAGER_MAX",
     "The largest eager message. If it is set, all longer ones go by rendezvous, and none is streamed.",
     "a size from 0 to 64 KiB, such as 8192, 8k or 8 KiB", "8 KiB on shm, 4 KiB on verbs, 64 KiB on tcp",
     parse_eager_max},
    {"READ_ALIGN", "Overrides the alignment of the ranges that a rendezvous reads from this sender.",
     "a power of two from 1 to 4096", "64; on tcp 1, unless FI_TETHER_BULK is get", parse_read_align},
    {"MAX_RETRANSMITS", "Retransmits without progress before a rendezvous ends in an error completion.",
     "a whole number from 0 to 1000000", "5", parse_max_retransmits},
    {"BULK",
     "How a receiver fetches the body of a rendezvous. On RDMA, get also registers every buffer at once, and "
     "pipeline also stops direct reads and writes.",
     "auto, get or pipeline", "auto", parse_bulk},
    {"PROGRESS",
     "Who does the work while the program does not poll. With standby a thread takes over within 50 ms, and "
     "with auto within about 2 ms. With manual there is no thread, unless the program asks for "
     "FI_PROGRESS_AUTO.",
     "standby, manual or auto", "standby", parse_progress},
    {"TIMEOUT",
     "How long something may wait for a peer that is out of reach, and how long closing waits for a peer to "
     "take the sends that have completed.",
     "a time from 1 ms to 24 h, such as 30, 0.5, 500ms or 5m",
     "15 min; 30 s for a peer that was never reached", parse_timeout},
    {"UNEXPECTED_BYTES",
     "The bytes of unexpected messages that an endpoint buffers. Past them, senders send headers only.",
     "a size from 1 to 1 TiB", "32 MiB, which grows up to 8 GiB if the program cannot go on otherwise",
     parse_unexpected_bytes},
    {"UNEXPECTED_MESSAGES", "The unexpected messages that an endpoint takes. Past them, senders wait.",
     "a number from 1 to 1000000000, such as 100000 or 128k",
     "64k, which grows up to 2M if the program cannot go on otherwise", parse_unexpected_messages},
    {"REPLAY_BYTES",
     "The unacknowledged frames that are kept for each peer on a network, which is at least one frame.",
     "a size from 1 to 1 GiB", "4 MiB", parse_replay_bytes},
    {"INTEGRITY",
     "Checks all data with CRC32C, and sends again what is damaged. With 1 on either side every link is "
     "checked, and with 0 on both sides none.",
     "0 or 1", "only tcp is checked", parse_integrity},
    {"AUTH_KEY",
     "The secret that peers must share, unless the program gives an auth_key. Letter case matters.",
     "1 to 1024 bytes", "none", parse_key, true},
    {"FAULTS",
     "Injects faults into this receiver's rendezvous: the chance that a bulk read fails, that a bounce read "
     "fails, and that a post after a request's first is refused.",
     "any of bulk=P,bounce=P,second_post=P,seed=N, each once, with P from 0 to 1", "none", parse_faults},
    {"CONTEXTS",
     "Offers scalable endpoints and shared contexts even if the hints do not ask for them, for programs that "
     "only look at what is offered.",
     "0 or 1", "0", parse_contexts},
    {"STATS", "When an endpoint closes, print on stderr one line for each link that carried data.", "0 or 1",
     "0", parse_stats},
    {"STALL_REPORT", "After this long without a completion, an endpoint lists what it waits for.",
     "a time from 10 ms to 24 h, such as 60 or 2 min, or off", "off", parse_stall_report},
});

}  // namespace

std::span<const ParamSpec> param_table() { return kTable; }

Result<Params> parse_params(const std::function<const char*(const ParamSpec&)>& value_of) {
  Params params;
  for (const ParamSpec& spec : kTable) {
    const char* const value = value_of(spec);
    if (value == nullptr || trim(value).empty() || spec.parse(value, params)) continue;
    if (!spec.is_secret)
      log_warning("FI_TETHER_%s=%s is not valid; allowed: %s", spec.name, in_quotes(value).c_str(),
                  spec.allowed);
    return Status(FI_EINVAL);
  }
  return params;
}

Result<FaultChances> parse_fault_chances(const char* value) {
  auto params =
      parse_params([&](const ParamSpec& spec) { return spec.parse == parse_faults ? value : nullptr; });
  if (!params.ok()) return params.status();
  return params->faults;
}

}  // namespace tether
