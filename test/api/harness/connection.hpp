// The two ends of an FI_EP_MSG connection, and the events between them.
#pragma once

#include <netinet/in.h>
#include <rdma/fi_cm.h>

#include <optional>
#include <tuple>

#include "access.hpp"
#include "hosts.hpp"

namespace tether::test {

constexpr size_t kMostData = 256;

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
      : Side({.caps = kAccessCaps, .address_format = format, .wait_object = FI_WAIT_FD, .type = FI_EP_MSG}) {}
  explicit Side(const Options& options) : domain(options) {}
  ~Side() { close(); }

  Address listen(std::optional<sockaddr_in> name = {}) {
    const Inside inside(domain.host);
    fid_pep* opened = nullptr;
    check_ok(fi_passive_ep(domain.fabric.get(), domain.info.get(), &opened, nullptr), "fi_passive_ep");
    listener.reset(opened);
    if (name) check_ok(fi_setname(&opened->fid, &*name, sizeof *name), "fi_setname");
    check_ok(fi_pep_bind(opened, &eq->fid, 0), "fi_pep_bind");
    check_ok(fi_listen(opened), "fi_listen");
    Address address{.size = sizeof address.bytes};
    check_ok(fi_getname(&opened->fid, address.bytes, &address.size), "fi_getname");
    return address;
  }

  fid_ep* open(fi_info* info) {
    close();
    const Inside inside(domain.host);
    fid_ep* opened = nullptr;
    check_ok(fi_endpoint(domain.domain.get(), info, &opened, nullptr), "fi_endpoint");
    ep.reset(opened);
    check_ok(fi_ep_bind(opened, &eq->fid, 0), "binding the EQ");
    check_ok(fi_ep_bind(opened, &cq->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
    check_ok(fi_enable(opened), "fi_enable");
    return opened;
  }

  void connect(const Address& to, const std::string& data = {}) {
    const Inside inside(domain.host);
    check_ok(fi_connect(open(domain.info.get()), to.bytes, data.data(), data.size()), "fi_connect");
  }

  void close() {
    if (!ep) return;
    const Inside inside(domain.host);
    StderrCapture capture;
    ep.reset();
    record_statistics(capture.finish());
  }

  // Makes progress, and says whether an event is there.
  [[nodiscard]] bool has_event() const {
    const Inside inside(domain.host);
    uint32_t type = 0;
    fi_eq_cm_entry entry{};
    return fi_eq_read(eq.get(), &type, &entry, sizeof entry, FI_PEEK) != -FI_EAGAIN;
  }

  // Until it comes, `other` makes progress too.
  void await_event(const Side& other, Where where = Where::current()) const {
    progress_until(
        [&] {
          std::ignore = other.has_event();
          return has_event();
        },
        "an event", where);
  }

  // Waits for the next event, leaves it queued, and says whether it is no error.
  [[nodiscard]] bool is_next_event_good(const Side& other, Where where = Where::current()) const {
    await_event(other, where);
    uint32_t type = 0;
    fi_eq_cm_entry entry{};
    return fi_eq_read(eq.get(), &type, &entry, sizeof entry, FI_PEEK) > 0;
  }

  // Takes the next event.
  Event expect(const Side& other, uint32_t type, int error = 0, Where where = Where::current()) const {
    await_event(other, where);
    const Inside inside(domain.host);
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
    const Inside inside(domain.host);
    check_ok(fi_accept(open(event.info.get()), answer.data(), answer.size()), "fi_accept");
    expect(client, FI_CONNECTED);
  }

  // Makes progress, and says whether a completion is there.
  [[nodiscard]] bool has_completion() const {
    const Inside inside(domain.host);
    return fi_cq_read(cq.get(), nullptr, 0) != -FI_EAGAIN;
  }

  // Waits for a completion that must succeed.
  void complete(const Side& other) const {
    const Inside inside(domain.host);
    progress_until(
        [&] {
          std::ignore = other.has_completion();
          return has_completion();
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

inline void pass_message(const Side& from, const Side& to, size_t size, uint64_t kind = FI_MSG) {
  Buffer source(size);
  Buffer target(size);
  source.fill(size);
  check_ok(try_receive(to.ep.get(), target.iov(), {.kind = kind}, &target), "posting a receive");
  const Inside inside(from.domain.host);
  check_ok(try_send(from.ep.get(), FI_ADDR_UNSPEC, source.iov(), {.kind = kind}, &source), "posting a send");
  to.complete(from);
  from.complete(to);
  target.check_holds(size, size);
}

inline void establish(Side& client, Side& server, const Address& address) {
  client.connect(address);
  server.accept(client);
  client.expect(server, FI_CONNECTED);
  pass_message(client, server, kSmall);
}

}  // namespace tether::test
