// Fuzzes the engine, its sessions and its acceptor, with a script of what two peers, their links and the
// application do.
#include "test/fuzz/application.hpp"
#include "test/fuzz/engine_script.hpp"
#include "test/fuzz/scripted_peer.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

struct EngineSettings {
  explicit EngineSettings(FuzzInput& script)
      : limits(script.byte()), features(script.byte()), role(script.byte()) {
    if (role / 8 == kWithRails / 8) rails = script.byte();
  }

  // Its links have lanes, and it takes the place of shared memory in the script.
  bool has_rdma() const { return has_bit(rails.value_or(0), 0); }

  uint8_t limits;
  uint8_t features;
  uint8_t role;
  std::optional<uint8_t> rails;
};

void set_rails(Params& params, uint8_t options) {
  params.longest_unstriped = 100;
  params.stripe_piece = has_bit(options, 1) ? 1024 : 16 << 10;
  params.rails = std::array<size_t, 4>{8, 3, 2, 1}[options >> 2 & 3];
  if (has_bit(options, 4)) params.max_links = has_bit(options, 5) ? 2 : 1;
}

Params params_from(const EngineSettings& settings) {
  const auto& [limits, features, role, rails] = settings;
  Params params;
  if (rails) set_rails(params, *rails);
  params.timeout = params.connect_timeout = 2s;
  if (has_bit(limits, 0)) params.unexpected_messages = params.most_unexpected_messages = 2;
  if (has_bit(limits, 1)) params.unexpected_bytes = 100;
  if (has_bit(limits, 2)) params.replay_bytes = 1;
  if (has_bit(limits, 3)) params.most_pending = 2;
  if (has_bit(limits, 4)) params.descriptors = 1;
  if (has_bit(limits, 5)) params.eager_max = 16;
  if (has_bit(limits, 6)) params.max_retransmits = 0;
  if (has_bit(limits, 7)) params.faults = {.bulk = 0.3, .bounce = 0.3, .second_post = 0.3};
  params.bulk = static_cast<BulkMode>((features & 3) % 3);
  if (has_bit(features, 2)) params.integrity = !has_bit(features, 7);
  params.links[LinkKind::kShm] = has_bit(features, 3);
  if (has_bit(features, 4)) params.read_align = 64;
  if (auto key = has_bit(features, 5) ? Key::from(bytes_of(uint8_t{1})) : Key(); key.ok()) params.key = *key;
  return params;
}

class EngineRun {
 public:
  explicit EngineRun(Bytes input)
      : script_(input),
        settings_(script_),
        subject_(params_from(settings_), has_bit(settings_.features, 6), settings_.has_rdma()) {}

  void run() {
    if (settings_.role % 8 >= 6) become_connection(settings_.role % 8 == 7);
    for (int repeats = 0; !script_.empty() && !has_closed_;) {
      const auto step = static_cast<Step>(script_.below(kSteps));
      step == kRepeat && ++repeats <= 3 ? repeat_step() : take_step(step);
    }
    // Whoever is still there at the end goes away.
    for (int round = 0; !has_closed_ && !is_quiet(); ++round) {
      // No deadline runs for a call that waits for its turn.
      require(round < (subject_.engine.params().max_links ? 192 : 64),
              "every wait for a peer ends soon after the timeout");
      subject_.verbs.dial_outcome = subject_.shm.dial_outcome = subject_.tcp.dial_outcome =
          Status(FI_EHOSTUNREACH);
      for (const auto& line : subject_.living_lines()) line->hang_up(Status(FI_ECONNRESET));
      poll();
      pass_time(awaits_resting_peer() ? Duration(10min) : 125ms);
    }
    if (is_closing_) {
      poll();
      require(has_closed_, "closing ends");
      application_.free_buffers();
      subject_.loop.poll();
    } else {
      application_.settle();
    }
    require(subject_.holds_nothing(), "every pool is full again");
  }

 private:
  ScriptedPeer& peer() { return peers_[turn_]; }
  LinkKind link_kind() {
    return script_.one_of({LinkKind::kTcp, settings_.has_rdma() ? LinkKind::kVerbs : LinkKind::kShm});
  }

  // Such a peer is called only after the pause that it has asked for.
  bool awaits_resting_peer() {
    return std::ranges::any_of(subject_.engine.peers(), [](Peer& known) {
      return known.session().state() == Session::State::kResting && known.is_awaited();
    });
  }

  bool is_quiet() {
    if (has_upcalls_) poll();
    return std::ranges::all_of(subject_.engine.peers(), [this](Peer& known) {
      const Session* const session = &known.session();
      const bool lacks_link =
          session->state() == Session::State::kResuming || session->state() == Session::State::kResting;
      const bool is_in_idle_outage = lacks_link && !known.is_awaited();
      return session->has_ended() || session->state() == Session::State::kIdle ||
             (is_in_idle_outage && !is_closing_);
    });
  }

  void become_connection(bool accepts) {
    Session& only = application_.make_connection().session();
    ForgedPeer& other = peer().forged();
    if (!accepts) return only.connect_once(other.address(), {}, application_);
    FakeTransport& transport = subject_.transport(link_kind());
    const std::shared_ptr<Line> line = transport.make_line(other.address().ips.front());
    other.use(line);
    ConnectionRequest call;
    call.request = other.hello(Verdict::kRequest);
    call.carrier = transport.carrier_for(line);
    call.key = subject_.engine.params().key;
    std::ignore = only.accept(call, 4001, {}, application_);
  }

  void poll() {
    subject_.loop.poll();
    has_upcalls_ = false;
    after_step();
    if (is_closing_) has_closed_ = subject_.engine.wind_down();
  }

  void after_step() {
    application_.take_completions();
    for (const auto& line : subject_.living_lines()) {
      if (line->link != nullptr) line->link->touch_memory();
    }
    for (ScriptedPeer& each : peers_) each.listen();
  }

  // The next step many times, with the same operands, so that a short script fills queues and spends credit.
  void repeat_step() {
    const size_t times = 2 + script_.below(40);
    const auto step = static_cast<Step>(script_.below(settings_.rails ? kSteps : kRepeat));
    const FuzzInput operands = script_;
    for (size_t i = 0; i < times && !has_closed_; ++i) {
      script_ = operands;
      take_step(step);
    }
  }

  void take_step(Step step) {
    if (step <= kClose) {
      if (has_upcalls_) poll();
      if (!is_closing_ || step == kToggleRegion) act_locally(step);
    } else {
      has_upcalls_ = true;
      step <= kSpoil ? send_frame(step) : step <= kOtherPeer ? act_on_line(step) : act_around(step);
    }
    after_step();
  }

  void act_locally(Step step) {
    switch (step) {
      case kReceive:
        return application_.receive(script_);
      case kProbe:
        return application_.probe(script_);
      case kSend:
        return application_.send(script_);
      case kWrite:
        return application_.access(script_, FrameType::kWrite);
      case kRead:
        return application_.access(script_, FrameType::kRead);
      case kAtomic:
        return application_.access(script_, FrameType::kAtomic);
      case kCancel:
        return application_.cancel(script_);
      case kReaddress:
        return application_.readdress(script_);
      case kToggleRegion:
        return application_.toggle_region(script_.below(kFuzzRegionSizes.size()), [this] {
          for (const auto& line : subject_.living_lines()) {
            while (line->link != nullptr && line->link->finish_read({})) continue;
          }
          poll();
        });
      default:
        is_closing_ = true;
        subject_.engine.wind_down();
    }
  }

  void send_frame(Step step) {
    switch (step) {
      case kPeerEager:
        return peer().message(script_, FrameType::kEager);
      case kPeerStart:
        return peer().message(script_, FrameType::kRts);
      case kPeerAnswer:
        return peer().answer(script_);
      case kPeerCredit:
        return peer().credit(script_);
      case kPeerPull:
        return peer().pull(script_);
      case kPeerFin:
        return peer().fin(script_);
      case kPeerWithdraw:
        return peer().withdraw(script_);
      case kPeerServe:
        return peer().serve(script_);
      case kPeerBytes:
        application_.distrust_data();
        return peer().send(script_.bytes(script_.byte()));
      case kSpoil:
        application_.distrust_data();
        return peer().spoil(script_);
      default:
        return peer().access(script_, static_cast<FrameType>(step - kPeerEager + 1));
    }
  }

  void act_on_line(Step step) {
    if (step == kCall || step == kPickUp) peer().prepare_line(script_);
    ForgedPeer& forged = peer().forged();
    switch (step) {
      case kCall:
        forged.call(link_kind());
        return peer().greet(script_, Verdict::kRequest);
      case kPickUp:
        forged.pick_up(link_kind());
        return;
      case kGreet:
        return peer().greet(script_, static_cast<Verdict>(script_.below(13)));
      case kHangUp:
        if (forged.line() == nullptr) return;
        return forged.line()->hang_up(
            Status(script_.one_of<int>({FI_ECONNRESET, FI_ECRC, EPROTO, FI_EMFILE})));
      case kRestart:
        return forged.restart();
      case kLinkEvent:
        return forged.link() != nullptr ? act_on_link(*forged.link()) : void();
      default:
        turn_ = 1 - turn_;
    }
  }

  void act_on_link(FakeLink& link) {
    switch (script_.below(5)) {
      case 0:
        link.finish_read(Status(script_.one_of({0, EFAULT, EPERM})));
        return;
      case 1:
        return link.fill();
      case 2:
        return link.borrow();
      case 3:
        return link.drain();
      default:
        if (link.is_closing()) link.end(Status(script_.one_of({0, FI_ECANCELED})));
    }
  }

  void act_around(Step step) {
    if (step == kOtherStream && settings_.rails) return peer().choose_stream(script_);
    if (step == kPeerTransient && settings_.rails) return peer().transient(script_);
    if (step == kDialOutcome) {
      const Status outcome(script_.one_of({0, FI_ECONNREFUSED, FI_EHOSTUNREACH, FI_EAGAIN, FI_EMFILE}));
      subject_.transport(link_kind()).dial_outcome = outcome;
    }
    if (step == kCrowd && crowds_++ < 2) pass_by();
    if (step == kWait) pass_time(script_.one_of<Duration>({100us, 60ms, 300ms, 1s, 6s}));
    poll();
  }

  // Enough callers for a sweep of the sessions that nobody needs.
  void pass_by() {
    for (EndpointId i = 0; i < 34; ++i) {
      Address address = forged_address(50);
      address.id = 1'000'000 * crowds_ + i;
      subject_.engine.manager().session_for(address);
    }
  }

  FuzzInput script_;
  EngineSettings settings_;
  Subject subject_;
  FuzzApplication application_{subject_};
  std::array<ScriptedPeer, 2> peers_{{{subject_, 1}, {subject_, 200}}};  // one id is below ours, one above
  size_t turn_ = 0;
  uint64_t crowds_ = 0;
  bool has_upcalls_ = false;  // of a poll that has yet to end
  bool is_closing_ = false;
  bool has_closed_ = false;
};

void fuzz_engine(Bytes input) { EngineRun(input).run(); }

}  // namespace

const FuzzTarget kEngineTarget{"engine", fuzz_engine, engine_seeds};

}  // namespace tether
