// What the user is told of a session: why it has its link, and why its peer is given up on.
#include "session/explanations.hpp"

#include <cstdarg>
#include <cstdio>

#include "base/log.hpp"

namespace tether {
namespace {

std::string why_not_shm(Status failure) {
  if (failure.ok()) return "the peer called from elsewhere, or may not share memory with this process";
  if (failure.error() == FI_EACCES) return "the peer belongs to another user";
  if (failure.error() != FI_ECONNREFUSED) return failure.text();
  return "the peer is on another host or in another network namespace, or its FI_TETHER_LINKS leaves it out";
}

std::string why_not_verbs(Status failure, const Caller& caller, const Terms& theirs) {
  if (caller.rdma.obstacle != nullptr) return caller.rdma.obstacle;
  if (caller.transports[LinkKind::kVerbs] == nullptr) return "Tether has no RDMA port here";
  if (!theirs.has(Terms::kVerbs) && theirs.has(Terms::kHasRdma))
    return "the peer cannot use its RDMA port, and says why in its own warning";
  if (!theirs.has(Terms::kVerbs)) return "the peer has no RDMA port, or its FI_TETHER_LINKS leaves it out";
  if (failure.ok()) return "the peer's call did not get through on it";
  if (failure.is_out_of_memory()) return "too little memory may be locked here; check `ulimit -l`";
  if (failure.error() == FI_ENETUNREACH)
    return "no route joins the two RDMA ports, or the peer cannot open its own";
  return std::string("no queue pair could be connected: ") + failure.text();
}

const char* remedy_for(Status failed_dial) {
  switch (failed_dial.error()) {
    case FI_ENETUNREACH:
      return "no route leads there from the interfaces that may be used, so check the routes, the domain's "
             "name and FI_TETHER_IFACE";
    case FI_EHOSTUNREACH:
      return "check that its host is up and on this network, and that no firewall rejects the call";
    case FI_ECONNREFUSED:
      return "check that it runs, that no other host has that address, and that no firewall rejects the call";
    default:
      return "check that it runs, and that no firewall drops calls to its port, which FI_TETHER_PORTS can "
             "choose";
  }
}

}  // namespace

std::string explain_choice(LinkKind chosen, const Caller& caller, const Terms& theirs,
                           const LinkFailures& failures) {
  std::string reasons;
  for (const LinkKind kind : kLinkKinds) {
    if (kind == chosen) break;
    reasons.append(reasons.empty() ? "not " : "; not ").append(name_of(kind)).append(": ");
    reasons += !caller.params.links[kind] ? "FI_TETHER_LINKS leaves it out here"
               : kind == LinkKind::kShm   ? why_not_shm(failures[kind])
                                          : why_not_verbs(failures[kind], caller, theirs);
  }
  return std::string(name_of(chosen)) + " (" + (reasons.empty() ? "the peer is on this host" : reasons) + ")";
}

// Without memory for the address, the rest is still said.
void warn_about(const Address& peer, const char* format, ...) {
  std::array<char, 512> predicate;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(predicate.data(), predicate.size(), format, arguments);
  va_end(arguments);
  try {
    log_warning("%s %s", peer.where().c_str(), predicate.data());
  } catch (const std::bad_alloc&) {
    log_warning("a peer %s", predicate.data());
  }
}

void warn_of_loss(const Address& peer, Loss loss, Damage damage, const FailureDetector& detector,
                  const Connector* connector) {
  const char* const also = damage == Damage::kCompletedSends ? ", and completed sends to it may be lost"
                           : damage == Damage::kDamagedFrame ? ", and what came damaged from it is lost"
                                                             : "";
  const char* const hint = detector.suspects_mtu() ? "; check the MTU of the path" : "";
  switch (loss) {
    case Loss::kDeath:
      return warn_about(peer, "has died, or has exited without closing its endpoint; its operations fail%s",
                        also);
    case Loss::kAbandoned:
      return warn_about(
          peer,
          "has given up on this endpoint, as it does after an outage that outlasts its FI_TETHER_TIMEOUT; "
          "its operations fail%s%s",
          also, hint);
    case Loss::kOutage:
      return warn_about(peer,
                        "is given up on, since nothing has got through for FI_TETHER_TIMEOUT (%g s; %s); its "
                        "operations fail%s%s",
                        std::chrono::duration<double>(detector.deadline()).count(),
                        connector != nullptr ? connector->cause().text()
                                             : "its link keeps breaking or it does not call back",
                        also, hint);
  }
}

void warn_of_failed_dial(const Address& peer, const Connector* connector, Status cause, bool is_awaited) try {
  const std::string where = peer.where();
  if (connector != nullptr && connector->refusal()) {
    log_warning("cannot reach %s: %s", where.c_str(), connector->refusal()->text().c_str());
  } else if (cause.error() == FI_ENOSPC) {
    log_warning(
        "cannot reach %s: it takes no new peer until it has received the messages of earlier ones; have it "
        "receive sooner, or raise its FI_TETHER_UNEXPECTED_MESSAGES and FI_TETHER_UNEXPECTED_BYTES",
        where.c_str());
  } else if (!warn_if_exhausted(cause, ("reach " + where + ", because of a limit here or there").c_str()) &&
             is_awaited) {
    log_warning("cannot reach %s within FI_TETHER_TIMEOUT: %s; %s (tether-doctor --listen)", where.c_str(),
                cause.text(), remedy_for(cause));
  }
} catch (const std::bad_alloc&) {
  warn_about(peer, "cannot be reached: %s", cause.text());
}

// Once for the process, which may have thousands of connections.
void warn_of_unused_rdma(const Address& peer, const Caller& caller, const Terms& theirs,
                         const LinkFailures& failures) {
  static std::atomic<bool> has_warned = false;  // relaxed: it orders nothing
  if (!caller.rdma.is_up || !theirs.has(Terms::kHasRdma) ||
      has_warned.exchange(true, std::memory_order_relaxed))
    return;
  log_new_warning(
      "%s is reached over tcp, which is slower, though both hosts have RDMA: %s; if that is as it should be, "
      "set FI_TETHER_LINKS=shm,tcp",
      peer.where().c_str(), why_not_verbs(failures[LinkKind::kVerbs], caller, theirs).c_str());
}

// A peer on another host, or of another user, is no cause for a warning.
void warn_of_fallback(const Address& peer, LinkKind chosen, const Caller& caller,
                      const LinkFailures& failures) {
  const Status failure = failures[LinkKind::kShm];
  if (failure.ok() || failure.error() == FI_ECONNREFUSED || failure.error() == FI_EACCES ||
      std::exchange(caller.has_warned_of_fallback, true))
    return;
  log_new_warning(
      "%s is on this host, and is reached over %s, which is slower: shared memory failed here or there (%s); "
      "check `ulimit -n`, `-f`, `-l` and `-v`",
      peer.where().c_str(), name_of(chosen), failure.text());
}

}  // namespace tether
