// FI_MSG and FI_TAGGED. Every form of call becomes one send or one receive; untagged is tag 0 in its own
// queues.
#include "api/fast_path.hpp"
#include "api/operations.hpp"
#include "api/refusing.hpp"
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
    arguments.descs = descs_in(endpoint, message.desc, message.iov_count, arguments.length);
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

// These two fill in the source that a receive waits for, and give 0 or an error.
[[gnu::always_inline]] inline int direct(Endpoint& endpoint, uint64_t kind, fi_addr_t from, uint64_t flags,
                                         Envelope& wanted) {
  wanted.source = endpoint.only_source();
  // A claimed message is found by its context alone.
  if ((endpoint.receive().directed & kind) == 0 || from == FI_ADDR_UNSPEC ||
      (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
    return 0;
  // Messages come from a scalable endpoint as a whole, whichever of its receive contexts the program names.
  Peer* const peer = endpoint.engine().peer_at(endpoint.addresses()->index_in(from));
  if (peer == nullptr) return -FI_EINVAL;
  if ((flags & kProbeFlags) == 0) peer->session().want_link();
  wanted.source = &peer->source();
  return 0;
}

int direct(SharedReceiveContext& context, uint64_t /*kind*/, fi_addr_t /*from*/, uint64_t flags,
           Envelope& /*wanted*/) {
  return (flags & FI_PEEK) != 0 && !context.has_queue() ? -FI_ENOCQ : 0;
}

// `Owner` is Endpoint or SharedReceiveContext.
template <class Owner, uint64_t kind, Form form>
[[gnu::always_inline]] inline int receive_or_throw(fid_ep* handle, const fi_msg_tagged& message,
                                                   uint64_t flags) {
  Owner& endpoint = Owner::of(handle);
  Worker* const worker = endpoint.worker();
  if (worker == nullptr) [[unlikely]]
    return -FI_EOPBADSTATE;
  const Worker::Lock lock = worker->lock();
  const Side& side = endpoint.receive();
  if (!side.can(kind | FI_RECV)) [[unlikely]]
    return endpoint.refusal(kind | FI_RECV);
  if ((flags & ~(kReceiveFlags | (kind == FI_TAGGED ? kProbeFlags : FI_MULTI_RECV))) != 0) [[unlikely]]
    return -FI_EBADFLAGS;
  // The mask tells the compiler that these bring no probe.
  flags |= (side.always | (form == Form::kDefaults ? side.op_flags : 0)) & kReceiveOpFlags;
  // These take no data, and programs leave the vector unset.
  size_t count = (flags & (FI_PEEK | FI_DISCARD)) != 0 ? 0 : message.iov_count;
  if (!is_sound_vector(message.msg_iov, count)) [[unlikely]] {
    // fabtests' fi_shared_ctx receives its empty messages into a null buffer, and gives that a length.
    const bool is_null = count == 1 && message.msg_iov != nullptr && message.msg_iov->iov_base == nullptr;
    if (!is_null || !endpoint.shares_a_context()) return -FI_EINVAL;
    count = 0;
  }

  ReceiveArguments arguments{
      .tagged = kind == FI_TAGGED,
      .pattern = {{nullptr, message.tag}, message.ignore},
      .iov = {message.msg_iov, count},
      .report = {message.context, kind | FI_RECV, (flags & FI_COMPLETION) != 0},
      .descs = descs_in<Owner>(handle, message.desc, count, total_length({message.msg_iov, count}))};
  if (kind == FI_MSG && (flags & FI_MULTI_RECV) != 0) {
    if (count != 1) return -FI_EINVAL;
    arguments.multi_minimum = endpoint.multi_receive_minimum();
  }
  if (const int error = direct(endpoint, kind, message.addr, flags, arguments.pattern.wanted)) return error;
  if ((flags & kProbeFlags) != 0) return probe(endpoint.receive_queue(), arguments, flags);
  endpoint.receive_queue().post(arguments);
  return 0;
}

template <class Owner, uint64_t kind, Form form>
[[gnu::always_inline]] inline ssize_t receive(fid_ep* handle, const fi_msg_tagged& message, uint64_t flags) {
  try {
    return receive_or_throw<Owner, kind, form>(handle, message, flags);
  } catch (const std::exception& exception) {
    return error_for(exception);
  }
}

fi_msg_tagged as_tagged(const fi_msg_tagged& message) { return message; }
fi_msg_tagged as_tagged(const fi_msg& message) {
  return {message.msg_iov, message.desc, message.iov_count, message.addr, 0, 0,
          message.context, message.data};
}

// The calls of both tables. They differ only in `Tag`, which is one uint64_t or nothing; `uint64_t{tag...}`
// is then 0.
template <uint64_t kind, class Table, class Struct, class... Tag>
struct Calls {
  [[gnu::flatten]] static ssize_t recv(fid_ep* endpoint, void* buffer, size_t length, void* desc,
                                       fi_addr_t from, Tag... tag, Tag... ignore, void* context) {
    if (try_receive_fast(endpoint, kind, from, uint64_t{tag...}, uint64_t{ignore...}, {buffer, length}, desc,
                         context)) [[likely]]
      return 0;
    return receive_buffer<Endpoint>(endpoint, buffer, length, desc, from, tag..., ignore..., context);
  }
  template <class Owner>
  [[gnu::noinline, gnu::flatten]] static ssize_t receive_buffer(fid_ep* endpoint, void* buffer, size_t length,
                                                                void* desc, fi_addr_t from, Tag... tag,
                                                                Tag... ignore, void* context) {
    const iovec iov{buffer, length};
    return recvv<Owner>(endpoint, &iov, &desc, 1, from, tag..., ignore..., context);
  }
  template <class Owner>
  static ssize_t recvv(fid_ep* endpoint, const iovec* iov, void** descs, size_t count, fi_addr_t from,
                       Tag... tag, Tag... ignore, void* context) {
    return receive<Owner, kind, Form::kDefaults>(
        endpoint, {iov, descs, count, from, uint64_t{tag...}, uint64_t{ignore...}, context, 0}, 0);
  }
  template <class Owner>
  static ssize_t recvmsg(fid_ep* endpoint, const Struct* message, uint64_t flags) {
    return message != nullptr ? receive<Owner, kind, Form::kExplicit>(endpoint, as_tagged(*message), flags)
                              : -FI_EINVAL;
  }

  template <class... Data>
  static MessageHeader header_of(Data... data, Tag... tag) {
    return {.type = FrameType::kEager,
            .flags = (kind == FI_TAGGED ? MessageHeader::kTagged : 0) |
                     (sizeof...(data) > 0 ? MessageHeader::kHasData : 0),
            .tag = uint64_t{tag...},
            .data = uint64_t{data...}};
  }
  template <Form form, class... Data>
  [[gnu::flatten]] static ssize_t send_fast(fid_ep* endpoint, const void* buffer, size_t length, void* desc,
                                            Data... data, fi_addr_t to, Tag... tag, void* context) {
    if (try_send_fast(endpoint, to, header_of<Data...>(data..., tag...),
                      {static_cast<const std::byte*>(buffer), length},
                      {context, kind | FI_SEND, form != Form::kInject})) [[likely]]
      return 0;
    return send_buffer<form, Data...>(endpoint, buffer, length, desc, data..., to, tag..., context);
  }
  template <Form form, class... Data>
  [[gnu::noinline, gnu::flatten]] static ssize_t send_buffer(fid_ep* endpoint, const void* buffer,
                                                             size_t length, void* desc, Data... data,
                                                             fi_addr_t to, Tag... tag, void* context) {
    const iovec iov{const_cast<void*>(buffer), length};
    return send<kind, form>(endpoint, {&iov, &desc, 1, to, uint64_t{tag...}, 0, context, uint64_t{data...}},
                            sizeof...(data) > 0 ? FI_REMOTE_CQ_DATA : 0);
  }
  static ssize_t sendv(fid_ep* endpoint, const iovec* iov, void** descs, size_t count, fi_addr_t to,
                       Tag... tag, void* context) {
    return send<kind, Form::kDefaults>(endpoint, {iov, descs, count, to, uint64_t{tag...}, 0, context, 0}, 0);
  }
  static ssize_t sendmsg(fid_ep* endpoint, const Struct* message, uint64_t flags) {
    return message != nullptr ? send<kind, Form::kExplicit>(endpoint, as_tagged(*message), flags)
                              : -FI_EINVAL;
  }
  template <class... Data>
  [[gnu::flatten]] static ssize_t inject(fid_ep* endpoint, const void* buffer, size_t length, Data... data,
                                         fi_addr_t to, Tag... tag) {
    return send_fast<Form::kInject, Data...>(endpoint, buffer, length, nullptr, data..., to, tag..., nullptr);
  }

  static constexpr Table kTable{.size = sizeof(Table),
                                .recv = recv,
                                .recvv = recvv<Endpoint>,
                                .recvmsg = recvmsg<Endpoint>,
                                .send = send_fast<Form::kDefaults>,
                                .sendv = sendv,
                                .sendmsg = sendmsg,
                                .inject = inject<>,
                                .senddata = send_fast<Form::kDefaults, uint64_t>,
                                .injectdata = inject<uint64_t>};
  static constexpr Table kSharedTable = [] {
    Table table = kRefusing<Table>;
    table.recv = receive_buffer<SharedReceiveContext>;
    table.recvv = recvv<SharedReceiveContext>;
    table.recvmsg = recvmsg<SharedReceiveContext>;
    return table;
  }();
};

using UntaggedCalls = Calls<FI_MSG, fi_ops_msg, fi_msg>;
using TaggedCalls = Calls<FI_TAGGED, fi_ops_tagged, fi_msg_tagged, uint64_t>;

}  // namespace

fi_ops_msg message_ops = UntaggedCalls::kTable;
fi_ops_tagged tagged_ops = TaggedCalls::kTable;
fi_ops_msg shared_message_ops = UntaggedCalls::kSharedTable;
fi_ops_tagged shared_tagged_ops = TaggedCalls::kSharedTable;

}  // namespace tether
