// Striping: which of a session's streams, its own or a rail's, is to bring each piece of a long transfer.
//
//  1. The receiver chooses, and sends the CTS on the chosen stream. The piece, or the key with which to read
//     it, comes back the same way.
//  2. A stream gets pieces whenever it has room, but only as much as lets all of them finish together.
//  3. One that is far slower than the best gets only a trial now and then.
//  4. Pieces that keep an idle stream waiting are recalled, and their stream gets no more until it has
//     answered the recall. So a silent one gets nothing.
//  5. Shorter messages go on the session's own stream alone, so that moves to a rail which is much faster.
#pragma once

#include <list>

#include "proto/rendezvous/copy.hpp"
#include "proto/rendezvous/gauge.hpp"

namespace tether {

// What the protocol keeps for one stream.
struct Stripe {
  enum class State { kInUse, kOnTrial, kRecalled, kEnding };

  Stripe(Session& session, Rail* its_rail, uint64_t its_serial, Callback<> after_run)
      : rail(its_rail),
        serial(its_serial),
        scheduler(session, its_rail, after_run),
        control(session, scheduler),
        copies(scheduler) {}

  Lane* lane() const { return scheduler.stream() != nullptr ? scheduler.stream()->lane() : nullptr; }

  Rail* rail;  // null for the session's own stream
  uint64_t serial;
  Scheduler scheduler;
  ControlQueue control;
  CopySender copies;

  // As the receiver.
  State state = State::kInUse;
  Gauge gauge;
  uint32_t trials = 0;  // since it last had a share of its own
  Time next_trial;
  Time recalled_at;
  TxDescriptors reads;  // that a rail's lane has
};

class Stripes {
 public:
  struct Share {
    Stripe& stripe;
    uint64_t length;
  };
  struct Straggler {
    Stripe& stripe;
    Time overdue_at;
  };

  // `after_run` is for the scheduler of the session's own stream.
  Stripes(Session& session, Callback<> after_run) : session_(session) {
    all_.emplace_back(session, nullptr, 0, after_run);
  }

  Stripe& own() { return all_.front(); }
  const Stripe& own() const { return all_.front(); }
  auto begin() { return all_.begin(); }
  auto end() { return all_.end(); }
  void add(Rail& rail) { all_.emplace_back(session_, &rail, ++latest_serial_, Callback<>()); }
  Stripe& of(const Rail& rail) { return *std::ranges::find(all_, &rail, &Stripe::rail); }
  void remove(const Stripe& stripe) {
    all_.remove_if([&](const Stripe& each) { return &each == &stripe; });
  }
  // For a new link, whose path may be another.
  void start_afresh();

  // For the next piece of a transfer with `left` bytes to post. Nothing until more has come back.
  std::optional<Share> assign(uint64_t left);
  // The first is for a piece that has come whole, and the second follows for each, however it has fared.
  static void on_landed(Stripe& stripe, uint64_t length);
  static void on_back(Stripe& stripe, uint64_t length);
  void on_transfer_done();
  // The stream whose pieces are the first to be overdue, of those that `can_recall`.
  std::optional<Straggler> straggler(const std::function<bool(const Stripe&)>& can_recall);
  // Before its pieces are taken back, of which `landed` bytes have come.
  static void recall(Stripe& stripe, uint64_t landed);
  static void on_recall_answered(Stripe& stripe);

 private:
  double best_rate() const;
  double longest_piece() const;

  Session& session_;
  std::list<Stripe> all_;
  uint64_t latest_serial_ = 0;
  uint32_t times_outrun_ = 0;  // its own stream, in a row
};

}  // namespace tether
