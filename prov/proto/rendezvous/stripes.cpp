// Striping: which of a session's streams is to bring each piece of a long transfer.
#include "proto/rendezvous/stripes.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

// A stream that is slower than this part of the best adds less than its misjudged last pieces cost.
constexpr double kLeastUsefulRate = 1.0 / 7;
// Of its own pieces, so that a stream does not run dry while the next CTS is on its way.
constexpr double kPiecesInFlight = 4;
// In parts of the best stream's piece.
constexpr double kShortestPiece = 1.0 / 16;
// A stream that is left alone spends one part in this many of its time on trials.
constexpr int kPausePerTrial = 64;
// The pause is at most this, doubled for each of the trials that it has had, since one may be a hiccup.
constexpr Duration kLongestFirstPause = 32ms;
constexpr uint32_t kMostDoublings = 7;
constexpr Duration kLeastPatience = 2ms;
// The stream moves to a rail that has been this much faster at the end of this many transfers in a row.
constexpr double kRateWorthAMove = 1.5;
constexpr uint32_t kTransfersBeforeMove = 8;

bool is_in_use(const Stripe& stripe) { return stripe.state == Stripe::State::kInUse; }

void pause_trials(Stripe& stripe, Duration taken) {
  stripe.next_trial = now() + std::min(kPausePerTrial * taken, kLongestFirstPause * (1 << stripe.trials));
}

}  // namespace

void Stripes::start_afresh() {
  own().state = Stripe::State::kInUse;
  own().gauge.forget();
  times_outrun_ = 0;
}

double Stripes::best_rate() const {
  double best = 0;
  for (const Stripe& stripe : all_) best = std::max(best, is_in_use(stripe) ? stripe.gauge.rate() : 0);
  return best;
}

// A read costs the sender nothing for each byte, so its pieces are longer.
double Stripes::longest_piece() const {
  return static_cast<double>(session_.params().stripe_piece * (own().lane() != nullptr ? 2 : 1));
}

std::optional<Stripes::Share> Stripes::assign(uint64_t left) {
  const double best = best_rate();
  const auto is_active = [&](const Stripe& stripe) {
    return is_in_use(stripe) && stripe.gauge.rate() > kLeastUsefulRate * best;
  };
  const double longest = longest_piece();
  const double shortest = kShortestPiece * longest;
  const auto piece_of = [&](const Gauge& gauge) {
    return best > 0 ? std::max(longest * gauge.rate() / best, shortest) : shortest;
  };
  double work = static_cast<double>(left);
  double rate = 0;
  double active = 0;
  for (const Stripe& stripe : all_) {
    if (!is_active(stripe)) continue;
    work += stripe.gauge.still_to_come(piece_of(stripe.gauge));
    rate += stripe.gauge.rate();
    ++active;
  }
  const double finish = active > 0 ? work / rate : 0;  // seconds from now

  std::optional<Share> chosen;
  double soonest_dry = 0;
  for (Stripe& stripe : all_) {
    const Gauge& gauge = stripe.gauge;
    const auto outstanding = static_cast<double>(gauge.outstanding());
    const double piece = piece_of(gauge);
    const double to_come = gauge.still_to_come(piece);
    const double share = gauge.rate() * finish - to_come;
    if (is_in_use(stripe) && gauge.is_idle() && (gauge.rate() == 0 || now() >= stripe.next_trial) &&
        (!is_active(stripe) || share < shortest)) {
      stripe.state = Stripe::State::kOnTrial;
      stripe.trials = std::min(stripe.trials + 1, kMostDoublings);
      return Share{stripe, static_cast<uint64_t>(std::clamp(share, shortest, longest))};
    }
    if (!is_active(stripe)) continue;
    // A short burst may pass a slow network at any speed, so a stream is trusted with more only by steps.
    const double room =
        std::min(kPiecesInFlight * piece, std::max(2 * gauge.evidence(), shortest)) - outstanding;
    const double dry = to_come / gauge.rate();
    if (room < std::min(piece, std::max(gauge.evidence(), shortest)) ||
        share < std::min(shortest, static_cast<double>(left) / (active + 1)) ||
        (chosen && dry >= soonest_dry))
      continue;
    chosen.emplace(stripe, static_cast<uint64_t>(std::max(std::min({share, piece, room}), shortest)));
    soonest_dry = dry;
  }
  // A remainder that is too short to be a piece goes along.
  if (chosen && static_cast<double>(left) < static_cast<double>(chosen->length) + shortest / 2)
    chosen->length = left;
  return chosen;
}

void Stripes::on_landed(Stripe& stripe, uint64_t length) {
  if (stripe.state == Stripe::State::kOnTrial) stripe.gauge.forget();
  // A slow network that has let a trial through in one burst does not bring several pieces more.
  if (stripe.gauge.evidence() > 4 * static_cast<double>(length)) stripe.trials = 0;
  pause_trials(stripe, stripe.gauge.measure(length));
  stripe.scheduler.rail_statistics().received += length;
}

void Stripes::on_back(Stripe& stripe, uint64_t length) {
  stripe.gauge.remove(length);
  if (stripe.state == Stripe::State::kOnTrial) stripe.state = Stripe::State::kInUse;
}

void Stripes::on_transfer_done() {
  const auto proven_rate = [&](const Stripe& stripe) {
    return is_in_use(stripe) && stripe.gauge.evidence() >= 2 * longest_piece() ? stripe.gauge.rate() : 0;
  };
  const Stripe& best = *std::ranges::max_element(all_, {}, proven_rate);
  const bool is_outrun = own().gauge.rate() > 0 && proven_rate(best) > kRateWorthAMove * own().gauge.rate();
  times_outrun_ = is_outrun ? times_outrun_ + 1 : 0;
  if (times_outrun_ >= kTransfersBeforeMove) session_.move_stream_to(*best.rail);
}

// Waiting twice as long as the other stream would take wastes little, whichever turns out to be faster.
std::optional<Stripes::Straggler> Stripes::straggler(const std::function<bool(const Stripe&)>& can_recall) {
  const Gauge* idle = nullptr;
  for (const Stripe& stripe : all_) {
    if (is_in_use(stripe) && stripe.gauge.is_idle() &&
        stripe.gauge.rate() > (idle != nullptr ? idle->rate() : 0))
      idle = &stripe.gauge;
  }
  std::optional<Straggler> first;
  for (Stripe& stripe : all_) {
    if (idle == nullptr || stripe.gauge.is_idle() || stripe.state > Stripe::State::kOnTrial ||
        !can_recall(stripe))
      continue;
    const std::chrono::duration<double> patience(
        std::min(2 * static_cast<double>(stripe.gauge.outstanding()) / idle->rate(), 3600.0));
    const Time due = std::max(idle->last_change(), stripe.gauge.last_change()) + kLeastPatience +
                     std::chrono::duration_cast<Duration>(patience);
    if (!first || due < first->overdue_at) first.emplace(stripe, due);
  }
  return first;
}

void Stripes::recall(Stripe& stripe, uint64_t landed) {
  stripe.control.send(RecallFrame{FrameType::kRecall}, Control::kOwn);
  stripe.state = Stripe::State::kRecalled;
  stripe.recalled_at = now() - stripe.gauge.measure(landed);
}

void Stripes::on_recall_answered(Stripe& stripe) {
  if (stripe.state != Stripe::State::kRecalled) return;
  stripe.state = Stripe::State::kInUse;
  pause_trials(stripe, now() - stripe.recalled_at);
}

}  // namespace tether
