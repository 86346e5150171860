// What the survivors see when an endpoint closes, a process is killed, or nobody listens.
#include <unistd.h>

#include <deque>

#include "harness/extension.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(shutdown);

namespace {

constexpr size_t kBurst = 400;

size_t burst_size(size_t index) { return index % 100 == 10 ? kLarge : index * 997 % (8 * kKiB); }

Envelope numbered(size_t index, Form form = Form::kMessage) {
  return {.form = form, .tag = index, .seed = index + 1};
}

// Takes one message, starts a rendezvous, and then computes until it is killed.
void start_rendezvous_and_stall(const Channel& parent, bool with_descendant) {
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
  Receive(endpoint, kSmall).wait();
  const Send unmatched(endpoint, peer, kLarge, numbered(1));
  Send(endpoint, peer, kSmall, {.tag = 2, .flags = FI_TRANSMIT_COMPLETE, .seed = 3}).finish();
  if (!with_descendant) {
    parent.notify();
  } else if (fork() == 0) {
    parent.notify();  // Until it first runs, it keeps the RDMA device open, and so the message readable.
    parent.sleep_until_closed();
    _exit(0);
  }
  parent.sleep_until_closed();
}

void survive(Child& child) {
  Endpoint endpoint;
  Endpoint bystander;
  const fi_addr_t victim = endpoint.peer(child.exchange(endpoint));
  Send(endpoint, victim, kSmall).finish();
  child.wait();

  Receive(endpoint, kSmall, {.tag = 2}).expect(kSmall, numbered(2));
  const Receive directed(endpoint, kSmall, {.tag = 9, .from = victim});
  const Receive wildcard(endpoint, kSmall, {.tag = 9});
  const Send rendezvous(endpoint, victim, kLarge);
  const Send undelivered(endpoint, victim, kSmall, {.flags = FI_DELIVERY_COMPLETE});
  child.kill();
  const Receive orphaned(endpoint, kLarge, {.tag = 1, .from = victim});
  orphaned.wait(FI_ECONNRESET);
  directed.wait(FI_ECONNRESET);
  rendezvous.wait(FI_ECONNRESET);
  undelivered.wait(FI_ECONNRESET);

  Send send(bystander, endpoint, kSmall, {.tag = 9});
  wildcard.expect(send);
}

}  // namespace

Test(shutdown, a_sender_may_exit_as_soon_as_its_sends_complete) {
  in_each_bulk_mode([] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.receive_address());
      std::deque<Send> sends;
      for (size_t i = 0; i < kBurst; ++i) sends.emplace_back(endpoint, peer, burst_size(i), numbered(i));
      for (Send& send : sends) send.finish();
    });
    Endpoint endpoint;
    child.send_address(endpoint);
    for (size_t i = 0; i < kBurst; ++i) {
      const Case name("message %zu", i);
      if (i == kBurst - 50) child.join();  // The last ones are matched after the process is gone.
      Receive(endpoint, burst_size(i), {.ignore = kAnyTag}).expect(burst_size(i), numbered(i));
    }
  });
}

Test(shutdown, closing_delivers_injects_that_were_queued_before_the_connection) {
  use_manual_progress();
  on_each_link([] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.receive_address());
      for (size_t i = 0; i < kBurst; ++i) Send(endpoint, peer, 4 * kKiB, numbered(i, Form::kInject)).finish();
      parent.notify();
    });
    Endpoint endpoint;
    endpoint.pause();
    child.send_address(endpoint);
    child.wait();
    progress_for(0.05);
    endpoint.resume();
    child.join();
    for (size_t i = 0; i < kBurst; ++i) {
      Receive(endpoint, 4 * kKiB, {.ignore = kAnyTag}).expect(4 * kKiB, numbered(i));
    }
  });
}

// Closing a socket that holds unread data resets it, which can destroy what was sent before.
Test(shutdown, a_sender_with_unread_input_closes_before_an_idle_receiver_reads) {
  use_manual_progress();
  on_each_link([] {
    Pair pair;
    pair.flush();
    pair.receiver.pause();
    for (size_t i = 0; i < 20; ++i) Send(pair.sender, pair.receiver, kSmall, numbered(i)).finish();
    Send(pair.receiver, pair.sender, kSmall, {.form = Form::kInject}).finish();
    pair.sender.close();
    pair.receiver.resume();
    for (size_t i = 0; i < 20; ++i)
      Receive(pair.receiver, kSmall, {.ignore = kAnyTag}).expect(kSmall, numbered(i));
  });
}

Test(shutdown, a_rank_that_finalizes_seconds_later_sees_no_error_on_its_directed_receive) {
  const Variable shorter_than_the_gap("FI_TETHER_TIMEOUT", "1");
  on_each_link([] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
      const Receive left_posted(endpoint, kSmall, {.tag = 9, .from = peer});
      Receive(endpoint, kSmall).wait();
      Send(endpoint, peer, kLarge).finish();
      endpoint.close();
    });
    Endpoint endpoint;
    const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
    Receive left_posted(endpoint, kSmall, {.tag = 9, .from = peer});
    Send(endpoint, peer, kSmall).finish();
    Receive(endpoint, kLarge).wait();
    child.join();
    progress_for(2);
    check(!left_posted.done, "the directed receive completed");
    check_ok(fi_cancel(&endpoint.ep()->fid, &left_posted.context), "fi_cancel");
    left_posted.wait(FI_ECANCELED);
  });
}

Test(shutdown, a_receiver_that_closes_fails_the_sends_that_wait_for_it) {
  on_each_link([] {
    Pair pair;
    const Send unmatched(pair.sender, pair.receiver, kLarge);
    pair.flush();
    pair.receiver.close();
    unmatched.wait(FI_ESHUTDOWN);
  });
}

Test(shutdown, closing_drops_pending_operations_silently_and_gives_their_buffers_back) {
  in_each_bulk_mode([] {
    Pair pair;
    Send abandoned(pair.sender, pair.receiver, kLarge);
    const Receive posted(pair.sender, kSmall);
    pair.flush();
    pair.sender.close();
    abandoned.reuse_buffer();
    pair.sender.poll();
    check(!abandoned.done && !posted.done, "closing wrote a completion");

    // The message may be gone or may fail, but the overwritten buffer must not pass for it.
    const Receive late(pair.receiver, kLarge);
    progress_for();
    check(!late.done || late.entry.err != 0, "a message was read from a closed endpoint");
    pair.receiver.close();
  });
}

Test(shutdown, operations_on_a_killed_peer_fail_and_the_others_go_on) {
  on_each_link([] {
    Child child([](const Channel& parent) { start_rendezvous_and_stall(parent, false); });
    survive(child);
  });
}

Test(shutdown, a_forked_descendant_does_not_hide_the_death_of_a_peer) {
  use_manual_progress();
  on_each_link([] {
    Child child([](const Channel& parent) { start_rendezvous_and_stall(parent, true); });
    survive(child);
  });
}

Test(shutdown, the_exit_of_a_forked_child_leaves_its_parents_connections_alone) {
  on_each_link([] {
    Pair pair;
    pair.transfer(kLarge, kLarge);
    Child([](const Channel&) {}).join();
    pair.transfer(kLarge, kLarge);
    Endpoint newcomer;
    flush(newcomer, pair.receiver);
    check_eq(pair.receiver.close().reconnects, 0, "reconnects");
  });
}

Test(shutdown, a_send_to_an_address_where_nobody_listens_fails_after_the_timeout) {
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      const Variable timeout("FI_TETHER_TIMEOUT", "200ms");
      Pair pair;
      Endpoint gone;
      gone.close();
      StderrCapture capture;
      Send(pair.sender, gone, kSmall).wait_for_failure();
      check_contains(capture.finish(), "FI_TETHER_TIMEOUT");
      pair.transfer(kSmall, kSmall);
    });
  });
}

Test(shutdown, a_sender_closes_and_exits_while_its_last_messages_are_unread) {
  use_manual_progress();
  on_each_link([] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
      Receive(endpoint, kSmall).wait();
      parent.wait();
      for (size_t i = 0; i < 20; ++i) Send(endpoint, peer, kSmall, numbered(i)).finish();
    });
    Endpoint endpoint;
    const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
    Send(endpoint, peer, kSmall, {.flags = FI_DELIVERY_COMPLETE}).finish();
    endpoint.pause();
    child.notify();
    child.join();
    // A closed socket answers the first of these with a reset, which the second one meets.
    for (int i = 0; i < 2; ++i) Send(endpoint, peer, kSmall, {.form = Form::kInject}).finish();
    endpoint.resume();
    for (size_t i = 0; i < 20; ++i)
      Receive(endpoint, kSmall, {.ignore = kAnyTag, .from = peer}).expect(kSmall, numbered(i));
    await_state(endpoint.ep(), peer, FI_TETHER_PEER_CLOSED);
  });
}

Test(shutdown, closing_resumes_a_broken_link_to_deliver_what_has_completed) {
  on_each_network_link([] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
      Send(endpoint, peer, kSmall, numbered(0)).finish();
      cut_link(endpoint.ep(), peer);
      for (size_t i = 1; i < 20; ++i) Send(endpoint, peer, kSmall, numbered(i, Form::kInject)).finish();
    });
    Endpoint endpoint;
    const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
    child.join();
    for (size_t i = 0; i < 20; ++i)
      Receive(endpoint, kSmall, {.ignore = kAnyTag}).expect(kSmall, numbered(i));
    await_state(endpoint.ep(), peer, FI_TETHER_PEER_CLOSED);
  });
}

Test(shutdown, a_goodbye_fails_only_the_operations_that_were_not_accepted) {
  use_manual_progress();
  on_each_link([] {
    Pair pair;
    const fi_addr_t peer = pair.sender.peer(pair.receiver);
    pair.flush();
    Receive directed(pair.sender, kSmall, {.from = peer});
    pair.sender.pause();
    Send accepted(pair.sender, peer, kSmall, {.flags = FI_DELIVERY_COMPLETE});
    Receive(pair.receiver, kSmall).wait();
    pair.receiver.close();
    const Send late(pair.sender, peer, kSmall, {.flags = FI_DELIVERY_COMPLETE});
    pair.sender.resume();
    accepted.finish();
    late.wait(FI_ESHUTDOWN);
    check_contains(late.description, "127.0.0.1:");

    // An error entry for the inject would have no context, which fails the test.
    Send(pair.sender, peer, kSmall, {.form = Form::kInject}).finish();
    Send(pair.sender, peer, kLarge).wait(FI_ESHUTDOWN);
    Receive posted_after(pair.sender, kSmall, {.from = peer});
    progress_for();
    for (Receive* receive : {&directed, &posted_after}) {
      check_ok(fi_cancel(&pair.sender.ep()->fid, &receive->context), "fi_cancel");
      receive->wait(FI_ECANCELED);
    }
  });
}
