// An RDMA port that goes down and comes back: every operation still takes effect once, and in order.
#include <cinttypes>

#include "guest.hpp"
#include "test/api/harness/stream.hpp"

using namespace tether::test;

GUEST_SUITE(failover);

namespace {

// A stream that may use verbs and TCP.
struct Failover {
  [[nodiscard]] uint64_t frames_on(fi_tether_link link) const {
    return live_statistics(near.ep(), link).frames + live_statistics(far.ep(), link).frames;
  }

  // Sets the state of d0, and waits until both ends have resumed on a link of this kind.
  void switch_port(const char* state, fi_tether_link link) {
    const Case name("d0 goes %s", state);
    const uint32_t near_before = peer_status(near.ep(), near.peer()).reconnects;
    const uint32_t far_before = peer_status(far.ep(), far.peer()).reconnects;
    const auto has_resumed = [link](const Stream& stream, uint32_t before) {
      const fi_tether_peer peer = peer_status(stream.ep(), stream.peer());
      return peer.link == link && peer.reconnects > before;
    };
    traffic.step();
    set_interface("d0", state);
    traffic.run_until([&] { return has_resumed(near, near_before) && has_resumed(far, far_before); },
                      "the session to move");
  }

  void check_runs_on(fi_tether_link link, Where where = Where::current()) {
    const uint64_t on_link = frames_on(link);
    const fi_tether_link other = link == FI_TETHER_LINK_TCP ? FI_TETHER_LINK_VERBS : FI_TETHER_LINK_TCP;
    const uint64_t elsewhere = frames_on(other);
    traffic.advance(1, where);
    check(frames_on(link) > on_link, "no frame took the link", where);
    check_eq(frames_on(other), elsewhere, "frames on the other link", where);
  }

  void check_runs_on_device(const char* used, const char* unused, Where where = Where::current()) {
    const uint64_t used_before = packets_sent_by(used);
    const uint64_t unused_before = packets_sent_by(unused);
    check_runs_on(FI_TETHER_LINK_VERBS, where);
    check(packets_sent_by(used) > used_before, "the device sent nothing", where);
    check_eq(packets_sent_by(unused), unused_before, "packets of the other device", where);
  }

  void finish() {
    traffic.run_until([&] { return verbs_statistics(near.ep()).direct > 0; }, "a direct access");
    traffic.finish();
    const fi_tether_stats statistics = live_statistics(near.ep());
    report("%s, %" PRIu64 " reconnects, %" PRIu64 " frames replayed; frames on verbs %" PRIu64
           ", on TCP %" PRIu64,
           near.summary().c_str(), statistics.reconnects, statistics.replayed,
           frames_on(FI_TETHER_LINK_VERBS), frames_on(FI_TETHER_LINK_TCP));
  }

  Variable links{"FI_TETHER_LINKS", "verbs,tcp"};
  Pair pair{{.caps = kAccessCaps, .mr_mode = FI_MR_ALLOCATED}};  // so that reads and long writes are direct
  Stream near{pair.sender, pair.sender.peer(pair.receiver)};
  Stream far{pair.receiver, pair.receiver.peer(pair.sender)};
  Traffic traffic{&near, &far};
};

}  // namespace

Test(failover, a_stream_moves_to_tcp_and_back_five_times) {
  use_manual_progress();
  Failover run;
  run.check_runs_on(FI_TETHER_LINK_VERBS);
  uint64_t reads_before_return = 0;
  for (int round = 1; round <= 5; ++round) {
    const Case name("round %d", round);
    run.switch_port("down", FI_TETHER_LINK_TCP);
    run.check_runs_on(FI_TETHER_LINK_TCP);
    reads_before_return = verbs_statistics(run.near.ep()).direct;
    run.switch_port("up", FI_TETHER_LINK_VERBS);
    run.check_runs_on(FI_TETHER_LINK_VERBS);
  }
  run.traffic.run_until([&] { return verbs_statistics(run.near.ep()).direct > reads_before_return; },
                        "a direct access after the last return");
  run.finish();
  check(live_statistics(run.near.ep()).replayed + live_statistics(run.far.ep()).replayed > 0,
        "no move met a frame in flight");
}

Test(failover, a_stream_moves_to_the_second_device_and_back) {
  use_manual_progress();
  const Variable one_rail("FI_TETHER_RAILS", "1");
  add_second_device();
  Failover run;
  run.check_runs_on_device("rxe0", "rxe1");
  run.switch_port("down", FI_TETHER_LINK_VERBS);
  run.check_runs_on_device("rxe1", "rxe0");
  check_eq(run.frames_on(FI_TETHER_LINK_TCP), 0, "frames on TCP");
  StderrCapture capture;
  run.switch_port("up", FI_TETHER_LINK_VERBS);
  run.check_runs_on_device("rxe0", "rxe1");
  const std::string incidents = capture.finish();
  check_contains(incidents, " event=return ");
  check(incidents.find("rxe1") == std::string::npos, "the move back is blamed on the second device");
  run.finish();
}

Test(failover, a_stream_that_starts_with_the_port_down_moves_to_it) {
  set_interface("d0", "down");
  Failover run;
  run.check_runs_on(FI_TETHER_LINK_TCP);
  run.switch_port("up", FI_TETHER_LINK_VERBS);
  run.check_runs_on(FI_TETHER_LINK_VERBS);
  run.finish();
}

Test(failover, a_flapping_port_is_no_death_though_one_side_bars_every_other_link) {
  Endpoint verbs_only;
  const Variable links("FI_TETHER_LINKS", "verbs,tcp");
  Endpoint with_tcp;
  const fi_addr_t peer = with_tcp.peer(verbs_only);
  Send first(with_tcp, peer, kSmall);
  Receive(verbs_only, kSmall).expect(first);
  for (int round = 1; round <= 2; ++round) {
    const Case name("round %d", round);
    set_interface("d0", "down");
    Send send(with_tcp, peer, kLarge);
    await_state(with_tcp.ep(), peer, FI_TETHER_PEER_RESUMING);
    doze_for(1.5);  // Its calls over TCP are refused meanwhile.
    set_interface("d0", "up");
    Receive(verbs_only, kLarge).expect(send);
    check_eq(peer_status(with_tcp.ep(), peer).link, FI_TETHER_LINK_VERBS, "the link");
  }
}

Test(failover, with_no_other_link_a_send_waits_for_the_port_but_only_until_the_timeout) {
  for (const bool returns : {true, false}) {
    const Case name("the port %s", returns ? "returns" : "stays down");
    const Variable timeout("FI_TETHER_TIMEOUT", returns ? nullptr : "500ms");
    Pair pair;
    const fi_addr_t peer = pair.sender.peer(pair.receiver);
    pair.flush();
    set_interface("d0", "down");
    Send send(pair.sender, peer, kLarge);
    if (returns) {
      await_state(pair.sender.ep(), peer, FI_TETHER_PEER_RESUMING);
      set_interface("d0", "up");
      Receive(pair.receiver, kLarge).expect(send);
    } else {
      send.wait(FI_ETIMEDOUT);
    }
  }
}
