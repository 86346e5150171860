// Every form of the send and receive calls, tagged and untagged.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(calls);

namespace {

constexpr uint64_t kData = 0xF1E2'D3C4'B5A6'9788;

struct Call {
  const char* name;
  Form form;
  uint64_t flags = 0;

  [[nodiscard]] bool takes_vector() const { return form == Form::kVector || form == Form::kMessage; }
  [[nodiscard]] bool injects() const {
    return form == Form::kInject || form == Form::kInjectData || (flags & FI_INJECT) != 0;
  }
  [[nodiscard]] Layout layout(size_t size) const {
    return takes_vector() ? scattered({{size / 3, 1}, {size - size / 3, 2}}) : Layout(size, 1);
  }
};

constexpr Call kSends[] = {
    {"send", Form::kPlain},
    {"sendv", Form::kVector},
    {"senddata", Form::kData},
    {"inject", Form::kInject},
    {"injectdata", Form::kInjectData},
    {"sendmsg", Form::kMessage},
    {"sendmsg with FI_REMOTE_CQ_DATA", Form::kMessage, FI_REMOTE_CQ_DATA},
    {"sendmsg with FI_INJECT", Form::kMessage, FI_INJECT},
    {"sendmsg with FI_INJECT and FI_REMOTE_CQ_DATA", Form::kMessage, FI_INJECT | FI_REMOTE_CQ_DATA},
    {"sendmsg with FI_MORE", Form::kMessage, FI_MORE},
};

constexpr Call kReceives[] = {{"recv", Form::kPlain}, {"recvv", Form::kVector}, {"recvmsg", Form::kMessage}};

void try_every_size(Pair& pair, const Kind& kind, const Call& send, const Call& receive) {
  const Envelope sent{.kind = kind.flag, .form = send.form, .tag = 42, .flags = send.flags, .data = kData};
  for (const size_t size : {size_t{0}, kSmall, pair.sender.info().tx_attr->inject_size, kLarge}) {
    if (size == kLarge && send.injects()) continue;
    const Case name("%s %s into %s, %zu bytes", kind.name, send.name, receive.name, size);
    pair.transfer(send.layout(size), receive.layout(size + 7), Arrival::kUnexpected, sent, receive.form);
    // A send with FI_MORE may wait for the next one, which only the unexpected case makes.
    if (send.flags == FI_MORE) continue;
    pair.transfer(send.layout(size), receive.layout(size + 7), Arrival::kExpected, sent, receive.form);
  }
}

}  // namespace

Test(calls, every_send_call_reaches_every_receive_call) {
  on_each_link([] {
    Pair pair;
    for (const Kind& kind : kKinds) {
      for (const Call& send : kSends) {
        for (const Call& receive : kReceives) try_every_size(pair, kind, send, receive);
      }
    }
  });
}

// Send overwrites the buffer of an inject as soon as the call returns.
Test(calls, any_call_can_be_the_first_to_a_peer) {
  on_each_link([] {
    for (const Kind& kind : kKinds) {
      for (const Call& send : kSends) {
        const Case name("%s %s", kind.name, send.name);
        const Envelope sent{.kind = kind.flag, .form = send.form, .flags = send.flags, .data = kData};
        Pair().transfer(send.layout(kSmall), kSmall, Arrival::kUnexpected, sent);
      }
    }
  });
}

Test(calls, a_message_of_zero_bytes_needs_no_buffer) {
  on_each_link([] {
    Pair pair;
    for (const Kind& kind : kKinds) {
      for (const Call& send : kSends) {
        for (const Call& receive : kReceives) {
          const Case name("%s %s into %s", kind.name, send.name, receive.name);
          const Envelope sent{.kind = kind.flag, .form = send.form, .flags = send.flags};
          pair.transfer(scattered({}), scattered({}), Arrival::kUnexpected, sent, receive.form);
        }
      }
    }
  });
}

Test(calls, the_context_belongs_to_the_caller) {
  on_each_link([] {
    Pair pair;
    const Receive receive(pair.receiver, kLarge);
    Send send(pair.sender, pair.receiver, kLarge);
    receive.expect(send);
    for (const fi_context2& context : {receive.context, send.context}) {
      for (const void* word : context.internal)
        check(word == nullptr, "the context was written without FI_CONTEXT");
    }
  });
}
