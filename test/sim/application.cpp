// The program on one node: posts its share of the load at its own pace, and closes when it is told to.
#include "test/sim/application.hpp"

#include "test/sim/chance.hpp"

namespace tether::sim {

Time Application::next_due() const {
  return computes_until_.value_or(next_close_.value_or(std::min({next_post_, next_receive_, next_claim_})));
}

bool Application::act() {
  computes_until_.reset();
  if (next_close_) {
    next_close_ = now() + 500ms;
    return !wind_down();
  }
  if (!node_.is_ready()) {
    next_post_ = next_receive_ = kNever;
    return true;
  }
  if (dice.one_in(40)) take_back_latest();
  if (closing_region_ != nullptr || dice.one_in(40)) close_a_region();
  if (next_post_ <= now() || next_post_ == kNever) post_operations();
  if (next_claim_ <= now()) take_claimed();
  if (next_receive_ <= now() || next_receive_ == kNever) post_receives();
  if (node_.host().net().weather().tempts_application()) cut_a_link();
  if (spells_ < node_.host().plan().computing_spells && closing_region_ == nullptr && dice.one_in(6)) {
    ++spells_;
    computes_until_ = now() + dice.up_to(dice.pick<Duration>({3ms, 60ms, 300ms}));
    TRACE("node %zu computes", node_.index());
  }
  return true;
}

void Application::begin_sequel() {
  is_in_sequel_ = true;
  stir();
}

void Application::close(bool says_goodbye) {
  TRACE("node %zu starts to %s", node_.index(), says_goodbye ? "close" : "exit");
  computes_until_.reset();
  next_close_ = now();
  says_goodbye_ = says_goodbye;
  wind_down();
  judge_.watch(node_);
}

bool Application::wind_down() {
  Engine& engine = node_.engine();
  bool is_done = false;
  const Status status = node_.guarded(
      [&] { is_done = says_goodbye_ ? engine.wind_down() : engine.wind_down(Peer::Parting::kAsIfDead); });
  REQUIRE(status.ok(), "a lack of memory ends the closing of node %zu", node_.index());
  return is_done;
}

// A program learns from an error that a peer is lost. This one looks, so that nothing need fail in a sequel.
bool Application::may_begin(const Operation& operation, size_t other) {
  if (!operation.is_in_sequel) return true;
  if (!is_in_sequel_) return false;
  const Plan& plan = node_.host().net().plan();
  if (plan.sequel == Sequel::kRestart && other == plan.sites && plan.has_bare_addresses) {
    Session* const old = node_.session_with(plan.victim);
    if (old == nullptr || old->address().id == kUnknownId || old->has_ended()) return true;
    if (&node_.engine().peer_at(plan.victim)->session() != old) return true;
    old->want_link();
    old->wake();
    return false;
  }
  if (plan.sequel != Sequel::kRenewal || has_met_again_[other]) return true;
  // The other node may have begun a session that this one's entry does not name yet.
  Session* const old = node_.engine().manager().find(node_.host().net().address_of(other));
  if (old != nullptr) old->wake();
  if (old != nullptr && old->state() == Session::State::kResuming) return false;
  if (old != nullptr && old->state() == Session::State::kDead) count(Total::kRenewals);
  node_.meet_again(other);
  return has_met_again_[other] = true;
}

void Application::post_operations() {
  next_post_ = kNever;
  for (; operation_ < load_.operations.size() && next_post_ == kNever; ++operation_) {
    Operation& operation = load_.operations[operation_];
    // Each would wait out a timeout of its own, and show nothing new.
    if (operation.from != node_.index() || operation.is_past ||
        (!operation.is_in_sequel && judge_.has_given_up(operation.from, operation.to)))
      continue;
    if (!may_begin(operation, operation.to)) return;
    const Status status = node_.post(operation);
    if (status.error() == FI_EAGAIN) return count(Total::kPushedBack);
    if (node_.was_refused_for_memory()) {
      next_post_ = now();
      return;
    }
    judge_.on_posted(node_, operation, status);
    latest_operation_ = &operation;
    if (dice.one_in(2))
      next_post_ = now() + dice.up_to(dice.pick<Duration>({20us, 20us, 200us, 200us, 2ms, 80ms}));
  }
}

bool Application::awaits_latest_receive() const {
  if (latest_receive_ == nullptr || latest_receive_->is_complete || latest_receive_->own->arrival ||
      judge_.may_lose_messages())
    return false;
  const Pace pace = node_.host().plan().pace;
  return pace == Pace::kInOrder || (pace == Pace::kLastFirst && latest_receive_->tag == kLastTag);
}

void Application::post_receives() {
  const Pace pace = node_.host().plan().pace;
  next_receive_ = kNever;
  for (; receive_ < load_.receives.size() && next_receive_ == kNever; ++receive_) {
    Receive& receive = load_.receives[receive_];
    if (receive.node != node_.index() || receive.own == nullptr) continue;
    if (awaits_latest_receive() || !may_begin(*receive.own, receive.own->from)) return;
    if (!post(receive)) {
      next_receive_ = now() + dice.up_to(dice.pick<Duration>({20us, 2ms}));
      return;
    }
    latest_receive_ = &receive;
    if (pace != Pace::kEarly || dice.one_in(3))
      next_receive_ =
          now() + dice.up_to(pace == Pace::kEarly ? 30us : dice.pick<Duration>({200us, 2ms, 60ms}));
  }
}

// False if it is to be tried again.
bool Application::post(Receive& receive) {
  const bool peeks = receive.probe != Receive::kNoPeek && claim_ == nullptr;
  if (peeks && !peek(receive)) return false;
  if (receive.is_posted) return true;
  TRACE("node %zu posts a receive for %zu", node_.index(), receive.own->id);
  const bool has_found_none = peeks && receive.peeked == nullptr;
  if (node_.post(receive).ok()) judge_.on_posted(receive);
  judge_.watch(node_);
  REQUIRE(!has_found_none || receive.messages == 0, "a peek of node %zu misses a message", node_.index());
  return receive.is_posted;
}

// After a few that find nothing, the receive is posted like any other.
bool Application::peek(Receive& receive) {
  constexpr size_t kMostVainPeeks = 3;
  const Status status = node_.peek(receive);
  judge_.watch(node_);
  if (!status.ok() || (receive.peeked == nullptr && ++vain_peeks_ % kMostVainPeeks != 0)) return false;
  if (receive.is_posted && !receive.is_complete) {
    claim_ = &receive;
    next_claim_ = now() + dice.up_to(dice.pick<Duration>({0s, 2ms, 60ms}));
  }
  return true;
}

void Application::take_claimed() {
  if (!node_.take_claimed(*claim_).ok()) return;
  judge_.watch(node_);
  claim_ = nullptr;
  next_claim_ = kNever;
}

// It is then posted again, so the load keeps its order.
void Application::take_back_latest() {
  Operation* const latest = std::exchange(latest_operation_, nullptr);
  if (latest == nullptr || latest->is_injected || latest->is_past) return;
  bool is_cancelled = false;
  if (!node_.guarded([&] { is_cancelled = node_.engine().cancel(latest); }).ok() || !is_cancelled) return;
  judge_.on_cancelled(node_, *latest);
  operation_ = latest->id;
}

// One that a peer may be in the middle of. Its memory is free once the table says so.
void Application::close_a_region() {
  if (closing_region_ == nullptr) {
    Operation& operation = load_.operations[dice.below(load_.operations.size())];
    const bool is_in_use = operation.is_posted && !operation.outcome && !operation.remote.iov().empty();
    if (operation.to != node_.index() || !is_in_use || std::exchange(operation.has_lost_region, true)) return;
    TRACE("node %zu closes the region of %zu", node_.index(), operation.id);
    count(Total::kClosedRegions);
    REQUIRE(node_.guarded([&] { node_.regions().remove(operation.key()); }).ok(),
            "a region cannot be closed without memory");
    closing_region_ = &operation;
  }
  if (node_.regions().is_evicting()) return;
  judge_.watch(node_);
  REQUIRE(std::exchange(closing_region_, nullptr)->remote.poison(), "a write went outside its region");
}

void Application::cut_a_link() {
  std::list<Peer>& peers = node_.engine().peers();
  if (peers.empty()) return;
  if (!std::next(peers.begin(), static_cast<ptrdiff_t>(dice.below(peers.size())))
           ->session()
           .break_link()
           .ok())
    return;
  count(Total::kCuts);
  for (End* end : node_.host().ends())
    end->was_spoilt = end->was_spoilt || (end->is_closed && end->user != nullptr);
}

void Application::cancel(Receive& receive) {
  receive.is_cancelled = true;
  REQUIRE(node_.engine().cancel(&receive), "a receive of node %zu neither ends nor can be cancelled",
          node_.index());
  judge_.watch(node_);
}

bool Application::take_leftovers() {
  bool has_taken_any = false;
  for (const bool is_tagged : {false, true}) {
    while (node_.engine().budget().held().messages > 0) {
      Receive& receive = load_.receives.emplace_back(
          Receive{node_.index(), {}, is_tagged, {}, nullptr, Buffer(kMostEager, 1)});
      const int64_t held = node_.engine().budget().held().messages;
      REQUIRE(node_.post(receive).ok(), "a receive of node %zu is refused", node_.index());
      judge_.on_posted(receive);
      judge_.watch(node_);
      if (node_.engine().budget().held().messages == held) {
        cancel(receive);
        break;
      }
      has_taken_any = true;
    }
  }
  return has_taken_any;
}

void Application::tidy_up() {
  REQUIRE(closing_region_ == nullptr, "a region of node %zu never closes", node_.index());
  for (Receive& receive : load_.receives) {
    if (receive.node == node_.index() && receive.is_posted && !receive.is_complete) cancel(receive);
  }
  take_leftovers();
}

}  // namespace tether::sim
