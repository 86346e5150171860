// Lengths that do not fit in 32 bits, and hundreds of peers.
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cinttypes>
#include <cstring>
#include <deque>

#include "harness/host.hpp"
#include "harness/party.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(scale);

namespace {

constexpr size_t kWindow = 4 * kMiB;
constexpr size_t kWindows = 1025;
constexpr size_t kGiant = (kWindows - 1) * kWindow + 5;
static_assert(kGiant == (size_t{4} << 30) + 5);

// A buffer of 4 GiB and a bit that takes little memory. Most of its windows are views of the same pages. The
// others, among them those on both sides of 2 GiB and of 4 GiB, have pages and a pattern of their own.
class GiantBuffer {
 public:
  GiantBuffer()
      : base_(static_cast<unsigned char*>(mmap(nullptr, kWindows * kWindow, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    const int pages = memfd_create("window", 0);
    check(base_ != MAP_FAILED && pages >= 0 && ftruncate(pages, kWindow) == 0, "cannot map the buffer");
    for (size_t i = 0; i < kWindows; ++i) {
      if (is_private(i)) continue;
      void* view = mmap(base_ + i * kWindow, kWindow, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_FIXED | MAP_POPULATE, pages, 0);
      check(view != MAP_FAILED, "cannot map a window");
    }
    close(pages);
    base_[kGiant] = kBlank;
  }
  ~GiantBuffer() { munmap(base_, kWindows * kWindow); }
  GiantBuffer(const GiantBuffer&) = delete;
  GiantBuffer& operator=(const GiantBuffer&) = delete;

  [[nodiscard]] iovec whole() const { return {base_, kGiant}; }

  void fill() const {
    for (size_t i = 0; i < kWindows; ++i) {
      if (is_distinct(i)) write_pattern(window(i), i);
    }
  }

  void check_filled() const {
    for (size_t i = 0; i < kWindows; ++i) {
      const Case name("window %zu", i);
      if (is_distinct(i)) check_pattern(window(i), i);
    }
    check_eq(base_[kGiant], kBlank, "the byte after the message");
  }

 private:
  static bool is_private(size_t index) { return index % 256 == 0 || index % 256 == 255; }

  // Window 1 stands for all that share its pages.
  static bool is_distinct(size_t index) { return index == 1 || is_private(index); }

  [[nodiscard]] std::span<unsigned char> window(size_t index) const {
    return {base_ + index * kWindow, std::min(kWindow, kGiant - index * kWindow)};
  }

  unsigned char* base_;
};

void send_a_giant() {
  Pair pair;
  pair.flush();
  const GiantBuffer source;
  const GiantBuffer target;
  source.fill();
  const iovec from = source.whole();
  const iovec into = target.whole();
  const fi_addr_t peer = pair.sender.peer(pair.receiver);

  Operation send;
  Operation receive;
  check_ok(try_receive(pair.receiver.ep(), {&into, 1}, {}, &receive.context), "posting the receive");
  check_ok(try_send(pair.sender.ep(), peer, {&from, 1}, {}, &send.context), "posting the send");
  check_eq(receive.wait().len, kGiant, "len");
  send.wait();
  target.check_filled();

  Operation truncated;
  check_ok(try_send(pair.sender.ep(), peer, {&from, 1}, {}, &truncated.context), "posting the send");
  Receive(pair.receiver, 3).expect(kGiant, {.seed = 0});
  truncated.wait();
  check(pair.receiver.close().bytes >= kGiant, "the count of bytes has wrapped");
}

const size_t kProcesses = unless_slowed<size_t>(6, 2);
const size_t kSpokesPerProcess = unless_slowed<size_t>(100, 10);
const size_t kSpokes = kProcesses * kSpokesPerProcess;

// Each spoke answers the hub with the number that the hub gave it.
void run_spokes(const Channel& parent) {
  limit_descriptors(4096);
  std::deque<Endpoint> spokes(kSpokesPerProcess);
  std::deque<Receive> questions;
  for (Endpoint& spoke : spokes) {
    questions.emplace_back(spoke, kSmall, Envelope{.ignore = kAnyTag});
    parent.send_address(spoke);
  }
  const Address hub = parent.receive_address();
  std::deque<Send> answers;
  for (size_t i = 0; i < spokes.size(); ++i) {
    const uint64_t number = questions[i].wait().tag;
    questions[i].expect(kSmall, {.tag = number, .seed = number + 1});
    answers.emplace_back(spokes[i], spokes[i].peer(hub), 70'000, Envelope{.seed = number + 1});
  }
  for (Send& answer : answers) answer.finish();
  parent.wait();
}

const size_t kGroupOfPeers = unless_emulated<size_t>(kMemoryIsMeasurable ? 60 : 6, 2);

Address hub_of_groups;

void greet_the_hub_and_sleep(const Channel& parent) {
  std::deque<Endpoint> group(kGroupOfPeers);
  for (Endpoint& member : group) {
    Send(member, member.peer(hub_of_groups), kSmall, {.form = Form::kInject, .seed = 1}).finish();
    parent.send_address(member);
  }
  for (Endpoint& member : group) Receive(member, kSmall).expect(kSmall, {.seed = 2});
  parent.notify();
  parent.sleep_until_closed();
}

void measure_the_cost_of_a_peer() {
  limit_descriptors(4096);
  std::deque<Child> groups;
  Endpoint hub;
  hub_of_groups = hub.address();
  const auto add_group = [&] {
    const Child& group = groups.emplace_back(greet_the_hub_and_sleep);
    for (size_t i = 0; i < kGroupOfPeers; ++i) {
      Send(hub, hub.peer(group.receive_address()), kSmall, {.form = Form::kInject, .seed = 2}).finish();
    }
    for (size_t i = 0; i < kGroupOfPeers; ++i) Receive(hub, kSmall).expect(kSmall, {.seed = 1});
    group.wait();
  };
  // What the first peer brings in, such as code and pools, is not a cost of each.
  Endpoint first;
  flush(first, hub);
  flush(hub, first);
  malloc_trim(0);
  const Footprint base = Footprint::now();
  add_group();
  const Footprint few = Footprint::now() - base;
  while (groups.size() < 10) add_group();
  const Footprint many = Footprint::now() - base;
  const auto group = static_cast<int64_t>(kGroupOfPeers);
  const int64_t sockets = configuration().link == kVerbs ? 0 : 10 * group;
  check_eq(many.descriptors, sockets + 10, "descriptors, with one for each child");
  check_eq(hub.close().peers, 10 * group + 1, "peers");
  if (!kMemoryIsMeasurable || is_emulated()) return;
  print_figure("a peer costs %" PRId64 " bytes among 60, and %" PRId64 " among 600", few.resident / group,
               many.resident / (10 * group));
  check(many.resident / (10 * group) < 32 * int64_t{kKiB}, "a peer costs 32 KiB or more");
  // Each of a few tables and pools ends somewhere within a page.
  const int64_t rounding = 4 * sysconf(_SC_PAGESIZE);
  check(many.resident <= 10 * (few.resident + rounding), "a peer costs more among 600 than among 60");
}

void serve_passing_clients(fi_ep_type type) {
  const Case name("type %d", type);
  Party server(type);
  Party client(type);
  const Address address = server.listen();
  const auto serve = [&](int clients) {
    for (int i = 0; i < clients; ++i) {
      check_ok(-client.call(server, address), "the call");
      client.hang_up(server);
    }
    // One stays, so that the server has had reason to see the others go.
    check_ok(-client.call(server, address), "the call");
    const Footprint footprint = Footprint::now();
    client.hang_up(server);
    return footprint;
  };
  const Footprint before = serve(unless_emulated(10, 2));
  const Footprint growth = serve(unless_emulated(kMemoryIsMeasurable ? 1500 : 100, 10)) - before;
  check_eq(growth.descriptors, 0, "descriptors that were left");
  check_text(server.log(), "");
  if (!kMemoryIsMeasurable || is_emulated()) return;
  print_figure("1500 clients of %s left %" PRId64 " KiB", fi_tostr(&type, FI_TYPE_EP_TYPE),
               growth.resident / 1024);
  check(growth.resident < int64_t{kMiB}, "they left 1 MiB or more");
}

}  // namespace

Test(scale, a_message_of_4_gib_and_5_bytes_arrives_by_reads) {
  if (is_emulated()) skip("it takes too long on an emulated machine");
  on_each_reading_link("get", send_a_giant);
}

Test(scale, a_message_of_4_gib_and_5_bytes_arrives_through_the_pipeline) {
  skip_unless_tested(kShm);
  run_in({kShm, "pipeline"}, send_a_giant);
}

Test(scale, a_message_of_4_gib_and_5_bytes_arrives_over_tcp) {
  skip_unless_tested(kTcp);
  run_in({kTcp}, send_a_giant);
}

Test(scale, one_endpoint_talks_to_600_others_within_the_usual_descriptor_limit) {
  on_each_link([] {
    limit_descriptors(1024);
    std::deque<Child> children;
    for (size_t i = 0; i < kProcesses; ++i) children.emplace_back(run_spokes);
    Endpoint hub;
    std::deque<Send> questions;
    std::deque<Receive> answers;
    for (size_t i = 0; i < kSpokes; ++i) {
      const fi_addr_t spoke = hub.peer(children[i / kSpokesPerProcess].receive_address());
      questions.emplace_back(hub, spoke, kSmall, Envelope{.tag = i, .seed = i + 1});
      answers.emplace_back(hub, 70'000, Envelope{.from = spoke});
    }
    for (const Child& child : children) child.send_address(hub);
    for (size_t i = 0; i < kSpokes; ++i) {
      const Case name("spoke %zu", i);
      questions[i].finish();
      answers[i].expect(70'000, {.seed = i + 1});
      check_eq(answers[i].source, i, "the source");
    }
    for (Child& child : children) {
      child.notify();
      child.join();
    }
    check_eq(hub.close().peers, kSpokes, "peers");
  });
}

Test(scale, a_peer_costs_one_descriptor_and_under_32_kib_and_no_more_among_600_than_among_60) {
  use_default_link_cap();
  on_each_link_apart(measure_the_cost_of_a_peer);
}

Test(scale, clients_that_come_and_go_leave_no_descriptor_and_under_1_mib) {
  on_each_link_apart([] {
    for (const fi_ep_type type : kPartyTypes) serve_passing_clients(type);
  });
}
