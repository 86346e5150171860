// For a session on a fallback link: tries the better one now and then, and says when it works.
#pragma once

#include "link/transport.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// It only opens a carrier, which proves the path, and says no hello. So the link in use is not disturbed.
class PathProbe final : public CarrierSink {
 public:
  // `pause` is the session's, and grows with each try that costs the peer something. `on_found` may destroy
  // the path probe.
  PathProbe(EventLoop& loop, Transport& transport, const Destination& destination, Duration& pause,
            Callback<> on_found)
      : loop_(loop), transport_(transport), destination_(destination), pause_(pause), on_found_(on_found) {
    wait();
  }

 private:
  static constexpr Duration kLongestPause = std::chrono::minutes(1);

  void wait() {
    carrier_.reset();
    loop_.at(now() + pause_, set_out_);
  }

  // It sets out again unless a carrier is on its way, whatever may fail.
  void set_out() {
    wait();
    auto carrier = transport_.dial(destination_);
    if (!carrier.ok() || !(*carrier)->attach(*this).ok()) return;
    set_out_.cancel();
    carrier_ = std::move(*carrier);
    pause_ = std::min(2 * pause_, kLongestPause);
  }

  void on_open() override {
    wait();
    on_found_();
  }
  void on_hello(const WireHello& /*refusal*/) override { wait(); }
  void on_broken(Status /*status*/) override { wait(); }

  EventLoop& loop_;
  Transport& transport_;
  Destination destination_;
  Duration& pause_;
  Callback<> on_found_;
  std::unique_ptr<Carrier> carrier_;
  Task set_out_{Callback<>::to<&PathProbe::set_out>(this)};
};

}  // namespace tether
