// Endpoints in a process that forks or exits.
#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>
#include <sys/mman.h>

#include <csignal>
#include <thread>

#include "harness/connection.hpp"
#include "harness/host.hpp"
#include "harness/sanitizers.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(lifetime);

namespace {

// How a child sends, and what it does before it exits.
struct Farewell {
  const char* name;
  size_t count;
  size_t size;
  Form form = Form::kMessage;
  Options options = {};
  void (*last_act)(Endpoint& endpoint) = [](Endpoint&) {};
  bool dies = true;  // As its peers see it.
};

const Farewell* farewell = nullptr;
Endpoint* endpoint_at_exit = nullptr;

[[noreturn]] void exit_as_it_is() {
  excuse_leaks();
  std::exit(EXIT_SUCCESS);
}

void* map_inaccessible_page() {
  void* const page = mmap(nullptr, 4 * kKiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(page != MAP_FAILED, "mmap failed");
  return page;
}

void send_and_exit(const Channel& parent) {
  Endpoint endpoint(farewell->options);
  const fi_addr_t reader = endpoint.peer(parent.exchange(endpoint));
  Send(endpoint, reader, kSmall, {.tag = 1, .flags = FI_DELIVERY_COMPLETE}).finish();
  for (size_t i = 0; i < farewell->count; ++i)
    Send(endpoint, reader, farewell->size, {.form = farewell->form, .seed = i + 1}).finish();
  farewell->last_act(endpoint);
  parent.notify();
  exit_as_it_is();
}

// The reader looks in only now and then while the child sends, and not at all while it exits.
void check_all_arrives(const Farewell& how) {
  const Case name("%s", how.name);
  farewell = &how;
  Child child(send_and_exit);
  Endpoint reader;
  const fi_addr_t sender = reader.peer(child.exchange(reader));
  Receive(reader, kSmall, {.tag = 1}).wait();
  reader.compute();
  std::atomic<bool> has_completed = false;  // Sequentially consistent.
  std::thread listener([&] {
    child.wait();
    has_completed = true;
  });
  for (usleep(100'000); !has_completed; usleep(10'000)) reader.poll();
  listener.join();
  usleep(100'000);
  // The child must not take this for a receive that it has left posted.
  Operation late;
  const Buffer bytes(kSmall);
  check_ok(try_send(reader.ep(), sender, bytes.iov(), {.tag = 2}, &late.context), "a send");
  reader.resume();
  for (size_t i = 0; i < how.count; ++i) {
    const Case message("message %zu of %zu", i, how.count);
    Receive(reader, how.size, {.from = sender}).expect(how.size, {.seed = i + 1});
  }
  if (how.dies) Receive(reader, kSmall, {.from = sender}).wait(FI_ECONNRESET);
  progress_until([&] { return late.done.load(); }, "the late send to end");
  child.join();
}

void start_thread_that_reads(Endpoint& endpoint, bool blocks) {
  std::thread([cq = endpoint.cq(), blocks] {
    for (fi_cq_tagged_entry entry{};;)
      blocks ? fi_cq_sread(cq, &entry, 1, nullptr, -1) : fi_cq_read(cq, &entry, 1);
  }).detach();
  usleep(10'000);
}

void check_refused(ssize_t result, const char* call, Where where = Where::current()) {
  check_eq(result, -FI_EOPBADSTATE, call, where);
}

Pair* inherited_pair = nullptr;
Side* inherited_side = nullptr;
Domain* inherited_domain = nullptr;

}  // namespace

Test(lifetime, completed_sends_survive_exit_and_the_peer_then_sees_a_death) {
  on_each_link([] {
    check_all_arrives({"sends", unless_emulated(400U, 100), 8 * kKiB});
    check_all_arrives({"injects", unless_emulated(400U, 100), 4 * kKiB, Form::kInject});
  });
}

Test(lifetime, they_survive_whatever_other_threads_do_in_the_provider) {
  on_each_link([] {
    constexpr Options kBlocking{.wait_object = FI_WAIT_FD};
    const Farewell cases[] = {
        {"one spins",
         200,
         4 * kKiB,
         Form::kInject,
         {},
         [](Endpoint& own) { start_thread_that_reads(own, false); }},
        {"one sleeps", 200, 4 * kKiB, Form::kInject, kBlocking,
         [](Endpoint& own) { start_thread_that_reads(own, true); }},
        {"the progress thread runs", 200, 4 * kKiB, Form::kInject, {.progress = FI_PROGRESS_AUTO}}};
    for (const Farewell& how : cases) check_all_arrives(how);
  });
}

Test(lifetime, exit_writes_to_no_buffer_of_the_program) {
  on_each_link([] {
    check_all_arrives({"a receive is posted", 400, 4 * kKiB, Form::kInject, {}, [](Endpoint& own) {
                         check_ok(fi_trecv(own.ep(), map_inaccessible_page(), kSmall, nullptr, FI_ADDR_UNSPEC,
                                           2, 0, nullptr),
                                  "fi_trecv");
                       }});
  });
}

Test(lifetime, an_exit_handler_may_still_close_an_endpoint) {
  on_each_link([] {
    const auto close_at_exit = [](Endpoint& own) {
      endpoint_at_exit = &own;
      check_ok(std::atexit([] { endpoint_at_exit->close(); }), "atexit");
    };
    check_all_arrives({"atexit", 100, 4 * kKiB, Form::kInject, {}, close_at_exit, false});
  });
}

Test(lifetime, exit_from_a_handler_inside_the_provider_warns_and_does_not_wait) {
  on_each_link([] {
    // After many calls of one thread, the provider locks in another way.
    for (const int calls : {1, 2000}) {
      static int polls = 0;
      polls = calls;
      StderrCapture capture;
      Child([](const Channel&) {
        Pair pair;
        pair.flush();
        for (int i = 0; i < polls; ++i) pair.sender.poll();
        std::signal(SIGSEGV, [](int) { exit_as_it_is(); });
        fi_tinject(pair.sender.ep(), map_inaccessible_page(), 8, pair.sender.peer(pair.receiver), 0);
        fail("the inject did not touch its buffer");
      }).join();
      check_contains(capture.finish(), "exits from a signal handler");
    }
    Pair().flush();
  });
}

Test(lifetime, a_forked_child_is_refused_its_parents_endpoint_and_told_why) {
  on_each_link([] {
    Pair pair({.caps = kAccessCaps, .wait_object = FI_WAIT_FD, .counters = FI_SEND});
    for (int i = 0; i < unless_emulated(300, 3); ++i) pair.flush();
    inherited_pair = &pair;
    Child([](const Channel&) {
      Endpoint& endpoint = inherited_pair->sender;
      fid_ep* const ep = endpoint.ep();
      const fi_addr_t peer = endpoint.peer(inherited_pair->receiver);
      uint64_t word = 0;
      fi_cq_tagged_entry entry{};
      StderrCapture capture;
      const ssize_t injected = fi_tinject(ep, &word, sizeof word, peer, 0);
      const std::string warning = capture.finish();
      check_refused(injected, "fi_tinject");
      check_contains(warning, "forked child");
      check_refused(fi_send(ep, &word, sizeof word, nullptr, peer, nullptr), "fi_send");
      check_refused(fi_recv(ep, &word, sizeof word, nullptr, FI_ADDR_UNSPEC, nullptr), "fi_recv");
      check_refused(fi_read(ep, &word, sizeof word, nullptr, peer, 0, kRegionKey, nullptr), "fi_read");
      check_refused(fi_inject_atomic(ep, &word, 1, peer, 0, kRegionKey, FI_UINT64, FI_SUM),
                    "fi_inject_atomic");
      check_refused(fi_cq_read(endpoint.cq(), &entry, 1), "fi_cq_read");
      check_refused(fi_cq_sread(endpoint.cq(), &entry, 1, nullptr, -1), "fi_cq_sread");
      check_refused(fi_cntr_wait(endpoint.counter(FI_SEND), ~uint64_t{0}, -1), "fi_cntr_wait");
      check_refused(fi_av_insert(endpoint.av(), endpoint.address().bytes, 1, nullptr, 0, nullptr),
                    "fi_av_insert");
      fid_ep* another = nullptr;
      const Owned<fi_info> info(fi_dupinfo(&endpoint.info()));
      check_refused(fi_endpoint(endpoint.domain(), info.get(), &another, nullptr), "fi_endpoint");
      Pair().transfer(kLarge, kLarge);
    }).join();
    pair.transfer(kLarge, kLarge);
  });
}

Test(lifetime, a_forked_child_closes_everything_though_a_thread_was_inside) {
  on_each_link([] {
    Side client;
    Side server;
    establish(client, server, server.listen());
    inherited_side = &server;
    const std::jthread reader([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        fi_cq_read(server.cq.get(), nullptr, 0);
        std::ignore = server.has_event();
      }
    });
    for (int round = 0; round < unless_slowed(20, 3); ++round) {
      Child([](const Channel&) {
        Side& side = *inherited_side;
        uint32_t type = 0;
        StderrCapture capture;
        const ssize_t result = fi_eq_sread(side.eq.get(), &type, nullptr, 0, 0, 0);
        std::destroy_at(&side);
        capture.finish();
        check_refused(result, "fi_eq_sread");
      }).join();
    }
  });
}

Test(lifetime, a_forked_child_may_use_a_domain_that_had_no_endpoint) {
  on_each_link([] {
    Domain domain;
    inherited_domain = &domain;
    Child child([](const Channel& parent) {
      const auto av = inherited_domain->open_av();
      const auto cq = inherited_domain->open_cq();
      const auto endpoint = inherited_domain->open_endpoint();
      inherited_domain->enable(endpoint.get(), av.get(), cq.get());
      const Buffer buffer(kSmall);
      check_ok(try_receive(endpoint.get(), buffer.iov(), {}, nullptr), "a receive");
      parent.send_address(name_of(endpoint.get()));
      check_ok(next_entry(cq.get()).err, "the receive");
      buffer.check_holds(1, kSmall);
    });
    Endpoint sender;
    Send(sender, sender.peer(child.receive_address()), kSmall, {.seed = 1}).finish();
    child.join();
  });
}
