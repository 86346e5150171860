// What goes on while a program computes.
#include <netinet/in.h>

#include <deque>
#include <thread>

#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/standby.hpp"

using namespace tether::test;

STANDBY_SUITE(progress);

namespace {

bool waits_for_nothing(const Endpoint& endpoint) {
  return tether_ops(endpoint.ep()).list_waits(endpoint.ep(), nullptr, 0) == 0;
}

void inject_at_once(Endpoint& from, fi_addr_t to, size_t count) {
  Buffer source(kKiB);
  for (size_t i = 0; i < count; ++i) {
    source.fill(i + 1);
    check_ok(try_send(from.ep(), to, source.iov(), {.form = Form::kInject}, nullptr), "an inject");
  }
}

void take_injects(Endpoint& at, size_t count) {
  for (size_t i = 0; i < count; ++i) Receive(at, kKiB).expect(kKiB, {.seed = i + 1});
}

// Stands for a service mesh's proxy, in front of a host that is gone: it holds each call, and then hangs up.
class Proxy {
 public:
  Proxy() {
    socklen_t length = sizeof place;
    check(bind(listener_, reinterpret_cast<sockaddr*>(&place), length) == 0 && listen(listener_, 16) == 0 &&
              getsockname(listener_, reinterpret_cast<sockaddr*>(&place), &length) == 0,
          "the proxy cannot listen");
    thread_ = std::jthread([this] {
      for (int caller = 0; (caller = accept(listener_, nullptr, nullptr)) >= 0; close(caller))
        usleep(400'000);
    });
  }
  ~Proxy() { shutdown(listener_, SHUT_RDWR); }
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;

  sockaddr_in place{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};

 private:
  int listener_ = socket(AF_INET, SOCK_STREAM, 0);
  std::jthread thread_;
};

void receive_a_thousand(const Channel& parent) {
  Endpoint receiver;
  std::ignore = parent.exchange(receiver);
  Receive(receiver, kSmall).wait();
  take_injects(receiver, 1000);
}

}  // namespace

Test(progress, a_first_send_leaves_while_its_sender_computes) {
  on_each_link([] {
    Pair pair;
    pair.sender.compute();
    Send send(pair.sender, pair.receiver, kSmall, kInjected);
    Receive(pair.receiver, kSmall).expect(send);
  });
}

Test(progress, a_target_that_computes_serves_writes_reads_and_atomics) {
  in_each_bulk_mode([] {
    Pair pair(kWithAccess);
    pair.receiver.compute();
    for (const size_t size : {kSmall, kMiB}) {
      const Region region(pair.receiver, size);
      for (const uint64_t kind : {FI_WRITE, FI_READ})
        Access(pair.sender, pair.receiver, size, {region.all()}, {.kind = kind, .seed = size}).finish();
    }
    const Region word(pair.receiver, sizeof(uint64_t));
    *static_cast<uint64_t*>(word.buffer.data()) = 0;
    for (uint64_t i = 0; i < 20; ++i) {
      if (i % 5 == 0) pair.receiver.poll();  // The thread has to take over again.
      check_eq(fetch_and_increment(pair.sender, pair.sender.peer(pair.receiver), word), i, "the word");
    }
  });
}

Test(progress, a_rendezvous_whose_receive_is_posted_moves_while_both_sides_compute) {
  in_each_bulk_mode([] {
    Pair pair;
    const Receive receive(pair.receiver, 4 * kMiB);
    Send send(pair.sender, pair.receiver, 4 * kMiB);
    for (Endpoint* endpoint : {&pair.sender, &pair.receiver}) endpoint->compute();
    doze_until([&] { return waits_for_nothing(pair.sender) && waits_for_nothing(pair.receiver); },
               "the transfer");
    for (Endpoint* endpoint : {&pair.sender, &pair.receiver}) endpoint->resume();
    receive.expect(send);
  });
}

// A stopped receiver takes nothing at all, so this does not depend on when its own thread looks in.
Test(progress, a_thousand_injects_to_a_receiver_that_computes_are_taken_at_once_and_leave_by_themselves) {
  for (const char* budget : {"32M", "1k"}) {
    const Case name("a budget of %s", budget);
    const Variable bytes("FI_TETHER_UNEXPECTED_BYTES", budget);
    const StderrCapture hides_the_warning;
    on_each_link([] {
      Child child(receive_a_thousand);
      Endpoint sender;
      const fi_addr_t receiver = sender.peer(child.exchange(sender));
      Send(sender, receiver, kSmall, {.flags = FI_MATCH_COMPLETE}).finish();
      child.stop();
      inject_at_once(sender, receiver, 1000);
      sender.compute();
      child.carry_on();
      child.join();
    });
  }
}

Test(progress, the_backlog_of_injects_is_bounded) {
  const Variable messages("FI_TETHER_UNEXPECTED_MESSAGES", "1");
  const StderrCapture hides_the_warning;
  on_each_link([] {
    Pair pair;
    pair.flush();
    const fi_addr_t receiver = pair.sender.peer(pair.receiver);
    size_t taken = 0;
    for (; fi_inject(pair.sender.ep(), "x", 1, receiver) == 0; ++taken)
      check(taken < 1024 + 3, "too many are taken");
    check(taken >= 1024, "too few are taken");
    for (size_t i = 0; i < taken; ++i) Receive(pair.receiver, 1, {.kind = FI_MSG}).wait();
  });
}

Test(progress, a_send_connects_or_fails_while_the_program_does_not_poll) {
  const Variable timeout("FI_TETHER_TIMEOUT", is_emulated() ? "3" : "500ms");
  const StderrCapture hides_the_warning;
  on_each_link([] {
    Pair pair;
    Endpoint gone;
    const fi_addr_t nobody = pair.sender.peer(gone);
    gone.close();
    pair.sender.compute();
    Send lost(pair.sender, nobody, kSmall);
    Send send(pair.sender, pair.receiver, kSmall);
    doze_until([&] { return waits_for_nothing(pair.sender); }, "both sends");
    pair.sender.resume();
    lost.wait_for_failure();
    Receive(pair.receiver, kSmall).expect(send);
  });
}

Test(progress, a_connection_that_is_reset_while_both_sides_compute_past_the_timeout_loses_nothing) {
  const Variable timeout("FI_TETHER_TIMEOUT", is_emulated() ? "4" : "1");
  on_each_network_link([] {
    Pair pair;
    pair.flush();
    const fi_addr_t receiver = pair.sender.peer(pair.receiver);
    for (Endpoint* endpoint : {&pair.sender, &pair.receiver}) endpoint->compute();
    std::deque<Send> sends;
    for (const Stopwatch computing; computing.seconds() < unless_emulated(1.5, 6.0); doze_for(0.1)) {
      for (const size_t size : {kSmall, kLarge}) sends.emplace_back(pair.sender, receiver, size);
      const uint64_t reconnects = peer_status(pair.sender.ep(), receiver).reconnects;
      cut_link(pair.sender.ep(), receiver);
      doze_until([&] { return peer_status(pair.sender.ep(), receiver).reconnects > reconnects; },
                 "a new link");
    }
    for (Endpoint* endpoint : {&pair.sender, &pair.receiver}) endpoint->resume();
    for (Send& send : sends) Receive(pair.receiver, send.size()).expect(send);
  });
}

// The kernel resets the calls too, which a peer that did not answer them would not survive.
Test(progress, a_peer_that_computes_while_its_connections_keep_being_reset_is_not_given_up_on) {
  const Variable timeout("FI_TETHER_TIMEOUT", "1");
  in_network_with(kSocketKiller, [](const Channel&) {
    run_in({kTcp}, [] {
      Pair pair;
      pair.flush();
      pair.receiver.compute();
      Send send(pair.sender, pair.receiver, kLarge);
      for (int i = 0; i < 10; ++i, doze_for(0.25)) reset_every_connection();
      check(live_statistics(pair.sender.ep()).reconnects >= 5, "the computing peer did not answer");
      pair.receiver.resume();
      Receive(pair.receiver, kLarge).expect(send);
    });
  });
}

Test(progress, more_peers_than_the_accept_queue_holds_reach_a_process_that_computes) {
  in_namespaces(CLONE_NEWNET, [](const Channel&) {
    check(static_cast<bool>(std::ofstream("/proc/sys/net/core/somaxconn") << 16 << std::flush),
          "somaxconn stays");
    on_each_link([] {
      Endpoint server;
      server.compute();
      std::deque<Endpoint> clients(48);
      std::deque<Send> sends;
      for (Endpoint& client : clients)
        sends.emplace_back(client, server, kSmall, Envelope{.tag = sends.size()});
      for (const Send& send : sends) send.wait();
      server.resume();
      for (Send& send : sends) Receive(server, kSmall, {.tag = send.envelope().tag}).expect(send);
    });
  });
}

Test(progress, polling_one_endpoint_of_a_domain_does_not_keep_the_thread_from_another) {
  on_each_link([] {
    for (const fi_progress progress : {FI_PROGRESS_AUTO, FI_PROGRESS_MANUAL}) {
      const Domain domain({.caps = kAccessCaps, .progress = progress});
      const Owned<fid_av> av = domain.open_av();
      const std::array queues{domain.open_cq(), domain.open_cq()};
      std::array endpoints{domain.open_endpoint(), domain.open_endpoint()};
      for (size_t i = 0; i < endpoints.size(); ++i)
        domain.enable(endpoints[i].get(), av.get(), queues[i].get());
      const Region word(domain.domain.get(), *domain.info, sizeof(uint64_t));
      *static_cast<uint64_t*>(word.buffer.data()) = 0;
      {
        const std::jthread poller([&](const std::stop_token& stop) {
          while (!stop.stop_requested()) fi_cq_read(queues[0].get(), nullptr, 0);
        });
        Endpoint initiator(kWithAccess);
        for (uint64_t i = 0; i < 20; ++i)
          check_eq(fetch_and_increment(initiator, initiator.peer(name_of(endpoints[1].get())), word), i,
                   "the word");
      }
      StderrCapture capture;
      endpoints = {};
      record_statistics(capture.finish());
    }
  });
}

Test(progress, endpoints_join_and_leave_a_worker_that_the_thread_serves) {
  on_each_link([] {
    Pair pair;
    pair.receiver.compute();
    const Owned<fi_info> info(fi_dupinfo(&pair.receiver.info()));
    for (int round = 0; round < 3; ++round) {
      Send(pair.sender, pair.receiver, kSmall, {.flags = FI_DELIVERY_COMPLETE}).finish();
      fid_ep* opened = nullptr;
      check_ok(fi_endpoint(pair.receiver.domain(), info.get(), &opened, nullptr), "fi_endpoint");
      const Owned<fid_ep> endpoint(opened);
      check_ok(fi_ep_bind(opened, &pair.receiver.av()->fid, 0), "binding the AV");
      check_ok(fi_ep_bind(opened, &pair.receiver.cq()->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
      check_ok(fi_enable(opened), "fi_enable");
    }
  });
}

Test(progress, calls_that_are_taken_and_then_closed_unanswered_use_up_the_timeout) {
  skip_unless_tested(kTcp);
  const Variable links("FI_TETHER_LINKS", "tcp");
  const Variable timeout("FI_TETHER_TIMEOUT", "1");
  const Proxy proxy;
  Endpoint sender({.address_format = FI_SOCKADDR_IN});
  fi_addr_t gone = FI_ADDR_NOTAVAIL;
  check_eq(fi_av_insert(sender.av(), &proxy.place, 1, &gone, 0, nullptr), 1, "fi_av_insert");
  StderrCapture capture;
  const Stopwatch waiting;
  Send(sender, gone, kSmall).wait(FI_ECONNRESET);
  check(waiting.seconds() >= 1 && waiting.seconds() < 20, "it did not fail at the timeout");
  check_contains(capture.finish(), "cannot reach");
}

Test(progress, a_peer_that_is_stopped_is_waited_for_with_one_warning) {
  const Variable timeout("FI_TETHER_TIMEOUT", is_emulated() ? "2" : "300ms");
  on_each_link([] {
    Child child([](const Channel& parent) {
      Endpoint receiver;
      parent.send_address(receiver);
      Receive(receiver, kSmall).expect(kSmall, {.seed = 1});
    });
    Endpoint sender;
    const fi_addr_t receiver = sender.peer(child.receive_address());
    child.stop();
    StderrCapture capture;
    Send send(sender, receiver, kSmall, {.seed = 1});
    doze_until([&] { return !capture.so_far().empty(); }, "the warning");
    doze_for(unless_emulated(1, 5));
    check(!send.done, "the send has ended");
    const std::string log = capture.finish();
    check_eq(lines_with(log, "tether: "), 1, "warnings");
    check_contains(log, "may be stopped");
    child.carry_on();
    send.finish();
    child.join();
  });
}

Test(progress, a_rank_that_is_stuck_elsewhere_reports_its_stall) {
  const Variable soon("FI_TETHER_STALL_REPORT", "100ms");
  Endpoint endpoint;
  endpoint.compute();
  StderrCapture capture;
  const Receive receive(endpoint, kSmall, {.tag = 5});
  doze_until([&] { return lines_with(capture.so_far(), "posted receive peer=any tag=0x5") > 0; },
             "the report");
}

// A program that polled with that receive posted would be stuck, and its budget would grow.
Test(progress, a_receiver_that_computes_keeps_its_budget_and_says_nothing) {
  if (is_emulated()) skip("the emulator takes minutes to use up the usual budget");
  on_each_link([] {
    Pair pair;
    pair.flush();
    const Receive last(pair.receiver, kSmall, {.tag = 1});
    pair.receiver.compute();
    const fi_addr_t receiver = pair.sender.peer(pair.receiver);
    Send(pair.sender, receiver, 0, {.tag = 2, .flags = FI_DELIVERY_COMPLETE}).finish();
    StderrCapture capture;
    constexpr size_t kSize = 4 * kKiB;
    constexpr size_t kCount = 48 * kMiB / kSize;
    const Buffer source(kSize);
    for (size_t i = 0; i < kCount; ++i)
      post([&] {
        return try_send(pair.sender.ep(), receiver, source.iov(), {.form = Form::kInject}, nullptr);
      });
    doze_for(0.3);
    check(live_statistics(pair.receiver.ep()).eager < kCount, "the budget has grown");
    check_text(capture.so_far(), "");
    pair.receiver.resume();
    for (size_t i = 0; i < kCount; ++i) Receive(pair.receiver, kSize).wait();
    Send send(pair.sender, receiver, kSmall, {.tag = 1});
    last.expect(send);
    doze_until([&] { return waits_for_nothing(pair.sender); }, "the last FIN");
  });
}

Test(progress, a_receiver_that_polls_now_and_then_for_a_later_message_has_its_budget_grow) {
  if (is_emulated()) skip("the emulator takes minutes to use up the usual budget");
  const Variable at_once("FI_TETHER_PROGRESS", "auto");
  on_each_link([] {
    Pair pair;
    const Receive last(pair.receiver, kSmall, {.tag = 1});
    pair.receiver.compute();
    const fi_addr_t receiver = pair.sender.peer(pair.receiver);
    constexpr size_t kCount = 90'000;  // Past the usual budget, its credit and the backlog.
    size_t sent = 0;
    for (Deadline deadline("room for the messages", Where::current()); sent < kCount; deadline.step()) {
      while (sent < kCount && try_send(pair.sender.ep(), receiver, {}, kInjected, nullptr) == 0) ++sent;
      usleep(5000);
      pair.receiver.poll();
    }
    pair.receiver.resume();
    Send send(pair.sender, receiver, kSmall, {.tag = 1});
    last.expect(send);
  });
}
