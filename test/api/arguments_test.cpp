// A bad argument gives the manual's error, has no effect, and leaves the endpoint usable.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(arguments);

namespace {

constexpr uint64_t kUnknownFlag = uint64_t{1} << 38;
constexpr fi_addr_t kUnknownAddress = 999;

Layout nine_parts() { return scattered(std::vector<Segment>(9, {1})); }

}  // namespace

Test(arguments, a_bad_send_is_refused) {
  on_each_link([] {
    Pair pair;
    const fi_addr_t peer = pair.sender.peer(pair.receiver);
    const size_t too_long = pair.sender.info().tx_attr->inject_size + 1;
    const struct {
      const char* name;
      Layout layout;
      fi_addr_t to;
      Form form;
      uint64_t flags;
      ssize_t error;
    } cases[] = {
        {"too long an inject", too_long, peer, Form::kInject, 0, FI_EMSGSIZE},
        {"too long an inject with data", too_long, peer, Form::kInjectData, 0, FI_EMSGSIZE},
        {"too long for FI_INJECT", scattered({{too_long - 1}, {1}}), peer, Form::kMessage, FI_INJECT,
         FI_EMSGSIZE},
        {"too long a vector", nine_parts(), peer, Form::kVector, 0, FI_EINVAL},
        {"too long a vector in a msg call", nine_parts(), peer, Form::kMessage, 0, FI_EINVAL},
        {"an unknown address", 1, kUnknownAddress, Form::kPlain, 0, FI_EINVAL},
        {"an inject to an unknown address", 1, kUnknownAddress, Form::kInject, 0, FI_EINVAL},
        {"the wildcard address", 1, FI_ADDR_UNSPEC, Form::kPlain, 0, FI_EINVAL},
        {"an unknown flag", 1, peer, Form::kMessage, kUnknownFlag, FI_EBADFLAGS},
        {"a flag for receives", 1, peer, Form::kMessage, FI_PEEK, FI_EBADFLAGS},
    };
    for (const Kind& kind : kKinds) {
      for (const auto& test : cases) {
        const Case name("%s, %s", test.name, kind.name);
        const Buffer buffer(test.layout);
        const Envelope envelope{.kind = kind.flag, .form = test.form, .flags = test.flags};
        // An entry for this call would have no context, which fails the test.
        check_eq(try_send(pair.sender.ep(), test.to, buffer.iov(), envelope, nullptr), -test.error,
                 "the send");
        pair.transfer(kSmall, kSmall, Arrival::kUnexpected, {.kind = kind.flag});
      }
    }
    const iovec endless{&pair, pair.sender.info().ep_attr->max_msg_size + 1};
    check_eq(try_send(pair.sender.ep(), peer, {&endless, 1}, {}, nullptr), -FI_EMSGSIZE,
             "a send beyond max_msg_size");
  });
}

Test(arguments, a_bad_receive_is_refused) {
  on_each_link([] {
    const struct {
      const char* name;
      Layout layout;
      Envelope envelope;
      int error;
    } cases[] = {
        {"too long a tagged vector", nine_parts(), {.form = Form::kVector}, FI_EINVAL},
        {"too long an untagged vector", nine_parts(), {.kind = FI_MSG, .form = Form::kVector}, FI_EINVAL},
        {"too long a vector in a msg call", nine_parts(), {}, FI_EINVAL},
        {"an unknown address", 1, {.from = kUnknownAddress}, FI_EINVAL},
        {"an unknown tagged flag", 1, {.flags = kUnknownFlag}, FI_EBADFLAGS},
        {"an unknown untagged flag", 1, {.kind = FI_MSG, .flags = kUnknownFlag}, FI_EBADFLAGS},
        {"a claim that follows no peek", 1, {.flags = FI_CLAIM}, FI_EINVAL},
    };
    Pair pair;
    for (const auto& test : cases) {
      const Case name("%s", test.name);
      const Buffer buffer(test.layout);
      Operation refused;
      check_eq(try_receive(pair.receiver.ep(), buffer.iov(), test.envelope, &refused.context), -test.error,
               "the receive");
      pair.transfer(kSmall, kSmall, Arrival::kExpected, {.kind = test.envelope.kind});
      check(!refused.done, "a refused receive completed");
    }
    check(try_receive(pair.receiver.ep(), {}, {.flags = FI_DISCARD}, &pair) < 0,
          "a discard needs no peek or claim");
  });
}

Test(arguments, unknown_options_and_commands_are_refused) {
  const Endpoint endpoint;
  size_t value = 0;
  size_t size = sizeof value;
  check_eq(fi_getopt(&endpoint.ep()->fid, FI_OPT_ENDPOINT, 9999, &value, &size), -FI_ENOPROTOOPT,
           "fi_getopt");
  check_eq(fi_setopt(&endpoint.ep()->fid, FI_OPT_ENDPOINT, 9999, &value, size), -FI_ENOPROTOOPT, "fi_setopt");
  check_eq(fi_control(&endpoint.ep()->fid, 9999, &value), -FI_ENOSYS, "fi_control");
}

Test(arguments, a_length_without_a_buffer_is_refused) {
  on_each_link([] {
    Pair pair;
    const iovec missing{nullptr, 8};
    check_eq(try_send(pair.sender.ep(), pair.sender.peer(pair.receiver), {&missing, 1}, {}, nullptr),
             -FI_EINVAL, "a send");
    check_eq(try_receive(pair.receiver.ep(), {&missing, 1}, {}, nullptr), -FI_EINVAL, "a receive");
    pair.transfer(kSmall, kSmall);
  });
}
