// Each call to rdma-core that a set-up makes fails in turn, and nothing is left behind.
#include <set>

#include "guest.hpp"
#include "interposer.hpp"
#include "test/api/harness/connection.hpp"

using namespace tether::test;

GUEST_SUITE(acquisition);

namespace {

constexpr size_t kShortRendezvous = 20 * kKiB;

// `must_fail` has the calls without which the run has missed a part of the set-up.
void fail_each_in_turn(Body body, std::initializer_list<const char*> must_fail) {
  const Variable links("FI_TETHER_LINKS", "verbs,tcp");
  const Variable depth("FI_TETHER_VERBS_DEPTH", "2");
  body();  // The libraries keep what they open on first use.
  const std::string held = held_objects();
  const int64_t descriptors = Footprint::now().descriptors;
  std::set<std::string> failed;
  size_t turn = 0;
  for (;; ++turn) {
    const Case number("acquisition %zu", turn);
    fail_acquisition_after(turn);
    body();
    const char* const call = stop_failing();
    if (call == nullptr) break;
    const Case name("%s", call);
    check_text(held_objects(), held.c_str());
    check_eq(Footprint::now().descriptors, descriptors, "descriptors");
    failed.insert(call);
  }
  report("%zu acquisitions of %zu kinds failed in turn", turn, failed.size());
  for (const char* call : must_fail) {
    if (!failed.contains(call)) fail(std::string("the set-up never called ") + call);
  }
}

// A connection is tied to its link once it is requested, so from then on it may fail, but must say so.
void connect_or_hear_why_not() {
  Side server;
  Side client;
  client.connect(server.listen());
  const Event request = server.expect(client, FI_CONNREQ);
  fid_ep* opened = nullptr;
  if (fi_endpoint(server.domain.domain.get(), request.info.get(), &opened, nullptr) != 0) {
    check_ok(fi_reject(server.listener.get(), request.info->handle, nullptr, 0), "fi_reject");
    client.expect(server, 0, FI_ECONNREFUSED);
    return;
  }
  server.ep.reset(opened);
  check_ok(fi_ep_bind(opened, &server.eq->fid, 0), "binding the EQ");
  check_ok(fi_ep_bind(opened, &server.cq->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
  const bool is_accepted =
      fi_enable(opened) == 0 && fi_accept(opened, nullptr, 0) == 0 && server.is_next_event_good(client);
  if (!is_accepted) server.close();
  if (client.is_next_event_good(server) && is_accepted) pass_message(client, server, kSmall);
}

}  // namespace

Test(acquisition, a_message_arrives_whichever_fails) {
  const Variable bulk("FI_TETHER_BULK", "get");
  fail_each_in_turn([] { Pair().transfer(kShortRendezvous, kShortRendezvous); },
                    {"ibv_get_device_list", "ibv_open_device", "ibv_alloc_pd", "ibv_create_comp_channel",
                     "ibv_create_cq", "ibv_req_notify_cq", "ibv_create_srq", "ibv_post_srq_recv",
                     "ibv_create_qp", "ibv_modify_qp", "ibv_reg_mr_iova2", "ibv_alloc_mw", "ibv_create_ah"});
}

Test(acquisition, a_connection_is_made_or_reported_whichever_fails) {
  fail_each_in_turn(connect_or_hear_why_not,
                    {"rdma_create_event_channel", "rdma_create_id", "rdma_bind_addr", "rdma_listen",
                     "rdma_resolve_addr", "rdma_resolve_route", "rdma_connect", "rdma_accept"});
}
