// Introduces the ranks to each other, and loads their endpoints with peers, receives or messages.
#include "util/bench/connected.hpp"

#include <cstdlib>

namespace tether::bench {
namespace {

// A load's tags start above those of any test.
constexpr std::uint64_t kLoadTag = std::uint64_t{1} << 30;
constexpr std::size_t kLoadSize = 8;

std::size_t receives_of(const Case& subject) {
  return subject.load.kind == Load::Kind::kPosted ? subject.load.count + 1 : subject.posted;
}

}  // namespace

Needs Connected::needs_of(const Case& subject, const Team& team, std::uint64_t caps) {
  return {subject.provider,
          team.ip,
          caps,
          receives_of(subject),
          FI_EP_RDM,
          subject.load.kind == Load::Kind::kThreadSafe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN,
          subject.load.kind == Load::Kind::kPollsAnother ? FI_PROGRESS_AUTO : FI_PROGRESS_UNSPEC};
}

Connected::Connected(const Case& subject, const Team& team, std::uint64_t caps)
    : Workload(subject, team), endpoint_(needs_of(subject, team, caps)) {
  for (const Address& address : team.gather(endpoint_.address())) {
    const bool ours = peers_.size() == team.rank;
    peers_.push_back(ours ? FI_ADDR_NOTAVAIL : endpoint_.add_peer(address));
    if (!ours) partner_ = peers_.back();
  }
  apply(subject.load);
}

Endpoint& Connected::open_another() { return others_.emplace_back(Needs{subject().provider, team().ip}); }

void Connected::apply(Load load) {
  switch (load.kind) {
    case Load::Kind::kTcp:
      setenv("FI_TETHER_LINKS", "tcp", 1);  // Our own endpoint keeps the links that it was opened with.
      [[fallthrough]];
    case Load::Kind::kIdle:
      return add_silent_peers(load.count);
    case Load::Kind::kPosted:
      return post_unmatched(load.count);
    case Load::Kind::kUnexpected:
      return send_unexpected(load.count);
    default:
      return;
  }
}

// Each rank in turn opens the other's peers. They trade one message with it, and are never polled again.
void Connected::add_silent_peers(std::size_t count) {
  Message& greeting = allocate_one(kLoadSize);
  Message& reply = allocate_one(kLoadSize);
  for (const bool opens : {leads(), !leads()}) {
    for (std::size_t i = 0; i < count; ++i) {
      Endpoint& ours = opens ? open_another() : endpoint_;
      const fi_addr_t theirs = ours.add_peer(trade(ours.address()));
      trade(true);  // A directed receive may miss a message that came before its sender's address.
      if (opens) ours.send(theirs, greeting, kLoadTag);
      ours.receive(theirs, reply, kLoadTag);
      ours.wait();
      if (!opens) ours.send(theirs, greeting, kLoadTag);
    }
  }
  // They are idle only once their timers have run out, and their threads have gone to sleep.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  while (std::chrono::steady_clock::now() < end) poll();
}

void Connected::post_unmatched(std::size_t count) {
  std::uint64_t tag = kLoadTag;
  for (Message& message : allocate(count, kLoadSize)) endpoint_.offer(partner_, message, tag++, kMpiIgnore);
}

// Messages keep their order, so all have arrived when the one after them has.
void Connected::send_unexpected(std::size_t count) {
  std::uint64_t tag = kLoadTag;
  endpoint_.receive(partner_, allocate_one(kLoadSize), kLoadTag + count);
  for (Message& message : allocate(count + 1, kLoadSize)) endpoint_.send(partner_, message, tag++);
  endpoint_.wait();
}

}  // namespace tether::bench
