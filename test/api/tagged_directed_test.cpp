// FI_TAGGED_DIRECTED_RECV: only tagged receives heed their source address.
#include "harness/extension.hpp"
#include "harness/later_api.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(tagged_directed);

namespace {

constexpr uint64_t kTaggedDirectedCaps = FI_MSG | FI_TAGGED | kTaggedDirectedReceive;

void direct_tagged_receives_only(Pair& pair, Endpoint& other, size_t size, Form form) {
  const fi_addr_t from = pair.receiver.peer(pair.sender);
  const Receive tagged(pair.receiver, size, {.form = form, .from = from});
  const Receive untagged(pair.receiver, size, {.kind = FI_MSG, .form = form, .from = from});
  Send passed_over(other, pair.receiver, size);
  Send taken(other, pair.receiver, size, {.kind = FI_MSG});
  Send unexpected(other, pair.receiver, size, {.kind = FI_MSG});
  flush(other, pair.receiver);
  untagged.expect(taken);
  const fi_addr_t unused = 99;
  Receive(pair.receiver, size, {.kind = FI_MSG, .form = form, .from = unused}).expect(unexpected);
  Receive(pair.receiver, 0, {.from = from, .flags = FI_PEEK}).wait(FI_ENOMSG);
  Send awaited(pair.sender, pair.receiver, size);
  tagged.expect(awaited);
  Receive(pair.receiver, size, {.form = form}).expect(passed_over);
}

}  // namespace

Test(tagged_directed, is_offered_only_if_asked_for_and_without_connections) {
  for (const uint64_t caps : {0ULL, FI_TAGGED | FI_DIRECTED_RECV}) {
    const Domain plain({.caps = caps});
    check_eq((plain.info->caps | plain.info->rx_attr->caps) & kTaggedDirectedReceive, 0, "the unasked bit");
  }
  const Domain asked({.caps = kTaggedDirectedCaps});
  for (const uint64_t caps : {asked.info->caps, asked.info->rx_attr->caps})
    check_eq(caps & (kTaggedDirectedReceive | FI_DIRECTED_RECV), kTaggedDirectedReceive, "caps");
  check_eq(get_info(make_hints({.caps = kTaggedDirectedCaps, .type = FI_EP_MSG}).get()).result, -FI_ENODATA,
           "asking for it on FI_EP_MSG");
}

Test(tagged_directed, an_untagged_receive_takes_a_message_from_any_source) {
  use_default_link_cap();
  on_each_link([] {
    Pair pair({.caps = kTaggedDirectedCaps});
    Endpoint other;
    for (const Form form : {Form::kPlain, Form::kVector, Form::kMessage}) {
      for (const size_t size : {kSmall, kLarge}) {
        const Case name("form %d, %zu bytes", static_cast<int>(form), size);
        direct_tagged_receives_only(pair, other, size, form);
      }
      reset_network_link(pair.receiver.ep(), pair.receiver.peer(pair.sender));
    }
  });
}
