// What the user is told of a session: why it has its link, and why its peer is given up on.
#pragma once

#include "session/connector.hpp"
#include "session/failure_detector.hpp"

namespace tether {

// The name of `chosen`, and in brackets why each better link was passed over. `failures` is empty if it was
// the peer that called.
std::string explain_choice(LinkKind chosen, const Caller& caller, const Terms& theirs,
                           const LinkFailures& failures);

// Why a session has died.
enum class Loss { kDeath, kAbandoned, kOutage };

// What that has cost beside its operations.
enum class Damage { kNone, kCompletedSends, kDamagedFrame };

// `peer` is the subject of the sentence.
[[gnu::format(printf, 2, 3)]] void warn_about(const Address& peer, const char* format, ...);
// `connector` is the one that is calling the peer, if any.
void warn_of_loss(const Address& peer, Loss loss, Damage damage, const FailureDetector& detector,
                  const Connector* connector);
void warn_of_failed_dial(const Address& peer, const Connector* connector, Status cause, bool is_awaited);
// For a first link that is TCP.
void warn_of_unused_rdma(const Address& peer, const Caller& caller, const Terms& theirs,
                         const LinkFailures& failures);
// Once for each endpoint, if a failure has kept shared memory from being the link.
void warn_of_fallback(const Address& peer, LinkKind chosen, const Caller& caller,
                      const LinkFailures& failures);

}  // namespace tether
