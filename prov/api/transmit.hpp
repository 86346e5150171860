// What every call that transmits has in common: its flags, its checks, and its way to the peer's send queue.
#pragma once

#include "api/capabilities.hpp"
#include "api/endpoint.hpp"

namespace tether {

// Programs pass an operation's own kind among its flags.
inline constexpr uint64_t kHarmlessFlags =
    FI_MORE | kMessageCaps | kMessageDirections | kAccessCaps | FI_READ | FI_WRITE;

// Where a call's flags come from.
enum class Form {
  kDefaults,  // the endpoint's op_flags, beside its own
  kExplicit,
  kInject  // never a completion, unless it fails
};

// False for one that is missing or lacks a buffer, or is too long in entries or in bytes.
[[gnu::always_inline]] inline bool is_sound_vector(const iovec* iov, size_t count) {
  if (count > kIovLimit || (iov == nullptr && count > 0)) return false;
  size_t length = 0;
  for (const iovec& entry : Iov(iov, count)) {
    if ((entry.iov_base == nullptr && entry.iov_len > 0) ||
        __builtin_add_overflow(length, entry.iov_len, &length))
      return false;
  }
  return true;
}

// Only long transfers over RDMA have a use for them. Elsewhere a program may leave the array unset.
template <class Owner = Endpoint>
Descs descs_in(fid_ep* handle, void* const* descs, size_t count, size_t length) {
  return length > kLargestInject && descs != nullptr && Owner::of(handle).uses_descs() ? Descs(descs, count)
                                                                                       : Descs();
}

struct TransmitCall {
  uint64_t kind;  // the flags of its completion, which are the capabilities that it needs
  Form form;
  uint64_t flags;
  fi_addr_t to;
  uint64_t data;
  void* context;
};

// False if the send should wait for a moment, to see whether the server at a host and port has been replaced.
[[gnu::noinline]] inline bool is_ready_for_bare_address(Engine& engine, Worker& worker, fi_addr_t to) {
  if (engine.must_poll_before_send()) {
    worker.loop().look_at_every_socket();
    worker.poll();
    engine.note_poll_before_send();
  }
  const Peer* const peer = engine.peer_at(to);
  if (peer == nullptr || !peer->session().may_have_died()) return true;
  worker.poll();
  return false;
}

// A reader that polls makes room within microseconds, so an inject waits that long. It then joins the
// backlog, which the progress thread sends if the program does not poll again.
[[gnu::noinline]] inline Status inject_patiently(Engine& engine, Worker& worker, fi_addr_t to,
                                                 const SendArguments& arguments) {
  constexpr std::chrono::microseconds kPatience(50);
  for (const Time limit = now() + kPatience;;) {
    worker.poll_in_passing();
    Peer* const peer = engine.peer_at(to);
    if (peer == nullptr) return Status(FI_EINVAL);
    SendQueue& queue = peer->send_queue();
    if (queue.has_backlog() || now() >= limit) return queue.enqueue(arguments, SendQueue::Backlog::kJoin);
    if (const Status status = queue.send(arguments); status.error() != FI_EAGAIN) return status;
  }
}

template <class Describe>
[[gnu::always_inline]] inline int transmit_or_throw(Endpoint& endpoint, const TransmitCall& call,
                                                    Describe describe) {
  Worker* const worker = endpoint.worker();
  if (worker == nullptr) [[unlikely]]
    return -FI_EOPBADSTATE;
  const Worker::Lock lock = worker->lock();
  const Side& side = endpoint.transmit();
  if (!side.can(call.kind)) [[unlikely]]
    return endpoint.refusal(call.kind);
  if ((call.flags & ~(kHarmlessFlags | kTransmitOpFlags | FI_REMOTE_CQ_DATA | FI_FENCE)) != 0) [[unlikely]]
    return -FI_EBADFLAGS;
  const uint64_t flags = call.flags | (call.form == Form::kDefaults ? side.op_flags : 0) |
                         (call.form == Form::kInject ? FI_INJECT : side.always);

  const bool is_message = (call.kind & FI_SEND) != 0;
  const bool has_data = (flags & FI_REMOTE_CQ_DATA) != 0;
  using enum CompletionLevel;
  SendArguments arguments{
      .header = {.type = FrameType::kEager,
                 .flags = static_cast<uint8_t>((has_data ? MessageHeader::kHasData : 0) |
                                               (is_message ? 0 : endpoint.access_flags())),
                 .data = has_data ? call.data : 0},
      .iov = {},
      .length = 0,
      .report = {call.context, call.kind, (flags & FI_COMPLETION) != 0},
      .level = !is_message                           ? kDelivery
               : (flags & FI_MATCH_COMPLETE) != 0    ? kMatch
               : (flags & FI_DELIVERY_COMPLETE) != 0 ? kDelivery
               : (flags & FI_TRANSMIT_COMPLETE) != 0 ? kTransmit
                                                     : kInject,
      .inject = (flags & FI_INJECT) != 0,
      .fence = (flags & FI_FENCE) != 0};
  if (const int error = describe(arguments)) [[unlikely]]
    return error;
  // An atomic's operands are always copied, and have a limit of their own.
  const bool is_limited = arguments.inject && (call.kind & FI_ATOMIC) == 0;
  if (arguments.length > (is_limited ? endpoint.inject_size() : kLargestMessage)) [[unlikely]]
    return -FI_EMSGSIZE;
  Engine& engine = endpoint.engine();
  if (engine.has_bare_addresses()) [[unlikely]] {
    if (!is_ready_for_bare_address(engine, *worker, call.to)) return -FI_EAGAIN;
  }
  Peer* const peer = engine.peer_at(call.to);
  if (peer == nullptr) return -FI_EINVAL;
  Status status = is_message ? peer->send_queue().send(arguments) : peer->send_queue().access(arguments);
  if (status.error() != FI_EAGAIN) [[likely]]
    return status.code();
  if (is_message && arguments.inject && worker->loop().has_standby())
    status = inject_patiently(engine, *worker, call.to, arguments.copy());
  // A program may repeat the call without reading its queue, so the room has to come from here.
  if (status.error() == FI_EAGAIN) worker->poll();
  return status.code();
}

// `describe` gets the arguments with all that `call` says filled in, adds the rest, and gives 0 or an error.
// This is inlined into each call, where most of what it tests is constant.
template <class Describe>
[[gnu::always_inline]] inline ssize_t transmit(fid_ep* handle, const TransmitCall& call, Describe describe) {
  try {
    return transmit_or_throw(Endpoint::of(handle), call, describe);
  } catch (const std::exception& exception) {
    return error_for(exception);
  }
}

}  // namespace tether
