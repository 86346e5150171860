// Serves one peer's reads, writes and atomics on our regions.
//
// Every byte that these requests bring into a region is put there by this process, or at its request: short
// writes and atomics straight from their frames, and long writes by rendezvous. So closing a region needs no
// peer's help.
#include "proto/rma_target.hpp"

#include "proto/atomics.hpp"

namespace tether {

bool RmaTarget::on_request(const MessageHeader& header, Bytes body, uint64_t sequence, fi_addr_t source) {
  Access access{
      header, sequence, source,
      Reservation(header.has(MessageHeader::kHasData) ? context_.completers.remote_write.queue : nullptr)};
  if (header.range_count > kIovLimit || open_requests_ >= session_.params().most_pending) return false;
  for (size_t i = 0; i < header.range_count; ++i) {
    const auto range = take<RemoteRange>(body);
    if (!range || range->length > kLargestMessage - access.length) return false;
    access.ranges.push_back(*range);
    access.length += range->length;
  }
  session_.statistics().bytes += access.length;
  if (header.type == FrameType::kWriteRts) return write_by_rendezvous(access, body);
  ++session_.statistics().eager;
  return header.type == FrameType::kWrite  ? write(access, body)
         : header.type == FrameType::kRead ? read(access, body)
                                           : apply_atomic(access, body);
}

// Replies with the refusal, if there is one.
bool RmaTarget::admit(Access& access, uint64_t rights) {
  const Refusal refusal = context_.regions.resolve(access.ranges, rights, access.memory);
  refusal == Refusal::kNone
      ? direct_.on_access(access.ranges)
      : control_.send(
            AnswerFrame{.type = FrameType::kReply, .refusal = refusal, .accepted = access.sequence});
  return refusal == Refusal::kNone;
}

bool RmaTarget::write(Access& access, Bytes body) {
  if (body.size() != access.length) return false;
  if (!admit(access, FI_REMOTE_WRITE)) return true;
  scatter(view_of(access.memory), 0, body);
  report(access);
  return true;
}

bool RmaTarget::write_by_rendezvous(Access& access, Bytes body) {
  const auto rts = Rts::decode(body);
  if (!rts || rts->length != access.length) return false;
  receiver_.on_rts(*rts);
  if (const Refusal refusal = context_.regions.resolve(access.ranges, FI_REMOTE_WRITE, access.memory);
      refusal != Refusal::kNone) {
    receiver_.decline(*rts, refusal, Control::kAnswer);
    return true;
  }
  direct_.on_access(access.ranges);
  AccessRequest& request = keep(access);
  receiver_.start(request.transfer.emplace<IncomingTransfer>(
                      view_of(request.access.memory), view_of(request.descs),
                      Callback<Status>::to<&AccessRequest::finish>(&request), Control::kAnswer),
                  *rts);
  return true;
}

bool RmaTarget::read(Access& access, Bytes body) {
  if (!body.empty()) return false;
  if (!admit(access, FI_REMOTE_READ)) return true;
  // A reply that has to wait is a copy, so only short ones do. And no body can follow an RTS that has to
  // wait.
  const bool is_long_wait =
      !control_.empty() && access.length > std::min(kLargestAtomic, protocols_.eager_max());
  const bool is_due_now = access.header.has(MessageHeader::kInOrder) && access.length <= kLargestAtomic;
  const Protocol protocol = is_due_now ? Protocol::kEager
                                       : protocols_.pick(is_long_wait ? Protocol::kGet : Protocol::kEager,
                                                         ProtocolTable::kRma, access.length);
  if (protocol == Protocol::kEager) {
    control_.send(AnswerFrame{.type = FrameType::kReply, .accepted = access.sequence}, Control::kAnswer,
                  view_of(access.memory));
    report(access);
    return true;
  }
  AccessRequest& request = keep(access);
  try {
    reply_by_rendezvous(request, protocol);
  } catch (const std::bad_alloc&) {
    request.finish(Status(FI_ENOMEM));
    throw;
  }
  return true;
}

void RmaTarget::reply_by_rendezvous(AccessRequest& request, Protocol protocol) {
  const AnswerFrame reply{.type = FrameType::kReplyRts, .accepted = request.access.sequence};
  const auto send_rts = [&](FrameKind kind, Iov body) {
    if (kind == FrameKind::kLeading) return is_taken(session_.send(kind, bytes_of(reply), body));
    control_.send(reply, Control::kAnswer, body);
    return true;
  };
  const auto open = [&](Protocol chosen) {
    return sender_.open(
        request.transfer.emplace<OutgoingTransfer>(view_of(request.access.memory), view_of(request.descs),
                                                   Callback<Status>::to<&AccessRequest::finish>(&request)),
        chosen, send_rts);
  };
  if (!open(protocol)) open(Protocol::kCopy);
}

bool RmaTarget::apply_atomic(Access& access, Bytes body) {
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
  report(access);  // first, since the reply may find no memory
  if (fetches) {
    control_.send(AnswerFrame{.type = FrameType::kReply, .accepted = access.sequence}, Control::kAnswer,
                  std::array{iovec{old_values.data(), done}});
  }
  return true;
}

AccessRequest& RmaTarget::keep(Access& access) {
  AccessRequest& request = context_.pool.acquire(*this, std::move(access), context_.regions);
  context_.regions.add(request);
  ++open_requests_;
  return request;
}

// An operation counts as the same kind at both of its ends, so a fetching atomic is a read.
void RmaTarget::report(const Access& access) {
  const MessageHeader& header = access.header;
  const bool is_atomic = header.type == FrameType::kAtomic;
  const bool is_read = header.expects_data();
  const uint64_t flags =
      (is_atomic ? FI_ATOMIC : FI_RMA) | (is_read ? FI_REMOTE_READ : FI_REMOTE_WRITE) | FI_REMOTE_CQ_DATA;
  const Completer& completer = is_read ? context_.completers.remote_read : context_.completers.remote_write;
  completer.write({nullptr, flags, header.has(MessageHeader::kHasData)},
                  {.flags = flags,
                   .length = access.length,
                   .buffer = access.memory.empty() ? nullptr : access.memory.front().iov_base,
                   .data = header.data,
                   .source = access.source});
  // A region's own counter is for whatever changes it.
  const bool changes = is_atomic ? AtomicKind{header.datatype, header.operation}.has_operand() : !is_read;
  context_.regions.count(access.ranges, changes ? &Region::writes : &Region::reads);
}

void AccessRequest::evict() {
  RmaTarget& owner = target;  // aborting may end this
  owner.session_.contain([&] {
    if (auto* const write = std::get_if<IncomingTransfer>(&transfer))
      return owner.receiver_.abort(*write, Refusal::kNoSuchKey);
    owner.sender_.withdraw(std::get<OutgoingTransfer>(transfer), Refusal::kNoSuchKey);
    let_go();
  });
}

void AccessRequest::finish(Status status) {
  if (status.ok()) target.report(access);
  --target.open_requests_;
  target.context_.pool.release(*this);
}

}  // namespace tether
