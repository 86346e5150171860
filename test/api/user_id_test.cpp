// FI_AV_USER_ID: completions name their source by a number that the program chose.
#include <arpa/inet.h>

#include "harness/extension.hpp"
#include "harness/later_api.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(user_id);

namespace {

constexpr uint64_t kIdCaps = kAccessCaps | FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_AV_USER_ID;
constexpr fi_addr_t kWideId = 0xFEDC'BA98'7654'3210;

fi_addr_t insert_with_id(const Endpoint& at, const Endpoint& peer, fi_addr_t id) {
  check_eq(fi_av_insert(at.av(), peer.address().bytes, 1, &id, FI_AV_USER_ID, nullptr), 1, "fi_av_insert");
  return id;
}

fi_addr_t source_of_remote_data(Endpoint& from, Endpoint& to) {
  const Region region(to, kSmall);
  to.compute();  // The entry has no context.
  const Access write(from, to, kSmall, {region.all()}, {.kind = FI_WRITE, .form = Form::kData, .data = 5});
  fi_cq_tagged_entry entry{};
  fi_addr_t source = 0;
  ssize_t result = 0;
  progress_until([&] { return (result = fi_cq_readfrom(to.cq(), &entry, 1, &source)) != -FI_EAGAIN; },
                 "the remote CQ data");
  check_eq(result, 1, "fi_cq_readfrom");
  check_eq(entry.data, 5, "data");
  to.resume();
  write.finish();
  return source;
}

// Every kind of entry must give `id`. A directed receive still names the sender by its `entry` in the AV.
void check_source(Endpoint& from, Endpoint& to, fi_addr_t entry, fi_addr_t id,
                  Where where = Where::current()) {
  const Case name("line %u", where.line());
  for (const size_t size : {kSmall, kMiddling, kLarge}) {
    const Receive expected(to, size, {.kind = FI_MSG, .form = Form::kPlain});
    Send first(from, to, size, {.kind = FI_MSG});
    Send second(from, to, size);
    flush(from, to);
    const Receive peek(to, 0, {.flags = FI_PEEK});
    peek.wait();
    const Receive unexpected(to, size, {.from = entry});
    expected.expect(first);
    unexpected.expect(second);
    for (const Receive* receive : {&expected, &peek, &unexpected})
      check_eq(receive->source, id, "the source of a message");
  }
  check_eq(source_of_remote_data(from, to), id, "the source of remote CQ data");
}

}  // namespace

Test(user_id, is_offered_only_if_asked_for) {
  for (const uint64_t caps : {0ULL, FI_TAGGED | FI_SOURCE}) {
    const Domain plain({.caps = caps});
    check_eq((plain.info->caps | plain.info->domain_attr->caps) & FI_AV_USER_ID, 0, "the unasked capability");
  }
  check_has(Domain({.caps = kIdCaps}).info->caps, FI_AV_USER_ID, "caps");
  const auto hints = make_hints();
  hints->domain_attr->caps = FI_AV_USER_ID;
  const Answer answer = get_info(hints.get());
  check_ok(answer.result, "fi_getinfo");
  check_has(answer.info->domain_attr->caps, FI_AV_USER_ID, "the domain's caps");
}

Test(user_id, an_id_that_is_given_at_insertion_is_the_source_until_the_removal) {
  use_default_link_cap();
  on_each_link([] {
    const Options options{.caps = kIdCaps, .address_format = FI_SOCKADDR_IN};
    Endpoint receiver(options);
    Endpoint senders[] = {Endpoint(options), Endpoint(options), Endpoint(options), Endpoint(options)};
    sockaddr_in names[3];
    for (size_t i = 0; i < std::size(names); ++i)
      std::memcpy(&names[i], senders[i].address().bytes, sizeof names[i]);

    fi_addr_t entries[] = {kWideId, 0, 1};
    check_eq(fi_av_insert(receiver.av(), names, 2, entries, FI_AV_USER_ID, nullptr), 2, "fi_av_insert");
    const std::string port = std::to_string(ntohs(names[2].sin_port));
    check_eq(fi_av_insertsvc(receiver.av(), "127.0.0.1", port.c_str(), &entries[2], FI_AV_USER_ID, nullptr),
             1, "fi_av_insertsvc");
    for (size_t i = 0; i < std::size(entries); ++i) check_eq(entries[i], i, "the index");
    check_source(senders[0], receiver, 0, kWideId);
    check_source(senders[1], receiver, 1, 0);
    check_source(senders[2], receiver, 2, 1);
    check_source(senders[3], receiver, receiver.peer(senders[3]), 3);
    reset_network_link(receiver.ep(), 0);
    check_source(senders[0], receiver, 0, kWideId);
    check_eq(set_user_id(receiver.av(), 0, 9), -FI_EINVAL, "setting an id in an AV without the flag");

    check_ok(fi_av_remove(receiver.av(), &entries[0], 1, 0), "fi_av_remove");
    check_eq(receiver.peer(senders[0]), 0, "the index that was freed");
    check_source(senders[0], receiver, 0, 0);
    check_ok(fi_av_remove(receiver.av(), &entries[0], 1, 0), "fi_av_remove");
    check_source(senders[0], receiver, insert_with_id(receiver, senders[0], 77), 77);
  });
}

Test(user_id, an_av_that_is_opened_for_ids_gives_none_until_one_is_set) {
  on_each_link([] {
    Pair pair({.caps = kIdCaps, .av_flags = FI_AV_USER_ID});
    fid_av* const av = pair.receiver.av();
    fi_addr_t entry = 5;
    check_eq(fi_av_insert(av, pair.sender.address().bytes, 1, &entry, FI_AV_USER_ID, nullptr), -FI_EINVAL,
             "fi_av_insert with the flag");
    check_eq(fi_av_insertsvc(av, "127.0.0.1", "1", &entry, FI_AV_USER_ID, nullptr), -FI_EINVAL,
             "fi_av_insertsvc with the flag");
    for (const fi_addr_t unused : {fi_addr_t{0}, fi_addr_t{1} << 40, fi_addr_t{FI_ADDR_NOTAVAIL}})
      check_eq(set_user_id(av, unused, 9), -FI_EINVAL, "setting the id of an unused index");
    const Receive from_stranger(pair.receiver, kSmall);
    Send(pair.sender, pair.receiver, kSmall).finish();
    from_stranger.wait(FI_EADDRNOTAVAIL);

    entry = insert_address(av, pair.sender.address());
    check_source(pair.sender, pair.receiver, entry, FI_ADDR_NOTAVAIL);
    for (const fi_addr_t id : {kWideId, fi_addr_t{7}}) {
      check_ok(set_user_id(av, entry, id), "fi_av_set_user_id");
      check_source(pair.sender, pair.receiver, entry, id);
    }
    check_ok(fi_av_remove(av, &entry, 1, 0), "fi_av_remove");
    check_eq(set_user_id(av, entry, 9), -FI_EINVAL, "setting the id of a removed index");
    check_source(pair.sender, pair.receiver, insert_address(av, pair.sender.address()), FI_ADDR_NOTAVAIL);
  });
}
