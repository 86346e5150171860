// Endpoints that share a transmit context, and take their receives from a shared receive context.
#include <thread>

#include "harness/contexts.hpp"
#include "harness/extension.hpp"
#include "harness/later_api.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(shared_context);

namespace {

constexpr fi_ep_type kSharingTypes[] = {FI_EP_RDM, FI_EP_MSG};

Options sharing_options(fi_ep_type type, fi_threading threading = FI_THREAD_DOMAIN) {
  return {.caps = FI_MSG | FI_TAGGED | FI_MULTI_RECV | (type == FI_EP_RDM ? FI_SOURCE : 0),
          .threading = threading,
          .type = type,
          .transmit_contexts = FI_SHARED_CONTEXT,
          .receive_contexts = FI_SHARED_CONTEXT};
}

Owned<fid_stx> open_shared_transmit(const Domain& domain) {
  fid_stx* opened = nullptr;
  check_ok(fi_stx_context(domain.domain.get(), domain.info->tx_attr, &opened, nullptr), "fi_stx_context");
  return Owned<fid_stx>(opened);
}

Owned<fid_ep> open_shared_receive(const Domain& domain) {
  fid_ep* opened = nullptr;
  check_ok(fi_srx_context(domain.domain.get(), domain.info->rx_attr, &opened, nullptr), "fi_srx_context");
  return Owned<fid_ep>(opened);
}

// The near endpoints share both contexts, and the far ones are plain.
class Sharers : public Couples {
 public:
  explicit Sharers(fi_ep_type type, fi_threading threading = FI_THREAD_DOMAIN)
      : Couples(sharing_options(type, threading),
                {.caps = FI_MSG | FI_TAGGED, .threading = threading, .type = type}),
        name_("type %d", type) {}
  ~Sharers() { clear(); }

  [[nodiscard]] fid_ep* context() const { return receive_.get(); }

  Couple& join(uint64_t bind_flags = 0, uint64_t queued = FI_TRANSMIT | FI_RECV) {
    return add([&](const BareEndpoint& endpoint) {
      endpoint.bind(transmit_.get());
      endpoint.bind(receive_.get());
      endpoint.enable(queued | bind_flags, FI_RECV);
    });
  }

  // All that the far endpoint has sent is then with the context.
  void flush(const Couple& couple) const { tether::test::flush(*couple.far, couple.to_near, context()); }

 private:
  Case name_;
  Owned<fid_stx> transmit_ = open_shared_transmit(near_domain());
  Owned<fid_ep> receive_ = open_shared_receive(near_domain());
};

template <void (*kBody)(Sharers&)>
void on_each_link_and_type() {
  use_default_link_cap();
  on_each_link([] {
    for (const fi_ep_type type : kSharingTypes) {
      Sharers sharers(type);
      kBody(sharers);
    }
  });
}

void check_queue(const Operation& operation, const Couple& couple, Where where = Where::current()) {
  check(operation.queue == couple.near->cq(), "the entry is in the CQ of another endpoint", where);
}

void check_arrival(const Receive& receive, Send& send, const Couple& couple, Where where = Where::current()) {
  receive.expect(send, where);
  check_queue(receive, couple, where);
  if (couple.to_far != FI_ADDR_UNSPEC) check_eq(receive.source, couple.to_far, "the source", where);
}

void pass_to_context(const Sharers& sharers, const Couple& couple, size_t size, uint64_t kind = FI_TAGGED,
                     Arrival arrival = Arrival::kExpected) {
  Send send(*couple.far, couple.to_near, size, {.kind = kind});
  if (arrival == Arrival::kUnexpected) sharers.flush(couple);
  // The address is to be ignored.
  check_arrival(Receive(sharers.context(), size, {.kind = kind, .form = Form::kPlain, .from = 99}), send,
                couple);
}

void complete_at_each_endpoint(Sharers& sharers) {
  const Receive early(sharers.context(), kLarge, {.tag = 1});
  const Couple* const couples[] = {&sharers.join(), &sharers.join(), &sharers.join()};
  Send first(*couples[1]->far, couples[1]->to_near, kLarge, {.tag = 1});
  check_arrival(early, first, *couples[1]);
  for (const Couple* couple : couples) {
    check_eq(couple->near->count(), couple == couples[1] ? 1 : 0, "the count before");
    for (const size_t size : {size_t{0}, kSmall, kMiddling, kLarge}) {
      for (const Kind& kind : kKinds) {
        const Case name("%zu bytes, %s", size, kind.name);
        for (const Arrival arrival : kArrivals) pass_to_context(sharers, *couple, size, kind.flag, arrival);
      }
      Send reply(*couple->near, couple->to_far, size);
      Receive(*couple->far, size).expect(reply);
      check_queue(reply, *couple);
    }
    check_eq(couple->near->count(), couple == couples[1] ? 25 : 24, "the count after");
  }

  const Couple& selective = sharers.join(FI_SELECTIVE_COMPLETION);
  for (const size_t size : {kSmall, kLarge}) {
    const Receive unreported(sharers.context(), size);
    Send(*selective.far, selective.to_near, size, {.seed = 1}).finish();
    sharers.flush(selective);
    progress_until([&] { return selective.near->count() == 2; }, "the count");
    check_ok(fi_cntr_set(selective.near->counter(), 0), "fi_cntr_set");
    progress();
    unreported.buffer().check_holds(1, size);
    check(!unreported.done, "a receive without FI_COMPLETION has an entry");
    pass_to_context(sharers, *couples[0], size);
  }
}

void probe_the_context(Sharers& sharers) {
  const Couple& oldest = sharers.join();
  const Couple& newer = sharers.join();
  Operation probe;
  const auto run = [&](const Envelope& wanted, std::span<const iovec> iov = {}) {
    probe.done = false;
    check_ok(try_receive(sharers.context(), iov, wanted, &probe.context), "fi_trecvmsg");
    return probe.wait().len;
  };
  for (const size_t size : {kSmall, kLarge}) {
    Send claimed(*newer.far, newer.to_near, size);
    Send discarded(*newer.far, newer.to_near, size + 1);
    sharers.flush(newer);
    Send kept(*oldest.far, oldest.to_near, size + 2);
    sharers.flush(oldest);
    check_eq(run({.flags = FI_PEEK}), size, "the peek's len");
    check_queue(probe, newer);
    check_eq(run({.flags = FI_PEEK | FI_CLAIM}), size, "the claim's len");
    const Receive discard(sharers.context(), 0, {.flags = FI_PEEK | FI_DISCARD});
    discard.wait();
    check_queue(discard, newer);
    discarded.finish();
    check_arrival(Receive(sharers.context(), size + 2), kept, oldest);
    const Buffer target(size);
    run({.flags = FI_CLAIM}, target.iov());
    check_queue(probe, newer);
    target.check_holds(claimed.envelope().seed, size);
    claimed.finish();
  }
}

void report_to_the_oldest_endpoint(Sharers& sharers) {
  fid_ep* const context = sharers.context();
  Receive stays(context, kSmall, {.tag = 1});
  const auto check_no_queue = [&] {
    check_eq(fi_cancel(&context->fid, &stays.context), -FI_ENOCQ, "fi_cancel without a CQ");
    Operation peek;
    check_eq(try_receive(context, {}, {.flags = FI_PEEK}, &peek), -FI_ENOCQ, "a peek without a CQ");
  };
  check_no_queue();
  for (Couple* couple : {&sharers.join(), &sharers.join(), &sharers.join()}) {
    for (const Kind& kind : kKinds) {
      Receive cancelled(context, kSmall, {.kind = kind.flag});
      check_ok(fi_cancel(&context->fid, &cancelled.context), "fi_cancel");
      check_has(cancelled.wait(FI_ECANCELED).flags, FI_RECV | kind.flag, "flags");
      check_queue(cancelled, *couple);
    }
    const Receive peek(context, 0, {.flags = FI_PEEK});
    peek.wait(FI_ENOMSG);
    check_queue(peek, *couple);
    couple->near->close();
  }
  check_no_queue();
  const Couple& last = sharers.join();
  Send send(*last.far, last.to_near, kSmall, {.tag = 1});
  check_arrival(stays, send, last);
}

void fill_a_buffer_from_two_endpoints(Sharers& sharers) {
  fid* const context = &sharers.context()->fid;
  size_t minimum = 50;
  check_ok(fi_setopt(context, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum), "fi_setopt");
  size_t length = sizeof minimum;
  check_ok(fi_getopt(context, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(minimum = 0), &length), "fi_getopt");
  check_eq(minimum, 50, "the minimum");
  const Couple* const couples[] = {&sharers.join(), &sharers.join()};
  for (const Couple* couple : couples) {
    sharers.flush(*couple);
    couple->near->queue().pause();  // A buffer has many entries.
  }

  for (const size_t spare : {minimum - 1, minimum}) {
    const Case name("%zu bytes to spare", spare);
    const Receive buffer(sharers.context(), kLarge + kSmall + spare,
                         {.kind = FI_MSG, .flags = FI_MULTI_RECV});
    const auto* place = static_cast<const unsigned char*>(buffer.buffer().data());
    fi_cq_err_entry entry{};
    for (const size_t i : {0U, 1U}) {
      Send send(*couples[i]->far, couples[i]->to_near, i == 0 ? kLarge : kSmall, {.kind = FI_MSG});
      entry = next_entry(couples[i]->near->cq());
      check(entry.err == 0 && entry.op_context == &buffer.context && entry.buf == place,
            "the entry is wrong");
      check_eq(entry.len, send.size(), "len");
      check_pattern({place, entry.len}, send.envelope().seed);
      place += entry.len;
      send.finish();
    }
    check_eq((entry.flags & FI_MULTI_RECV) != 0, spare < minimum, "the release by the last message");
    if (spare < minimum) continue;

    const Receive next(sharers.context(), kSmall, {.kind = FI_MSG});
    Send(*couples[1]->far, couples[1]->to_near, kSmall, {.kind = FI_MSG}).finish();
    check(next_entry(couples[1]->near->cq()).op_context == &next.context, "the next receive was not taken");
    entry = next_entry(couples[0]->near->cq());
    check(entry.op_context == &buffer.context && entry.flags == FI_MULTI_RECV, "the release is wrong");
  }
}

void fill_a_buffer_from_an_endpoint_without_a_queue(Sharers& sharers) {
  const Couple& oldest = sharers.join();
  const Couple& counting = sharers.join(0, FI_TRANSMIT);
  oldest.near->queue().pause();
  const Receive buffer(sharers.context(), kSmall, {.kind = FI_MSG, .flags = FI_MULTI_RECV});
  Send send(*counting.far, counting.to_near, kSmall, {.kind = FI_MSG});
  const fi_cq_err_entry entry = next_entry(oldest.near->cq());
  check(entry.err == 0 && entry.op_context == &buffer.context && entry.flags == FI_MULTI_RECV,
        "the release is wrong");
  check_eq(counting.near->count(), 1, "the count");
  buffer.buffer().check_holds(send.envelope().seed, kSmall);
  send.finish();
}

void close_one_of_the_endpoints(Sharers& sharers) {
  Couple& closing = sharers.join();
  const Couple& staying = sharers.join();
  const Receive posted(sharers.context(), kSmall, {.tag = 1});
  std::deque<Send> lost;
  for (const size_t size : {kSmall, kMiddling, kLarge})
    lost.emplace_back(*closing.far, closing.to_near, size, Envelope{.tag = 2});
  lost.emplace_back(*closing.far, closing.to_near, kLarge, Envelope{.tag = 3});
  Send kept(*staying.far, staying.to_near, kLarge, {.tag = 2});
  sharers.flush(closing);
  sharers.flush(staying);
  const Receive begun(sharers.context(), kLarge, {.tag = 3});
  closing.near->close();
  begun.wait(FI_ECANCELED);
  check_queue(begun, closing);
  lost.back().wait_for_failure();
  closing.far->close();

  check_arrival(Receive(sharers.context(), kLarge, {.tag = 2}), kept, staying);
  Receive(sharers.context(), 0, {.ignore = kAnyTag, .flags = FI_PEEK}).wait(FI_ENOMSG);
  Send send(*staying.far, staying.to_near, kSmall, {.tag = 1});
  check_arrival(posted, send, staying);
}

// Numbered messages, of which as many are sent as the receiver's budget lets through.
class BudgetProbe {
 public:
  explicit BudgetProbe(const Couple& couple) : couple_(couple) {}

  size_t send_until_held_back() {
    do {
      while (offer()) check(sends_.size() < 100'000, "there is no end to what is accepted");
      progress_for(unless_emulated(0.01, 0.3));
    } while (offer());
    return completed();
  }

  [[nodiscard]] size_t completed() const {
    return static_cast<size_t>(
        std::ranges::count_if(sends_, [](const Operation& send) { return send.done.load(); }));
  }
  [[nodiscard]] size_t accepted() const { return sends_.size(); }
  void finish() const { sends_.back().wait(); }

 private:
  bool offer() {
    const Envelope envelope{.tag = sends_.size()};
    const ssize_t result = try_send(couple_.far->ep(), couple_.to_near, {}, envelope, &sends_.emplace_back());
    if (result == -FI_EAGAIN) sends_.pop_back();
    check(result == 0 || result == -FI_EAGAIN, "a send was refused");
    return result == 0;
  }

  const Couple& couple_;
  std::deque<Operation> sends_;
};

constexpr size_t kSharedBudget = 2000;

void share_one_budget(Sharers& sharers) {
  Couple& first = sharers.join();
  const Couple& second = sharers.join();
  BudgetProbe early(first);
  BudgetProbe late(second);
  const StderrCapture hides_the_warning;
  for (const Couple* couple : {&std::as_const(first), &second}) sharers.flush(*couple);
  progress_until([&] { return early.send_until_held_back() >= kSharedBudget * 3 / 4; }, "the first flood");
  check(late.send_until_held_back() < kSharedBudget / 2, "the second endpoint has a budget of its own");
  first.near->close();
  progress_until([&] { return late.send_until_held_back() >= kSharedBudget; }, "the budget to come back");
  for (size_t i = 0; i < late.accepted(); ++i)
    check_eq(Receive(sharers.context(), 0, {.ignore = kAnyTag}).wait().tag, i, "the number of the message");
  late.finish();
  first.far->close();
  progress();
}

void receive_through_resets(Sharers& sharers) {
  constexpr size_t kSizes[] = {kSmall, kLarge, 0, kMiddling};
  const Couple* const couples[] = {&sharers.join(), &sharers.join()};
  for (const Couple* couple : couples) sharers.flush(*couple);
  for (size_t round = 0; round < 8; ++round) {
    std::deque<Send> sends;
    std::deque<Receive> receives;
    const auto post_receives = [&](size_t total) {
      while (receives.size() < total)
        receives.emplace_back(sharers.context(), kLarge, Envelope{.tag = receives.size() % 2});
    };
    post_receives(round);
    for (size_t i = 0; i < 8; ++i)
      sends.emplace_back(*couples[i % 2]->far, couples[i % 2]->to_near, kSizes[i / 2],
                         Envelope{.tag = i % 2});
    for (size_t i = 0; i < round / 2; ++i) progress();
    reset_network_link(couples[0]->near->ep(), couples[0]->to_far);
    reset_network_link(couples[1]->far->ep(), couples[1]->to_near);
    post_receives(sends.size());
    for (size_t i = 0; i < sends.size(); ++i) check_arrival(receives[i], sends[i], *couples[i % 2]);
    for (const Couple* couple : couples) sharers.flush(*couple);
  }
  for (const Couple* couple : couples)
    check_eq(live_statistics(couple->near->ep()).reconnects, configuration().link == kShm ? 0 : 8,
             "reconnects");
}

}  // namespace

Test(shared_context, is_offered_only_if_asked_for) {
  for (const fi_ep_type type : kSharingTypes) {
    const Case name("type %d", type);
    const Domain plain({.caps = 0, .type = type});
    const fi_domain_attr& limits = *plain.info->domain_attr;
    check(limits.max_ep_stx_ctx == 0 && limits.max_ep_srx_ctx == 0, "shared contexts are offered unasked");
    check(limits.max_ep_tx_ctx == 1 && limits.max_ep_rx_ctx == 1, "several contexts are offered unasked");
    check_eq(plain.info->caps & FI_NAMED_RX_CTX, 0, "FI_NAMED_RX_CTX, unasked");

    for (const bool transmit : {true, false}) {
      for (const bool by_count : {true, false}) {
        const auto count = transmit ? &fi_ep_attr::tx_ctx_cnt : &fi_ep_attr::rx_ctx_cnt;
        const auto limit = transmit ? &fi_domain_attr::max_ep_stx_ctx : &fi_domain_attr::max_ep_srx_ctx;
        const auto hints = make_hints({.caps = FI_TAGGED, .type = type});
        (by_count ? hints->ep_attr->*count : hints->domain_attr->*limit) = by_count ? FI_SHARED_CONTEXT : 1;
        const auto [result, info] = get_info(hints.get());
        check_ok(result, "fi_getinfo");
        check(info->domain_attr->*limit > 0, "no endpoint may share a context");
        check_eq(info->ep_attr->*count, by_count ? FI_SHARED_CONTEXT : 1, "the count of contexts");
      }
    }
  }
  for (const uint64_t directed : {uint64_t{FI_DIRECTED_RECV}, kTaggedDirectedReceive}) {
    const auto hints = make_hints({.caps = FI_TAGGED | directed, .transmit_contexts = FI_SHARED_CONTEXT});
    check_ok(get_info(hints.get()).result, "directed receives with a shared transmit context");
    hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
    check_eq(get_info(hints.get()).result, -FI_ENODATA, "directed receives on a shared context");

    const Domain domain({.caps = FI_TAGGED | directed});
    const auto context = open_shared_receive(domain);
    const StderrCapture hides_the_warning;
    check_eq(BareEndpoint(domain, domain.open_endpoint()).try_bind(context.get()), -FI_EINVAL,
             "binding an endpoint with directed receives");
  }
}

Test(shared_context, misuse_is_refused) {
  const StderrCapture capture;
  for (const fi_ep_type type : kSharingTypes) {
    const Case name("type %d", type);
    const Domain domain(sharing_options(type));
    const Domain foreign(sharing_options(type));
    const auto av = domain.open_av();
    const auto eq = domain.open_eq();
    const auto transmit = open_shared_transmit(domain);
    const auto receive = open_shared_receive(domain);
    const auto spare = open_shared_receive(domain);
    for (const bool transmit_first : {true, false}) {
      const BareEndpoint endpoint(domain, domain.open_endpoint());
      check_ok(type == FI_EP_RDM ? endpoint.try_bind(av.get()) : endpoint.try_bind(eq.get()), "fi_ep_bind");
      endpoint.bind(endpoint.cq(), FI_TRANSMIT | FI_RECV);
      check_eq(endpoint.try_bind(open_shared_transmit(foreign).get()), -FI_EINVAL, "a foreign context");
      check_eq(endpoint.try_bind(open_shared_receive(foreign).get()), -FI_EINVAL, "a foreign context");
      for (const bool is_transmit : {transmit_first, !transmit_first}) {
        check_eq(fi_enable(endpoint.ep()), -FI_EOPBADSTATE, "fi_enable without a context");
        check_contains(capture.so_far(), "FI_SHARED_CONTEXT");
        fid* const context = is_transmit ? &transmit->fid : &receive->fid;
        check_ok(fi_ep_bind(endpoint.ep(), context, 0), "binding a context");
        check_eq(fi_ep_bind(endpoint.ep(), context, 0), -FI_EINVAL, "binding it twice");
        check_eq(fi_close(context), -FI_EBUSY, "closing a context in use");
      }
      check_eq(endpoint.try_bind(spare.get()), -FI_EINVAL, "a second receive context");
      endpoint.enable(0);
      check_eq(endpoint.try_bind(spare.get()), -FI_EOPBADSTATE, "a late context");
      const Buffer buffer(1);
      for (const Kind& kind : kKinds) {
        for (const Form form : {Form::kPlain, Form::kVector, Form::kMessage})
          check_eq(try_receive(endpoint.ep(), buffer.iov(), {kind.flag, form}, nullptr), -FI_EOPNOTSUPP,
                   "a receive on the endpoint");
        for (const Form form : {Form::kPlain, Form::kVector, Form::kMessage, Form::kData, Form::kInject})
          check_eq(try_send(receive.get(), 0, buffer.iov(), {kind.flag, form}, nullptr), -FI_EOPNOTSUPP,
                   "a send on the receive context");
      }
    }
    check_eq(fi_close(&domain.domain->fid), -FI_EBUSY, "closing the domain");
  }
}

Test(shared_context, a_completion_goes_to_the_endpoint_that_got_the_message) {
  on_each_link_and_type<complete_at_each_endpoint>();
}

Test(shared_context, peeks_claims_and_discards_see_the_messages_of_all_endpoints) {
  on_each_link_and_type<probe_the_context>();
}

Test(shared_context, an_entry_without_a_message_goes_to_the_oldest_endpoint) {
  on_each_link_and_type<report_to_the_oldest_endpoint>();
}

Test(shared_context, a_multi_receive_buffer_takes_the_messages_of_all_endpoints) {
  on_each_link_and_type<fill_a_buffer_from_two_endpoints>();
}

Test(shared_context, a_multi_receive_buffer_is_released_though_its_last_message_is_only_counted) {
  on_each_link_and_type<fill_a_buffer_from_an_endpoint_without_a_queue>();
}

Test(shared_context, an_endpoint_that_closes_takes_only_its_own_messages_along) {
  use_manual_progress();
  // A body that is pulled cannot arrive within the call that posts its receive.
  const Variable checked_and_so_pulled("FI_TETHER_INTEGRITY", "1");
  on_each_link_and_type<close_one_of_the_endpoints>();
}

Test(shared_context, the_end_of_a_connection_leaves_the_receives_posted) {
  on_each_link([] {
    Sharers sharers(FI_EP_MSG);
    const Couple& staying = sharers.join();
    for (const auto end : {&Couple::near, &Couple::far}) {
      const Couple& leaving = sharers.join();
      sharers.flush(leaving);
      const Receive posted(sharers.context(), kLarge);
      check_ok(fi_shutdown((leaving.*end)->ep(), 0), "fi_shutdown");
      await_state(leaving.far->ep(), FI_ADDR_UNSPEC, FI_TETHER_PEER_CLOSED);
      progress_for(0.005);
      Send send(*staying.far, staying.to_near, kLarge);
      check_arrival(posted, send, staying);
    }
  });
}

Test(shared_context, its_endpoints_have_one_budget_for_unexpected_messages) {
  use_manual_progress();
  const Variable budget("FI_TETHER_UNEXPECTED_MESSAGES", std::to_string(kSharedBudget).c_str());
  on_each_link_and_type<share_one_budget>();
}

Test(shared_context, messages_arrive_once_and_in_order_through_resets) {
  on_each_link_and_type<receive_through_resets>();
}

// Every thread polls every CQ, and posts on the one context.
Test(shared_context, threads_may_post_and_poll_at_once) {
  on_each_link([] {
    Sharers sharers(FI_EP_RDM, FI_THREAD_SAFE);
    const Couple* const couples[] = {&sharers.join(), &sharers.join(), &sharers.join()};
    std::deque<std::jthread> threads;
    for (const Couple* couple : couples) {
      threads.emplace_back([&sharers, couple] {
        const Envelope envelope{.tag = couple->to_far};
        for (size_t round = 0; round < unless_emulated(100U, 20); ++round) {
          Send send(*couple->far, couple->to_near, round % 10 == 9 ? kLarge : round, envelope);
          check_arrival(Receive(sharers.context(), send.size(), envelope), send, *couple);
        }
      });
    }
  });
}

// The close naps until its peer takes an inject. Meanwhile another thread polls the context's worker.
Test(shared_context, peers_that_call_while_an_endpoint_closes_leave_no_message_behind) {
  use_manual_progress();
  use_default_link_cap();
  on_each_link([] {
    Sharers sharers(FI_EP_RDM, FI_THREAD_SAFE);
    sharers.flush(sharers.join());
    Couple& closing = sharers.join();
    const Address address = name_of(closing.near->ep());
    Endpoint callers[4];
    closing.far->queue().pause();
    Send(*closing.near, closing.to_far, kSmall, {.form = Form::kInject}).finish();
    std::jthread poller([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));  // By then a nap outlasts a handshake.
      for (Endpoint& caller : callers) {
        const Send send(caller, caller.peer(address), kSmall);
        progress_until([&] { return send.done.load(); }, "the send to end either way");
      }
      closing.far->queue().resume();
      Receive(*closing.far, kSmall).wait();
      progress_for();
    });
    closing.near->close();
    poller.join();
    Receive(sharers.context(), 0, {.flags = FI_PEEK}).wait(FI_ENOMSG);
  });
}
