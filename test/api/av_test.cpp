// Address vectors: insert, remove, lookup and straddr.
#include <cstring>
#include <deque>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(av);

namespace {

constexpr fi_av_type kAvTypes[] = {FI_AV_TABLE, FI_AV_MAP};

fi_addr_t insert(fid_av* av, const Address& address, Where where = Where::current()) {
  fi_addr_t entry = FI_ADDR_NOTAVAIL;
  check_eq(fi_av_insert(av, address.bytes, 1, &entry, 0, nullptr), 1, "fi_av_insert", where);
  return entry;
}

Address look_up(fid_av* av, fi_addr_t entry, Where where = Where::current()) {
  Address address;
  address.size = sizeof address.bytes;
  check_ok(fi_av_lookup(av, entry, address.bytes, &address.size), "fi_av_lookup", where);
  return address;
}

std::vector<unsigned char> packed(const std::vector<Address>& addresses) {
  std::vector<unsigned char> bytes;
  for (const Address& address : addresses)
    bytes.insert(bytes.end(), address.bytes, address.bytes + address.size);
  return bytes;
}

}  // namespace

Test(av, many_addresses_go_in_at_once_and_can_be_looked_up_and_reached) {
  on_each_link([] {
    for (const fi_av_type type : kAvTypes) {
      for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
        const Case name("AV type %d, address format %u", type, format);
        const Options options{.address_format = format, .av_type = type};
        Endpoint owner(options);
        Endpoint peers[] = {Endpoint(options), Endpoint(options), Endpoint(options)};
        const auto bytes = packed({peers[0].address(), peers[1].address(), peers[2].address()});
        fi_addr_t entries[3];
        check_eq(fi_av_insert(owner.av(), bytes.data(), 3, entries, 0, nullptr), 3, "fi_av_insert");
        for (size_t i = 0; i < 3; ++i) {
          if (type == FI_AV_TABLE) check_eq(entries[i], i, "the index");
          check(look_up(owner.av(), entries[i]) == peers[i].address(), "the lookup gives another address");
          Send send(owner, entries[i], kSmall);
          Receive(peers[i], kSmall).expect(send);
        }
      }
    }
  });
}

Test(av, a_table_hands_out_the_lowest_free_index) {
  const Endpoint owner;
  const std::deque<Endpoint> peers(8);
  for (size_t i = 0; i < 5; ++i) {
    check_eq(fi_av_insert(owner.av(), peers[i].address().bytes, 1, nullptr, i < 4 ? FI_MORE : 0, nullptr), 1,
             "fi_av_insert");
    check(look_up(owner.av(), i) == peers[i].address(), "an address is not at the next index");
  }
  fi_addr_t removed[] = {1, 3};
  check_ok(fi_av_remove(owner.av(), removed, 2, 0), "fi_av_remove");
  check_eq(insert(owner.av(), peers[5].address()), 1, "the first index");
  check_eq(insert(owner.av(), peers[6].address()), 3, "the second index");
  check_eq(insert(owner.av(), peers[7].address()), 5, "the third index");
  check(look_up(owner.av(), 3) == peers[6].address(), "a reused index gives its old address");
}

Test(av, a_removed_entry_is_invalid_and_its_peer_can_come_back_under_another) {
  on_each_link([] {
    for (const fi_av_type type : kAvTypes) {
      const Case name("AV type %d", type);
      Pair pair({.av_type = type});
      Endpoint successor;
      fid_av* const av = pair.sender.av();
      fi_addr_t entry = insert(av, pair.receiver.address());
      Send before(pair.sender, entry, kSmall);
      before.finish();
      check_ok(fi_av_remove(av, &entry, 1, 0), "fi_av_remove");

      Address address;
      address.size = sizeof address.bytes;
      check(fi_av_lookup(av, entry, address.bytes, &address.size) < 0, "a removed entry can be looked up");
      check_eq(try_send(pair.sender.ep(), entry, {}, {}, nullptr), -FI_EINVAL, "sending to a removed entry");

      Send to_successor(pair.sender, insert(av, successor.address()), kSmall);
      entry = insert(av, pair.receiver.address());
      Send after(pair.sender, entry, kLarge);
      Receive(successor, kSmall).expect(to_successor);
      Receive(pair.receiver, kSmall).expect(before);
      Receive(pair.receiver, kLarge).expect(after);

      const Receive reply(pair.sender, kSmall, {.from = entry});
      Send answer(pair.receiver, pair.sender, kSmall);
      reply.expect(answer);
      check_eq(reply.source, entry, "the source");
    }
  });
}

Test(av, a_bad_address_fails_alone) {
  for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
    const Case name("address format %u", format);
    const Pair pair({.address_format = format});
    const Address zeros{.size = pair.sender.address().size};
    const auto bytes = packed({pair.sender.address(), zeros, pair.receiver.address()});
    fi_addr_t entries[3] = {};
    int errors[3] = {-1, 0, -1};
    check_eq(fi_av_insert(pair.sender.av(), bytes.data(), 3, entries, FI_SYNC_ERR, errors), 2,
             "fi_av_insert");
    check(errors[0] == 0 && errors[1] != 0 && errors[2] == 0, "FI_SYNC_ERR blames the wrong address");
    check_eq(entries[1], FI_ADDR_NOTAVAIL, "the bad address's entry");
    check(look_up(pair.sender.av(), entries[2]) == pair.receiver.address(), "the address after it is lost");
    fi_addr_t unknown = 77;
    check(fi_av_remove(pair.sender.av(), &unknown, 1, 0) < 0, "an entry that never existed was removed");
  }
}

Test(av, lookup_and_straddr_truncate_and_report_the_size_they_need) {
  const Pair pair;
  fid_av* const av = pair.sender.av();
  const Address& address = pair.receiver.address();
  unsigned char part[6];
  std::memset(part, kBlank, sizeof part);
  size_t size = 5;
  check_ok(fi_av_lookup(av, insert(av, address), part, &size), "fi_av_lookup");
  check_eq(size, address.size, "the size needed");
  check(std::memcmp(part, address.bytes, 5) == 0 && part[5] == kBlank, "the lookup was not truncated");

  char whole[512];
  size = sizeof whole;
  check(fi_av_straddr(av, address.bytes, whole, &size) == whole, "fi_av_straddr does not return its buffer");
  check_eq(size, std::strlen(whole) + 1, "the size of the text");
  check_contains(whole, "127.0.0.1");

  char start[] = "########";
  size = 5;
  fi_av_straddr(av, address.bytes, start, &size);
  check_eq(size, std::strlen(whole) + 1, "the size needed");
  check_text(start, std::string(whole, 4).c_str());
  check_text(start + 5, "###");
}

Test(av, a_symmetric_insert_counts_ports_within_hosts_and_carries_between_bytes) {
  const Domain domain({.address_format = FI_SOCKADDR_IN});
  const auto av = domain.open_av();
  const auto text_at = [&](fi_addr_t entry) {
    char text[64];
    size_t size = sizeof text;
    return std::string(fi_av_straddr(av.get(), look_up(av.get(), entry).bytes, text, &size));
  };
  fi_addr_t entries[4];
  check_eq(fi_av_insertsym(av.get(), "127.0.0.255", 2, "7000", 2, entries, 0, nullptr), 4, "fi_av_insertsym");
  check_text(text_at(entries[0]), "fi_sockaddr_in://127.0.0.255:7000");
  check_text(text_at(entries[1]), "fi_sockaddr_in://127.0.0.255:7001");
  check_text(text_at(entries[2]), "fi_sockaddr_in://127.0.1.0:7000");
  check_text(text_at(entries[3]), "fi_sockaddr_in://127.0.1.0:7001");

  // No port follows the last, and no name follows one that does not end in a number.
  check_eq(fi_av_insertsym(av.get(), "localhost", 2, "65535", 2, entries, 0, nullptr), 1, "fi_av_insertsym");
  check_text(text_at(entries[0]), "fi_sockaddr_in://127.0.0.1:65535");
  for (const size_t i : {1U, 2U, 3U}) check_eq(entries[i], FI_ADDR_NOTAVAIL, "an entry that cannot be");
}
