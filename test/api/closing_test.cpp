// How long closing waits, for whom it does not wait, and what is over when fi_shutdown returns.
#include "harness/connection.hpp"
#include "harness/extension.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(closing);

namespace {

// More than any link holds, and fewer than may be queued.
constexpr size_t kInjects = 1000;
constexpr size_t kInjectSize = 4 * kKiB;

// They are all queued, since the reader has not answered yet.
void inject_and_close(const Channel& parent) {
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(parent.receive_address());
  for (size_t i = 0; i < kInjects; ++i)
    Send(endpoint, peer, kInjectSize, {.form = Form::kInject, .seed = i + 1}).finish();
  parent.notify();
}

void receive_injects(Endpoint& reader, size_t first, size_t count) {
  for (size_t i = first; i < first + count; ++i)
    Receive(reader, kInjectSize).expect(kInjectSize, {.seed = i + 1});
}

// The send stays unfinished, with its body behind a window that the receiver does not open.
void start_a_transfer(fid_ep* endpoint, fi_addr_t peer, const Buffer& source) {
  static Operation abandoned;
  check_ok(try_send(endpoint, peer, source.iov(), {}, &abandoned), "posting the send");
}

void set_up_side(Side& side, const Channel& other, bool is_client) {
  if (is_client) {
    side.connect(other.receive_address());
    side.expect(side, FI_CONNECTED);
  } else {
    other.send_address(side.listen());
    side.accept(side);
  }
}

}  // namespace

Test(closing, a_job_that_is_suspended_for_longer_than_the_timeout_loses_nothing) {
  use_manual_progress();
  const Variable timeout("FI_TETHER_TIMEOUT", is_emulated() ? "4" : "1");
  on_each_link([] {
    Child child(inject_and_close);
    Endpoint reader;
    reader.pause();
    child.send_address(reader);
    child.wait();
    usleep(100'000);
    child.stop();
    usleep(unless_emulated(1'500'000U, 5'000'000));
    child.carry_on();
    usleep(100'000);
    reader.resume();
    receive_injects(reader, 0, kInjects);
    child.join();
  });
}

Test(closing, it_waits_for_as_long_as_a_slow_reader_takes_something) {
  use_manual_progress();
  const Variable timeout("FI_TETHER_TIMEOUT", is_emulated() ? "4" : "1");
  on_each_link([] {
    Child child(inject_and_close);
    const Variable takes_only_what_it_receives("FI_TETHER_UNEXPECTED_MESSAGES", "16");
    const StderrCapture hides_the_warning;
    Endpoint reader;
    child.send_address(reader);
    child.wait();
    for (size_t step = 0; step < 10; ++step) {
      receive_injects(reader, step * kInjects / 10, kInjects / 10);
      doze_for(unless_emulated(0.2, 0.6));
    }
    child.join();
  });
}

Test(closing, it_gives_up_aloud_on_a_reader_that_takes_nothing) {
  use_manual_progress();
  const Variable timeout("FI_TETHER_TIMEOUT", "300ms");
  on_each_link([] {
    StderrCapture of_both_processes;
    Child child(inject_and_close);
    const Variable takes_only_what_it_receives("FI_TETHER_UNEXPECTED_MESSAGES", "16");
    Endpoint reader;
    child.send_address(reader);
    child.wait();
    child.join();
    check_contains(of_both_processes.finish(), "closing gave up");
  });
}

Test(closing, a_server_does_not_wait_for_a_client_that_has_gone) {
  use_manual_progress();
  const Variable longer_than_the_test("FI_TETHER_TIMEOUT", "1h");
  skip_unless_tested(kTcp);
  run_in({kTcp}, [] {
    for (const bool has_seen_the_reset : {false, true}) {
      const Case name("it has seen the reset: %d", has_seen_the_reset);
      Side server;
      Child child([](const Channel& parent) {
        Side client;
        client.connect(parent.receive_address());
        client.expect(client, FI_CONNECTED);
        parent.notify();
        parent.sleep_until_closed();
      });
      child.send_address(server.listen());
      server.accept(server);
      child.wait();
      if (has_seen_the_reset) post([&] { return fi_inject(server.ep.get(), "x", 1, 0); });
      child.kill();
      // If the client died with a frame unread, the first try meets its reset.
      post([&] { return fi_inject(server.ep.get(), "x", 1, 0); });
      if (has_seen_the_reset) check_no_entry(server.cq.get());
      alarm(20);
      server.close();
      alarm(0);
    }
  });
}

Test(closing, a_goodbye_that_is_stuck_behind_a_transfer_is_no_death) {
  use_manual_progress();
  for (const char* key : {static_cast<const char*>(nullptr), "it makes the handshake longer"}) {
    const Variable keyed("FI_TETHER_AUTH_KEY", key);
    with_ports_to_itself([](const Channel&) {
      on_each_link([] {
        Child child([](const Channel& parent) {
          const Buffer source(400 * kKiB);
          Endpoint endpoint;
          const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
          Send(endpoint, peer, 0).finish();
          parent.wait();
          Send(endpoint, peer, kSmall, {.tag = 1, .seed = 1}).finish();
          start_a_transfer(endpoint.ep(), peer, source);
          parent.notify();
        });
        Endpoint endpoint;
        const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
        Receive(endpoint, 0).wait();
        Receive directed(endpoint, kSmall, {.tag = 9, .from = peer});
        endpoint.pause();
        child.notify();
        child.wait();
        doze_for(configured_link() == FI_TETHER_LINK_SHM ? 0 : 1.5);
        endpoint.resume();
        progress_until([&] { return peer_status(endpoint.ep(), peer).state >= FI_TETHER_PEER_CLOSED; },
                       "the end");
        check_eq(peer_status(endpoint.ep(), peer).state, FI_TETHER_PEER_CLOSED, "the state");
        check(!directed.done, "the directed receive has failed");
        Receive(endpoint, kSmall, {.tag = 1}).expect(kSmall, {.tag = 1, .seed = 1});
        child.join();
      });
    });
  }
}

Test(closing, either_end_of_a_connection_may_close_behind_a_transfer) {
  skip_unless_tested(kTcp);
  with_ports_to_itself([](const Channel&) {
    run_in({kTcp}, [] {
      static bool client_closes;
      for (const bool is_client : {true, false}) {
        const Case name("the %s closes", is_client ? "client" : "server");
        client_closes = is_client;
        Child child([](const Channel& parent) {
          const Buffer source(400 * kKiB);
          Side side;
          set_up_side(side, parent, client_closes);
          parent.wait();
          start_a_transfer(side.ep.get(), FI_ADDR_UNSPEC, source);
          parent.notify();
        });
        Side side;
        set_up_side(side, child, !client_closes);
        child.notify();
        child.wait();
        usleep(1'500'000);
        side.expect(side, FI_SHUTDOWN);
        check_eq(peer_status(side.ep.get(), 0).state, FI_TETHER_PEER_CLOSED, "the state");
        child.join();
      }
    });
  });
}

Test(closing, when_fi_shutdown_returns_every_entry_is_written_and_no_byte_lands) {
  in_each_bulk_mode([] {
    Side server;
    Side client;
    const Address address = server.listen();
    const size_t long_size = unless_emulated(8 * kMiB, kMiB);
    for (const auto& [kind, size] :
         {std::pair{FI_READ, kSmall}, {FI_READ, long_size}, {FI_RECV, long_size}, {FI_SEND, long_size}}) {
      for (int turns = 0; turns < 3; ++turns) {
        const Case name("kind %#llx, %zu bytes, %d turns", static_cast<unsigned long long>(kind), size,
                        turns);
        establish(client, server, address);
        Region far(server.domain.domain.get(), *server.domain.info, size);
        far.buffer.fill(1);
        Buffer near(size);
        fid_ep* const ep = client.ep.get();
        if (kind == FI_READ)
          check_ok(fi_read(ep, near.data(), size, nullptr, 0, 0, far.key, &near), "fi_read");
        if (kind == FI_SEND) check_ok(try_send(ep, 0, near.iov(), {}, &near), "posting a send");
        if (kind == FI_RECV) {
          check_ok(try_send(server.ep.get(), 0, far.buffer.iov(), {}, &far), "posting a send");
          progress_until(
              [&] {
                fi_cq_read(server.cq.get(), nullptr, 0);
                fi_cq_read(client.cq.get(), nullptr, 0);
                return tether_ops(ep).list_waits(ep, nullptr, 0) > 0;
              },
              "the message");
          check_ok(try_receive(ep, near.iov(), {}, &near), "posting a receive");
        }
        for (int turn = 0; turn < turns; ++turn) {
          fi_cq_read(server.cq.get(), nullptr, 0);
          if (turn > 0) fi_cq_read(client.cq.get(), nullptr, 0);
        }

        check_ok(fi_shutdown(ep, 0), "fi_shutdown");
        near.blank();
        // Reading an error makes no progress, and neither does reading a queue that has an entry.
        fi_cq_err_entry entry{};
        if (fi_cq_readerr(client.cq.get(), &entry, 0) == 1) {
          check_eq(entry.err, FI_ECANCELED, "the error");
        } else {
          check_eq(fi_cq_read(client.cq.get(), &entry, 1), 1, "reading the entry of what had ended before");
        }
        check(entry.op_context == &near, "the entry is another's");
        server.expect(client, FI_SHUTDOWN);
        client.expect(server, FI_SHUTDOWN);
        near.check_blank();
        check_no_entry(client.cq.get());
        if (kind == FI_RECV) std::ignore = next_entry(server.cq.get());
      }
    }
  });
}
