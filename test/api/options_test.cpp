// The endpoint options of libfabric 2.x: the use of shared memory, and the limits on sizes.
#include "harness/contexts.hpp"
#include "harness/extension.hpp"
#include "harness/later_api.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(options);

namespace {

int set_option(const BareEndpoint& endpoint, int name, auto value) {
  return fi_setopt(&endpoint.ep()->fid, FI_OPT_ENDPOINT, name, &value, sizeof value);
}

template <class Value>
Value get_option(const BareEndpoint& endpoint, int name) {
  Value values[2] = {};
  size_t length = sizeof values;
  check_ok(fi_getopt(&endpoint.ep()->fid, FI_OPT_ENDPOINT, name, values, &length), "fi_getopt");
  check_eq(length, sizeof(Value), "the option's length");
  return values[0];
}

template <bool kPermitted>
void enable_with_shared_memory(const BareEndpoint& endpoint) {
  check(get_option<bool>(endpoint, kOptionSharedMemoryPermitted), "shared memory is forbidden by default");
  for (const bool value : {!kPermitted, kPermitted})
    check_ok(set_option(endpoint, kOptionSharedMemoryPermitted, value), "fi_setopt");
  Couples::enable_plainly(endpoint);
  check_eq(set_option(endpoint, kOptionSharedMemoryPermitted, !kPermitted), -FI_EOPBADSTATE, "a late change");
  check_eq(get_option<bool>(endpoint, kOptionSharedMemoryPermitted), kPermitted, "the option");
}

// The far endpoint calls.
void converse_over(const Couple& couple, fi_tether_link link) {
  Send request(*couple.far, couple.to_near, kLarge);
  Receive(*couple.near, kLarge).expect(request);
  Send reply(*couple.near, couple.to_far, kLarge);
  Receive(*couple.far, kLarge).expect(reply);
  check_eq(peer_status(couple.far->ep(), couple.to_near).link, link, "the caller's link");
  check_eq(peer_status(couple.near->ep(), couple.to_far).link, link, "the callee's link");
}

}  // namespace

Test(options, an_endpoint_that_forbids_shared_memory_uses_another_link_quietly) {
  use_default_link_cap();
  on_each_network_link([] {
    const Variable links("FI_TETHER_LINKS", (std::string("shm,") + configuration().link.name).c_str());
    const std::pair<fi_ep_type, bool> cases[] = {
        {FI_EP_RDM, true}, {FI_EP_RDM, false}, {FI_EP_MSG, true}, {FI_EP_MSG, false}};
    for (const auto& [type, caller_forbids] : cases) {
      const Case name("type %d, the %s forbids it", type, caller_forbids ? "caller" : "callee");
      const Options options{.caps = FI_TAGGED, .type = type};
      Couples couples(options, options);
      couples.before_listening = [forbids = !caller_forbids](fid_pep* listener) {
        const bool permits = !forbids;
        check_ok(fi_setopt(&listener->fid, FI_OPT_ENDPOINT, kOptionSharedMemoryPermitted, &permits,
                           sizeof permits),
                 "fi_setopt");
      };
      StderrCapture capture;
      const Couple& couple = caller_forbids
                                 ? couples.add(Couples::enable_plainly, enable_with_shared_memory<false>)
                                 : couples.add(enable_with_shared_memory<false>);
      converse_over(couple, configured_link());
      check_text(capture.finish(), "");
      cut_link(couple.far->ep(), couple.to_near);
      converse_over(couple, configured_link());
    }
  });
}

Test(options, shared_memory_may_be_permitted_but_not_forbidden_if_it_is_the_only_link) {
  use_default_link_cap();
  skip_unless_tested(kShm);
  run_in({kShm}, [] {
    Couples couples({}, {});
    const auto fail_to_forbid = [](const BareEndpoint& endpoint) {
      StderrCapture capture;
      const int result = set_option(endpoint, kOptionSharedMemoryPermitted, false);
      check_contains(capture.finish(), "FI_TETHER_LINKS");
      check_eq(result, -FI_EINVAL, "forbidding the only link");
      Couples::enable_plainly(endpoint);
    };
    converse_over(couples.add(fail_to_forbid), FI_TETHER_LINK_SHM);

    const Variable links("FI_TETHER_LINKS", "shm,tcp");
    converse_over(Couples({}, {}).add(enable_with_shared_memory<true>), FI_TETHER_LINK_SHM);
  });
}

Test(options, a_size_gives_the_true_limit_and_may_be_set_up_to_it) {
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG}) {
    for (const char* eager_max : {"8192", "512"}) {
      const Variable variable("FI_TETHER_EAGER_MAX", eager_max);
      const Domain domain({.caps = kAccessCaps, .type = type});
      const size_t longest = domain.info->ep_attr->max_msg_size;
      const size_t inject = domain.info->tx_attr->inject_size;
      const struct {
        int option;
        size_t limit;
      } cases[] = {{kOptionMaxMessageSize, longest},   {kOptionMaxTaggedSize, longest},
                   {kOptionMaxRmaSize, longest},       {kOptionMaxAtomicSize, 4096},
                   {kOptionInjectMessageSize, inject}, {kOptionInjectTaggedSize, inject},
                   {kOptionInjectRmaSize, inject},     {kOptionInjectAtomicSize, inject}};
      const BareEndpoint endpoint(domain, domain.open_endpoint());
      for (const auto& [option, limit] : cases) {
        const Case name("type %d, FI_TETHER_EAGER_MAX=%s, option %d", type, eager_max, option);
        check_eq(get_option<size_t>(endpoint, option), limit, "the limit");
        for (const size_t size : {size_t{0}, limit, size_t{100}}) {
          check_ok(set_option(endpoint, option, size), "fi_setopt");
          check_eq(set_option(endpoint, option, limit + 1), -FI_EINVAL, "setting more than the limit");
          check_eq(get_option<size_t>(endpoint, option), size, "the size that was set");
        }
        check_eq(set_option(endpoint, option, uint32_t{1}), -FI_EINVAL, "setting a value of another type");
      }
    }
  }
}
