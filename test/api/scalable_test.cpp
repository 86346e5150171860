// Scalable endpoints: one address, and transmit and receive contexts that work independently.
#include <arpa/inet.h>
#include <rdma/fi_atomic.h>

#include <cstring>
#include <thread>

#include "harness/contexts.hpp"
#include "harness/extension.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(scalable);

namespace {

constexpr uint64_t kScalableCaps = kAccessCaps | FI_DIRECTED_RECV | FI_SOURCE | FI_RMA_EVENT;
constexpr size_t kMostContexts = 64;
constexpr Options kPlainCaller{.caps = kScalableCaps, .av_context_bits = kContextBits};

Options scalable_options(size_t transmit, size_t receive, Options options = kPlainCaller) {
  options.caps |= FI_NAMED_RX_CTX;
  options.transmit_contexts = transmit;
  options.receive_contexts = receive;
  options.av_context_bits = kContextBits;
  return options;
}

// Returns the source that the entry gives.
fi_addr_t pass_between(Handle from, fi_addr_t address, Handle to, size_t size,
                       fi_addr_t source = FI_ADDR_UNSPEC, Where where = Where::current()) {
  const Receive receive(to, size, {.from = source}, where);
  Send send(from, address, size, {}, where);
  receive.expect(send, where);
  return receive.source;
}

void check_only_count(const std::deque<BareEndpoint>& contexts, size_t index, uint64_t count) {
  progress_until([&] { return contexts[index].count() >= count; }, "a count");
  for (size_t i = 0; i < contexts.size(); ++i) {
    check_eq(contexts[i].count(), i == index ? count : 0, "the count of a context");
    check_ok(fi_cntr_set(contexts[i].counter(), 0), "fi_cntr_set");
  }
}

constexpr uint64_t kOperationsOfEachKind = 9;

// Only receive context `index` of the target may see them.
void use_each_kind_of_operation(Handle from, fi_addr_t peer, const Scalable& target, size_t index) {
  const Case name("receive context %zu", index);
  const fi_addr_t to = context_of(peer, index);
  const Region region(target.domain.domain.get(), *target.domain.info, kLarge);
  check_ok(fi_mr_enable(region.mr.get()), "fi_mr_enable");
  for (const size_t size : {kSmall, kLarge}) {
    pass_between(from, to, target.receive[index], size);
    for (const uint64_t kind : {FI_WRITE, FI_READ})
      Access(from, to, size, {region.range(0, size)}, {.kind = kind, .seed = size}).finish();
  }
  for (const Kind& kind : kKinds) {
    Send inject(from, to, kSmall, {.kind = kind.flag, .form = Form::kInject});
    Receive(target.receive[index], kSmall, {.kind = kind.flag, .form = Form::kPlain}).expect(inject);
  }
  const uint8_t value = kBlank;
  Operation atomic;
  post([&] {
    return fi_atomic(from.ep, &value, 1, nullptr, to, 0, region.key, FI_UINT8, FI_ATOMIC_WRITE, &atomic);
  });
  atomic.wait();
  check_only_count(target.receive, index, kOperationsOfEachKind);
  check_eq(*region.bytes(), kBlank, "the byte of the atomic");
}

void direct_receives_at(Handle at, fi_addr_t at_from_sender, const Scalable& sender, fi_addr_t sender_entry,
                        Endpoint& other, fi_addr_t at_from_other) {
  Send passed_over(other, at_from_other, kSmall);
  flush(other, at_from_other, at);
  for (const fi_addr_t from : {sender_entry, context_of(sender_entry, 1)}) {
    for (const BareEndpoint& context : sender.transmit) {
      check_eq(pass_between(context, at_from_sender, at, kSmall, from), sender_entry, "the source");
      Send unexpected(context, at_from_sender, kLarge);
      flush(context, at_from_sender, at);
      const Receive receive(at, kLarge, {.from = from});
      receive.expect(unexpected);
      check_eq(receive.source, sender_entry, "the source of an unexpected message");
    }
  }
  Receive(at, kSmall).expect(passed_over);
}

void send_once_and_sleep(const Channel& parent) {
  const Scalable victim(scalable_options(2, 2));
  parent.send_address(victim.address());
  for (int i = 0; i < 2; ++i)
    Send(victim.transmit[1], victim.insert(parent.receive_address()), kSmall, {.seed = 1}).finish();
  for (;;) parent.wait();
}

constexpr uint64_t kLastMessages = 30;
constexpr size_t kLastSize = 60'000;

// All messages but the first go while the parent does not poll, as far as the link has room for them.
void send_last_and_sleep(const Channel& parent) {
  const Scalable victim(scalable_options(1, 1));
  parent.send_address(victim.address());
  const fi_addr_t peer = victim.insert(parent.receive_address());
  Send(victim.transmit[0], peer, kLastSize, {.seed = 1}).finish();
  parent.wait();
  std::deque<Send> sends;
  for (uint64_t seed = 2; seed <= kLastMessages; ++seed)
    sends.emplace_back(victim.transmit[0], peer, kLastSize, Envelope{.seed = seed});
  progress_for(0.01);
  parent.notify();
  parent.sleep_until_closed();
}

uint16_t port_in(const Address& address) {
  sockaddr_in name{};
  std::memcpy(&name, address.bytes, sizeof name);
  return ntohs(name.sin_port);
}

std::string port_after(int steps) { return std::to_string(std::stoi(service_port()) + steps); }

fi_addr_t insert_port(const Endpoint& at, const std::string& port) {
  fi_addr_t entry = FI_ADDR_NOTAVAIL;
  check_eq(fi_av_insertsvc(at.av(), "127.0.0.1", port.c_str(), &entry, 0, nullptr), 1, "fi_av_insertsvc");
  return entry;
}

// Returns the client's entry in the server's AV.
fi_addr_t converse_with_each_context(Endpoint& client, fi_addr_t entry, const Scalable& server) {
  const fi_addr_t back = server.insert(client.address());
  for (size_t i = 0; i < server.receive.size(); ++i)
    check_eq(pass_between(client, context_of(entry, i), server.receive[i], kLarge), back,
             "the client's index");
  for (const BareEndpoint& context : server.transmit)
    check_eq(pass_between(context, back, client, kSmall, entry), entry, "the server's index");
  return back;
}

int try_scalable(const Domain& domain) {
  fid_ep* opened = nullptr;
  const int result = fi_scalable_ep(domain.domain.get(), domain.info.get(), &opened, nullptr);
  const Owned<fid_ep> owner(opened);
  return result;
}

}  // namespace

Test(scalable, is_offered_if_asked_for_with_up_to_64_contexts) {
  const struct {
    const char* name;
    size_t& (*field)(fi_info&);
  } cases[] = {{"tx_ctx_cnt", [](fi_info& info) -> size_t& { return info.ep_attr->tx_ctx_cnt; }},
               {"rx_ctx_cnt", [](fi_info& info) -> size_t& { return info.ep_attr->rx_ctx_cnt; }},
               {"max_ep_tx_ctx", [](fi_info& info) -> size_t& { return info.domain_attr->max_ep_tx_ctx; }},
               {"max_ep_rx_ctx", [](fi_info& info) -> size_t& { return info.domain_attr->max_ep_rx_ctx; }}};
  for (const auto& test : cases) {
    for (const size_t count : {size_t{2}, kMostContexts, kMostContexts + 1}) {
      const Case name("%s = %zu", test.name, count);
      const auto hints = make_hints({.caps = FI_TAGGED, .type = FI_EP_UNSPEC});
      test.field(*hints) = count;
      const auto [result, info] = get_info(hints.get());
      check_eq(result, count > kMostContexts ? -FI_ENODATA : 0, "fi_getinfo");
      for (fi_info* offer = info.get(); offer != nullptr; offer = offer->next) {
        check_eq(offer->ep_attr->type, FI_EP_RDM, "the type");
        check(test.field(*offer) >= count, "fewer contexts are offered");
      }
    }
  }
  check_eq(get_info(make_hints({.caps = FI_MSG | FI_NAMED_RX_CTX, .type = FI_EP_MSG}).get()).result,
           -FI_ENODATA, "FI_NAMED_RX_CTX on FI_EP_MSG");

  const Domain domain({.caps = FI_MSG | FI_NAMED_RX_CTX});
  check_has(domain.info->caps & domain.info->tx_attr->caps, FI_NAMED_RX_CTX, "caps");
  check_eq(domain.info->domain_attr->max_ep_tx_ctx, kMostContexts, "max_ep_tx_ctx");
  check_eq(domain.info->domain_attr->max_ep_rx_ctx, kMostContexts, "max_ep_rx_ctx");
  StderrCapture capture;
  for (const auto count : {&fi_ep_attr::tx_ctx_cnt, &fi_ep_attr::rx_ctx_cnt}) {
    for (const size_t value : {kMostContexts + 1, size_t{FI_SHARED_CONTEXT}, kMostContexts}) {
      domain.info->ep_attr->*count = value;
      check_eq(try_scalable(domain), value == kMostContexts ? 0 : -FI_EINVAL, "fi_scalable_ep");
    }
  }
  check_contains(capture.finish(), "up to 64 contexts");
  check_eq(try_scalable(Domain({.caps = FI_MSG, .type = FI_EP_MSG})), -FI_EINVAL, "one of FI_EP_MSG");
  for (const int bits : {-1, 0, 32, 33}) {
    fi_av_attr attributes{};
    attributes.rx_ctx_bits = bits;
    fid_av* av = nullptr;
    check_eq(fi_av_open(domain.domain.get(), &attributes, &av, nullptr),
             bits < 0 || bits > 32 ? -FI_EINVAL : 0, "fi_av_open with rx_ctx_bits");
    const Owned<fid_av> owner(av);
  }
}

Test(scalable, misuse_is_refused) {
  Scalable scalable(scalable_options(2, 3));
  fid_ep* const ep = scalable.ep.get();
  fid_ep* opened = nullptr;
  for (const int index : {-1, 2, 1})
    check_eq(fi_tx_context(ep, index, nullptr, &opened, nullptr), index == 1 ? -FI_EBUSY : -FI_EINVAL,
             "fi_tx_context");
  for (const int index : {-1, 3, 2})
    check_eq(fi_rx_context(ep, index, nullptr, &opened, nullptr), index == 2 ? -FI_EBUSY : -FI_EINVAL,
             "fi_rx_context");

  const fi_addr_t self = scalable.insert(scalable.address());
  const Buffer buffer(1);
  fid_ep* const receiver = scalable.receive[0].ep();
  for (const Kind& kind : kKinds) {
    for (const Form form : {Form::kPlain, Form::kVector, Form::kMessage})
      check_eq(try_receive(scalable.transmit[0].ep(), buffer.iov(), {kind.flag, form}, nullptr),
               -FI_EOPNOTSUPP, "a receive on a transmit context");
    for (const Form form : {Form::kPlain, Form::kVector, Form::kMessage, Form::kData, Form::kInject})
      check_eq(try_send(receiver, self, buffer.iov(), {kind.flag, form}, nullptr), -FI_EOPNOTSUPP,
               "a send on a receive context");
  }
  check_eq(fi_inject_write(receiver, buffer.data(), 1, self, 0, 0), -FI_EOPNOTSUPP, "a write on it");
  check_eq(fi_inject_atomic(receiver, buffer.data(), 1, self, 0, 0, FI_UINT8, FI_SUM), -FI_EOPNOTSUPP,
           "an atomic on it");

  for (const bool keeps_transmit : {true, false}) {
    const BareScalable bare(scalable_options(1, 1));
    check_eq(fi_scalable_ep_bind(bare.ep.get(), &bare.domain.open_cq()->fid, FI_RECV), -FI_EINVAL, "a CQ");
    check_eq(fi_scalable_ep_bind(bare.ep.get(), &bare.domain.open_counter()->fid, FI_RECV), -FI_EINVAL,
             "a counter");
    check_eq(fi_scalable_ep_bind(bare.ep.get(), &scalable.av->fid, 0), -FI_EINVAL, "a foreign AV");
    const BareEndpoint context(bare.domain, keeps_transmit ? bare.open_transmit(0) : bare.open_receive(0));
    context.bind(context.cq(), keeps_transmit ? FI_TRANSMIT : FI_RECV);
    {
      const StderrCapture hides_the_warning;
      check_eq(fi_enable(context.ep()), -FI_ENOAV, "enabling a context without an AV");
    }
    bare.bind_av();
    check_eq(fi_close(&bare.av->fid), -FI_EBUSY, "closing the AV");
    check_eq(fi_close(&bare.ep->fid), -FI_EBUSY, "closing the endpoint before a context");
  }
}

Test(scalable, an_address_chooses_the_receive_context_of_every_operation) {
  on_each_link([] {
    const Scalable target(scalable_options(1, 3), Scalable::AvBound::kAfterOpening);
    const Scalable initiator(scalable_options(2, 1));
    Endpoint plain(kPlainCaller);
    for (const auto* contexts : {&target.transmit, &target.receive}) {
      for (const BareEndpoint& context : *contexts)
        check(name_of(context.ep()) == target.address(), "a context has another name");
    }
    const fi_addr_t peer = initiator.insert(target.address());
    const fi_addr_t self = target.insert(target.address());
    for (size_t to = 0; to < target.receive.size(); ++to) {
      for (size_t from = 0; from < initiator.transmit.size(); ++from) {
        use_each_kind_of_operation(initiator.transmit[from], peer, target, to);
        check_only_count(initiator.transmit, from, kOperationsOfEachKind);
      }
      use_each_kind_of_operation(plain, plain.peer(target.address()), target, to);
      use_each_kind_of_operation(target.transmit[0], self, target, to);
    }
  });
}

Test(scalable, all_transmit_contexts_are_one_source) {
  on_each_link([] {
    for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
      const Case name("address format %u", format);
      const Options options{
          .caps = kScalableCaps | FI_SOURCE_ERR, .address_format = format, .av_context_bits = kContextBits};
      const Scalable sender(scalable_options(3, 2, options));
      const Scalable receiver(scalable_options(1, 2, options));
      Endpoint plain(options);
      Endpoint other(options);
      const fi_addr_t to_plain = sender.insert(plain.address());
      for (const BareEndpoint& context : sender.transmit) {
        const Receive receive(plain, kSmall);
        Send(context, to_plain, kSmall).finish();
        const fi_cq_err_entry& entry = receive.wait(FI_EADDRNOTAVAIL);
        Address told{.size = std::min(entry.err_data_size, sizeof told.bytes)};
        std::memcpy(told.bytes, entry.err_data, told.size);
        check(told == sender.address(), "the address is not that of the scalable endpoint");
      }
      plain.peer(other);
      direct_receives_at(plain, to_plain, sender, plain.peer(sender.address()), other, other.peer(plain));
      check_eq(receiver.insert(other.address()), 0, "the first index");
      direct_receives_at(receiver.receive[1], context_of(sender.insert(receiver.address()), 1), sender,
                         receiver.insert(sender.address()), other,
                         context_of(other.peer(receiver.address()), 1));
    }
  });
}

Test(scalable, a_directed_receive_fails_when_the_process_dies) {
  use_default_link_cap();
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      Child child(send_once_and_sleep);
      const Address victim = child.receive_address();
      const Scalable scalable(scalable_options(1, 1));
      Endpoint plain(kPlainCaller);
      child.send_address(scalable.address());
      child.send_address(plain);
      const std::pair<Handle, fi_addr_t> survivors[] = {{scalable.receive[0], scalable.insert(victim)},
                                                        {plain, plain.peer(victim)}};
      std::deque<Receive> doomed;
      for (const auto& [survivor, entry] : survivors) {
        Receive(survivor, kSmall, {.from = entry}).expect(kSmall, {.seed = 1});
        for (const fi_addr_t from : {entry, context_of(entry, 1)})
          doomed.emplace_back(survivor, kSmall, Envelope{.from = from});
        await_state(survivor.ep, entry, FI_TETHER_PEER_CONNECTED);  // A death needs a handshake before it.
      }
      child.kill();
      for (const Receive& receive : doomed) receive.wait(FI_ECONNRESET);
      for (const auto& [survivor, entry] : survivors)
        Receive(survivor, kSmall, {.from = entry}).wait(FI_ECONNRESET);
    });
  });
}

Test(scalable, no_message_arrives_after_a_directed_receive_has_failed) {
  use_manual_progress();
  use_default_link_cap();
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      Child child(send_last_and_sleep);
      Endpoint survivor;
      const fi_addr_t victim = survivor.peer(child.exchange(survivor));
      std::deque<Receive> receives;
      for (uint64_t i = 0; i <= kLastMessages; ++i)
        receives.emplace_back(survivor, kLastSize, Envelope{.from = victim});
      receives.front().wait();
      await_state(survivor.ep(), victim, FI_TETHER_PEER_CONNECTED);
      survivor.pause();
      child.notify();
      child.wait();
      child.kill();
      survivor.resume();
      receives.back().wait(FI_ECONNRESET);
      progress_for();
      for (size_t i = 0; receives[i].entry.err == 0; ++i) receives[i].expect(kLastSize, {.seed = i + 1});
      Receive(survivor, 0, {.flags = FI_PEEK}).wait(FI_ENOMSG);
    });
  });
}

Test(scalable, a_receive_for_a_host_and_port_passes_to_the_endpoint_that_follows_there) {
  use_default_link_cap();
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      Endpoint client(kPlainCaller);
      const fi_addr_t entry = insert_port(client, service_port());
      std::deque<Receive> receives;
      for (size_t life = 0; life < 3; ++life) {
        const Case name("life %zu", life);
        const Scalable server(scalable_options(
            1, 1, {.node = "127.0.0.1", .service = service_port(), .getinfo_flags = FI_SOURCE}));
        while (receives.size() < 3) receives.emplace_back(client, kSmall, Envelope{.from = entry});
        Send send(server.transmit[0], server.insert(client.address()), kSmall);
        receives[life].expect(send);
        flush(client, entry, server.receive[0]);  // Only a receive context that knows us says goodbye.
      }
    });
  });
}

Test(scalable, a_context_closes_alone_and_only_a_transmit_context_opens_again) {
  on_each_link([] {
    Scalable scalable(scalable_options(2, 2));
    Endpoint plain(kPlainCaller);
    const fi_addr_t entry = plain.peer(scalable.address());
    const fi_addr_t back = converse_with_each_context(plain, entry, scalable);
    const Receive awaited(plain, kLarge, {.tag = 1, .from = entry});

    Send last(scalable.transmit[0], back, kSmall, {.form = Form::kInject});
    scalable.transmit[0].close();
    Receive(plain, kSmall, {.from = entry}).expect(last);
    scalable.receive[0].close();
    fid_ep* opened = nullptr;
    const StderrCapture hides_the_warning;
    check_eq(fi_rx_context(scalable.ep.get(), 0, nullptr, &opened, nullptr), -FI_EOPBADSTATE,
             "fi_rx_context");
    pass_between(plain, context_of(entry, 1), scalable.receive[1], kLarge);
    pass_between(scalable.transmit[1], back, plain, kLarge, entry);

    const BareEndpoint again(scalable.domain, scalable.open_transmit(0));
    again.enable(FI_TRANSMIT);
    Send send(again, back, kLarge, {.tag = 1});
    awaited.expect(send);
    check_eq(awaited.source, entry, "the source");
  });
}

Test(scalable, receive_contexts_listen_at_ports_in_a_row) {
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
        const Case name("address format %u", format);
        const Options options{.address_format = format, .av_context_bits = kContextBits};
        const Scalable server(scalable_options(2, 3,
                                               {.address_format = format,
                                                .node = "127.0.0.1",
                                                .service = service_port(),
                                                .getinfo_flags = FI_SOURCE}));
        Endpoint client(options);
        converse_with_each_context(client, insert_port(client, service_port()), server);
        Endpoint unaware({.address_format = format});
        pass_between(unaware, insert_port(unaware, port_after(2)), server.receive[2], kSmall);
      }
    });
  });
}

Test(scalable, the_range_of_ports_must_hold_a_row_for_the_receive_contexts) {
  with_ports_to_itself([](const Channel&) {
    static constexpr Options kByPort{.address_format = FI_SOCKADDR_IN, .av_context_bits = kContextBits};
    const Endpoint obstacle(
        {.node = "127.0.0.1", .service = port_after(2).c_str(), .getinfo_flags = FI_SOURCE});
    {
      const Variable too_few("FI_TETHER_PORTS", (port_after(0) + "-" + port_after(4)).c_str());
      StderrCapture capture;
      const int result = try_scalable(Domain(scalable_options(1, 3, kByPort)));
      check_contains(capture.finish(), "FI_TETHER_PORTS");
      check_eq(result, -FI_EADDRINUSE, "fi_scalable_ep");
    }
    on_each_link([] {
      Endpoint client(kByPort);
      const Variable enough("FI_TETHER_PORTS", (port_after(0) + "-" + port_after(5)).c_str());
      const Scalable server(scalable_options(1, 3, kByPort));
      check_text(std::to_string(port_in(server.address())), port_after(3).c_str());
      converse_with_each_context(client, client.peer(server.address()), server);
    });
  });
}

Test(scalable, each_context_resumes_its_own_links_and_has_its_own_statistics) {
  use_default_link_cap();
  on_each_link([] {
    Scalable sender(scalable_options(3, 1));
    Scalable receiver(scalable_options(1, 2));
    const fi_addr_t peer = sender.insert(receiver.address());
    const fi_addr_t back = receiver.insert(sender.address());
    for (size_t i = 0; i < 2; ++i) flush(sender.transmit[i], context_of(peer, i), receiver.receive[i]);
    constexpr size_t kSizes[] = {kSmall, kLarge, kMiddling};
    for (size_t round = 0; round < 6; ++round) {
      std::deque<Send> sends;
      for (size_t i = 0; i < 6; ++i)
        sends.emplace_back(sender.transmit[i % 2], context_of(peer, i % 2), kSizes[i / 2]);
      std::deque<Receive> receives;
      for (size_t i = 0; i < 6; ++i)
        receives.emplace_back(receiver.receive[i % 2], kLarge, Envelope{.from = back});
      for (size_t i = 0; i < round; ++i) progress();
      reset_network_link(sender.transmit[1].ep(), context_of(peer, 1));
      for (size_t i = 0; i < sends.size(); ++i) receives[i].expect(sends[i]);
      flush(sender.transmit[1], context_of(peer, 1), receiver.receive[1]);
    }
    for (size_t i = 0; i < 2; ++i) {
      const uint64_t resets = i == 1 && configuration().link != kShm ? 6 : 0;
      check_eq(peer_status(sender.transmit[i].ep(), context_of(peer, i)).reconnects, resets, "reconnects");
      check_eq(live_statistics(receiver.receive[i].ep()).reconnects, resets, "the receiver's reconnects");
      check_eq(sender.transmit[i].close().reconnects, resets, "the reconnects of the line");
    }
    check_eq(sender.transmit[2].close().frames, 0, "the frames of an unused context");
  });
}

Test(scalable, threads_drive_their_own_contexts_and_no_other) {
  use_manual_progress();
  on_each_link([] {
    constexpr size_t kContexts = 3;
    const Scalable scalable(scalable_options(kContexts, kContexts, {.threading = FI_THREAD_COMPLETION}));
    const fi_addr_t self = scalable.insert(scalable.address());
    for (size_t i = 0; i < kContexts; ++i)
      flush(scalable.transmit[i], context_of(self, (i + 1) % kContexts),
            scalable.receive[(i + 1) % kContexts]);
    scalable.receive[1].queue().pause();
    Send unserved(scalable.transmit[0], context_of(self, 1), 0, {.flags = FI_DELIVERY_COMPLETE});
    const Receive awaiting(scalable.receive[1], 0);
    progress_for(0.005);
    check(!unserved.done, "a context was driven through the CQ of another");
    scalable.receive[1].queue().resume();
    awaiting.expect(unserved);

    std::atomic<size_t> finished = 0;
    for (const auto* contexts : {&scalable.transmit, &scalable.receive}) {
      for (const BareEndpoint& context : *contexts) context.queue().pause();
    }
    std::deque<std::jthread> threads;
    for (size_t i = 0; i < kContexts; ++i) {
      threads.emplace_back([&, i] {
        const auto poll_until = [&](const auto& holds) {
          progress_until(
              [&] {
                for (fid_cq* cq : {scalable.transmit[i].cq(), scalable.receive[i].cq()}) file_completions(cq);
                return holds();
              },
              "a neighbour");
        };
        for (uint64_t round = 1; round <= unless_emulated(50U, 20); ++round) {
          const size_t size = round % 10 == 0 ? kLarge : round;
          const Receive receive(scalable.receive[i], size, {.from = self});
          Send send(scalable.transmit[i], context_of(self, (i + 1) % kContexts), size, {.seed = round});
          poll_until([&] { return send.done && receive.done; });
          receive.expect(send);
        }
        ++finished;
        poll_until([&] { return finished == kContexts; });
      });
    }
  });
}
