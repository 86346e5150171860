// Flow control: senders that outrun their receivers, and each budget that holds them back.
#include <cinttypes>
#include <deque>

#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(flood);

namespace {

const bool kFloodIsFull = kMemoryIsMeasurable && !is_emulated();
const size_t kFloodOffers = kFloodIsFull ? 2'000'000 : 20'000;
const size_t kFloodBudget = kFloodIsFull ? 65'536 : 4096;
constexpr size_t kQueuedSends = 1024;
constexpr size_t kReservedMessages = 256;
constexpr char kBudgetVariables[] = "FI_TETHER_UNEXPECTED_";

// Numbered messages of one size. Each is another view of one buffer, so that the test itself stays small.
class Flood {
 public:
  static constexpr size_t kViews = 4093;

  Flood(Endpoint& from, const Address& to, Form form, size_t size = kKiB)
      : from_(from), to_(from.peer(to)), form_(form), size_(size), source_(size + kViews) {
    source_.fill(1);
  }

  ssize_t offer() {
    const iovec view{static_cast<char*>(source_.data()) + accepted_ % kViews, size_};
    const ssize_t result =
        try_send(from_.ep(), to_, {&view, 1}, {.form = form_, .tag = accepted_}, &sends_.back());
    if (result != -FI_EAGAIN) check_ok(result, "offering a message");
    if (result == 0) ++accepted_;
    if (result == 0 && form_ != Form::kInject) sends_.emplace_back();
    return result;
  }

  void insist_on(size_t total) {
    while (accepted_ < total) post([this] { return offer(); });
  }

  // Goes on until progress makes no more room.
  void saturate() {
    do {
      while (offer() == 0) check(accepted_ < 100'000, "there is no end to what is accepted");
      progress_for(unless_emulated(0.02, 0.3));
    } while (offer() == 0);
  }

  void finish() {
    for (size_t i = 0; i + 1 < sends_.size(); ++i) sends_[i].wait();
  }

  [[nodiscard]] size_t accepted() const { return accepted_; }

  [[nodiscard]] size_t completed() const {
    size_t count = 0;
    for (const Operation& send : sends_) count += send.done ? 1U : 0U;
    return count;
  }

 private:
  Endpoint& from_;
  fi_addr_t to_;
  Form form_;
  size_t size_;
  Buffer source_;
  size_t accepted_ = 0;
  std::deque<Operation> sends_{1};  // The last one is for the next offer.
};

// Receives the first `count` messages of a flood, with a window of receives that take any tag.
void drain_flood(Endpoint& at, size_t count, size_t size = kKiB, fi_addr_t from = FI_ADDR_UNSPEC) {
  std::deque<Receive> window;
  for (size_t posted = 0, next = 0; next < count; ++next, window.pop_front()) {
    for (; posted < count && window.size() < 256; ++posted)
      window.emplace_back(at, size, Envelope{.ignore = kAnyTag, .from = from});
    const Receive& receive = window.front();
    check_eq(receive.wait().tag, next, "the number of the message");
    check_eq(receive.entry.len, size, "len");
    check_pattern({static_cast<unsigned char*>(receive.buffer().data()), size}, 1, next % Flood::kViews);
  }
}

// The sender is stopped before the receiver has read all that stopped it.
std::string log_up_to_warning(StderrCapture& capture) {
  progress_until([&] { return lines_with(capture.so_far(), "is held back") > 0; }, "the receiver's warning");
  return capture.finish();
}

void check_flood_growth(const char* who, const Footprint& before) {
  if (!kFloodIsFull) return;
  const int64_t growth = (Footprint::now() - before).resident;
  print_figure("the %s grew by %" PRId64 " MiB", who, growth >> 20);
  check(growth < int64_t{128} << 20, "the process grew by 128 MiB or more");
}

size_t* accepted_by_flood;

template <Form form>
void send_the_flood(const Channel& parent) {
  Endpoint sender;
  const Address receiver = parent.receive_address();
  const Footprint before = Footprint::now();
  Flood flood(sender, receiver, form);
  flood.insist_on(kFloodBudget);
  for (size_t i = kFloodBudget; i < kFloodOffers; ++i) {
    if (flood.offer() != 0 && i % 64 == 0) progress();
  }
  flood.saturate();
  print_figure("%zu %s were accepted", flood.accepted(), form == Form::kInject ? "injects" : "sends");
  check_flood_growth("sender", before);
  *accepted_by_flood = flood.accepted();
  parent.notify();
  flood.finish();
  parent.wait();
}

template <Form form>
void receive_the_flood() {
  const Variable bytes("FI_TETHER_UNEXPECTED_BYTES", kFloodIsFull ? nullptr : "2 MiB");
  const Variable messages("FI_TETHER_UNEXPECTED_MESSAGES", kFloodIsFull ? nullptr : "4096");
  accepted_by_flood = static_cast<size_t*>(map_for_children(sizeof(size_t)));
  StderrCapture of_both_processes;
  Child child(send_the_flood<form>);
  Endpoint receiver;
  const Footprint before = Footprint::now();
  child.send_address(receiver);
  child.wait();
  const std::string log = log_up_to_warning(of_both_processes);
  check_flood_growth("receiver", before);
  if (lines_with(log, kBudgetVariables) != 1) fail("expected one warning about a budget in: " + log);
  drain_flood(receiver, *accepted_by_flood);
  const Receive surplus(receiver, kKiB, {.ignore = kAnyTag});
  child.notify();
  child.join();
  check(!surplus.done, "a message that was refused has arrived");
  receiver.close();
}

void write_and_read_back(Pair& pair, size_t size, uint64_t seed) {
  const Region region(pair.receiver, size, kRemoteAccess, 99);
  for (const uint64_t kind : {FI_WRITE, FI_READ})
    Access(pair.sender, pair.receiver, size, {region.all()}, {.kind = kind, .seed = seed}).finish();
}

void pass_mixed_traffic() {
  constexpr size_t kSizes[] = {0, 1, kSmall, 4 * kKiB, 8 * kKiB + 1, 64 * kKiB, kLarge};
  Pair pair({.caps = kAccessCaps});
  const Region counter(pair.receiver, sizeof(uint64_t));
  *static_cast<uint64_t*>(counter.buffer.data()) = 0;
  std::deque<Send> sends;
  for (size_t i = 0; i < unless_emulated(140U, 42); ++i) {
    const size_t size = kSizes[i % std::size(kSizes)];
    const Envelope envelope{.form = size <= 4 * kKiB && i % 3 == 0 ? Form::kInject : Form::kMessage,
                            .tag = i};
    const bool back = i % 2 != 0;
    sends.emplace_back(back ? pair.receiver : pair.sender, back ? pair.sender : pair.receiver, size,
                       envelope);
  }
  for (size_t i = 0; i < sends.size(); ++i) {
    const Case name("message %zu", i);
    Receive(i % 2 != 0 ? pair.sender : pair.receiver, kLarge, {.ignore = kAnyTag}).expect(sends[i]);
    check_eq(fetch_and_increment(pair.sender, pair.sender.peer(pair.receiver), counter), i, "the counter");
    if (i % 10 == 0) write_and_read_back(pair, sends[i].size() + 1, i + 1);
  }
}

}  // namespace

Test(flood, two_million_injects_stay_within_128_mib_and_arrive_in_order) {
  on_each_link_apart(receive_the_flood<Form::kInject>);
}

Test(flood, two_million_sends_stay_within_128_mib_and_arrive_in_order) {
  on_each_link_apart(receive_the_flood<Form::kPlain>);
}

Test(flood, each_budget_stops_a_sender_where_the_manual_says) {
  use_manual_progress();
  on_each_link([] {
    // A receiver holds its budget, a reserve, and a quarter of the budget in credit at the most. Injects also
    // join the queue if the link is full before the credit runs out.
    const struct {
      const char* variable;
      const char* value;
      Form form;
      size_t least;
      size_t most;
    } cases[] = {
        {"FI_TETHER_UNEXPECTED_MESSAGES", "2000", Form::kPlain, 2000 + kQueuedSends,
         2000 + kReservedMessages + 500 + kQueuedSends},
        {"FI_TETHER_UNEXPECTED_MESSAGES", "1", Form::kInject, 1, 3},
        {"FI_TETHER_UNEXPECTED_BYTES", "1 MiB", Form::kInject, 1024, 1024 + 128 + 256 + 1024 + kQueuedSends},
    };
    for (const auto& test : cases) {
      const Case name("%s=%s", test.variable, test.value);
      const Variable budget(test.variable, test.value);
      Pair pair;
      pair.flush();
      StderrCapture capture;
      Flood flood(pair.sender, pair.receiver.address(), test.form);
      flood.insist_on(test.least);
      flood.saturate();
      const std::string log = log_up_to_warning(capture);
      check_eq(lines_with(log, "is held back"), 1, "the receiver's warnings");
      check_eq(lines_with(log, test.variable), 1 + lines_with(log, "copies"),
               "warnings that name the variable");
      check(flood.accepted() <= test.most, "too many were accepted");
      drain_flood(pair.receiver, flood.accepted());
      flood.finish();
      // Closing would wait for a link that is full of FINs.
      const auto list_waits = tether_ops(pair.sender.ep()).list_waits;
      progress_until([&] { return list_waits(pair.sender.ep(), nullptr, 0) == 0; }, "the last FIN");
    }
  });
}

Test(flood, past_the_budget_of_bytes_a_send_completes_when_it_is_matched) {
  const Variable bytes("FI_TETHER_UNEXPECTED_BYTES", "256k");
  on_each_link([] {
    Pair pair;
    Flood flood(pair.sender, pair.receiver.address(), Form::kPlain);
    flood.insist_on(1000);
    pair.flush();
    progress_for();
    check(flood.completed() >= 128, "not even the reserve was buffered");
    check(flood.completed() <= 256 + 128 + 64, "more was buffered than budget, reserve and credit");
    drain_flood(pair.receiver, 1000);
    flood.finish();
  });
}

Test(flood, remote_accesses_and_other_senders_pass_it) {
  const Variable bytes("FI_TETHER_UNEXPECTED_BYTES", "256k");
  const Variable messages("FI_TETHER_UNEXPECTED_MESSAGES", "1000");
  on_each_link([] {
    Pair pair({.caps = kAccessCaps | FI_DIRECTED_RECV});
    const StderrCapture hides_the_warnings;
    Flood flood(pair.sender, pair.receiver.address(), Form::kPlain);
    flood.insist_on(1000 + kQueuedSends);
    flood.saturate();

    const Region counter(pair.receiver, sizeof(uint64_t));
    *static_cast<uint64_t*>(counter.buffer.data()) = 41;
    check_eq(fetch_and_increment(pair.sender, pair.sender.peer(pair.receiver), counter), 41, "the counter");
    for (const size_t size : {kSmall, kLarge}) write_and_read_back(pair, size, size);

    Endpoint second;
    Flood trickle(second, pair.receiver.address(), Form::kPlain, kSmall);
    trickle.insist_on(kReservedMessages);
    trickle.finish();  // On its reserve, since nothing is matched yet.
    trickle.saturate();
    check(trickle.accepted() <= kReservedMessages + 125 + kQueuedSends, "the reserve has no end");
    drain_flood(pair.receiver, trickle.accepted(), kSmall, pair.receiver.peer(second));
    trickle.finish();

    drain_flood(pair.receiver, flood.accepted());
    flood.finish();
  });
}

Test(flood, closing_waits_for_injects_of_which_only_the_header_has_left) {
  on_each_link([] {
    constexpr size_t kInjects = 2000;
    Child child([](const Channel& parent) {
      Endpoint sender;
      Flood(sender, parent.receive_address(), Form::kInject).insist_on(kInjects);
      parent.notify();
    });
    const Variable bytes("FI_TETHER_UNEXPECTED_BYTES", "4k");
    Endpoint receiver;
    child.send_address(receiver);
    child.wait();
    progress_for(0.1);
    drain_flood(receiver, kInjects);
    child.join();
  });
}

Test(flood, endpoints_that_flood_each_other_close_before_the_timeout) {
  const Variable bytes("FI_TETHER_UNEXPECTED_BYTES", "64k");
  const Variable timeout("FI_TETHER_TIMEOUT", "20");
  on_each_link([] {
    constexpr auto kFloodAndClose = [](const Channel& other) {
      Endpoint endpoint;
      const StderrCapture hides_the_warnings;
      Flood flood(endpoint, other.exchange(endpoint), Form::kInject);
      flood.insist_on(64);
      flood.saturate();
      other.notify();
      other.wait();
      endpoint.close();
    };
    const Stopwatch stopwatch;
    Child child(kFloodAndClose);
    kFloodAndClose(child);
    child.join();
    check(stopwatch.seconds() < 20, "closing waited for the timeout");
  });
}

Test(flood, mixed_traffic_passes_with_every_limit_at_1_or_2) {
  for (const char* limit : {"1", "2"}) {
    const Case name("limits at %s", limit);
    const Variable bytes("FI_TETHER_UNEXPECTED_BYTES", limit);
    const Variable messages("FI_TETHER_UNEXPECTED_MESSAGES", limit);
    const Variable replay("FI_TETHER_REPLAY_BYTES", limit);
    const StderrCapture hides_the_warnings;
    on_each_link(pass_mixed_traffic);
  }
}
