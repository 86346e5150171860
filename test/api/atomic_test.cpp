// The calls that post atomics, their order, their refusals, and many processes at one word.
#include <rdma/fi_atomic.h>
#include <sys/mman.h>

#include <deque>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(atomic);

namespace {

constexpr Options kAtomics{.caps = kAccessCaps};
constexpr uint64_t kKey = 7;

uint64_t* words_of(const Region& region) { return static_cast<uint64_t*>(region.buffer.data()); }

// The arguments of an atomic on three words, in every shape. No vector is cut where another is.
struct Arguments {
  fid_ep* ep;
  fi_addr_t to;
  Operation operation{};
  uint64_t operands[3] = {1, 2, 3};
  uint64_t compares[3] = {10, 0, 30};
  uint64_t results[3] = {};
  fi_ioc operand_iov[2] = {{operands, 1}, {operands + 1, 2}};
  fi_ioc compare_iov[2] = {{compares, 2}, {compares + 2, 1}};
  fi_ioc result_iov[3] = {{results, 1}, {results + 1, 1}, {results + 2, 1}};
  fi_rma_ioc ranges[2] = {{0, 2, kKey}, {16, 1, kKey}};
  fi_msg_atomic message{operand_iov, nullptr, 2, to, ranges, 2, FI_UINT64, FI_SUM, &operation, 0};
};

enum class Effect { kSilentSum, kSum, kFetchedSum, kSwap };

constexpr struct {
  const char* name;
  Effect effect;
  ssize_t (*call)(Arguments&);
} kCalls[] = {
    {"fi_atomic", Effect::kSum,
     [](Arguments& a) {
       return fi_atomic(a.ep, a.operands, 3, nullptr, a.to, 0, kKey, FI_UINT64, FI_SUM, &a.operation);
     }},
    {"fi_atomicv", Effect::kSum,
     [](Arguments& a) {
       return fi_atomicv(a.ep, a.operand_iov, nullptr, 2, a.to, 0, kKey, FI_UINT64, FI_SUM, &a.operation);
     }},
    {"fi_atomicmsg", Effect::kSum, [](Arguments& a) { return fi_atomicmsg(a.ep, &a.message, 0); }},
    {"fi_inject_atomic", Effect::kSilentSum,
     [](Arguments& a) { return fi_inject_atomic(a.ep, a.operands, 3, a.to, 0, kKey, FI_UINT64, FI_SUM); }},
    {"fi_fetch_atomic", Effect::kFetchedSum,
     [](Arguments& a) {
       return fi_fetch_atomic(a.ep, a.operands, 3, nullptr, a.results, nullptr, a.to, 0, kKey, FI_UINT64,
                              FI_SUM, &a.operation);
     }},
    {"fi_fetch_atomicv", Effect::kFetchedSum,
     [](Arguments& a) {
       return fi_fetch_atomicv(a.ep, a.operand_iov, nullptr, 2, a.result_iov, nullptr, 3, a.to, 0, kKey,
                               FI_UINT64, FI_SUM, &a.operation);
     }},
    {"fi_fetch_atomicmsg", Effect::kFetchedSum,
     [](Arguments& a) { return fi_fetch_atomicmsg(a.ep, &a.message, a.result_iov, nullptr, 3, 0); }},
    {"fi_compare_atomic", Effect::kSwap,
     [](Arguments& a) {
       return fi_compare_atomic(a.ep, a.operands, 3, nullptr, a.compares, nullptr, a.results, nullptr, a.to,
                                0, kKey, FI_UINT64, FI_CSWAP, &a.operation);
     }},
    {"fi_compare_atomicv", Effect::kSwap,
     [](Arguments& a) {
       return fi_compare_atomicv(a.ep, a.operand_iov, nullptr, 2, a.compare_iov, nullptr, 2, a.result_iov,
                                 nullptr, 3, a.to, 0, kKey, FI_UINT64, FI_CSWAP, &a.operation);
     }},
    {"fi_compare_atomicmsg", Effect::kSwap,
     [](Arguments& a) {
       a.message.op = FI_CSWAP;
       return fi_compare_atomicmsg(a.ep, &a.message, a.compare_iov, nullptr, 2, a.result_iov, nullptr, 3, 0);
     }},
};

constexpr size_t kAdders = 4;
const size_t kAdditions = unless_slowed<size_t>(100'000, 1000);
constexpr size_t kAddsInFlight = 250;

uint64_t* fetched_values = nullptr;  // This process's part of a mapping that the parent reads.

void add_to_the_word(const Channel& parent) {
  Endpoint adder(kAtomics);
  const fi_addr_t to = adder.peer(parent.receive_address());
  const uint64_t one = 1;
  for (size_t done = 0; done < kAdditions; done += kAddsInFlight) {
    Operation operations[kAddsInFlight];
    for (size_t i = 0; i < kAddsInFlight; ++i) {
      post([&] {
        return fi_fetch_atomic(adder.ep(), &one, 1, nullptr, &fetched_values[done + i], nullptr, to, 0, kKey,
                               FI_UINT64, FI_SUM, &operations[i]);
      });
    }
    for (const Operation& operation : operations) operation.wait();
  }
  check_text(adder.close().links, std::getenv("FI_TETHER_LINKS"));
}

}  // namespace

Test(atomic, every_call_reaches_its_words) {
  on_each_link([] {
    Pair pair(kAtomics);
    for (const auto& test : kCalls) {
      const Case name("%s", test.name);
      const Region region(pair.receiver, 3 * sizeof(uint64_t));
      for (size_t i = 0; i < 3; ++i) words_of(region)[i] = 10 * (i + 1);
      Arguments arguments{pair.sender.ep(), pair.sender.peer(pair.receiver)};
      post([&] { return test.call(arguments); });
      if (test.effect == Effect::kSilentSum) {
        arguments.operands[2] = 0;
        progress_until([&] { return words_of(region)[2] != 30; }, "the injected atomic");
      } else {
        arguments.operation.wait();
      }
      constexpr uint64_t kSums[] = {11, 22, 33};
      constexpr uint64_t kSwapped[] = {1, 20, 3};
      for (size_t i = 0; i < 3; ++i) {
        check_eq(words_of(region)[i], test.effect == Effect::kSwap ? kSwapped[i] : kSums[i], "a word");
        check_eq(arguments.results[i], test.effect >= Effect::kFetchedSum ? 10 * (i + 1) : 0, "a result");
      }
    }
  });
}

Test(atomic, a_refused_atomic_changes_nothing) {
  use_manual_progress();
  on_each_link([] {
    const struct {
      const char* name;
      size_t size;
      uint64_t rights;
      uint64_t key;
      int error;
    } cases[] = {{"an unknown key", 24, kRemoteAccess, kKey + 1, FI_EKEYREJECTED},
                 {"one byte too far", 23, kRemoteAccess, kKey, FI_EACCES},
                 {"no right to write", 24, FI_REMOTE_READ, kKey, FI_EACCES}};
    Pair pair(kAtomics);
    for (const auto& test : cases) {
      for (const auto& call : kCalls) {
        const Case name("%s: %s", call.name, test.name);
        const Region region(pair.receiver, test.size, test.rights, test.key);
        Arguments arguments{pair.sender.ep(), pair.sender.peer(pair.receiver)};
        post([&] { return call.call(arguments); });
        pair.sender.pause();
        const fi_cq_err_entry entry = next_entry(pair.sender.cq());
        pair.sender.resume();
        check_eq(entry.err, test.error, "the error");
        check(entry.op_context == (call.effect == Effect::kSilentSum ? nullptr : &arguments.operation),
              "the error has the wrong context");
        check_eq(arguments.results[0], 0, "a result");
        region.buffer.check_blank();
      }
    }
    pair.flush();
  });
}

Test(atomic, atomics_apply_in_the_order_of_posting) {
  on_each_link([] {
    constexpr size_t kSteps = 3000;  // More than a link holds.
    constexpr fi_op kCycle[] = {FI_SUM,          FI_ATOMIC_READ, FI_PROD, FI_SUM,
                                FI_ATOMIC_WRITE, FI_ATOMIC_READ, FI_BXOR};
    Pair pair(kAtomics);
    const Region region(pair.receiver, sizeof(uint64_t));
    *words_of(region) = 0;
    const fi_addr_t to = pair.sender.peer(pair.receiver);
    struct Step : Operation {
      uint64_t operand = 0, fetched = 0, expected = 0;
    };
    std::deque<Step> steps(kSteps);
    uint64_t model = 0;
    for (size_t i = 0; i < kSteps; ++i) {
      Step& step = steps[i];
      const fi_op op = kCycle[i % std::size(kCycle)];
      const bool fetches = op == FI_ATOMIC_READ || i % 2 == 0;
      step.operand = i;
      step.expected = fetches ? model : 0;
      if (op != FI_ATOMIC_READ)
        model = op == FI_SUM ? model + i : op == FI_PROD ? model * i : op == FI_BXOR ? model ^ i : i;
      post([&] {
        return fetches ? fi_fetch_atomic(pair.sender.ep(), &step.operand, 1, nullptr, &step.fetched, nullptr,
                                         to, 0, kKey, FI_UINT64, op, &step)
                       : fi_atomic(pair.sender.ep(), &step.operand, 1, nullptr, to, 0, kKey, FI_UINT64, op,
                                   &step);
      });
    }
    for (const Step& step : steps) {
      step.wait();
      check_eq(step.fetched, step.expected, "a fetched value");
    }
    check_eq(*words_of(region), model, "the word");
  });
}

Test(atomic, four_processes_on_two_links_fetch_each_value_once) {
  const size_t total = kAdders * kAdditions;
  const size_t bytes = total * sizeof(uint64_t);
  void* const mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(mapping != MAP_FAILED, "mmap failed");
  auto* const all = static_cast<uint64_t*>(mapping);
  std::deque<Child> children;
  for (size_t i = 0; i < kAdders; ++i) {
    const Variable links("FI_TETHER_LINKS", is_tested(kVerbs) ? kVerbs.name
                                            : i % 2 == 0      ? kShm.name
                                                              : kTcp.name);
    fetched_values = all + i * kAdditions;
    children.emplace_back(add_to_the_word);
  }
  Endpoint target(kAtomics);
  const Region region(target, sizeof(uint64_t));
  *words_of(region) = 0;
  for (const Child& child : children) child.send_address(target);
  for (Child& child : children) child.join();

  check_eq(*words_of(region), total, "the sum");
  std::vector<bool> seen(total);
  for (const uint64_t value : std::span(all, total)) {
    check(value < total && !seen[value], "a value was fetched twice, or never existed");
    seen[value] = true;
  }
  check_text(target.close().links, is_tested(kVerbs) ? "verbs" : "shm,tcp");
  munmap(mapping, bytes);
}
