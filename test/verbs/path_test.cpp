// The addresses and settings that packets get, changes of a port, and devices with quirks.
#include <sched.h>

#include "guest.hpp"
#include "interposer.hpp"

using namespace tether::test;

GUEST_SUITE(path);

namespace {

// Of a handshake by datagram, and a message that is read.
Asked asked_for_a_message() {
  take_asked();
  Pair().transfer(kRegisteredAtOnce, kRegisteredAtOnce);
  Asked asked = take_asked();
  check(asked.paths.size() >= 4 && asked.partitions.size() >= 4 && asked.ack_timeouts.size() >= 2 &&
            !asked.accesses.empty(),
        "some kind of object was not made");
  return asked;
}

void raise_a_gid_event() {
  static int count = 0;
  change_network("ip address add 10.79." + std::to_string(++count) + ".1/24 dev d0");
}

// `change` must break the link of a pair, which must then resume on verbs.
void check_survives(void (*change)()) {
  Pair pair;
  const fi_addr_t peer = pair.sender.peer(pair.receiver);
  pair.flush();
  take_asked();
  change();
  doze_until([&] { return peer_status(pair.sender.ep(), peer).reconnects > 0; }, "a new link");
  pair.transfer(kLarge, kLarge);
  check_eq(peer_status(pair.sender.ep(), peer).link, FI_TETHER_LINK_VERBS, "the link");
}

// Of two pairs that settle on TCP.
std::string warnings_of_fallback() {
  const Variable links("FI_TETHER_LINKS", "verbs,tcp");
  const Variable statistics("FI_TETHER_STATS", nullptr);
  StderrCapture capture;
  for (int i = 0; i < 2; ++i) {
    Pair pair;
    pair.transfer(kSmall, kSmall);
    check_eq(peer_status(pair.sender.ep(), pair.sender.peer(pair.receiver)).link, FI_TETHER_LINK_TCP,
             "the link");
  }
  std::string warnings = capture.finish();
  check_eq(lines_with(warnings, "though both hosts have RDMA"), 1, "warnings");
  return warnings;
}

}  // namespace

Test(path, the_defaults_reach_every_object) {
  pretend_partitions({0x7fff, 0, 0x0002, 0x8003, 0x8004});
  const Asked asked = asked_for_a_message();
  for (const ibv_ah_attr& path : asked.paths)
    check(path.sl == 0 && path.grh.traffic_class == 0, "a path has a class");
  for (const uint16_t index : asked.partitions) check_eq(index, 3, "the partition");
  for (const uint8_t timeout : asked.ack_timeouts) check_eq(timeout, 14, "the timeout");
  for (const unsigned access : asked.accesses) check_has(access, IBV_ACCESS_RELAXED_ORDERING, "the access");
}

Test(path, each_setting_reaches_every_object) {
  pretend_partitions({0xffff, 0x0005, 0x8005});
  raise_a_gid_event();
  run_shell("grep -l 0a4f:0101 /sys/class/infiniband/rxe0/ports/1/gids/? | grep -q /2$");
  const Variable settings[] = {{"FI_TETHER_TRAFFIC_CLASS", " 0x6A"}, {"FI_TETHER_SERVICE_LEVEL", "3"},
                               {"FI_TETHER_PKEY", "0X0005"},         {"FI_TETHER_GID_INDEX", "2"},
                               {"FI_TETHER_RETRY_TIMEOUT", "8 s"},   {"FI_TETHER_RELAXED_ORDERING", "off"}};
  const Asked asked = asked_for_a_message();
  for (const ibv_ah_attr& path : asked.paths) {
    check_eq(path.grh.traffic_class, 106, "the traffic class");
    check_eq(path.sl, 3, "the service level");
    check_eq(path.grh.sgid_index, 2, "the GID");
  }
  for (const uint16_t index : asked.partitions) check_eq(index, 2, "the partition");
  for (const uint8_t timeout : asked.ack_timeouts) check_eq(timeout, 18, "the timeout");
  for (const unsigned access : asked.accesses)
    check_eq(access & IBV_ACCESS_RELAXED_ORDERING, 0, "relaxed ordering");
}

Test(path, a_dscp_in_the_hints_is_the_traffic_class_unless_the_site_has_set_one) {
  for (const char* variable : {static_cast<const char*>(nullptr), "8"}) {
    const Variable setting("FI_TETHER_TRAFFIC_CLASS", variable);
    take_asked();
    Pair({.tclass = fi_tc_dscp_set(26)}).flush();
    const Asked asked = take_asked();
    check(!asked.paths.empty(), "no path was made");
    for (const ibv_ah_attr& path : asked.paths)
      check_eq(path.grh.traffic_class, variable != nullptr ? 8 : 104, "the class");
  }
}

Test(path, a_port_without_the_partition_or_the_gid_that_is_asked_for_gives_way_and_says_so) {
  const Variable partition("FI_TETHER_PKEY", "0x8001");
  check_contains(warnings_of_fallback(),
                 "rxe0:1 is not used, since it is not in the partition of FI_TETHER_PKEY");
}

Test(path, no_path_is_made_to_a_rail_that_no_route_leads_to) {
  add_second_device();
  const Variable links("FI_TETHER_LINKS", "verbs,tcp");
  const Variable first("FI_TETHER_DEVICE", "rxe0");
  Endpoint sender;
  const Variable second("FI_TETHER_DEVICE", "rxe1");
  Endpoint receiver;
  StderrCapture capture;
  flush(sender, receiver);
  check_contains(capture.finish(), "though both hosts have RDMA");
  check_eq(peer_status(sender.ep(), sender.peer(receiver)).link, FI_TETHER_LINK_TCP, "the link");
  check_eq(take_asked().paths.size(), 0, "paths");
}

// Its interface has the index of d0, whose GIDs are in the device's table.
Test(path, the_gids_of_another_network_namespace_are_not_taken) {
  Child(
      [](const Channel&) {
        run_shell(
            "ip link add d0 index $(cat /sys/class/net/d0/ifindex) type dummy && "
            "ip address add 10.80.0.1/24 dev d0 && ip link set d0 up");
        check_contains(warnings_of_fallback(), "has no address in this network namespace");
      },
      CLONE_NEWNET)
      .join();
}

Test(path, a_new_link_has_the_mtu_that_the_port_has_by_then) {
  Pair pair;
  pair.flush();
  change_network("ip link set d0 mtu 700");
  take_asked();
  cut_link(pair.sender.ep(), pair.sender.peer(pair.receiver));
  pair.transfer(kLarge, kLarge);
  check_eq(take_asked().mtus.back(), IBV_MTU_512, "the MTU");
}

Test(path, a_link_follows_a_change_of_its_gid) {
  const Variable patience("FI_TETHER_RETRY_TIMEOUT", "10 min");  // so that only the event can tell
  check_survives(
      [] { change_network("ip address add 10.79.0.1/24 dev d0; ip address delete 10.77.0.1/24 dev d0"); });
}

Test(path, a_link_follows_a_change_of_its_partition_or_its_lid_and_no_other) {
  pretend_partitions({0xffff, 0x8002});
  check_survives([] {
    pretend_partitions({0x7fff, 0x8002});
    disguise_gid_changes_as(IBV_EVENT_PKEY_CHANGE);
    raise_a_gid_event();
  });
  check_eq(take_asked().partitions.back(), 1, "the new partition");
  check_survives([] {
    pretend_lid(9);
    disguise_gid_changes_as(IBV_EVENT_LID_CHANGE);
    raise_a_gid_event();
  });
  check_eq(take_asked().paths.back().dlid, 9, "the new LID");

  Pair pair;
  pair.flush();
  raise_a_gid_event();
  doze_for(0.3);
  pair.flush();
  check_eq(verbs_statistics(pair.sender).reconnects, 0, "reconnects after a change that is of no concern");
}

Test(path, a_device_is_opened_again_after_a_fatal_error) {
  static size_t domains = 0;
  const Domain loads_every_provider;  // Another may keep a device open.
  const std::string held = held_objects();
  check_survives([] {
    domains = calls_of("ibv_alloc_pd");
    disguise_gid_changes_as(IBV_EVENT_DEVICE_FATAL);
    raise_a_gid_event();
  });
  check(calls_of("ibv_alloc_pd") >= domains + 2, "some side has kept the device that failed");
  check_text(held_objects(), held.c_str());
}

Test(path, a_device_without_shared_receive_queues_gives_way_and_says_so) {
  const Variable quirk("TETHER_TEST_QUIRK", "no_srq");
  check_contains(warnings_of_fallback(), "has no shared receive queue");
}

Test(path, a_lock_limit_of_64_kib_means_tcp_and_says_so) {
  const Domain loads_the_plugin;
  Child([](const Channel&) {
    limit_locked_memory(64 * kKiB);
    check_contains(warnings_of_fallback(), "peers are reached over TCP; check `ulimit -l`");
  }).join();
}

Test(path, a_device_that_cannot_make_its_windows_is_asked_once_and_still_reads) {
  const Variable quirk("TETHER_TEST_QUIRK", "no_windows");
  Pair pair;
  for (const size_t size : {kLarge, kRegisteredAtOnce, kRegisteredAtOnce}) pair.transfer(size, size);
  check_eq(verbs_statistics(pair.receiver).reads, 2, "reads");
  for (const unsigned access : take_asked().accesses)
    check_eq(access & IBV_ACCESS_MW_BIND, 0, "the right to bind");
}

// It loses more receives than the queue has.
Test(path, a_device_that_loses_the_receives_of_failed_links_gets_new_queues) {
  const Variable quirk("TETHER_TEST_QUIRK", "lost_receives");
  const Variable depth("FI_TETHER_VERBS_DEPTH", "4");
  Pair pair;
  const fi_addr_t peer = pair.sender.peer(pair.receiver);
  for (int round = 0; round < 20; ++round) {
    for (const Stopwatch stopwatch; stopwatch.seconds() < 0.3;) pair.transfer(kSmall, kSmall);
    tether_ops(pair.sender.ep()).cut_link(pair.sender.ep(), peer);
  }
  pair.transfer(kLarge, kLarge);
  check(calls_of("ibv_create_srq") > 2, "no queue was made anew");
}
