// When a send completes, and which operations write an entry.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(completion);

namespace {

// The level is asked for in the call, or in the endpoint's default flags.
constexpr Form kLevelForms[] = {Form::kMessage, Form::kPlain};

Options options_for(Form form, uint64_t level) { return {.op_flags = form == Form::kPlain ? level : 0}; }

Envelope envelope_for(Form form, uint64_t level) {
  return {.form = form, .flags = form == Form::kMessage ? level : 0};
}

void check_selection(uint64_t op_flags, const Envelope& envelope, size_t size, bool reported) {
  Pair pair({.bind_flags = FI_SELECTIVE_COMPLETION, .op_flags = op_flags});
  Envelope wanted = envelope;
  if (wanted.form == Form::kData) wanted.form = Form::kPlain;
  const Receive receive(pair.receiver, size, wanted);
  Send send(pair.sender, pair.receiver, size, envelope);
  if (reported) return receive.expect(send);

  const auto* last = static_cast<const unsigned char*>(receive.buffer().data()) + size - 1;
  progress_until([last] { return *last != kBlank; }, "the data");
  for (int round = 0; round < 3; ++round) {
    pair.flush();
    flush(pair.receiver, pair.sender);
  }
  receive.buffer().check_holds(send.envelope().seed, size);
  check(!send.done && !receive.done, "an operation wrote an entry unasked");
}

}  // namespace

Test(completion, an_inject_complete_send_does_not_wait_for_the_receiver) {
  use_manual_progress();
  on_each_link([] {
    for (const uint64_t level : {uint64_t{0}, uint64_t{FI_INJECT_COMPLETE}}) {
      Pair pair;
      pair.flush();
      pair.receiver.pause();
      Send send(pair.sender, pair.receiver, kSmall, {.flags = level});
      send.finish();
      pair.receiver.resume();
      Receive(pair.receiver, kSmall).expect(send);
    }
  });
}

Test(completion, a_burst_arrives_although_its_sender_never_calls_in_again) {
  use_manual_progress();
  on_each_link([] {
    Pair pair;
    pair.flush();
    // A long burst changes how the next one begins.
    for (const uint64_t count : {3U, 20U, 1U, 2U}) {
      const Case name("%lu injects", count);
      pair.sender.pause();
      for (uint64_t seed = 1; seed <= count; ++seed)
        Send(pair.sender, pair.receiver, kSmall, {.form = Form::kInject, .seed = seed});
      for (uint64_t seed = 1; seed <= count; ++seed)
        Receive(pair.receiver, kSmall).expect(kSmall, {.seed = seed});
      pair.sender.resume();
      progress_for();
    }
  });
}

Test(completion, no_send_completes_before_the_peer_has_answered) {
  use_manual_progress();
  on_each_link([] {
    for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
      Pair pair;
      pair.receiver.pause();
      Send send(pair.sender, pair.receiver, kSmall, {.flags = level});
      progress_for();
      check(!send.done, "the send completed");
      pair.receiver.resume();
      send.finish();  // No receive is posted: none of these levels waits for a match.
      Receive(pair.receiver, kSmall).expect(send);
    }
  });
}

Test(completion, a_delivery_complete_send_waits_for_the_receiver_to_poll_but_not_to_match) {
  use_manual_progress();
  on_each_link([] {
    for (const Form form : kLevelForms) {
      Pair pair(options_for(form, FI_DELIVERY_COMPLETE));
      pair.flush();
      pair.receiver.pause();
      Send send(pair.sender, pair.receiver, kSmall, envelope_for(form, FI_DELIVERY_COMPLETE));
      progress_for();
      check(!send.done, "the send completed while the receiver was idle");
      pair.receiver.resume();
      send.finish();
      Receive(pair.receiver, kSmall).expect(send);
    }
  });
}

Test(completion, a_delivered_message_is_already_in_its_buffer) {
  in_each_bulk_mode([] {
    for (const Form form : kLevelForms) {
      Pair pair(options_for(form, FI_DELIVERY_COMPLETE));
      for (const size_t size : {kSmall, configuration().link.eager_max, kLarge}) {
        const Case name("%zu bytes", size);
        const Receive receive(pair.receiver, size);
        Send send(pair.sender, pair.receiver, size, envelope_for(form, FI_DELIVERY_COMPLETE));
        send.finish();
        receive.buffer().check_holds(send.envelope().seed, size);
        receive.expect(send);
      }
    }
  });
}

Test(completion, a_transmit_complete_message_outlives_its_sender) {
  on_each_link([] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.receive_address());
      for (uint64_t seed = 1; seed <= 50; ++seed) {
        Send(endpoint, peer, 8 * kKiB, {.flags = FI_TRANSMIT_COMPLETE, .seed = seed}).finish();
      }
      parent.notify();
      parent.sleep_until_closed();
    });
    Endpoint endpoint;
    child.send_address(endpoint);
    child.wait();
    child.kill();
    for (uint64_t seed = 1; seed <= 50; ++seed) Receive(endpoint, 8 * kKiB).expect(8 * kKiB, {.seed = seed});
  });
}

Test(completion, selective_completion_follows_the_argument_of_msg_calls_and_the_defaults_of_the_others) {
  on_each_link([] {
    constexpr struct {
      const char* name;
      uint64_t op_flags;
      uint64_t flags;
      Form form;
      bool reported;
    } kCases[] = {
        {"a short call without the default", 0, 0, Form::kPlain, false},
        {"a short call with the default", FI_COMPLETION, 0, Form::kPlain, true},
        {"a vector call without the default", 0, 0, Form::kVector, false},
        {"a vector call with the default", FI_COMPLETION, 0, Form::kVector, true},
        {"a data call without the default", 0, 0, Form::kData, false},
        {"a data call with the default", FI_COMPLETION, 0, Form::kData, true},
        {"a msg call with the flag", 0, FI_COMPLETION, Form::kMessage, true},
        {"a msg call without the flag, in spite of the default", FI_COMPLETION, 0, Form::kMessage, false},
    };
    for (const auto& test : kCases) {
      for (const Kind& kind : kKinds) {
        for (const size_t size : {kSmall, kLarge}) {
          const Case name("%s, %s, %zu bytes", test.name, kind.name, size);
          check_selection(test.op_flags, {.kind = kind.flag, .form = test.form, .flags = test.flags}, size,
                          test.reported);
        }
      }
    }
  });
}

Test(completion, selective_completion_never_hides_an_error) {
  on_each_link([] {
    Pair pair({.bind_flags = FI_SELECTIVE_COMPLETION});
    const Receive truncated(pair.receiver, 1);
    const Send send(pair.sender, pair.receiver, kSmall);
    truncated.expect(kSmall, send.envelope());

    Receive cancelled(pair.receiver, 1);
    check_ok(fi_cancel(&pair.receiver.ep()->fid, &cancelled.context), "fi_cancel");
    cancelled.wait(FI_ECANCELED);

    const Variable faults("FI_TETHER_FAULTS", "bulk=1");
    Endpoint faulty({.bind_flags = FI_SELECTIVE_COMPLETION});
    const StderrCapture hides_the_warning;
    const Receive failed(faulty, kLarge);
    Send(pair.sender, faulty, kLarge).wait(FI_EIO);
    failed.wait(FI_EIO);
  });
}

// They wait for the connection, so one poll sends them all.
Test(completion, queued_sends_complete_before_a_fence) {
  use_manual_progress();
  on_each_link([] {
    for (const size_t size : {size_t{12'000}, kMiddling}) {
      Pair pair({.caps = FI_TAGGED | FI_FENCE});
      const Send first(pair.sender, pair.receiver, size);
      const Send fenced(pair.sender, pair.receiver, 8, {.flags = FI_FENCE});
      const Receive receive(pair.receiver, size);
      pair.sender.pause();
      for (const Send* send : {&first, &fenced})
        check(next_entry(pair.sender.cq()).op_context == &send->context, "a completion is out of order");
    }
  });
}

Test(completion, long_eager_sends_need_no_receiver_and_complete_before_a_fence) {
  use_manual_progress();
  on_each_network_link([] {
    constexpr size_t kLong = 12'000;
    Pair pair({.caps = FI_TAGGED | FI_FENCE});
    pair.flush();
    pair.receiver.pause();
    Send alone(pair.sender, pair.receiver, kLong);
    alone.finish();

    pair.sender.pause();
    Send first(pair.sender, pair.receiver, kLong);
    Send fenced(pair.sender, pair.receiver, 8, {.flags = FI_FENCE});
    for (Send* send : {&first, &fenced}) {
      check(next_entry(pair.sender.cq()).op_context == &send->context, "a completion is out of order");
      send->reuse_buffer();
    }
    pair.sender.resume();
    pair.receiver.resume();
    for (const Send* send : {&alone, &first, &fenced})
      Receive(pair.receiver, kLong).expect(send->size(), send->envelope());
  });
}
