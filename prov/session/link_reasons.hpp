// Says why a peer has the link that it has.
#pragma once

#include "session/attempt.hpp"

namespace tether {

// The name of `chosen`, and in brackets why each better link was passed over. `failures` is empty if it was
// the peer that called.
std::string explain_choice(LinkKind chosen, const Caller& caller, const Terms& theirs,
                           const LinkFailures& failures);

}  // namespace tether
