// FI_EP_MSG: how connections begin, what they carry, and how they end.
#include "harness/connection.hpp"

#include <arpa/inet.h>
#include <dirent.h>
#include <rdma/fi_cm.h>

#include <fstream>

#include "harness/extension.hpp"
#include "harness/sanitizers.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(connection);

namespace {

std::string data_of(size_t size, uint64_t seed) {
  std::string data(size, '\0');
  write_pattern({reinterpret_cast<unsigned char*>(data.data()), size}, seed);
  return data;
}

void reject_one(Side& client, const Side& server, const Address& address, const std::string& reason) {
  client.connect(address);
  const Event request = server.expect(client, FI_CONNREQ);
  check_ok(fi_reject(server.listener.get(), request.info->handle, reason.data(), reason.size()), "fi_reject");
  check(client.expect(server, 0, FI_ECONNREFUSED).data == reason, "the rejection's data is wrong");
  client.close();
}

// Open descriptors, and mappings of shared memory.
size_t count_handles() {
  size_t count = 0;
  DIR* const directory = opendir("/proc/self/fd");
  if (directory == nullptr) fail("cannot list descriptors");
  while (readdir(directory) != nullptr) ++count;
  closedir(directory);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) count += line.find("-s ") != std::string::npos ? 1U : 0U;
  return count;
}

// Kills the other end, and gives the time until FI_SHUTDOWN. A send and a receive must fail with it.
double seconds_to_outlive(const Side& survivor, Child& other) {
  Buffer source(kLarge);
  Buffer target(kSmall);
  check_ok(try_send(survivor.ep.get(), FI_ADDR_UNSPEC, source.iov(), {}, &source), "posting a send");
  check_ok(try_receive(survivor.ep.get(), target.iov(), {}, &target), "posting a receive");
  other.kill();
  const Stopwatch dead;
  survivor.expect(survivor, FI_SHUTDOWN);
  const double seconds = dead.seconds();
  for (int i = 0; i < 2; ++i) check(next_entry(survivor.cq.get()).err > 0, "an operation did not fail");
  return seconds;
}

// The client is gone by now. Whether that is known at fi_accept or a moment later is up to the link.
void accept_in_vain(Side& server, const Event& request) {
  const Variable timeout("FI_TETHER_TIMEOUT", "100ms");  // Until then, a network client might dial again.
  check_ok(fi_accept(server.open(request.info.get()), nullptr, 0), "fi_accept");
  if (server.is_next_event_good(server)) {
    server.expect(server, FI_CONNECTED);
    server.expect(server, FI_SHUTDOWN);
  } else {
    server.expect(server, 0, FI_ECONNABORTED);
  }
  check(!server.has_event(), "an event follows the end");
  server.close();
}

// `leave` has a client ask for a connection and go away, and gives the request.
void outlive_clients(Event (*leave)(const Side& server, const Address& address)) {
  constexpr size_t kClients = 3;
  Side server;
  const Address address = server.listen();
  accept_in_vain(server, leave(server, address));  // The listener opens what it keeps.
  const size_t handles = count_handles();
  for (size_t i = 0; i < kClients; ++i) accept_in_vain(server, leave(server, address));
  check_eq(count_handles(), handles, "descriptors and shared mappings");
  Side client;
  establish(client, server, address);
}

constexpr uint32_t kFormats[] = {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN};

}  // namespace

Test(connection, private_data_goes_both_ways_up_to_its_limit) {
  on_each_link([] {
    for (const uint32_t format : kFormats) {
      Side server(format);
      Side client(format);
      const Address address = server.listen();
      size_t limit = 0;
      size_t length = sizeof limit;
      check_ok(fi_getopt(&server.listener->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &limit, &length),
               "fi_getopt");
      check_eq(limit, kMostData, "FI_OPT_CM_DATA_SIZE");
      check_eq(fi_connect(client.open(client.domain.info.get()), address.bytes, data_of(limit + 1, 1).data(),
                          limit + 1),
               -FI_EINVAL, "connecting with too much data");
      for (const size_t size : {size_t{0}, size_t{1}, kMostData}) {
        const Case name("format %u, %zu bytes", format, size);
        server.close();
        reject_one(client, server, address, data_of(size, 1));
        client.connect(address, data_of(size, 2));
        server.accept(client, data_of(size, 2), data_of(size, 3));
        check(client.expect(server, FI_CONNECTED).data == data_of(size, 3), "the answer's data is wrong");
        pass_message(server, client, kSmall);
        Address peer{.size = sizeof peer.bytes};
        check_ok(fi_getpeer(server.ep.get(), peer.bytes, &peer.size), "fi_getpeer");
        check(peer == name_of(client.ep.get()), "the server's peer is not the client");
      }
    }
  });
}

Test(connection, messages_and_rma_flow_both_ways_until_either_end_shuts_down) {
  in_each_bulk_mode([] {
    Side server;
    Side client;
    const Address address = server.listen();
    for (const auto& [near, far] : {std::pair{&client, &server}, {&server, &client}}) {
      establish(client, server, address);
      for (const size_t size : {kSmall, kLarge}) {
        for (const Kind& kind : kKinds) pass_message(*near, *far, size, kind.flag);
        const Region region(far->domain.domain.get(), *far->domain.info, size);
        Buffer local(size);
        local.fill(1);
        check_ok(fi_write(near->ep.get(), local.data(), size, nullptr, 0, 0, region.key, &local), "fi_write");
        near->complete(*far);
        region.buffer.check_holds(1, size);
        local.blank();
        check_ok(fi_read(near->ep.get(), local.data(), size, nullptr, 0, 0, region.key, &local), "fi_read");
        near->complete(*far);
        local.check_holds(1, size);
      }
      check_ok(fi_shutdown(near->ep.get(), 0), "fi_shutdown");
      far->expect(*near, FI_SHUTDOWN);
      near->expect(*far, FI_SHUTDOWN);
      check(!near->has_event() && !far->has_event(), "an event follows the shutdown");
    }
  });
}

Test(connection, a_listener_that_has_closed_refuses) {
  on_each_link([] {
    for (const uint32_t format : kFormats) {
      const Case name("format %u", format);
      Side server(format);
      Side client(format);
      const Address address = server.listen();
      client.open(client.domain.info.get());  // Before the port is free for it to take.
      server.listener.reset();
      check_ok(fi_connect(client.ep.get(), address.bytes, nullptr, 0), "fi_connect");
      check(client.expect(server, 0, FI_ECONNREFUSED).data.empty(), "a refusal has data");
      establish(client, server, server.listen());
    }
  });
}

Test(connection, a_sleeping_server_wakes_for_a_request_and_for_its_clients_death) {
  const Variable timeout("FI_TETHER_TIMEOUT", "500ms");  // Until then, a network client might dial again.
  on_each_link([] {
    static Address address;
    Side server;
    address = server.listen();
    Child child([](const Channel& parent) {
      Side client;
      client.connect(address);
      client.expect(client, FI_CONNECTED);
      check_ok(fi_inject(client.ep.get(), "x", 1, 0), "fi_inject");
      parent.sleep_until_closed();
    });
    const auto sleep_for_event = [&] {
      uint32_t type = 0;
      fi_eq_cm_entry entry{};
      check_eq(fi_eq_sread(server.eq.get(), &type, &entry, sizeof entry, -1, FI_PEEK), sizeof entry,
               "fi_eq_sread");
    };
    sleep_for_event();
    server.accept(server);
    char byte = 0;
    check_ok(fi_recv(server.ep.get(), &byte, 1, nullptr, 0, &byte), "fi_recv");
    server.complete(server);
    check(byte == 'x' && !server.has_event(), "the connection did not last");
    child.kill();
    sleep_for_event();
    server.expect(server, FI_SHUTDOWN);
  });
}

Test(connection, a_thousand_rejections_leave_nothing_behind) {
  on_each_link([] {
    const size_t rejections = unless_emulated<size_t>(1000, 200);
    Side server;
    Side client;
    const Address address = server.listen();
    const std::string reason = data_of(kMostData, 1);
    for (int i = 0; i < 50; ++i) reject_one(client, server, address, reason);  // Pools and caches fill.
    const size_t handles = count_handles();
    const size_t heap = heap_in_use();
    for (size_t i = 0; i < rejections; ++i) reject_one(client, server, address, reason);
    check_eq(count_handles(), handles, "descriptors and shared mappings");
    const size_t growth = std::max(heap_in_use(), heap) - heap;
    cr_log_info("%s: the heap grew by %zu bytes", configuration().link.name, growth);
    check(growth < rejections * sizeof(void*), "each rejection kept a pointer's worth of memory or more");
    establish(client, server, address);
  });
}

Test(connection, a_request_that_is_dropped_unanswered_is_refused) {
  on_each_link([] {
    Side server;
    Side client;
    const Address address = server.listen();
    client.connect(address);
    server.open(server.expect(client, FI_CONNREQ).info.get());
    server.close();
    client.expect(server, 0, FI_ECONNREFUSED);

    client.connect(address);
    const Event orphan = server.expect(client, FI_CONNREQ);
    server.listener.reset();
    client.expect(server, 0, FI_ECONNREFUSED);
    check_eq(fi_accept(server.open(orphan.info.get()), nullptr, 0), -FI_EOPBADSTATE, "a late fi_accept");
    server.close();
    establish(client, server, server.listen());
  });
}

Test(connection, a_client_that_closes_before_the_acceptance_is_reported_and_leaves_nothing) {
  on_each_link([] {
    outlive_clients([](const Side& server, const Address& address) {
      Side client;
      client.connect(address);
      return server.expect(client, FI_CONNREQ);
    });
  });
}

Test(connection, a_client_that_dies_before_the_acceptance_is_reported_and_leaves_nothing) {
  on_each_link([] {
    outlive_clients([](const Side& server, const Address& address) {
      Child child([](const Channel& parent) {
        Side client;
        client.connect(parent.receive_address());
        client.expect(client, FI_CONNECTED);
      });
      child.send_address(address);
      Event request = server.expect(server, FI_CONNREQ);
      child.kill();
      return request;
    });
  });
}

// Only the connecting side dials again, so only it can tell a death from a broken link.
Test(connection, a_death_is_seen_within_2_s_but_that_of_a_network_client_at_the_timeout) {
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      static Address address;
      {
        const Variable timeout("FI_TETHER_TIMEOUT", "500ms");
        Side server;
        address = server.listen();
        Child child([](const Channel& parent) {
          Side client;
          client.connect(address);
          client.expect(client, FI_CONNECTED);
          parent.notify();
          parent.sleep_until_closed();
        });
        server.accept(server);
        child.wait();
        const double seconds = seconds_to_outlive(server, child);
        const bool is_shm = configured_link() == FI_TETHER_LINK_SHM;
        check(is_shm ? seconds < 2 : seconds >= 0.49, "the server saw the end at the wrong time");
      }
      Child child([](const Channel& parent) {
        Side server;
        parent.send_address(server.listen());
        server.accept(server);
        parent.notify();
        parent.sleep_until_closed();
      });
      Side client;
      client.connect(child.receive_address());
      client.expect(client, FI_CONNECTED);
      child.wait();
      check(seconds_to_outlive(client, child) < 2, "the client saw the end late");
    });
  });
}

Test(connection, a_listener_can_be_named_until_it_listens) {
  on_each_link([] {
    Side server(FI_SOCKADDR_IN);
    Side client(FI_SOCKADDR_IN);
    sockaddr_in wanted{AF_INET, 0, {inet_addr("127.0.0.5")}, {}};
    const Address address = server.listen(wanted);
    sockaddr_in got{};
    std::memcpy(&got, address.bytes, sizeof got);
    check(got.sin_addr.s_addr == wanted.sin_addr.s_addr && got.sin_port != 0, "the name is another");
    establish(client, server, address);
    check_eq(fi_setname(&server.listener->fid, &wanted, sizeof wanted), -FI_EOPBADSTATE, "a late fi_setname");
  });
}
