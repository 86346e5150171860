// FI_RMA. Every form of call becomes one read or one write.
#include "api/operations.hpp"
#include "api/transmit.hpp"

namespace tether {
namespace {

// `direction` is FI_READ or FI_WRITE.
ssize_t access(fid_ep* endpoint, uint64_t direction, Form form, const fi_msg_rma& message, uint64_t flags) {
  RemoteRanges ranges;
  if (direction == FI_READ) flags &= ~FI_REMOTE_CQ_DATA;
  const TransmitCall call{FI_RMA | direction, form, flags, message.addr, message.data, message.context};
  return transmit(endpoint, call, [&](SendArguments& arguments) {
    if (!is_sound_vector(message.msg_iov, message.iov_count) || message.rma_iov == nullptr ||
        message.rma_iov_count > kIovLimit)
      return -FI_EINVAL;
    const size_t length = total_length({message.msg_iov, message.iov_count});
    if (length > kLargestMessage) return -FI_EMSGSIZE;
    size_t left = length;
    for (const fi_rma_iov& range : std::span(message.rma_iov, message.rma_iov_count)) {
      if (__builtin_sub_overflow(left, range.len, &left)) return -FI_EINVAL;
      ranges.push_back({range.addr, range.len, range.key});
    }
    arguments.ranges = {ranges.data(), ranges.size()};
    arguments.descs = descs_in(endpoint, message.desc, message.iov_count, length);
    if (direction == FI_READ) {
      arguments.header.type = FrameType::kRead;
      arguments.results = {message.msg_iov, message.iov_count};
      arguments.inject = false;
    } else {
      arguments.header.type = FrameType::kWrite;
      arguments.iov = {message.msg_iov, message.iov_count};
      arguments.length = length;
    }
    return left == 0 ? 0 : -FI_EINVAL;
  });
}

struct OneRange {
  fi_addr_t peer;
  uint64_t address;
  uint64_t key;
};

ssize_t access_range(fid_ep* endpoint, uint64_t direction, Form form, const iovec* iov, void** descs,
                     size_t count, const OneRange& remote, std::optional<uint64_t> data, void* context) {
  const fi_rma_iov range{remote.address, is_sound_vector(iov, count) ? total_length({iov, count}) : 0,
                         remote.key};
  return access(endpoint, direction, form,
                {iov, descs, count, remote.peer, &range, 1, context, data.value_or(0)},
                data ? FI_REMOTE_CQ_DATA : 0);
}

ssize_t access_buffer(fid_ep* endpoint, uint64_t direction, Form form, const void* buffer, size_t length,
                      void* desc, const OneRange& remote, std::optional<uint64_t> data, void* context) {
  const iovec iov{const_cast<void*>(buffer), length};
  return access_range(endpoint, direction, form, &iov, &desc, 1, remote, data, context);
}

template <uint64_t direction, class Buffer>
ssize_t by_buffer(fid_ep* endpoint, Buffer buffer, size_t length, void* desc, fi_addr_t peer,
                  uint64_t address, uint64_t key, void* context) {
  return access_buffer(endpoint, direction, Form::kDefaults, buffer, length, desc, {peer, address, key}, {},
                       context);
}

template <uint64_t direction>
ssize_t by_vector(fid_ep* endpoint, const iovec* iov, void** descs, size_t count, fi_addr_t peer,
                  uint64_t address, uint64_t key, void* context) {
  return access_range(endpoint, direction, Form::kDefaults, iov, descs, count, {peer, address, key}, {},
                      context);
}

template <uint64_t direction>
ssize_t by_message(fid_ep* endpoint, const fi_msg_rma* message, uint64_t flags) {
  return message != nullptr ? access(endpoint, direction, Form::kExplicit, *message, flags) : -FI_EINVAL;
}

}  // namespace

fi_ops_rma rma_ops{.size = sizeof(fi_ops_rma),
                   .read = by_buffer<FI_READ>,
                   .readv = by_vector<FI_READ>,
                   .readmsg = by_message<FI_READ>,
                   .write = by_buffer<FI_WRITE>,
                   .writev = by_vector<FI_WRITE>,
                   .writemsg = by_message<FI_WRITE>,
                   .inject =
                       [](fid_ep* endpoint, const void* buffer, size_t length, fi_addr_t peer,
                          uint64_t address, uint64_t key) {
                         return access_buffer(endpoint, FI_WRITE, Form::kInject, buffer, length, nullptr,
                                              {peer, address, key}, {}, nullptr);
                       },
                   .writedata =
                       [](fid_ep* endpoint, const void* buffer, size_t length, void* desc, uint64_t data,
                          fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
                         return access_buffer(endpoint, FI_WRITE, Form::kDefaults, buffer, length, desc,
                                              {peer, address, key}, data, context);
                       },
                   .injectdata =
                       [](fid_ep* endpoint, const void* buffer, size_t length, uint64_t data, fi_addr_t peer,
                          uint64_t address, uint64_t key) {
                         return access_buffer(endpoint, FI_WRITE, Form::kInject, buffer, length, nullptr,
                                              {peer, address, key}, data, nullptr);
                       }};

}  // namespace tether
