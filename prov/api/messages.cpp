// FI_MSG and FI_TAGGED. Every form of call becomes one send or one receive; untagged is tag 0 in its own
// queues.
#include "api/operations.hpp"
#include "api/transmit.hpp"

namespace tether {
namespace {

// Programs pass one set of flags to both directions.
constexpr uint64_t kReceiveFlags = kHarmlessFlags | FI_COMPLETION | kCompletionLevels | FI_REMOTE_CQ_DATA;
constexpr uint64_t kProbeFlags = FI_PEEK | FI_CLAIM | FI_DISCARD;

// `kind` is FI_MSG or FI_TAGGED.
template <uint64_t kind, Form form>
[[gnu::always_inline]] inline ssize_t send(fid_ep* endpoint, const fi_msg_tagged& message, uint64_t flags) {
  const TransmitCall call{kind | FI_SEND, form, flags, message.addr, message.data, message.context};
  return transmit(endpoint, call, [&](SendArguments& arguments) {
    if (!is_sound_vector(message.msg_iov, message.iov_count)) return -FI_EINVAL;
    if (kind == FI_TAGGED) arguments.header.flags |= MessageHeader::kTagged;
    arguments.header.tag = message.tag;
    arguments.iov = {message.msg_iov, message.iov_count};
    arguments.length = total_length(arguments.iov);
    arguments.desc = first_desc(endpoint, message.desc, arguments.length);
    return 0;
  });
}

// It takes a copy, so that the arguments of other receives can stay in registers.
[[gnu::noinline]] int probe(ReceiveQueue& receive_queue, ReceiveArguments arguments, uint64_t flags) {
  const bool claim = (flags & FI_CLAIM) != 0;
  const bool discard = (flags & FI_DISCARD) != 0;
  if (claim && arguments.report.context == nullptr) return -FI_EINVAL;
  if ((flags & FI_PEEK) == 0)
    return claim ? receive_queue.take_claimed(arguments, discard).code() : -FI_EBADFLAGS;
  using enum ReceiveQueue::AfterPeek;
  receive_queue.peek(arguments, discard ? kDiscard : claim ? kClaim : kLeave);
  return 0;
}

template <uint64_t kind, Form form>
[[gnu::always_inline]] inline int receive_or_throw(fid_ep* handle, const fi_msg_tagged& message,
                                                   uint64_t flags) {
  Endpoint& endpoint = Endpoint::of(handle);
  Worker* const worker = endpoint.worker();
  if (worker == nullptr) [[unlikely]]
    return -FI_EOPBADSTATE;
  const Worker::Lock lock = worker->lock();
  const Endpoint::Side& side = endpoint.receive();
  if (!side.can(kind | FI_RECV)) [[unlikely]]
    return endpoint.refusal(kind | FI_RECV);
  if ((flags & ~(kReceiveFlags | (kind == FI_TAGGED ? kProbeFlags : FI_MULTI_RECV))) != 0) [[unlikely]]
    return -FI_EBADFLAGS;
  // The mask tells the compiler that these bring no probe.
  flags |= (side.always | (form == Form::kDefaults ? side.op_flags : 0)) & kReceiveOpFlags;
  // These take no data, and programs leave the vector unset.
  const size_t count = (flags & (FI_PEEK | FI_DISCARD)) != 0 ? 0 : message.iov_count;
  if (!is_sound_vector(message.msg_iov, count)) [[unlikely]]
    return -FI_EINVAL;

  ReceiveArguments arguments{
      .tagged = kind == FI_TAGGED,
      .pattern = {{endpoint.only_source(), message.tag}, message.ignore},
      .iov = {message.msg_iov, count},
      .report = {message.context, kind | FI_RECV, (flags & FI_COMPLETION) != 0},
      .desc = first_desc(handle, message.desc, total_length({message.msg_iov, count}))};
  if (kind == FI_MSG && (flags & FI_MULTI_RECV) != 0) {
    if (count != 1) return -FI_EINVAL;
    arguments.multi_minimum = endpoint.multi_receive_minimum();
  }
  // A claimed message is found by its context alone.
  if (side.can(FI_DIRECTED_RECV) && message.addr != FI_ADDR_UNSPEC &&
      (flags & (FI_PEEK | FI_CLAIM)) != FI_CLAIM) {
    Peer* const peer = endpoint.engine().peer_at(message.addr);
    if (peer == nullptr) return -FI_EINVAL;
    if ((flags & kProbeFlags) == 0) peer->session().want_link();
    arguments.pattern.wanted.source = &peer->source();
  }
  if ((flags & kProbeFlags) != 0) return probe(endpoint.engine().receive_queue(), arguments, flags);
  endpoint.engine().receive_queue().post(arguments);
  return 0;
}

template <uint64_t kind, Form form>
[[gnu::always_inline]] inline ssize_t receive(fid_ep* handle, const fi_msg_tagged& message, uint64_t flags) {
  try {
    return receive_or_throw<kind, form>(handle, message, flags);
  } catch (const std::exception& exception) {
    return error_for(exception);
  }
}

template <uint64_t kind, Form form>
[[gnu::always_inline]] inline ssize_t send_buffer(fid_ep* endpoint, const void* buffer, size_t length,
                                                  void* desc, fi_addr_t to, uint64_t tag,
                                                  std::optional<uint64_t> data, void* context) {
  const iovec iov{const_cast<void*>(buffer), length};
  return send<kind, form>(endpoint, {&iov, &desc, 1, to, tag, 0, context, data.value_or(0)},
                          data ? FI_REMOTE_CQ_DATA : 0);
}

template <uint64_t kind, bool has_data>
[[gnu::flatten]] ssize_t inject(fid_ep* endpoint, const void* buffer, size_t length, uint64_t data,
                                fi_addr_t to, uint64_t tag) {
  return send_buffer<kind, Form::kInject>(endpoint, buffer, length, nullptr, to, tag,
                                          has_data ? std::optional(data) : std::nullopt, nullptr);
}

template <uint64_t kind>
[[gnu::flatten]] ssize_t receive_buffer(fid_ep* endpoint, void* buffer, size_t length, void* desc,
                                        fi_addr_t from, uint64_t tag, uint64_t ignore, void* context) {
  const iovec iov{buffer, length};
  return receive<kind, Form::kDefaults>(endpoint, {&iov, &desc, 1, from, tag, ignore, context, 0}, 0);
}

fi_msg_tagged with_no_tag(const fi_msg& message) {
  return {message.msg_iov, message.desc, message.iov_count, message.addr, 0, 0,
          message.context, message.data};
}

}  // namespace

fi_ops_msg message_ops{
    .size = sizeof(fi_ops_msg),
    .recv =
        [](fid_ep* endpoint, void* buffer, size_t length, void* desc, fi_addr_t from, void* context) {
          return receive_buffer<FI_MSG>(endpoint, buffer, length, desc, from, 0, 0, context);
        },
    .recvv =
        [](fid_ep* endpoint, const iovec* iov, void** descs, size_t count, fi_addr_t from, void* context) {
          return receive<FI_MSG, Form::kDefaults>(endpoint, {iov, descs, count, from, 0, 0, context, 0}, 0);
        },
    .recvmsg =
        [](fid_ep* endpoint, const fi_msg* message, uint64_t flags) {
          return message != nullptr ? receive<FI_MSG, Form::kExplicit>(endpoint, with_no_tag(*message), flags)
                                    : -FI_EINVAL;
        },
    .send =
        [](fid_ep* endpoint, const void* buffer, size_t length, void* desc, fi_addr_t to, void* context) {
          return send_buffer<FI_MSG, Form::kDefaults>(endpoint, buffer, length, desc, to, 0, {}, context);
        },
    .sendv =
        [](fid_ep* endpoint, const iovec* iov, void** descs, size_t count, fi_addr_t to, void* context) {
          return send<FI_MSG, Form::kDefaults>(endpoint, {iov, descs, count, to, 0, 0, context, 0}, 0);
        },
    .sendmsg =
        [](fid_ep* endpoint, const fi_msg* message, uint64_t flags) {
          return message != nullptr ? send<FI_MSG, Form::kExplicit>(endpoint, with_no_tag(*message), flags)
                                    : -FI_EINVAL;
        },
    .inject = [](fid_ep* endpoint, const void* buffer, size_t length,
                 fi_addr_t to) { return inject<FI_MSG, false>(endpoint, buffer, length, 0, to, 0); },
    .senddata =
        [](fid_ep* endpoint, const void* buffer, size_t length, void* desc, uint64_t data, fi_addr_t to,
           void* context) {
          return send_buffer<FI_MSG, Form::kDefaults>(endpoint, buffer, length, desc, to, 0, data, context);
        },
    .injectdata = [](fid_ep* endpoint, const void* buffer, size_t length, uint64_t data,
                     fi_addr_t to) { return inject<FI_MSG, true>(endpoint, buffer, length, data, to, 0); }};

fi_ops_tagged tagged_ops{
    .size = sizeof(fi_ops_tagged),
    .recv = receive_buffer<FI_TAGGED>,
    .recvv =
        [](fid_ep* endpoint, const iovec* iov, void** descs, size_t count, fi_addr_t from, uint64_t tag,
           uint64_t ignore, void* context) {
          return receive<FI_TAGGED, Form::kDefaults>(endpoint,
                                                     {iov, descs, count, from, tag, ignore, context, 0}, 0);
        },
    .recvmsg =
        [](fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) {
          return message != nullptr ? receive<FI_TAGGED, Form::kExplicit>(endpoint, *message, flags)
                                    : -FI_EINVAL;
        },
    .send =
        [](fid_ep* endpoint, const void* buffer, size_t length, void* desc, fi_addr_t to, uint64_t tag,
           void* context) {
          return send_buffer<FI_TAGGED, Form::kDefaults>(endpoint, buffer, length, desc, to, tag, {},
                                                         context);
        },
    .sendv =
        [](fid_ep* endpoint, const iovec* iov, void** descs, size_t count, fi_addr_t to, uint64_t tag,
           void* context) {
          return send<FI_TAGGED, Form::kDefaults>(endpoint, {iov, descs, count, to, tag, 0, context, 0}, 0);
        },
    .sendmsg =
        [](fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) {
          return message != nullptr ? send<FI_TAGGED, Form::kExplicit>(endpoint, *message, flags)
                                    : -FI_EINVAL;
        },
    .inject = [](fid_ep* endpoint, const void* buffer, size_t length, fi_addr_t to,
                 uint64_t tag) { return inject<FI_TAGGED, false>(endpoint, buffer, length, 0, to, tag); },
    .senddata =
        [](fid_ep* endpoint, const void* buffer, size_t length, void* desc, uint64_t data, fi_addr_t to,
           uint64_t tag, void* context) {
          return send_buffer<FI_TAGGED, Form::kDefaults>(endpoint, buffer, length, desc, to, tag, data,
                                                         context);
        },
    .injectdata = inject<FI_TAGGED, true>};

}  // namespace tether
