// Says why a peer has the link that it has.
#include "session/link_reasons.hpp"

namespace tether {
namespace {

std::string why_not_shm(Status failure) {
  if (failure.ok()) return "the peer called from elsewhere, or may not share memory with this process";
  if (failure.error() == FI_EACCES) return "the peer belongs to another user";
  if (failure.error() != FI_ECONNREFUSED) return failure.text();
  return "the peer is on another host or in another network namespace, or its FI_TETHER_LINKS leaves it out";
}

std::string why_not_verbs(Status failure, const Caller& caller, const Terms& theirs) {
  if (caller.transports[LinkKind::kVerbs] == nullptr) return "Tether has no RDMA port here";
  if (!theirs.has(Terms::kVerbs)) return "the peer has no RDMA port, or its FI_TETHER_LINKS leaves it out";
  if (failure.ok()) return "the peer's call did not get through on it";
  return std::string("no queue pair could be connected: ") + failure.text();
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

}  // namespace tether
