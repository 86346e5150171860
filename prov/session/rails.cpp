// The further links of a session: dialling them, answering calls for them, and losing them.
#include "session/rails.hpp"

#include <tuple>

#include "base/log.hpp"
#include "session/link_stack.hpp"

namespace tether {

using namespace std::chrono_literals;

constexpr Duration kFirstRailPause = 100ms;
constexpr Duration kLongestPauseOfLostRail = 2s;
constexpr Duration kLongestPauseOfUnknownRail = 1min;
// A peer that polls answers far sooner.
constexpr Duration kHopeForRails = 250ms;
// The dialler seeks a lost rail only when it sees a long transfer, which it does not of a direct access. So
// the other side hopes anew after this long.
constexpr Duration kPauseOfHope = 2s;
constexpr Duration kLookForExitsPeriod = 1s;

Rail::Rail(Rails& rails, uint8_t number, Exit exit)
    : rails_(rails),
      user_(rails.user_),
      number_(number),
      exit_(std::move(exit)),
      statistics_(rails.caller_.rail_statistics[{exit_.kind, exit_.name}]),
      seat_(rails.caller_.budget, *this) {}

void Rail::on_damaged(uint64_t label) {
  rails_.trunk_.history.on_damage(exit_);
  user_.on_damaged(label);
}

void Rail::on_closed(const StreamEnd& end) { rails_.remove(*this, end); }

void Rail::give_way() {
  is_leaving_ = true;
  stream_->close(Arrivals::kDrop);
}

Rails::Rails(const Caller& caller, RailUser& user, Trunk trunk)
    : caller_(caller), user_(user), trunk_(std::move(trunk)) {
  note_proven(trunk_.exit);
}

void Rails::note_proven(const Exit& exit) {
  if (std::ranges::count(trunk_.proven, exit) == 0) trunk_.proven.push_back(exit);
}

bool Rails::seek() {
  if (now() >= next_look_) find_exits();
  if (!hope_ends_ || (trunk_.proven.size() > 1 && now() > *hope_ends_ + kPauseOfHope))
    hope_ends_ = now() + kHopeForRails;
  for (Slot& slot : slots_) {
    if (trunk_.is_dialled && !uses(slot.exit())) slot.call_if_due();
  }
  return !rails_.empty() ||
         (now() < *hope_ends_ &&
          (trunk_.is_dialled ? std::ranges::any_of(slots_, &Slot::is_calling) : !slots_.empty()));
}

// An interface may come up at any time. A peer with one IP has only one.
void Rails::find_exits() {
  next_look_ = now() + kLookForExitsPeriod;
  if (trunk_.exit.kind == LinkKind::kTcp && trunk_.peer.ips.size() < 2) return;
  for (Exit& exit : caller_.transports[trunk_.exit.kind]->exits()) {
    if (exit != trunk_.exit && std::ranges::count(slots_, exit, &Slot::exit) == 0 &&
        slots_.size() < UINT8_MAX)
      slots_.emplace_back(*this, static_cast<uint8_t>(slots_.size() + 1), std::move(exit));
  }
}

bool Rails::has_room() {
  const auto taken = std::ranges::count(rails_, false, &Rail::is_leaving_) +
                     std::ranges::count_if(slots_, &Slot::is_calling);
  return std::cmp_less(taken + 1, caller_.params.rails) && rails_.size() < 2 * kMostRails &&
         caller_.budget.has_room_for_rail();
}

bool Rails::uses(const Exit& exit) const {
  return exit == trunk_.exit || std::ranges::any_of(rails_, [&](const Rail& rail) {
           return rail.exit_ == exit && !rail.is_leaving_;
         });
}

void Rails::Slot::call_if_due() {
  if (is_calling() || now() < next_round_ || !rails_.has_room()) return;
  seat_.take(LinkBudget::Seat::Use::kCall, true);
  tries_ = 0;
  call_next();
}

void Rails::Slot::pause() {
  const bool has_worked = std::ranges::count(rails_.trunk_.proven, exit_) > 0;
  pause_ = std::clamp(2 * pause_, kFirstRailPause,
                      has_worked ? kLongestPauseOfLostRail : kLongestPauseOfUnknownRail);
  next_round_ = now() + pause_;
}

// Hosts of one kind list their interfaces and ports alike, so each slot begins with the peer's of its number.
// On RDMA the IP only carries the invitation.
void Rails::Slot::call_next() try {
  const Address& peer = rails_.trunk_.peer;
  const bool is_tcp = exit_.kind == LinkKind::kTcp;
  while (tries_ < (is_tcp ? peer.ips.size() : rails_.slots_.size() + 1)) {
    const size_t choice = number_ + tries_++;
    Destination destination{{peer.ips[(is_tcp ? choice : rounds_) % peer.ips.size()], peer.port},
                            peer.id,
                            peer.ud_address,
                            Purpose::kSession,
                            false};
    attempt_.reset();
    destination.exit = exit_;
    destination.rail_choice = static_cast<uint8_t>(choice);
    if (attempt_.emplace(rails_.caller_, destination, *this, false).try_next_link()) return;
  }
  give_way();
} catch (const std::bad_alloc&) {
  give_way();
}

void Rails::Slot::give_way() {
  attempt_.reset();
  seat_.leave();
  ++rounds_;
  pause();
}

Hello Rails::Slot::make_request(Attempt& /*attempt*/) {
  Hello request{
      .callee = rails_.trunk_.peer.id, .sender = rails_.caller_.address, .terms = rails_.trunk_.ours};
  request.terms.features |= Terms::kRail;
  request.data.push_back(std::byte{number_});
  return request;
}

void Rails::Slot::on_answer(Attempt& /*attempt*/, const Hello& answer, std::unique_ptr<Carrier> carrier) {
  if (answer.verdict != Verdict::kAccepted || !rails_.open(*carrier, number_).ok()) return call_next();
  attempt_.reset();
  seat_.leave();
  pause_ = {};
  rounds_ = 0;
}

// The caller has lost the rail of that number, whether we have noticed or not.
Verdict Rails::judge(const ConnectionRequest& call, uint8_t number) {
  if (trunk_.is_dialled || call.carrier->kind() != trunk_.exit.kind) return Verdict::kEnded;
  for (Rail& rail : rails_) {
    if (rail.number_ == number) rail.give_way();
  }
  return has_room() && !uses(call.carrier->exit()) ? Verdict::kAccepted : Verdict::kDuplicate;
}

void Rails::take_call(const ConnectionRequest& call) {
  const uint8_t number = call.request.data.empty() ? 0 : std::to_integer<uint8_t>(call.request.data.front());
  const Verdict verdict = number != 0 ? judge(call, number) : Verdict::kEnded;
  const Status status = call.answer({.verdict = verdict, .sender = caller_.address, .terms = trunk_.ours});
  if (status.ok() && verdict == Verdict::kAccepted) std::ignore = open(*call.carrier, number);
}

Status Rails::open(Carrier& carrier, uint8_t number) try {
  std::list<Rail> added;  // so that a failure leaves no trace
  Rail& rail = added.emplace_back(*this, number, carrier.exit());
  rail.peer_ip_ = carrier.remote_ip();
  note_proven(rail.exit_);
  auto stream = open_checked(caller_.params, rail, carrier.kind(), trunk_.theirs,
                             [&](StreamSink& sink) { return carrier.into_link(sink); });
  if (!stream.ok()) return stream.status();
  rail.stream_ = std::move(*stream);
  if (logs_info())
    log_info("a rail to %s opens on %s", trunk_.peer.where().c_str(), in_quotes(rail.exit_.name).c_str());
  user_.on_rail(rail);
  rail.seat_.take(LinkBudget::Seat::Use::kLink, trunk_.exit.kind == LinkKind::kTcp);
  ++rail.statistics_.opened;
  rails_.splice(rails_.end(), added);
  trunk_.history.on_use(rail.exit_);
  return {};
} catch (const std::bad_alloc&) {
  return Status(FI_ENOMEM);
}

void Rails::remove(Rail& rail, const StreamEnd& stream_end) {
  const StreamEnd end = stream_end;
  std::list<Rail> removed;
  removed.splice(removed.end(), rails_,
                 std::ranges::find_if(rails_, [&](const Rail& each) { return &each == &rail; }));
  rail.stream_.reset();
  for (Slot& slot : slots_) {
    if (slot.number() == rail.number_) slot.pause();
  }
  const bool is_lost = !end.status.ok() && !rail.is_leaving_;
  rail.statistics_.lost += is_lost;
  if (is_lost) trunk_.history.on_rail_lost(rail.exit_, end.status);
  user_.on_rail_lost(rail, end);
  if (is_lost && logs_info()) {
    log_info("the rail to %s on %s is lost: %s", trunk_.peer.where().c_str(),
             in_quotes(rail.exit_.name).c_str(), end.status.text());
  }
}

void Rails::close_all() {
  while (!rails_.empty()) remove(rails_.front(), {});
}

std::optional<Ip> Rails::peer_ip_of(uint8_t number) const {
  const auto rail = std::ranges::find(rails_, number, &Rail::number);
  return rail != rails_.end() ? rail->peer_ip_ : std::nullopt;
}

std::vector<Exit> Rails::exits() const {
  std::vector<Exit> exits;
  for (const Rail& rail : rails_) exits.push_back(rail.exit_);
  return exits;
}

}  // namespace tether
