// Serves one peer's reads, writes and atomics on our regions.
//
// Every byte that goes into a region is put there by this process, or at its request: small writes and
// atomics straight from their frames, and bulk by a fetch. So closing a region needs no peer's help.
#include "engine/target.hpp"

#include "engine/atomics.hpp"

namespace tether {

bool Target::on_request(const MessageHeader& header, Bytes body, uint64_t sequence, fi_addr_t source) {
  source_ = source;
  const Resources& resources = channel_.resources();
  Access access{
      header,
      sequence,
      {},
      0,
      {},
      Reservation(header.has(MessageHeader::kHasData) ? resources.completers.remote_write.queue : nullptr)};
  if (header.range_count > kIovLimit || bulk_accesses_ >= resources.params.most_pending) return false;
  for (size_t i = 0; i < header.range_count; ++i) {
    const auto range = take<RemoteRange>(body);
    if (!range || range->length > kLargestMessage - access.length) return false;
    access.ranges.push_back(*range);
    access.length += range->length;
  }
  const bool is_bulk = header.type == FrameType::kWriteStart;
  ++(is_bulk ? channel_.statistics().rendezvous : channel_.statistics().eager);
  channel_.statistics().bytes += access.length;
  switch (header.type) {
    case FrameType::kWrite:
      return write(access, body);
    case FrameType::kWriteStart:
      return write_bulk(access, body);
    case FrameType::kRead:
      return read(access, body);
    default:
      return apply_atomic(access, body);
  }
}

// Replies with the refusal, if there is one.
bool Target::admit(Access& access, uint64_t rights) {
  const Refusal refusal = channel_.resources().regions.resolve(access.ranges, rights, access.memory);
  if (refusal != Refusal::kNone) {
    channel_.send_control(
        AnswerFrame{.type = FrameType::kReply, .refusal = refusal, .accepted = access.sequence});
  }
  return refusal == Refusal::kNone;
}

bool Target::write(Access& access, Bytes body) {
  if (body.size() != access.length) return false;
  if (!admit(access, FI_REMOTE_WRITE)) return true;
  scatter(view_of(access.memory), 0, body);
  report(access.header, access.ranges, view_of(access.memory));
  return true;
}

bool Target::write_bulk(Access& access, Bytes body) {
  const auto start = Start::decode(body);
  if (!start || start->length != access.length) return false;
  fetcher_.on_start(*start);
  const Refusal refusal = channel_.resources().regions.resolve(access.ranges, FI_REMOTE_WRITE, access.memory);
  if (refusal != Refusal::kNone) {
    channel_.send_control(FinFrame{.refusal = refusal, .send = start->send});
    return true;
  }
  BulkAccess& bulk = begin_bulk(access);
  bulk.transfer = start->send;
  fetcher_.fetch(*start, buffers_of(bulk), Control::kAnswer,
                 Callback<Status>::to<&BulkAccess::finish>(&bulk));
  return true;
}

bool Target::read(Access& access, Bytes body) {
  if (!body.empty()) return false;
  if (!admit(access, FI_REMOTE_READ)) return true;
  // A reply that has to wait is a copy, so only short ones do.
  if (access.length <= std::min(channel_.eager_max(), channel_.has_backlog() ? kLargestAtomic : SIZE_MAX)) {
    channel_.send_control(AnswerFrame{.type = FrameType::kReply, .accepted = access.sequence},
                          Control::kAnswer, view_of(access.memory));
    report(access.header, access.ranges, view_of(access.memory));
    return true;
  }
  BulkAccess& bulk = begin_bulk(access);
  try {
    reply_in_bulk(bulk, {.type = FrameType::kReplyStart, .accepted = access.sequence});
  } catch (const std::bad_alloc&) {
    bulk.finish(Status(FI_ENOMEM));
    throw;
  }
  return true;
}

// The bytes may follow unasked only if the link takes the start frame at once.
void Target::reply_in_bulk(BulkAccess& bulk, const AnswerFrame& reply) {
  const auto on_finished = Callback<Status>::to<&BulkAccess::finish>(&bulk);
  const auto send_now = [&](Iov start) { return channel_.send(bytes_of(reply), start) == Posted::kAccepted; };
  const auto send_later = [&](Iov start) {
    channel_.send_control(reply, Control::kAnswer, start);
    return true;
  };
  std::optional<Handle> offer;
  if (channel_.link().limits().largest_push > 0 && !channel_.has_backlog())
    offer = offers_.open(buffers_of(bulk), on_finished, Offers::Use::kAccess, send_now);
  if (!offer) offer = offers_.open(buffers_of(bulk), on_finished, Offers::Use::kLateReply, send_later);
  bulk.transfer = *offer;
  ++channel_.statistics().rendezvous;
}

bool Target::apply_atomic(Access& access, Bytes body) {
  const AtomicKind kind{access.header.datatype, access.header.operation};
  const bool fetches = access.header.has(MessageHeader::kFetches);
  const AtomicClass family = !fetches          ? AtomicClass::kBase
                             : kind.compares() ? AtomicClass::kCompare
                                               : AtomicClass::kFetch;
  if (!kind.exists_in(family) || access.length > kLargestAtomic) return false;
  const size_t operand_bytes = kind.has_operand() ? access.length : 0;
  const auto has_whole_elements = [&](const RemoteRange& range) {
    return range.length % kind.element_size() == 0;
  };
  if (body.size() != operand_bytes * (kind.compares() ? 2 : 1) ||
      !std::ranges::all_of(access.ranges, has_whole_elements))
    return false;
  if (!admit(access, (fetches ? FI_REMOTE_READ : 0) | (kind.has_operand() ? FI_REMOTE_WRITE : 0)))
    return true;

  std::array<std::byte, kLargestAtomic> old_values;
  size_t done = 0;
  for (const iovec& part : access.memory) {
    const size_t at = std::min(done, operand_bytes);
    kind.apply(bytes_in(part), body.data() + at, kind.compares() ? body.data() + operand_bytes + at : nullptr,
               old_values.data() + done);
    done += part.iov_len;
  }
  report(access.header, access.ranges, view_of(access.memory));  // the reply may find no memory
  if (fetches) {
    channel_.send_control(AnswerFrame{.type = FrameType::kReply, .accepted = access.sequence},
                          Control::kAnswer, std::array{iovec{old_values.data(), done}});
  }
  return true;
}

BulkAccess& Target::begin_bulk(Access& access) {
  BulkAccess& bulk = channel_.resources().pools.accesses.acquire(*this, access.header, access.ranges,
                                                                 access.memory, std::move(access.room));
  channel_.resources().regions.add(bulk);
  ++bulk_accesses_;
  return bulk;
}

Buffers Target::buffers_of(const BulkAccess& bulk) const {
  return {view_of(bulk.memory), channel_.resources().regions.descriptor_of(bulk.ranges())};
}

// An operation counts as the same kind at both of its ends, so a fetching atomic is a read.
void Target::report(const MessageHeader& header, const RemoteRanges& ranges, Iov memory) {
  Resources& resources = channel_.resources();
  const bool is_atomic = header.type == FrameType::kAtomic;
  const bool is_read = header.type == FrameType::kRead || header.has(MessageHeader::kFetches);
  const bool has_data = header.has(MessageHeader::kHasData);
  const uint64_t flags =
      (is_atomic ? FI_ATOMIC : FI_RMA) | (is_read ? FI_REMOTE_READ : FI_REMOTE_WRITE) | FI_REMOTE_CQ_DATA;
  const Completer& completer = is_read ? resources.completers.remote_read : resources.completers.remote_write;
  completer.write({nullptr, flags, has_data}, {.flags = flags,
                                               .length = total_length(memory),
                                               .buffer = memory.empty() ? nullptr : memory.front().iov_base,
                                               .data = header.data,
                                               .source = source_});
  // A region's own counter is for whatever changes it.
  const bool changes = is_atomic ? AtomicKind{header.datatype, header.operation}.has_operand() : !is_read;
  resources.regions.count(ranges, changes ? &Region::writes : &Region::reads);
}

void BulkAccess::evict() {
  Target& owner = target;  // aborting may end this
  owner.channel_.contain([&] {
    if (header.type == FrameType::kWriteStart) return owner.fetcher_.abort(transfer, Refusal::kNoSuchKey);
    owner.offers_.withdraw(transfer, Refusal::kNoSuchKey);
    let_go();
  });
}

void BulkAccess::finish(Status status) {
  if (status.ok()) target.report(header, ranges(), view_of(memory));
  --target.bulk_accesses_;
  target.channel_.resources().pools.accesses.release(*this);
}

}  // namespace tether
