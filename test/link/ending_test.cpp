// Guarantees 4 and 5 of a stream: how links close and fail.
#include "test/link/rig.hpp"

namespace tether {
namespace {

void send_a_few(Rig& rig) {
  // More than a poll delivers at once, and few enough for the peer's ring or kernel to hold.
  for (size_t i = 1; i <= 150; ++i) rig.send(rig.near, noise(i % 50 == 0 ? 3000 : 20, i));
}

// Leaves the link full, and holding `payload` if it ever borrows.
void fill_with_bulk(End& end, Bytes payload) {
  for (uint64_t label = 0; end.send_bulk(label, payload) == Posted::kAccepted; ++label) {
    cr_assert(label < 100'000, "the link never fills");
  }
}

// The far end reads a long frame only after its sender has ended the link, and has sent much on another.
void read_late(LinkKind kind, void (*end)(End&)) {
  Rig rig(kind);
  End& other = rig.connect(rig.near_host, rig.add_host());
  rig.far_host.stalled = true;
  rig.send(rig.near, noise(20'000, 1));
  end(rig.near);
  rig.poll_until([&] { return rig.near.closed.has_value(); });
  for (size_t i = 0; i < unless_emulated(600U, 30); ++i) rig.send(other, noise(kLargestFrame, i + 2));
  rig.far_host.stalled = false;
  rig.poll_until([&] { return rig.far.closed.has_value(); });
  cr_assert(rig.far.has_everything() || !rig.near.closed->ok());
}

}  // namespace

TEST_ON_EACH_LINK(ending, frames_of_a_peer_that_ends_all_come_before_on_closed) {
  const struct {
    const char* name;
    void (*end)(End&);
  } cases[] = {
      {"it closes", [](End& end) { end.close(noise(kLargestLastFrame)); }},
      {"it aborts", [](End& end) { end.link->close(Arrivals::kDrop); }},
      {"it dies", [](End& end) { end.link.reset(); }},
  };
  for (const auto& test : cases) {
    for (const bool answered : {false, true}) {
      Rig rig(kind);
      rig.far_host.stalled = true;
      send_a_few(rig);
      rig.settle();
      test.end(rig.near);
      rig.poll_until([&] { return rig.near.link == nullptr; });
      // A write to the dead peer fails, which must not cost what has arrived.
      for (int i = 0; answered && i < 3; ++i) std::ignore = rig.far.send(noise(10));
      rig.far_host.stalled = false;
      rig.poll_until([&] { return rig.far.closed.has_value(); });
      cr_expect(rig.far.has_everything(), "%s: only %zu frames came", test.name, rig.far.frames);
      cr_expect(!rig.far.closed->ok(), "%s: only close() may end well", test.name);
    }
  }
}

TEST_ON_EACH_LINK(ending, close_delivers_its_last_frame_however_full_the_link_is) {
  for (const size_t length : {size_t{56}, size_t{1000}, kLargestFrame}) {
    Rig rig(kind);
    const size_t accepted = rig.near.fill(length);
    rig.near.close(noise(kLargestLastFrame, 1));
    rig.poll_until([&] { return rig.near.closed && rig.far.closed; });
    must(*rig.near.closed);
    cr_expect(rig.far.frames == accepted + 1, "frames of %zu bytes", length);
  }
}

TEST_ON_EACH_LINK(ending, a_closed_links_frames_outlive_later_traffic_to_others) {
  read_late(kind, [](End& end) { end.close(noise(8)); });
}

TEST_ON_EACH_LINK(ending, an_aborted_links_frames_outlive_later_traffic_to_others) {
  read_late(kind, [](End& end) { end.link->close(Arrivals::kDrop); });
}

TEST_ON_EACH_LINK(ending, an_ending_link_refuses_and_an_aborted_one_delivers_nothing_more) {
  for (const bool gently : {true, false}) {
    Rig rig(kind);
    rig.far_host.stalled = true;
    send_a_few(rig);
    rig.far_host.stalled = false;
    rig.far.after_frame = [&] {
      if (rig.far.frames == 1) gently ? rig.far.close(noise(8)) : rig.far.link->close(Arrivals::kDrop);
      cr_assert(rig.far.send(noise(8)) == Posted::kRefused);
      cr_assert(rig.far.send(noise(kLargestFrame)) == Posted::kRefused);
      cr_assert(rig.far.send_bulk(1, noise(8)) == Posted::kRefused);
    };
    rig.poll_until([&] { return rig.near.closed && rig.far.closed; });
    cr_expect(gently || rig.far.frames == 1);
    cr_expect(rig.far.closed->ok() == gently);
  }
}

TEST_ON_EACH_LINK(ending, a_link_that_is_full_of_bulk_ends_on_both_sides) {
  const struct {
    const char* name;
    void (*end)(Rig&);
    bool ends_well = false;
  } cases[] = {
      {"we abort", [](Rig& rig) { rig.near.link->close(Arrivals::kDrop); }},
      {"we abort twice",
       [](Rig& rig) { rig.near.link->close(Arrivals::kDrop), rig.near.link->close(Arrivals::kDrop); }},
      {"we close", [](Rig& rig) { rig.near.close(noise(8)); }, true},
      {"the peer aborts", [](Rig& rig) { rig.far.link->close(Arrivals::kDrop); }},
      {"the peer dies", [](Rig& rig) { rig.far.link.reset(); }},
  };
  for (const auto& test : cases) {
    Rig rig(kind);
    fill_with_bulk(rig.near, noise(rig.near.link->limits().largest_bulk));
    test.end(rig);
    rig.poll_until([&] { return rig.near.closed && rig.far.link == nullptr; });
    cr_expect(rig.near.closed->ok() == test.ends_well, "%s", test.name);
  }
}

TEST_ON_EACH_LINK(ending, abort_does_not_wait_for_a_stalled_peer) {
  Rig rig(kind);
  rig.far_host.stalled = true;
  rig.near.fill(kLargestFrame);
  rig.near.link->close(Arrivals::kDrop);
  rig.poll_until([&] { return rig.near.closed.has_value(); });
  cr_assert(!rig.near.closed->ok());
}

// The sender breaks the rules of reserve(), which puts on the wire what no honest link would.
TEST_ON_EACH_LINK(ending, a_malformed_frame_ends_the_link_after_the_good_ones) {
  const struct {
    const char* name;
    Posted (*post)(Stream&);
  } cases[] = {
      {"a frame that is too long",
       [](Stream& link) {
         return link.send(FrameKind::kLasting, {}, std::array{iovec_of(noise(kLargestFrame + 1))});
       }},
      {"an empty bulk frame",
       [](Stream& link) {
         return link.send(FrameKind::kBulk, bytes_of(uint64_t{1}), std::array{iovec{}}, 1);
       }},
  };
  for (const auto& test : cases) {
    Rig rig(kind);
    send_a_few(rig);
    cr_assert(test.post(*rig.near.link) == Posted::kAccepted, "%s", test.name);
    rig.poll_until([&] { return rig.near.closed && rig.far.closed; });
    cr_expect(rig.far.has_everything(), "%s", test.name);
    cr_expect(rig.far.closed->error() == EPROTO, "%s: %s", test.name, rig.far.closed->text());
  }
}

}  // namespace tether
