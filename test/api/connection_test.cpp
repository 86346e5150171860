// FI_EP_MSG: how connections begin, what they carry, and how they end.
#include <dirent.h>
#include <rdma/fi_cm.h>

#include <fstream>
#include <tuple>

#include "harness/sanitizers.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(connection);

namespace {

constexpr size_t kMostData = 256;

std::string data_of(size_t size, uint64_t seed) {
  std::string data(size, '\0');
  write_pattern({reinterpret_cast<unsigned char*>(data.data()), size}, seed);
  return data;
}

struct Event {
  uint32_t type = 0;
  int error = 0;
  fid* source = nullptr;
  Owned<fi_info> info;
  std::string data;
};

// One end of a connection, with everything that it needs to itself.
struct Side {
  explicit Side(uint32_t format = FI_FORMAT_UNSPEC)
      : domain(
            {.caps = kAccessCaps, .address_format = format, .wait_object = FI_WAIT_FD, .type = FI_EP_MSG}) {}
  ~Side() { close(); }

  Address listen() {
    fid_pep* opened = nullptr;
    check_ok(fi_passive_ep(domain.fabric.get(), domain.info.get(), &opened, nullptr), "fi_passive_ep");
    listener.reset(opened);
    check_ok(fi_pep_bind(opened, &eq->fid, 0), "fi_pep_bind");
    check_ok(fi_listen(opened), "fi_listen");
    Address address{.size = sizeof address.bytes};
    check_ok(fi_getname(&opened->fid, address.bytes, &address.size), "fi_getname");
    return address;
  }

  fid_ep* open(fi_info* info) {
    close();
    fid_ep* opened = nullptr;
    check_ok(fi_endpoint(domain.domain.get(), info, &opened, nullptr), "fi_endpoint");
    ep.reset(opened);
    check_ok(fi_ep_bind(opened, &eq->fid, 0), "binding the EQ");
    check_ok(fi_ep_bind(opened, &cq->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
    check_ok(fi_enable(opened), "fi_enable");
    return opened;
  }

  void connect(const Address& to, const std::string& data = {}) {
    check_ok(fi_connect(open(domain.info.get()), to.bytes, data.data(), data.size()), "fi_connect");
  }

  void close() {
    if (!ep) return;
    StderrCapture capture;
    ep.reset();
    record_statistics(capture.finish());
  }

  // Makes progress, and says whether an event is there.
  [[nodiscard]] bool has_event() const {
    uint32_t type = 0;
    fi_eq_cm_entry entry{};
    return fi_eq_read(eq.get(), &type, &entry, sizeof entry, FI_PEEK) != -FI_EAGAIN;
  }

  // The next event. Until it comes, `other` makes progress too.
  Event expect(const Side& other, uint32_t type, int error = 0, Where where = Where::current()) const {
    progress_until(
        [&] {
          std::ignore = other.has_event();
          return has_event();
        },
        "an event", where);
    alignas(fi_eq_cm_entry) char bytes[sizeof(fi_eq_cm_entry) + kMostData];
    Event event;
    const ssize_t size = fi_eq_read(eq.get(), &event.type, bytes, sizeof bytes, 0);
    if (size == -FI_EAVAIL) {
      fi_eq_err_entry entry{};
      check_eq(fi_eq_readerr(eq.get(), &entry, 0), sizeof entry, "fi_eq_readerr", where);
      event = {0, entry.err, entry.fid, nullptr, {}};
      if (entry.err_data_size > 0) event.data.assign(static_cast<char*>(entry.err_data), entry.err_data_size);
    } else {
      check(size >= static_cast<ssize_t>(sizeof(fi_eq_cm_entry)), "fi_eq_read failed", where);
      const auto* const entry = reinterpret_cast<fi_eq_cm_entry*>(bytes);
      event.source = entry->fid;
      if (event.type == FI_CONNREQ) event.info.reset(entry->info);
      event.data.assign(bytes + sizeof *entry, bytes + size);
    }
    check_eq(event.error, error, "the event's error", where);
    check_eq(event.type, type, "the event", where);
    check(event.source == (type == FI_CONNREQ ? &listener->fid : &ep->fid), "the event's fid is wrong",
          where);
    return event;
  }

  void accept(const Side& client, const std::string& request = {}, const std::string& answer = {}) {
    const Event event = expect(client, FI_CONNREQ);
    check(event.data == request, "the request's data is wrong");
    check_ok(fi_accept(open(event.info.get()), answer.data(), answer.size()), "fi_accept");
    expect(client, FI_CONNECTED);
  }

  // Waits for a completion that must succeed.
  void complete(const Side& other) const {
    progress_until(
        [&] {
          fi_cq_read(other.cq.get(), nullptr, 0);
          return fi_cq_read(cq.get(), nullptr, 0) != -FI_EAGAIN;
        },
        "a completion");
    check_ok(next_entry(cq.get()).err, "the completion's error");
  }

  Domain domain;
  Owned<fid_eq> eq = domain.open_eq();
  Owned<fid_cq> cq = domain.open_cq();
  Owned<fid_pep> listener;
  Owned<fid_ep> ep;
};

void pass_message(const Side& from, const Side& to, size_t size, uint64_t kind = FI_MSG) {
  Buffer source(size);
  Buffer target(size);
  source.fill(size);
  check_ok(try_receive(to.ep.get(), target.iov(), {.kind = kind}, &target), "posting a receive");
  check_ok(try_send(from.ep.get(), FI_ADDR_UNSPEC, source.iov(), {.kind = kind}, &source), "posting a send");
  to.complete(from);
  from.complete(to);
  target.check_holds(size, size);
}

void establish(Side& client, Side& server, const Address& address) {
  client.connect(address);
  server.accept(client);
  client.expect(server, FI_CONNECTED);
  pass_message(client, server, kSmall);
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
    constexpr size_t kRejections = 1000;
    Side server;
    Side client;
    const Address address = server.listen();
    const std::string reason = data_of(kMostData, 1);
    for (int i = 0; i < 50; ++i) reject_one(client, server, address, reason);  // Pools and caches fill.
    const size_t handles = count_handles();
    const size_t heap = heap_in_use();
    for (size_t i = 0; i < kRejections; ++i) reject_one(client, server, address, reason);
    check_eq(count_handles(), handles, "descriptors and shared mappings");
    const size_t growth = std::max(heap_in_use(), heap) - heap;
    cr_log_info("%s: the heap grew by %zu bytes", configuration().link.name, growth);
    check(growth < kRejections * sizeof(void*), "each rejection kept a pointer's worth of memory or more");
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
