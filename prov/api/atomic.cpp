// FI_ATOMIC. Every form of call becomes one request that carries its operands.
#include "api/operations.hpp"
#include "api/transmit.hpp"
#include "proto/atomics.hpp"

namespace tether {
namespace {

// A vector of elements as the application gives it, unchecked.
struct Elements {
  const fi_ioc* entries = nullptr;
  size_t count = 0;
};

// The vector in bytes, if it holds exactly `length`.
std::optional<IovCopy> as_iov(const Elements& elements, size_t element_size, size_t length) {
  if (elements.count > kIovLimit || (elements.entries == nullptr && elements.count > 0)) return std::nullopt;
  IovCopy iov;
  for (const fi_ioc& entry : std::span(elements.entries, elements.count)) {
    if (entry.count > kLargestAtomic || (entry.addr == nullptr && entry.count > 0)) return std::nullopt;
    iov.push_back({entry.addr, entry.count * element_size});
  }
  return total_length(view_of(iov)) == length ? std::optional(iov) : std::nullopt;
}

AtomicKind kind_of(const fi_datatype& datatype, const fi_op& op) {
  return {static_cast<uint32_t>(number_in(datatype)), static_cast<uint32_t>(number_in(op))};
}

// Builds the request of one call, and holds its bytes.
class AtomicRequest {
 public:
  AtomicRequest(AtomicClass family, const fi_msg_atomic& message, Elements comparands, Elements results)
      : family_(family),
        message_(message),
        kind_(kind_of(message.datatype, message.op)),
        comparands_(comparands),
        results_(results) {}

  int describe(SendArguments& arguments, size_t inject_size) {
    if (!kind_.exists_in(family_)) return -FI_EOPNOTSUPP;
    if (const int error = take_ranges()) return error;
    if (arguments.inject && length_ > inject_size) return -FI_EMSGSIZE;
    if (kind_.has_operand() && !append({message_.msg_iov, message_.iov_count})) return -FI_EINVAL;
    if (kind_.compares() && !append(comparands_)) return -FI_EINVAL;
    if (family_ != AtomicClass::kBase) {
      const auto results = as_iov(results_, kind_.element_size(), length_);
      if (!results) return -FI_EINVAL;
      result_iov_ = *results;
      arguments.header.flags |= MessageHeader::kFetches;
    }
    arguments.header.type = FrameType::kAtomic;
    arguments.header.datatype = static_cast<uint8_t>(kind_.datatype);
    arguments.header.operation = static_cast<uint8_t>(kind_.operation);
    arguments.iov = {&payload_, 1};
    arguments.length = payload_.iov_len;
    arguments.inject = true;
    arguments.ranges = {ranges_.data(), ranges_.size()};
    arguments.results = view_of(result_iov_);
    return 0;
  }

 private:
  int take_ranges() {
    if (message_.rma_iov == nullptr || message_.rma_iov_count > kIovLimit) return -FI_EINVAL;
    for (const fi_rma_ioc& range : std::span(message_.rma_iov, message_.rma_iov_count)) {
      if (range.count > (kLargestAtomic - length_) / kind_.element_size()) return -FI_EMSGSIZE;
      ranges_.push_back({range.addr, range.count * kind_.element_size(), range.key});
      length_ += ranges_.back().length;
    }
    return 0;
  }

  bool append(const Elements& elements) {
    const auto iov = as_iov(elements, kind_.element_size(), length_);
    if (iov)
      gather(bytes_.data() + std::exchange(payload_.iov_len, payload_.iov_len + length_), view_of(*iov));
    return iov.has_value();
  }

  AtomicClass family_;
  const fi_msg_atomic& message_;
  AtomicKind kind_;
  Elements comparands_;
  Elements results_;
  RemoteRanges ranges_;
  size_t length_ = 0;
  IovCopy result_iov_;
  std::array<std::byte, 2 * kLargestAtomic> bytes_;
  iovec payload_{bytes_.data(), 0};
};

ssize_t apply(fid_ep* endpoint, AtomicClass family, Form form, const fi_msg_atomic* message,
              Elements comparands, Elements results, uint64_t flags) {
  if (message == nullptr) return -FI_EINVAL;
  if ((flags & FI_TAGGED) != 0) return -FI_EBADFLAGS;
  AtomicRequest request(family, *message, comparands, results);
  const TransmitCall call{FI_ATOMIC | (family == AtomicClass::kBase ? FI_WRITE : FI_READ),
                          form,
                          flags,
                          message->addr,
                          message->data,
                          message->context};
  return transmit(endpoint, call, [&](SendArguments& arguments) {
    return request.describe(arguments, Endpoint::of(endpoint).inject_size());
  });
}

// What the calls without a message struct say of their target.
struct Simple {
  fi_addr_t peer;
  uint64_t address;
  uint64_t key;
  const fi_datatype& datatype;
  const fi_op& op;
  void* context;
};

ssize_t apply_vectors(fid_ep* endpoint, AtomicClass family, Form form, Elements operands, Elements comparands,
                      Elements results, const Simple& simple) {
  // FI_ATOMIC_READ may come without operands.
  const Elements& counted = family == AtomicClass::kBase ? operands : results;
  if (counted.count > kIovLimit || (counted.entries == nullptr && counted.count > 0)) return -FI_EINVAL;
  fi_rma_ioc range{simple.address, 0, simple.key};
  for (const fi_ioc& entry : std::span(counted.entries, counted.count))
    range.count += std::min(entry.count, kLargestAtomic + 1);
  fi_msg_atomic message{operands.entries, nullptr, operands.count, simple.peer, &range, 1, {}, {},
                        simple.context,   0};
  std::memcpy(&message.datatype, &simple.datatype, sizeof message.datatype);
  std::memcpy(&message.op, &simple.op, sizeof message.op);
  return apply(endpoint, family, form, &message, comparands, results, 0);
}

ssize_t apply_buffers(fid_ep* endpoint, AtomicClass family, Form form, size_t count, const void* operands,
                      const void* comparands, void* results, const Simple& simple) {
  const std::array<fi_ioc, 3> entries{
      {{const_cast<void*>(operands), count}, {const_cast<void*>(comparands), count}, {results, count}}};
  return apply_vectors(endpoint, family, form, {entries.data(), 1}, {&entries[1], 1}, {&entries[2], 1},
                       simple);
}

template <AtomicClass family>
int is_valid(fid_ep* /*endpoint*/, fi_datatype datatype, fi_op op, size_t* count) {
  const AtomicKind kind = kind_of(datatype, op);
  if (!kind.exists_in(family)) return -FI_EOPNOTSUPP;
  if (count != nullptr) *count = kLargestAtomic / kind.element_size();
  return 0;
}

using enum AtomicClass;

}  // namespace

int query_atomic(fid_domain* /*domain*/, fi_datatype datatype, fi_op op, fi_atomic_attr* attributes,
                 uint64_t flags) {
  if ((flags & FI_TAGGED) != 0) return -FI_EOPNOTSUPP;
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) return -FI_EBADFLAGS;
  const AtomicKind kind = kind_of(datatype, op);
  if (!kind.exists_in(flags == 0 ? kBase : flags == FI_FETCH_ATOMIC ? kFetch : kCompare))
    return -FI_EOPNOTSUPP;
  if (attributes != nullptr) *attributes = {kLargestAtomic / kind.element_size(), kind.element_size()};
  return 0;
}

fi_ops_atomic atomic_ops{
    .size = sizeof(fi_ops_atomic),
    .write =
        [](fid_ep* endpoint, const void* operands, size_t count, void*, fi_addr_t peer, uint64_t address,
           uint64_t key, fi_datatype datatype, fi_op op, void* context) {
          return apply_buffers(endpoint, kBase, Form::kDefaults, count, operands, nullptr, nullptr,
                               {peer, address, key, datatype, op, context});
        },
    .writev =
        [](fid_ep* endpoint, const fi_ioc* operands, void**, size_t count, fi_addr_t peer, uint64_t address,
           uint64_t key, fi_datatype datatype, fi_op op, void* context) {
          return apply_vectors(endpoint, kBase, Form::kDefaults, {operands, count}, {}, {},
                               {peer, address, key, datatype, op, context});
        },
    .writemsg =
        [](fid_ep* endpoint, const fi_msg_atomic* message, uint64_t flags) {
          return apply(endpoint, kBase, Form::kExplicit, message, {}, {}, flags);
        },
    .inject =
        [](fid_ep* endpoint, const void* operands, size_t count, fi_addr_t peer, uint64_t address,
           uint64_t key, fi_datatype datatype, fi_op op) {
          return apply_buffers(endpoint, kBase, Form::kInject, count, operands, nullptr, nullptr,
                               {peer, address, key, datatype, op, nullptr});
        },
    .readwrite =
        [](fid_ep* endpoint, const void* operands, size_t count, void*, void* results, void*, fi_addr_t peer,
           uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
          return apply_buffers(endpoint, kFetch, Form::kDefaults, count, operands, nullptr, results,
                               {peer, address, key, datatype, op, context});
        },
    .readwritev =
        [](fid_ep* endpoint, const fi_ioc* operands, void**, size_t count, fi_ioc* results, void**,
           size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype,
           fi_op op, void* context) {
          return apply_vectors(endpoint, kFetch, Form::kDefaults, {operands, count}, {},
                               {results, result_count}, {peer, address, key, datatype, op, context});
        },
    .readwritemsg =
        [](fid_ep* endpoint, const fi_msg_atomic* message, fi_ioc* results, void**, size_t result_count,
           uint64_t flags) {
          return apply(endpoint, kFetch, Form::kExplicit, message, {}, {results, result_count}, flags);
        },
    .compwrite =
        [](fid_ep* endpoint, const void* operands, size_t count, void*, const void* comparands, void*,
           void* results, void*, fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype,
           fi_op op, void* context) {
          return apply_buffers(endpoint, kCompare, Form::kDefaults, count, operands, comparands, results,
                               {peer, address, key, datatype, op, context});
        },
    .compwritev =
        [](fid_ep* endpoint, const fi_ioc* operands, void**, size_t count, const fi_ioc* comparands, void**,
           size_t comparand_count, fi_ioc* results, void**, size_t result_count, fi_addr_t peer,
           uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
          return apply_vectors(endpoint, kCompare, Form::kDefaults, {operands, count},
                               {comparands, comparand_count}, {results, result_count},
                               {peer, address, key, datatype, op, context});
        },
    .compwritemsg =
        [](fid_ep* endpoint, const fi_msg_atomic* message, const fi_ioc* comparands, void**,
           size_t comparand_count, fi_ioc* results, void**, size_t result_count, uint64_t flags) {
          return apply(endpoint, kCompare, Form::kExplicit, message, {comparands, comparand_count},
                       {results, result_count}, flags);
        },
    .writevalid = is_valid<kBase>,
    .readwritevalid = is_valid<kFetch>,
    .compwritevalid = is_valid<kCompare>};

}  // namespace tether
