// Completion queues: formats, growth, error entries and blocking reads.
#include <cstring>
#include <deque>
#include <thread>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(cq);

namespace {

// Reads the CQ of a paused endpoint until it has something to say.
ssize_t read_some(const Endpoint& endpoint, void* entries, size_t count) {
  ssize_t result = 0;
  progress_until([&] { return (result = fi_cq_read(endpoint.cq(), entries, count)) != -FI_EAGAIN; },
                 "an entry");
  return result;
}

void check_format(fi_cq_format format, size_t entry_size) {
  constexpr size_t kCount = 3;
  Endpoint sender;
  Endpoint receiver({.cq_format = format});
  receiver.compute();
  std::deque<Receive> receives;
  std::deque<Send> sends;
  for (size_t i = 0; i < kCount; ++i) {
    receives.emplace_back(receiver, kSmall, Envelope{.ignore = kAnyTag});
    sends.emplace_back(sender, receiver, 10 + i,
                       Envelope{.form = Form::kData, .tag = 20 + i, .data = 30 + i});
  }
  alignas(8) unsigned char bytes[kCount * sizeof(fi_cq_tagged_entry) + 1];
  std::memset(bytes, kBlank, sizeof bytes);
  for (size_t filled = 0; filled < kCount;) {
    const ssize_t count = read_some(receiver, bytes + filled * entry_size, kCount - filled);
    check(count > 0, "fi_cq_read failed");
    filled += static_cast<size_t>(count);
  }
  check_eq(bytes[kCount * entry_size], kBlank, "the byte after the last entry");
  for (size_t i = 0; i < kCount; ++i) {
    fi_cq_tagged_entry entry{};  // Each format is a prefix of this one.
    std::memcpy(&entry, bytes + i * entry_size, entry_size);
    sends[i].finish();
    check(entry.op_context == &receives[i].context, "an entry has the wrong context");
    if (format == FI_CQ_FORMAT_CONTEXT) continue;
    check_eq(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, "flags");
    check_eq(entry.len, 10 + i, "len");
    if (format != FI_CQ_FORMAT_MSG) check_eq(entry.data, 30 + i, "data");
    if (format == FI_CQ_FORMAT_TAGGED) check_eq(entry.tag, 20 + i, "tag");
  }
}

}  // namespace

Test(cq, entries_have_the_size_and_the_fields_of_their_format) {
  on_each_link([] {
    constexpr struct {
      const char* name;
      fi_cq_format format;
      size_t size;
    } kFormats[] = {
        {"context", FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)},
        {"msg", FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)},
        {"data", FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)},
        {"tagged", FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry)},
    };
    for (const auto& test : kFormats) {
      const Case name("%s", test.name);
      check_format(test.format, test.size);
    }
  });
}

Test(cq, a_small_queue_grows_instead_of_overrunning) {
  on_each_link([] {
    constexpr size_t kCount = 3000;
    Pair pair({.cq_size = 2});
    pair.flush();
    pair.receiver.compute();
    std::deque<Receive> receives;
    for (size_t i = 0; i < kCount; ++i) receives.emplace_back(pair.receiver, i % 7 == 0 ? 4U : 8U);
    for (size_t i = 0; i < kCount; ++i) {
      // A read of no entries makes progress and takes nothing out.
      Send send(pair.sender, pair.receiver, 8, {.flags = FI_DELIVERY_COMPLETE, .seed = i + 1});
      progress_until(
          [&] {
            const ssize_t result = fi_cq_read(pair.receiver.cq(), nullptr, 0);
            check(result == 0 || result == -FI_EAGAIN || result == -FI_EAVAIL, "a read of no entries failed");
            return send.done.load();
          },
          "delivery");
    }
    pair.receiver.resume();
    for (size_t i = 0; i < kCount; ++i) receives[i].expect(8, {.seed = i + 1});
  });
}

Test(cq, an_error_entry_keeps_its_place_among_the_others) {
  on_each_link([] {
    Pair pair;
    fid_cq* const cq = pair.receiver.cq();
    Send sends[] = {
        {pair.sender, pair.receiver, 8}, {pair.sender, pair.receiver, 8}, {pair.sender, pair.receiver, 8}};
    pair.flush();
    pair.receiver.compute();
    fi_cq_tagged_entry entries[4];
    fi_cq_err_entry error{};
    check_eq(fi_cq_read(cq, entries, 4), -FI_EAGAIN, "reading an empty CQ");
    check_eq(fi_cq_readerr(cq, &error, 0), -FI_EAGAIN, "reading an error from an empty CQ");

    const Receive receives[] = {{pair.receiver, 8}, {pair.receiver, 5}, {pair.receiver, 8}};
    check_eq(read_some(pair.receiver, entries, 4), 1, "entries before the error");
    check(entries[0].op_context == &receives[0].context, "the first entry is not the first receive's");
    check_eq(read_some(pair.receiver, entries, 4), -FI_EAVAIL, "reading at the error");
    check_eq(fi_cq_read(cq, entries, 4), -FI_EAVAIL, "reading at the error again");

    char details[16];
    error.err_data = details;
    error.err_data_size = sizeof details;
    check_eq(fi_cq_readerr(cq, &error, 0), 1, "fi_cq_readerr");
    check(error.op_context == &receives[1].context, "the error is not the second receive's");
    check_eq(error.err, FI_ETRUNC, "err");
    check_eq(error.err_data_size, 0, "err_data_size");
    char text[128] = "";
    const char* description = fi_cq_strerror(cq, error.prov_errno, error.err_data, text, sizeof text);
    check(description != nullptr && *description != '\0', "fi_cq_strerror says nothing");

    check_eq(fi_cq_readerr(cq, &error, 0), -FI_EAGAIN, "reading an error that is not there");
    check_eq(read_some(pair.receiver, entries, 4), 1, "entries after the error");
    check(entries[0].op_context == &receives[2].context, "the last entry is not the last receive's");
    for (Send& send : sends) send.finish();
  });
}

Test(cq, each_direction_reports_to_its_own_queue_and_reading_either_drives_both) {
  on_each_link([] {
    Endpoint peer;
    const Variable only_the_peer_reports("FI_TETHER_STATS", "0");
    const Domain domain;
    const auto av = domain.open_av();
    const Owned<fid_cq> queues[] = {domain.open_cq(), domain.open_cq()};
    const auto endpoint = domain.open_endpoint();
    check_ok(fi_ep_bind(endpoint.get(), &av->fid, 0), "binding the AV");
    check_ok(fi_ep_bind(endpoint.get(), &queues[0]->fid, FI_TRANSMIT), "binding the transmit CQ");
    check_ok(fi_ep_bind(endpoint.get(), &queues[1]->fid, FI_RECV), "binding the receive CQ");
    check_ok(fi_enable(endpoint.get()), "fi_enable");
    check_eq(fi_av_insert(av.get(), peer.address().bytes, 1, nullptr, 0, nullptr), 1, "fi_av_insert");

    Buffer buffer(kLarge);
    fi_cq_tagged_entry entry{};
    const auto finish = [&](const Operation& remote, fid_cq* other, fid_cq* own) {
      progress_until(
          [&] {
            check_eq(fi_cq_read(other, &entry, 1), -FI_EAGAIN, "reading the other direction's CQ");
            return remote.done.load();
          },
          "the peer's completion");
      progress_until([&] { return fi_cq_read(own, &entry, 1) == 1; }, "the entry");
    };
    check_ok(try_receive(endpoint.get(), buffer.iov(), {}, &buffer), "posting a receive");
    const Send there(peer, peer.peer(name_of(endpoint.get())), kLarge);
    finish(there, queues[0].get(), queues[1].get());
    check_eq(entry.flags, FI_RECV | FI_TAGGED, "flags");

    const Receive back(peer, kLarge);
    check_ok(try_send(endpoint.get(), 0, buffer.iov(), {}, &buffer), "posting a send");
    finish(back, queues[1].get(), queues[0].get());
    check_eq(entry.flags, FI_SEND | FI_TAGGED, "flags");
    back.expect(kLarge, there.envelope());
  });
}

Test(cq, a_blocking_read_ends_on_a_timeout_a_signal_or_a_message) {
  on_each_link([] {
    for (const fi_wait_obj wait_object : {FI_WAIT_UNSPEC, FI_WAIT_YIELD}) {
      const Case name("wait object %d", wait_object);
      Pair pair({.threading = FI_THREAD_SAFE, .wait_object = wait_object});
      pair.receiver.compute();
      fid_cq* const cq = pair.receiver.cq();
      fi_cq_tagged_entry entry{};
      check_eq(fi_cq_sread(cq, &entry, 1, nullptr, 10), -FI_EAGAIN, "a read that times out");

      std::atomic<bool> woken = false;
      std::thread signaller([&] {
        progress_for();
        while (!woken) {
          check_ok(fi_cq_signal(cq), "fi_cq_signal");
          progress_for();
        }
      });
      check_eq(fi_cq_sread(cq, &entry, 1, nullptr, -1), -FI_EAGAIN, "a read that is signalled");
      woken = true;
      signaller.join();
      fi_cq_sread(cq, &entry, 1, nullptr, 1);  // A signal may be left over.

      const fi_addr_t sender = pair.receiver.peer(pair.sender);
      const Receive receive(pair.receiver, kLarge);
      std::thread late_sender([&] {
        progress_for();
        Send(pair.sender, pair.receiver, kLarge).finish();
      });
      fi_addr_t source = FI_ADDR_NOTAVAIL;
      check_eq(fi_cq_sreadfrom(cq, &entry, 1, &source, nullptr, -1), 1, "a read that waits for a message");
      late_sender.join();
      check(entry.op_context == &receive.context && source == sender, "the entry is not the message's");
    }
  });
}

// The headers of this build may lack the field.
Test(cq, an_error_entry_names_its_source_from_api_1_20_on) {
  if (fi_version() < FI_VERSION(1, 20)) skip("it needs libfabric 1.20");
  on_each_link([] {
    constexpr fi_addr_t kUntouched = 0x5555;
    constexpr size_t kSourceWord = offsetof(fi_cq_err_entry, err_data_size) / sizeof(uint64_t) + 1;
    for (const uint32_t version : {FI_VERSION(1, 19), FI_VERSION(1, 20)}) {
      const Case name("API 1.%u", FI_MINOR(version));
      Endpoint sender;
      Domain domain;
      domain.domain.reset();
      domain.info = get_info(make_hints().get(), {}, version).info;
      fid_fabric* fabric = nullptr;
      check_ok(fi_fabric(domain.info->fabric_attr, &fabric, nullptr), "fi_fabric");
      domain.fabric.reset(fabric);
      fid_domain* opened = nullptr;
      check_ok(fi_domain(fabric, domain.info.get(), &opened, nullptr), "fi_domain");
      domain.domain.reset(opened);
      const auto av = domain.open_av();
      const auto cq = domain.open_cq();
      const auto receiver = domain.open_endpoint();
      domain.enable(receiver.get(), av.get(), cq.get());
      fi_addr_t source = FI_ADDR_NOTAVAIL;
      for (const Address& address : {name_of(receiver.get()), sender.address()})
        check_eq(fi_av_insert(av.get(), address.bytes, 1, &source, 0, nullptr), 1, "fi_av_insert");

      const auto check_error = [&](int error, fi_addr_t expected) {
        progress_until([&] { return fi_cq_read(cq.get(), nullptr, 0) == -FI_EAVAIL; }, "an error entry");
        union {
          uint64_t words[kSourceWord + 1];
          fi_cq_err_entry entry;
        } longer{};
        longer.words[kSourceWord] = kUntouched;
        check_eq(fi_cq_readerr(cq.get(), &longer.entry, 0), 1, "fi_cq_readerr");
        check_eq(longer.entry.err, error, "the error");
        check_eq(longer.words[kSourceWord], version < FI_VERSION(1, 20) ? kUntouched : expected, "src_addr");
      };
      Buffer buffer(1);
      check_ok(try_receive(receiver.get(), buffer.iov(), {}, &buffer), "a receive");
      Send send(sender, sender.peer(name_of(receiver.get())), kSmall);
      check_error(FI_ETRUNC, source);
      send.finish();
      check_ok(try_receive(receiver.get(), buffer.iov(), {}, &buffer), "a receive");
      check_ok(fi_cancel(&receiver->fid, &buffer), "fi_cancel");
      check_error(FI_ECANCELED, FI_ADDR_NOTAVAIL);
      sender.close();
    }
  });
}
