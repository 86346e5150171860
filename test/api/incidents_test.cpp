// The lines that a job's owner gets when a link fails, moves or returns.
#include "harness/connection.hpp"
#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/hosts.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(incidents);

namespace {

// Each of the two has a worker, and reports it.
void reset_and_resume(Pair& pair) {
  pair.flush();
  cut_link(pair.sender.ep(), pair.sender.peer(pair.receiver));
  pair.flush();
}

}  // namespace

Test(incidents, the_first_reset_has_its_lines_and_the_rest_are_summed_up) {
  on_each_network_link([] {
    use_default_link_cap();
    const Variable rank("SLURM_PROCID", "12");
    const Variable better_rank("PMI_RANK", " 34 ");
    Pair pair;
    StderrCapture capture;
    for (int i = 0; i < 50; ++i) reset_and_resume(pair);
    const std::string text = capture.finish();
    check_eq(lines_with(text, "\n"), 2, "lines");
    check_contains(text, "Z host=\"");
    check_contains(text, " rank=34 event=outage peer=127.0.0.1:");
    check_contains(text, " rank=34 event=return peer=127.0.0.1:");
    check_eq(lines_with(text, std::string(" link=") + configuration().link.name + " interface=\""), 2,
             "places");
  });
}

Test(incidents, the_repeats_are_counted_when_the_endpoint_closes) {
  skip_unless_tested(kTcp);
  use_default_link_cap();
  const Variable links("FI_TETHER_LINKS", "tcp");
  StderrCapture capture;
  {
    Pair pair;
    for (int i = 0; i < 5; ++i) reset_and_resume(pair);
  }
  check_eq(lines_with(capture.finish(), " interface=\"lo\" repeats=4 peers=1: "), 4, "summaries");
}

Test(incidents, of_a_jobs_ranks_on_one_host_only_one_speaks) {
  skip_unless_tested(kTcp);
  use_default_link_cap();
  const Variable links("FI_TETHER_LINKS", "tcp");
  // The other tests have one parent, and so are one job.
  Child([](const Channel&) {
    for (const char* rank : {static_cast<const char*>(nullptr), "0"}) {
      const Variable in_job("PMIX_RANK", rank);
      std::array<Pair, 3> pairs{Pair(), Pair(), Pair()};
      StderrCapture capture;
      for (Pair& pair : pairs) reset_and_resume(pair);
      check_eq(lines_with(capture.finish(), "event=outage"), rank != nullptr ? 1 : 2 * pairs.size(),
               "outages");
    }
  }).join();
}

Test(incidents, a_peer_that_dies_is_no_outage) {
  on_each_network_link([] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const Receive receive(endpoint, kSmall);
      parent.send_address(endpoint);
      parent.wait();
    });
    Endpoint endpoint;
    const fi_addr_t peer = endpoint.peer(child.receive_address());
    Send(endpoint, peer, kSmall, {.flags = FI_DELIVERY_COMPLETE}).finish();
    StderrCapture capture;
    child.kill();
    await_state(endpoint.ep(), peer, FI_TETHER_PEER_DEAD);
    progress_for(1.2);
    check_text(capture.finish(), "");
  });
}

Test(incidents, a_link_that_is_closed_for_room_is_no_outage) {
  on_each_network_link([] {
    const Variable cap("FI_TETHER_MAX_LINKS", "2");
    Endpoint hub;
    std::array<Endpoint, 4> peers;
    {
      StderrCapture capture;
      for (int round = 0; round < 3; ++round) {
        for (Endpoint& peer : peers) flush(hub, peer);
      }
      check_text(capture.finish(), "");
    }
    check(hub.close().rests > 0, "no link was closed");
  });
}

// A server cannot call its client, so it cannot tell silence from a death until the client calls again.
Test(incidents, a_server_reports_an_outage_only_once_its_client_is_back) {
  in_network_with(kHosts, [](const Channel&) {
    const Hosts hosts;
    hosts.join_on(0, "eth0");
    const Variable any_interface("FI_TETHER_IFACE", nullptr);
    auto server = hosts.near.make<Side>();
    auto client = hosts.far.make<Side>();
    establish(client, server, server.listen());
    const std::string of_client = " event=outage peer=10.0.0.2:";
    {
      StderrCapture capture;
      hosts.ip("link set eth0 down");
      check_ok(fi_inject(server.ep.get(), "x", 1, 0), "fi_inject");
      await_state(server.ep.get(), FI_ADDR_UNSPEC, FI_TETHER_PEER_RESUMING);
      progress_for(1.2);
      check_eq(lines_with(capture.finish(), of_client), 0, "outages while the client is silent");
    }
    StderrCapture capture;
    hosts.ip("link set eth0 up");
    char byte = 0;
    check_ok(fi_recv(client.ep.get(), &byte, 1, nullptr, 0, &byte), "fi_recv");
    client.complete(server);
    check_eq(lines_with(capture.finish(), of_client), 1, "outages once it is back");
  });
}

// The default route makes the session begin on the last of nine.
Test(incidents, a_failover_names_both_interfaces_though_the_name_had_no_room_for_the_second) {
  in_network_with(kHosts, [](const Channel&) {
    const Hosts hosts;
    for (int i = 0; i < 9; ++i) hosts.join_on(i, "eth" + std::to_string(i));
    hosts.ip("route add default via 10.8.0.~");
    const Variable any_interface("FI_TETHER_IFACE", nullptr);
    auto near = hosts.near.make<Endpoint>();
    auto far = hosts.far.make<Endpoint>();
    const Address& name = far.address();
    const std::string bytes(reinterpret_cast<const char*>(name.bytes), name.size);
    check_eq(name.size, FI_TETHER_ADDR_SIZE, "the length of the name");
    check_eq(bytes.find(std::string{10, 8, 0, 2}), 20, "the place of the best IP");
    check(bytes.find(std::string{10, 7, 0, 2}) == std::string::npos, "the name has the worst IP");
    flush(near, far);

    StderrCapture capture;
    for (const int i : {0, 1, 2, 3, 4, 5, 6, 8}) hosts.ip("link set eth" + std::to_string(i) + " down");
    flush(near, far);
    const std::string text = capture.finish();
    check_contains(text, " event=outage peer=10.8.0.2:");
    check_contains(text, " link=tcp interface=\"eth8\": ");
    check_contains(text, " event=failover peer=10.8.0.2:");
    check_contains(text, " link=tcp interface=\"eth7\": it takes the place of tcp on \"eth8\"\n");
  });
}
