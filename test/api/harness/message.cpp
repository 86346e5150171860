// Posts operations through each of libfabric's calls, and holds their completions to the manual.
#include "message.hpp"

#include <rdma/fi_tagged.h>

#include "hosts.hpp"

namespace tether::test {
namespace {

constexpr uint64_t kFlushTag = uint64_t{1} << 62;

std::atomic<uint64_t> next_seed = 1;

bool is_inject(const Envelope& sent) { return sent.form == Form::kInject || sent.form == Form::kInjectData; }

bool has_data(const Envelope& sent) {
  return sent.form == Form::kData || sent.form == Form::kInjectData || (sent.flags & FI_REMOTE_CQ_DATA) != 0;
}

fi_msg untagged_message(std::span<const iovec> iov, fi_addr_t peer, const Envelope& envelope, void* context) {
  return {iov.data(), nullptr, iov.size(), peer, context, envelope.data};
}

fi_msg_tagged tagged_message(std::span<const iovec> iov, fi_addr_t peer, const Envelope& envelope,
                             void* context) {
  return {iov.data(), nullptr, iov.size(), peer, envelope.tag, envelope.ignore, context, envelope.data};
}

}  // namespace

ssize_t try_send(fid_ep* endpoint, fi_addr_t to, std::span<const iovec> iov, const Envelope& envelope,
                 void* context) {
  const bool tagged = envelope.kind == FI_TAGGED;
  const auto [bytes, size] = iov.empty() ? iovec{} : iov.front();
  const uint64_t tag = envelope.tag;
  switch (envelope.form) {
    case Form::kPlain:
      return tagged ? fi_tsend(endpoint, bytes, size, nullptr, to, tag, context)
                    : fi_send(endpoint, bytes, size, nullptr, to, context);
    case Form::kVector:
      return tagged ? fi_tsendv(endpoint, iov.data(), nullptr, iov.size(), to, tag, context)
                    : fi_sendv(endpoint, iov.data(), nullptr, iov.size(), to, context);
    case Form::kData:
      return tagged ? fi_tsenddata(endpoint, bytes, size, nullptr, envelope.data, to, tag, context)
                    : fi_senddata(endpoint, bytes, size, nullptr, envelope.data, to, context);
    case Form::kInject:
      return tagged ? fi_tinject(endpoint, bytes, size, to, tag) : fi_inject(endpoint, bytes, size, to);
    case Form::kInjectData:
      return tagged ? fi_tinjectdata(endpoint, bytes, size, envelope.data, to, tag)
                    : fi_injectdata(endpoint, bytes, size, envelope.data, to);
    case Form::kMessage:
      break;
  }
  if (tagged) {
    const fi_msg_tagged message = tagged_message(iov, to, envelope, context);
    return fi_tsendmsg(endpoint, &message, envelope.flags);
  }
  const fi_msg message = untagged_message(iov, to, envelope, context);
  return fi_sendmsg(endpoint, &message, envelope.flags);
}

ssize_t try_receive(fid_ep* endpoint, std::span<const iovec> iov, const Envelope& envelope, void* context) {
  const bool tagged = envelope.kind == FI_TAGGED;
  const auto [bytes, size] = iov.empty() ? iovec{} : iov.front();
  const fi_addr_t from = envelope.from;
  if (envelope.form == Form::kPlain) {
    return tagged ? fi_trecv(endpoint, bytes, size, nullptr, from, envelope.tag, envelope.ignore, context)
                  : fi_recv(endpoint, bytes, size, nullptr, from, context);
  }
  if (envelope.form == Form::kVector) {
    return tagged ? fi_trecvv(endpoint, iov.data(), nullptr, iov.size(), from, envelope.tag, envelope.ignore,
                              context)
                  : fi_recvv(endpoint, iov.data(), nullptr, iov.size(), from, context);
  }
  if (tagged) {
    const fi_msg_tagged message = tagged_message(iov, from, envelope, context);
    return fi_trecvmsg(endpoint, &message, envelope.flags);
  }
  const fi_msg message = untagged_message(iov, from, envelope, context);
  return fi_recvmsg(endpoint, &message, envelope.flags);
}

// Both constructors post a copy of the vector and then wipe it, since a provider may not keep the pointer.

Send::Send(Handle from, fi_addr_t to, const Layout& layout, const Envelope& envelope, Where where)
    : buffer_(layout), envelope_(envelope) {
  const Inside inside(from.host);
  if (envelope_.seed == 0) envelope_.seed = next_seed++;
  buffer_.fill(envelope_.seed);
  std::vector<iovec> iov(buffer_.iov().begin(), buffer_.iov().end());
  ssize_t result = 0;
  progress_until(
      [&] {
        result = try_send(from.ep, to, iov, envelope_, &context);
        return result != -FI_EAGAIN;
      },
      "room for a send", where);
  check_ok(result, "posting a send", where);
  iov.assign(iov.size(), iovec{});
  if (is_inject(envelope_) || (envelope_.flags & FI_INJECT) != 0) reuse_buffer(where);
}

Receive::Receive(Handle at, const Layout& layout, const Envelope& envelope, Where where) : buffer_(layout) {
  const Inside inside(at.host);
  std::vector<iovec> iov(buffer_.iov().begin(), buffer_.iov().end());
  check_ok(try_receive(at.ep, iov, envelope, &context), "posting a receive", where);
  iov.assign(iov.size(), iovec{});
}

void Send::finish(Where where) {
  if (is_inject(envelope_)) return;
  check_eq(wait(0, where).flags & ~FI_REMOTE_CQ_DATA, FI_SEND | envelope_.kind, "the send's flags", where);
  reuse_buffer(where);
}

void Send::reuse_buffer(Where where) {
  if (reused_) return;
  buffer_.check_holds(envelope_.seed, size(), where);
  buffer_.blank();
  reused_ = true;
}

void Receive::expect(size_t size, const Envelope& sent, Where where) const {
  const size_t length = std::min(size, buffer_.size());
  wait(length < size ? FI_ETRUNC : 0, where);
  if (sent.kind == FI_TAGGED) check_eq(entry.tag, sent.tag, "tag", where);
  check_eq(entry.len, length, "len", where);
  check_eq(entry.olen, size - length, "olen", where);
  check_eq(entry.flags, FI_RECV | sent.kind | (has_data(sent) ? FI_REMOTE_CQ_DATA : 0), "flags", where);
  if (has_data(sent)) check_eq(entry.data, sent.data, "data", where);
  buffer_.check_holds(sent.seed, length, where);
}

void Receive::expect(Send& send, Where where) const {
  send.finish(where);
  expect(send.size(), send.envelope(), where);
}

void flush(Handle from, fi_addr_t address, Handle to, Where where) {
  const Envelope marker{.tag = kFlushTag, .flags = FI_COMPLETION};
  const Receive receive(to, 0, marker, where);
  Send send(from, address, 0, marker, where);
  receive.expect(send, where);
}

void flush(Endpoint& from, Endpoint& to, Where where) { flush(from, from.peer(to), to, where); }

void Pair::transfer(const Layout& source, const Layout& target, Arrival arrival, const Envelope& sent,
                    Form receive_form, Where where) {
  const Envelope wanted{.kind = sent.kind, .form = receive_form, .ignore = kAnyTag};
  const Case name(arrival == Arrival::kExpected ? "expected" : "unexpected");
  if (arrival == Arrival::kExpected) {
    const Receive receive(receiver, target, wanted, where);
    Send send(sender, receiver, source, sent, where);
    receive.expect(send, where);
  } else {
    Send send(sender, receiver, source, sent, where);
    flush(where);
    Receive(receiver, target, wanted, where).expect(send, where);
  }
}

}  // namespace tether::test
