// The streamed protocol: which messages take it, and what becomes of one that is cut short.
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <deque>

#include "harness/extension.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(streamed);

namespace {

void on_each_streaming_link(Body body) {
  if (!is_tested(kShm)) skip_unless_tested(kTcp);
  for (const Link& link : tested_links()) {
    if (link.largest_streamed > 0) run_in({link}, body);
  }
}

// With this, each frame on TCP waits until its sender has polled for the acknowledgement of the one before.
Variable one_frame_at_a_time() { return {"FI_TETHER_REPLAY_BYTES", "1"}; }

void await_header(const Endpoint& receiver) {
  progress_until([&] { return live_statistics(receiver.ep()).streamed > 0; }, "the header");
}

constexpr size_t kTrapSize = 4 * kKiB;
constexpr size_t kTrapAt = kMiddling / kTrapSize * kTrapSize;
unsigned char* trapped = nullptr;

// On shared memory it stops inside its call, as it copies the last page.
void stop_in_mid_message(const Channel& parent) {
  const Variable pace = one_frame_at_a_time();
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
  Send(endpoint, peer, 0, {.tag = 1, .flags = FI_DELIVERY_COMPLETE}).finish();
  doze_for(0.1);  // For the acknowledgement of all that it has sent.
  trapped = static_cast<unsigned char*>(
      mmap(nullptr, kMiddling, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  write_pattern({trapped, kMiddling}, 1);
  if (configuration().link == kShm) {
    check_ok(mprotect(trapped + kTrapAt, kTrapSize, PROT_NONE), "mprotect");
    std::signal(SIGSEGV, [](int) {
      raise(SIGSTOP);
      mprotect(trapped + kTrapAt, kTrapSize, PROT_READ);
    });
  }
  const iovec message{trapped, kMiddling};
  Operation send;
  check_ok(try_send(endpoint.ep(), peer, {&message, 1}, {}, &send), "sending");
  if (configuration().link == kTcp) {
    endpoint.poll();
    raise(SIGSTOP);
  }
  send.wait();
}

}  // namespace

Test(streamed, a_middling_message_completes_before_its_receive_is_posted) {
  on_each_streaming_link([] {
    const Link& link = configuration().link;
    Pair pair;
    pair.flush();
    flush(pair.receiver, pair.sender);  // It has the credit for the largest now.
    for (const size_t size : {link.eager_max + 1, kMiddling, link.largest_streamed}) {
      Send send(pair.sender, pair.receiver, size);
      send.finish();
      Receive(pair.receiver, size).expect(send);
    }
    pair.transfer(link.largest_streamed + 1, link.largest_streamed + 1);
    pair.transfer(kMiddling, kMiddling, Arrival::kExpected, {.flags = FI_MATCH_COMPLETE});
    for (Endpoint* endpoint : {&pair.sender, &pair.receiver}) {
      const Statistics statistics = endpoint->close();
      check_eq(statistics.streamed, 3, "streamed");
      check_eq(statistics.rendezvous, 2, "rendezvous");
    }
  });
}

Test(streamed, it_lands_in_any_layout_at_any_completion_level) {
  on_each_streaming_link([] {
    const Layout layouts[] = {kMiddling, scattered({{1, 1}, {0, 0}, {kMiddling - 9001, 3}, {9000, 5}})};
    Pair pair;
    pair.flush();
    for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
      for (const Arrival arrival : kArrivals) {
        for (const Layout& source : layouts) {
          for (const Layout& target : {layouts[0], layouts[1], Layout(kMiddling / 2), scattered({})})
            pair.transfer(source, target, arrival, {.flags = level | FI_REMOTE_CQ_DATA, .data = 7});
        }
      }
    }
    check_eq(pair.receiver.close().streamed, 48, "streamed");
  });
}

Test(streamed, a_sender_that_stops_or_dies_in_mid_message_blocks_nobody_else) {
  use_manual_progress();
  on_each_streaming_link([] {
    for (const bool is_matched : {true, false}) {
      for (const bool dies : {true, false}) {
        const Case name("matched %d, dies %d", is_matched, dies);
        Child child(stop_in_mid_message);
        Pair pair;
        const fi_addr_t stopped = pair.receiver.peer(child.exchange(pair.receiver));
        std::optional<Receive> receive;
        if (is_matched) receive.emplace(pair.receiver, kMiddling, Envelope{.from = stopped});
        Receive(pair.receiver, 0, {.tag = 1}).wait();
        await_header(pair.receiver);
        check(waitpid(child.pid(), nullptr, WUNTRACED) > 0, "it did not stop");
        for (const size_t size : {kSmall, kMiddling, kLarge})
          pair.transfer(size, size, Arrival::kExpected, {.tag = 2});
        if (!is_matched) receive.emplace(pair.receiver, kMiddling, Envelope{.from = stopped});
        progress_for();
        check(!receive->done, "a part of the message has completed its receive");
        const StderrCapture hides_the_warning;
        dies ? child.kill() : child.carry_on();
        dies ? void(receive->wait(FI_ECONNRESET)) : receive->expect(kMiddling, {.seed = 1});
        if (!dies) child.join();
      }
    }
  });
}

Test(streamed, it_survives_a_reset_in_mid_message_and_keeps_its_place_in_the_order) {
  use_manual_progress();
  skip_unless_tested(kTcp);
  const Variable pace = one_frame_at_a_time();
  run_in({kTcp}, [] {
    Pair pair;
    pair.flush();
    Send first(pair.sender, pair.receiver, kMiddling);
    Send second(pair.sender, pair.receiver, kSmall);
    await_header(pair.receiver);
    check(!first.done, "it has left whole");
    cut_link(pair.receiver.ep(), pair.receiver.peer(pair.sender));
    Receive(pair.receiver, kMiddling).expect(first);
    Receive(pair.receiver, kMiddling).expect(second);
    check(pair.receiver.close().reconnects > 0, "the link did not break");
  });
}

Test(streamed, closing_the_sender_in_mid_message_fails_its_receive) {
  use_manual_progress();
  skip_unless_tested(kTcp);
  const Variable pace = one_frame_at_a_time();
  run_in({kTcp}, [] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
      Send(endpoint, peer, 0, {.tag = 1, .flags = FI_DELIVERY_COMPLETE}).finish();
      doze_for(0.1);  // For the acknowledgement of all that it has sent.
      const Send unfinished(endpoint, peer, kMiddling);
      endpoint.close();
    });
    Endpoint endpoint;
    endpoint.peer(child.exchange(endpoint));
    const Receive receive(endpoint, kMiddling);
    Receive(endpoint, 0, {.tag = 1}).wait();
    receive.wait(FI_ESHUTDOWN);
    child.join();
    check_eq(endpoint.close().streamed, 1, "streamed");
  });
}

Test(streamed, without_credit_for_all_of_it_a_message_goes_by_rendezvous) {
  const Variable budget("FI_TETHER_UNEXPECTED_BYTES", "250k");
  on_each_streaming_link([] {
    Pair pair;
    std::deque<Send> sends;
    for (int i = 0; i < 10; ++i) {
      sends.emplace_back(pair.sender, pair.receiver, kMiddling);
      pair.flush();
      flush(pair.receiver, pair.sender);
    }
    const uint64_t buffered = live_statistics(pair.receiver.ep()).streamed;
    check(buffered >= 1 && buffered * kMiddling <= (250 + 128) * kKiB, "it buffers none, or too many");
    for (Send& send : sends) Receive(pair.receiver, kMiddling).expect(send);
  });
}

Test(streamed, what_a_full_link_cannot_take_is_read_while_its_sender_computes) {
  use_manual_progress();
  skip_unless_tested(kShm);
  run_in({kShm}, [] {
    Pair pair;
    pair.flush();
    flush(pair.receiver, pair.sender);
    pair.sender.pause();
    std::deque<Send> sends;
    for (int i = 0; i < 40; ++i) sends.emplace_back(pair.sender, pair.receiver, kMiddling);
    for (const Send& send : sends) Receive(pair.receiver, kMiddling).expect(kMiddling, send.envelope());
    pair.sender.resume();
    for (Send& send : sends) send.finish();
    const Statistics statistics = pair.receiver.close();
    check(statistics.streamed > 0 && statistics.reads > 0, "they did not go both ways");
  });
}

Test(streamed, the_thread_of_a_sender_that_computes_leaves_the_copying_to_the_receiver) {
  skip_unless_tested(kShm);
  const Variable standby("FI_TETHER_PROGRESS", "standby");
  run_in({kShm}, [] {
    Pair pair;
    pair.flush();
    pair.sender.compute();
    std::deque<Send> sends;
    for (int i = 0; i < 8; ++i) sends.emplace_back(pair.sender, pair.receiver, kMiB);
    Send(pair.receiver, pair.sender, 0, {.flags = FI_DELIVERY_COMPLETE}).finish();  // The thread is serving.
    for (const Send& send : sends) Receive(pair.receiver, kMiB).expect(kMiB, send.envelope());
    pair.sender.resume();
    for (Send& send : sends) send.finish();
    check(pair.receiver.close().reads >= sends.size(), "some were copied");
  });
}

Test(streamed, with_more_processes_than_cpus_middling_messages_are_read) {
  skip_unless_tested(kShm);
  if (sysconf(_SC_NPROCESSORS_ONLN) > 64) skip("this host has too many CPUs to crowd");
  run_in({kShm}, [] {
    std::deque<Child> children;
    for (long i = 0; i < sysconf(_SC_NPROCESSORS_ONLN); ++i) {
      children.emplace_back([](const Channel& parent) {
        Endpoint endpoint;
        Send(endpoint, endpoint.peer(parent.exchange(endpoint)), 0, {.tag = 1}).finish();
        Receive(endpoint, kMiddling).expect(kMiddling, {.seed = 1});
        parent.wait();
      });
    }
    Endpoint endpoint;
    std::vector<fi_addr_t> peers;
    for (const Child& child : children) {
      peers.push_back(endpoint.peer(child.exchange(endpoint)));
      Receive(endpoint, 0, {.tag = 1}).wait();
    }
    for (const fi_addr_t peer : peers) Send(endpoint, peer, kMiddling, {.seed = 1}).finish();
    check_eq(live_statistics(endpoint.ep()).rendezvous, peers.size(), "rendezvous");
    for (Child& child : children) {
      child.notify();
      child.join();
    }
  });
}
