// The life cycle of the objects, event queues and memory regions.
#include <poll.h>
#include <rdma/fi_tagged.h>

#include "harness/connection.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(objects);

namespace {

Owned<fid_eq> open_eq(const Domain& domain, fi_wait_obj wait_object) {
  fi_eq_attr attributes{};
  attributes.size = 32;
  attributes.flags = FI_WRITE;
  attributes.wait_obj = wait_object;
  fid_eq* eq = nullptr;
  check_ok(fi_eq_open(domain.fabric.get(), &attributes, &eq, nullptr), "fi_eq_open");
  return Owned<fid_eq>(eq);
}

Owned<fid_mr> register_buffer(fid_domain* domain, const Buffer& buffer, uint64_t key) {
  fid_mr* region = nullptr;
  check_ok(fi_mr_reg(domain, buffer.data(), buffer.size(), FI_SEND | FI_RECV | FI_REMOTE_READ, 0, key, 0,
                     &region, nullptr),
           "fi_mr_reg");
  return Owned<fid_mr>(region);
}

}  // namespace

Test(objects, an_object_that_is_in_use_cannot_be_closed) {
  Domain domain;
  check_eq(fi_close(&domain.fabric->fid), -FI_EBUSY, "closing a fabric with a domain");
  const auto check_domain_busy = [&](const auto& /*child*/, const char* what) {
    check_eq(fi_close(&domain.domain->fid), -FI_EBUSY, what);
  };
  check_domain_busy(domain.open_av(), "closing a domain with an AV");
  check_domain_busy(domain.open_cq(), "closing a domain with a CQ");
  check_domain_busy(domain.open_endpoint(), "closing a domain with an endpoint");
  const Buffer buffer(kSmall);
  check_domain_busy(register_buffer(domain.domain.get(), buffer, 1), "closing a domain with a region");

  const auto eq = open_eq(domain, FI_WAIT_UNSPEC);
  {
    const auto av = domain.open_av();
    const auto cq = domain.open_cq();
    const auto endpoint = domain.open_endpoint();
    check_ok(fi_ep_bind(endpoint.get(), &eq->fid, 0), "binding the EQ");
    domain.enable(endpoint.get(), av.get(), cq.get());
    check_eq(fi_close(&av->fid), -FI_EBUSY, "closing a bound AV");
    check_eq(fi_close(&cq->fid), -FI_EBUSY, "closing a bound CQ");
    check_eq(fi_close(&eq->fid), -FI_EBUSY, "closing a bound EQ");
  }
  domain.domain.reset();
  check_eq(fi_close(&domain.fabric->fid), -FI_EBUSY, "closing a fabric with an EQ");
}

Test(objects, an_endpoint_needs_its_bindings_to_be_enabled_and_that_to_be_used) {
  const Domain domain;
  const auto av = domain.open_av();
  const auto cq = domain.open_cq();
  const auto without_cq = domain.open_endpoint();
  check_ok(fi_ep_bind(without_cq.get(), &av->fid, 0), "binding the AV");
  check_eq(fi_enable(without_cq.get()), -FI_ENOCQ, "enabling without a CQ");

  const auto endpoint = domain.open_endpoint();
  check_ok(fi_ep_bind(endpoint.get(), &cq->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
  check_eq(fi_enable(endpoint.get()), -FI_ENOAV, "enabling without an AV");
  check_ok(fi_ep_bind(endpoint.get(), &av->fid, 0), "binding the AV");
  check_eq(fi_av_insert(av.get(), name_of(endpoint.get()).bytes, 1, nullptr, 0, nullptr), 1, "fi_av_insert");
  for (const Kind& kind : kKinds) {
    for (const Form form : {Form::kPlain, Form::kVector, Form::kMessage, Form::kInject}) {
      const Envelope envelope{.kind = kind.flag, .form = form};
      check_eq(try_send(endpoint.get(), 0, {}, envelope, nullptr), -FI_EOPBADSTATE, "an early send");
      check_eq(try_receive(endpoint.get(), {}, envelope, nullptr), -FI_EOPBADSTATE, "an early receive");
    }
  }
  check_ok(fi_enable(endpoint.get()), "fi_enable");
  check_eq(fi_ep_bind(endpoint.get(), &cq->fid, FI_RECV), -FI_EOPBADSTATE, "a late binding");
}

Test(objects, endpoints_share_an_av_and_a_cq) {
  on_each_link([] {
    Endpoint peer;
    const Variable only_the_peer_reports("FI_TETHER_STATS", "0");
    const Domain domain;
    const auto av = domain.open_av();
    const auto cq = domain.open_cq();
    const Owned<fid_ep> endpoints[] = {domain.open_endpoint(), domain.open_endpoint()};
    check_eq(fi_av_insert(av.get(), peer.address().bytes, 1, nullptr, 0, nullptr), 1, "fi_av_insert");
    for (const auto& endpoint : endpoints) domain.enable(endpoint.get(), av.get(), cq.get());
    for (const auto& endpoint : endpoints) {
      Buffer buffer(kLarge);
      buffer.fill(1);
      const Receive receive(peer, kLarge, {.from = peer.peer(name_of(endpoint.get()))});
      check_ok(try_send(endpoint.get(), 0, buffer.iov(), {}, &buffer), "posting a send");
      fi_cq_tagged_entry entry{};
      progress_until([&] { return fi_cq_read(cq.get(), &entry, 1) == 1; }, "the send's entry");
      check(entry.op_context == &buffer, "the entry has the wrong context");
      receive.expect(kLarge, {.seed = 1});
    }
    check_eq(peer.close().peers, 2, "peers");
  });
}

Test(objects, an_eq_returns_written_events_in_order) {
  const Domain domain;
  for (const fi_wait_obj wait_object : {FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_YIELD}) {
    const Case name("wait object %d", wait_object);
    const auto eq = open_eq(domain, wait_object);
    const bool can_wait = wait_object != FI_WAIT_NONE;
    uint32_t event = 0;
    fi_eq_entry entry{};
    fi_eq_err_entry error{};
    for (entry.data = 0; entry.data < 20; ++entry.data) {
      check_eq(fi_eq_write(eq.get(), FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry, "fi_eq_write");
    }
    check_eq(fi_eq_readerr(eq.get(), &error, 0), -FI_EAGAIN, "reading an error that is not there");
    for (uint64_t i = 0; i < 20; ++i) {
      check_eq(fi_eq_read(eq.get(), &event, &entry, sizeof entry, FI_PEEK), sizeof entry, "a peek");
      check_eq(entry.data, i, "the data of the peek");
      entry = {};
      const ssize_t size = can_wait ? fi_eq_sread(eq.get(), &event, &entry, sizeof entry, -1, 0)
                                    : fi_eq_read(eq.get(), &event, &entry, sizeof entry, 0);
      check_eq(size, sizeof entry, "the size read");
      check_eq(event, FI_NOTIFY, "the event");
      check_eq(entry.data, i, "the data");
    }
    check_eq(fi_eq_read(eq.get(), &event, &entry, sizeof entry, 0), -FI_EAGAIN, "reading an empty EQ");
    if (can_wait)
      check_eq(fi_eq_sread(eq.get(), &event, &entry, sizeof entry, 10, 0), -FI_EAGAIN, "a timeout");
  }
}

Test(objects, a_region_has_the_key_that_was_asked_for_and_holds_it_until_closed) {
  constexpr uint64_t kKey = 0x7F12'3456'789A'BCD0;
  const Domain domain;
  fid_domain* const owner = domain.domain.get();
  const Buffer buffer(kSmall);
  auto first = register_buffer(owner, buffer, kKey);
  check_eq(fi_mr_key(first.get()), kKey, "the key");

  fid_mr* region = nullptr;
  const auto register_vector = [&] {
    return fi_mr_regv(owner, buffer.iov().data(), 1, FI_REMOTE_READ, 0, kKey, 0, &region, nullptr);
  };
  check_eq(register_vector(), -FI_ENOKEY, "registering a key that is taken");
  first.reset();
  check_ok(register_vector(), "registering a key that is free again");
  const Owned<fid_mr> second(region);

  fi_mr_attr attributes{};
  attributes.mr_iov = buffer.iov().data();
  attributes.iov_count = 1;
  attributes.access = FI_REMOTE_WRITE;
  attributes.requested_key = 2;
  attributes.context = &attributes;
  check_eq(fi_mr_regattr(owner, &attributes, uint64_t{1} << 40, &region), -FI_EBADFLAGS, "an unknown flag");
  check_ok(fi_mr_regattr(owner, &attributes, 0, &region), "fi_mr_regattr");
  const Owned<fid_mr> third(region);
  check(fi_mr_key(region) == 2 && region->fid.context == &attributes, "the attributes were not kept");
}

Test(objects, descriptors_of_registered_buffers_are_accepted) {
  on_each_link([] {
    Pair pair;
    pair.flush();
    Buffer source(kLarge);
    const Buffer target(kLarge);
    source.fill(1);
    const auto from = register_buffer(pair.sender.domain(), source, 1);
    const auto into = register_buffer(pair.receiver.domain(), target, 1);
    Operation send;
    Operation receive;
    check_ok(fi_trecv(pair.receiver.ep(), target.data(), kLarge, fi_mr_desc(into.get()), FI_ADDR_UNSPEC, 0, 0,
                      &receive.context),
             "fi_trecv");
    check_ok(fi_tsend(pair.sender.ep(), source.data(), kLarge, fi_mr_desc(from.get()),
                      pair.sender.peer(pair.receiver), 0, &send.context),
             "fi_tsend");
    send.wait();
    receive.wait();
    target.check_holds(1, kLarge);
  });
}

Test(objects, the_default_flags_of_each_direction_can_be_changed) {
  const Endpoint endpoint;
  const auto control = [&](int command, uint64_t flags) {
    const int result = fi_control(&endpoint.ep()->fid, command, &flags);
    return result < 0 ? static_cast<uint64_t>(-result) : flags;
  };
  control(FI_SETOPSFLAG, FI_TRANSMIT | FI_DELIVERY_COMPLETE);
  check_eq(control(FI_GETOPSFLAG, FI_TRANSMIT), FI_DELIVERY_COMPLETE, "the flags of sends");
  check_eq(control(FI_GETOPSFLAG, FI_RECV), 0, "the flags of receives");
  check_eq(control(FI_SETOPSFLAG, FI_RECV | FI_INJECT), FI_EBADFLAGS, "a flag of the other direction");
  check_eq(control(FI_SETOPSFLAG, FI_TRANSMIT | FI_RECV), FI_EINVAL, "both directions at once");
}

Test(objects, the_descriptor_of_an_eq_is_readable_while_an_event_waits) {
  const Domain domain;
  const auto eq = open_eq(domain, FI_WAIT_FD);
  fid* handle = &eq->fid;
  pollfd readable{-1, POLLIN, 0};
  check_ok(fi_control(handle, FI_GETWAIT, &readable.fd), "FI_GETWAIT");
  check_ok(fi_trywait(domain.fabric.get(), &handle, 1), "fi_trywait");
  check_eq(poll(&readable, 1, 0), 0, "readable descriptors, with no event");
  const fi_eq_entry entry{};
  check_eq(fi_eq_write(eq.get(), FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry, "fi_eq_write");
  check_eq(poll(&readable, 1, 0), 1, "readable descriptors, with an event");
  check_eq(fi_trywait(domain.fabric.get(), &handle, 1), -FI_EAGAIN, "fi_trywait, with an event");
}

Test(objects, a_raw_key_maps_to_one_that_reaches_the_region) {
  on_each_link([] {
    for (const int mr_mode : {0, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY}) {
      const Case name("mr_mode %#x", static_cast<unsigned>(mr_mode));
      Pair pair({.caps = kAccessCaps, .mr_mode = mr_mode});
      Region region(pair.receiver, kSmall);
      region.buffer.fill(1);
      uint64_t base = 1;
      uint8_t raw[16] = {};
      size_t size = 1;
      check_eq(fi_mr_raw_attr(region.mr.get(), &base, raw, &size, 0), -FI_ETOOSMALL, "fi_mr_raw_attr");
      check_eq(size, pair.receiver.info().domain_attr->mr_key_size, "the size of the key");
      check_ok(fi_mr_raw_attr(region.mr.get(), &base, raw, &size, 0), "fi_mr_raw_attr");
      uint64_t key = 0;
      check_eq(fi_mr_map_raw(pair.sender.domain(), base, raw, size + 1, &key, 0), -FI_EINVAL,
               "mapping a long key");
      check_ok(fi_mr_map_raw(pair.sender.domain(), base, raw, size, &key, 0), "fi_mr_map_raw");
      Access(pair.sender, pair.receiver, kSmall, {{base, kSmall, key}}, {.kind = FI_READ, .seed = 1})
          .finish();
      check_ok(fi_mr_unmap_key(pair.sender.domain(), key), "fi_mr_unmap_key");
    }
  });
}

Test(objects, the_eq_of_a_domain_serves_its_endpoints_that_have_none) {
  on_each_link([] {
    Side client;
    Side server;
    fid_domain* const domain = client.domain.domain.get();
    check_eq(fi_domain_bind(domain, &client.cq->fid, 0), -FI_EINVAL, "binding a CQ to the domain");
    check_ok(fi_domain_bind(domain, &client.eq->fid, 0), "fi_domain_bind");
    check_eq(fi_domain_bind(domain, &client.eq->fid, 0), -FI_EINVAL, "binding a second EQ");
    check_eq(fi_close(&client.eq->fid), -FI_EBUSY, "closing the EQ of a domain");
    client.ep = client.domain.open_endpoint();
    check_ok(fi_ep_bind(client.ep.get(), &client.cq->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
    check_ok(fi_connect(client.ep.get(), server.listen().bytes, nullptr, 0), "fi_connect");
    server.accept(client);
    client.expect(server, FI_CONNECTED);
    pass_message(client, server, kSmall);

    // An endpoint's own queue comes first.
    Owned<fid_eq> of_domain = std::exchange(client.eq, client.domain.open_eq());
    client.close();
    server.close();
    server.listener.reset();
    establish(client, server, server.listen());
    client.close();
    client.cq.reset();
    client.domain.domain.reset();
  });
}

Test(objects, a_domain_reports_registrations_to_its_eq_if_asked) {
  constexpr uint64_t kRegMr = uint64_t{1} << 59;  // FI_REG_MR, which later headers warn of by name.
  for (const uint64_t flags : {uint64_t{0}, kRegMr}) {
    Domain domain;
    const auto eq = domain.open_eq();
    check_eq(fi_domain_bind(domain.domain.get(), &eq->fid, FI_SEND), -FI_EBADFLAGS, "binding with FI_SEND");
    check_ok(fi_domain_bind(domain.domain.get(), &eq->fid, flags), "fi_domain_bind");
    Buffer buffer(kSmall);
    register_buffer(domain.domain.get(), buffer, 1);  // Its event goes with it.
    fid_mr* region = nullptr;
    check_ok(fi_mr_reg(domain.domain.get(), buffer.data(), kSmall, FI_SEND, 0, 2, 0, &region, &buffer),
             "fi_mr_reg");
    uint32_t type = 0;
    fi_eq_entry entry{};
    if (flags != 0) {
      check_eq(fi_eq_read(eq.get(), &type, &entry, sizeof entry, 0), sizeof entry, "fi_eq_read");
      check_eq(type, FI_MR_COMPLETE, "the event");
      check(entry.fid == &region->fid && entry.context == &buffer, "the event is not about the region");
    }
    check_eq(fi_eq_read(eq.get(), &type, &entry, sizeof entry, 0), -FI_EAGAIN, "reading past the last event");
    check_ok(fi_close(&region->fid), "closing the region");
    domain.domain.reset();
  }
}
