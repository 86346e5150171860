// Counters that are bound to an endpoint after fi_enable, as OpenSHMEM binds them.
#include <map>
#include <thread>

#include "harness/contexts.hpp"
#include "harness/extension.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(late_counter);

namespace {

constexpr uint64_t kCounterFlags[] = {FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE};

// Two messages, three writes and a read of each size, so that no counter can stand in for another.
void use_every_operation(const Couple& couple, const Region& region) {
  for (const size_t size : {kSmall, kLarge}) {
    for (const Form form : {Form::kPlain, size == kSmall ? Form::kInject : Form::kMessage}) {
      const Receive receive(*couple.near, size, {.form = Form::kPlain});
      Send send(*couple.far, couple.to_near, size, {.form = form});
      receive.expect(send);
    }
    for (const uint64_t kind : {FI_WRITE, FI_WRITE, FI_WRITE, FI_READ})
      Access(*couple.far, couple.to_near, size, {region.range(0, size)}, {.kind = kind}).finish();
  }
}

void count_from_the_bind_on(fi_ep_type type, int mr_mode) {
  const Case name("type %d, mr_mode %d", type, mr_mode);
  const Options options{.caps = kAccessCaps | FI_RMA_EVENT, .mr_mode = mr_mode, .type = type};
  Couples couples(options, options);
  const Region region(couples.near_domain().domain.get(), *couples.near_domain().info, kLarge);
  check_ok(fi_mr_enable(region.mr.get()), "fi_mr_enable");
  const Couple& couple = couples.add();
  use_every_operation(couple, region);
  const Receive posted_before(*couple.near, kSmall, {.kind = FI_MSG});
  Send sent_before(*couple.far, couple.to_near, kLarge, {.tag = 1});
  flush(*couple.far, couple.to_near, *couple.near);

  std::map<uint64_t, Owned<fid_cntr>> counters;
  for (const uint64_t flag : kCounterFlags) {
    const bool is_near = (flag & (FI_RECV | kRemoteAccess)) != 0;
    counters[flag] = (is_near ? couples.near_domain() : couples.far_domain()).open_counter();
    (is_near ? couple.near : couple.far)->bind(counters[flag].get(), flag);
    check_eq(fi_cntr_read(counters[flag].get()), 0, "a new counter");
  }
  Send sent_after(*couple.far, couple.to_near, kSmall, {.kind = FI_MSG});
  posted_before.expect(sent_after);
  Receive(*couple.near, kLarge, {.tag = 1}).expect(sent_before);
  use_every_operation(couple, region);
  reset_network_link(couple.far->ep(), couple.to_near);
  use_every_operation(couple, region);

  const std::map<uint64_t, uint64_t> counts{{FI_SEND, 10}, {FI_RECV, 10},       {FI_WRITE, 12},
                                            {FI_READ, 4},  {FI_REMOTE_READ, 4}, {FI_REMOTE_WRITE, 12}};
  for (const auto& [flag, count] : counts) {
    const Case counter_name("flag %#zx", flag);
    fid_cntr* const counter = counters[flag].get();
    progress_until([&] { return fi_cntr_read(counter) >= count; }, "a count");
    check_eq(fi_cntr_read(counter), count, "the count");
    check_eq(fi_close(&counter->fid), -FI_EBUSY, "closing a bound counter");
  }
  couples.clear();
}

}  // namespace

Test(late_counter, counts_all_that_completes_after_the_bind) {
  use_default_link_cap();
  on_each_link([] {
    count_from_the_bind_on(FI_EP_RDM, 0);
    count_from_the_bind_on(FI_EP_RDM, FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY);
    count_from_the_bind_on(FI_EP_MSG, 0);
  });
}

Test(late_counter, reading_it_or_waiting_on_it_drives_the_endpoint) {
  use_manual_progress();
  use_default_link_cap();
  on_each_link([] {
    for (const fi_wait_obj wait_object : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
      const Case name("wait object %d", wait_object);
      Couples couples({.wait_object = wait_object}, {});
      const Couple& couple = couples.add();
      flush(*couple.far, couple.to_near, *couple.near);
      const Receive receives[] = {{*couple.near, kLarge}, {*couple.near, kSmall}};
      couple.near->queue().pause();
      couple.near->bind(couple.near->counter(), FI_RECV);

      Send first(*couple.far, couple.to_near, kLarge);
      progress_until([&] { return couple.near->count() == 1 && first.done; }, "the first count");
      std::jthread sender([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));  // By then the wait sleeps.
        Send(*couple.far, couple.to_near, kSmall, {.seed = 1}).finish();
      });
      check_ok(fi_cntr_wait(couple.near->counter(), 2, 30'000), "fi_cntr_wait");
      sender.join();
      couple.near->queue().resume();
      receives[0].expect(first);
      receives[1].expect(kSmall, {.seed = 1});
    }
  });
}

Test(late_counter, a_flag_takes_one_counter_and_nothing_else_is_bound_late) {
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG}) {
    const Case name("type %d", type);
    const Domain domain({.caps = kAccessCaps | FI_RMA_EVENT, .type = type});
    const Domain foreign({.caps = kAccessCaps, .type = type});
    const auto av = domain.open_av();
    const auto eq = domain.open_eq();
    const auto cq = domain.open_cq();
    const auto second = domain.open_counter();
    const BareEndpoint endpoint(domain, domain.open_endpoint());
    check_ok(type == FI_EP_RDM ? endpoint.try_bind(av.get()) : endpoint.try_bind(eq.get()), "fi_ep_bind");
    endpoint.enable(FI_TRANSMIT | FI_RECV, FI_SEND);
    check_eq(endpoint.try_bind(foreign.open_counter().get(), FI_RECV), -FI_EINVAL, "a foreign counter");
    check_eq(endpoint.try_bind(second.get(), FI_SEND | FI_RECV), -FI_EINVAL, "a free flag and a taken one");
    for (const uint64_t flag : kCounterFlags) {
      if (flag != FI_SEND) endpoint.bind(endpoint.counter(), flag);
      check_eq(endpoint.try_bind(second.get(), flag), -FI_EINVAL, "a second counter");
    }
    check_eq(endpoint.try_bind(cq.get(), FI_RECV), -FI_EOPBADSTATE, "a late CQ");
    check_eq(endpoint.try_bind(av.get()), -FI_EOPBADSTATE, "a late AV");
    check_eq(endpoint.try_bind(eq.get()), -FI_EOPBADSTATE, "a late EQ");
  }
}
