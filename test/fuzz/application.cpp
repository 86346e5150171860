// The application of the engine target: posts what a script says, and holds the engine to its promises.
#include "test/fuzz/application.hpp"

#include "proto/atomics.hpp"

namespace tether {
namespace {

// Two peers by their ids, the first again by host and port, and an IP that neither advertises.
Address address_of_entry(size_t entry) {
  return entry < 2 ? forged_address(entry == 0 ? 1 : 200)
                   : Address::at({forged_address(entry == 2 ? 1 : 9).ips[0], forged_address(1).port});
}
constexpr size_t kEntries = 4;

bool is_forged(Iov iov, size_t length) {
  for (const iovec& entry : iov) {
    const Bytes part = bytes_in(entry).first(std::min(length, entry.iov_len));
    length -= part.size();
    if (part.empty()) continue;
    if (part[0] != kForgedByte || std::memcmp(part.data(), part.data() + 1, part.size() - 1) != 0)
      return false;
  }
  return true;
}

}  // namespace

FuzzApplication::FuzzApplication(Subject& subject) : subject_(subject) {
  for (size_t entry = 0; entry < kEntries; ++entry) subject.table.insert(address_of_entry(entry));
  for (size_t key = 0; key < regions_.size(); ++key) toggle_region(key, {});
  Completers& completers = subject.engine.completers();
  completers.send.counter = completers.read.counter = completers.write.counter = &transmits_ended_;
  subject.engine.events().enable();
  subject.engine.recipient().sources = &subject.table;
}

Peer& FuzzApplication::make_connection() {
  may_transmit_ = false;
  return *(only_peer_ = &subject_.engine.make_only_peer());
}

FuzzApplication::Operation& FuzzApplication::make_operation(FuzzInput& script, size_t entries) {
  Operation& operation = operations_.emplace_back();
  for (size_t i = 0; i < entries; ++i) add_entry(operation, script.length());
  return operation;
}

void FuzzApplication::add_entry(Operation& operation, size_t length) {
  operation.iov.push_back({operation.memory.emplace_back(new std::byte[length]).get(), length});
  std::memset(operation.iov.back().iov_base, 0, length);
}

Peer* FuzzApplication::choose_peer(FuzzInput& script) {
  return subject_.engine.peer_at(script.below(kEntries));
}

void FuzzApplication::receive(FuzzInput& script) {
  const uint8_t options = script.byte();
  const bool is_tagged = has_bit(options, 0);
  const bool is_multi = !is_tagged && has_bit(options, 1);
  Peer* const peer = has_bit(options, 2) ? choose_peer(script) : only_peer_;
  if (peer != nullptr && peer != only_peer_) peer->session().connect();
  const Source* const source = peer != nullptr ? &peer->source() : nullptr;
  Operation& operation =
      make_operation(script, is_multi || !has_bit(options, 3) ? 1 : script.below(kIovLimit + 1));
  operation.is_receive = true;
  operation.is_multi = is_multi;
  operation.is_filled = !is_multi;
  subject_.engine.receive_queue().post(
      {.tagged = is_tagged,
       .pattern = {{source, is_tagged ? script.below(4) : 0}, is_tagged ? script.below(4) : 0},
       .iov = view_of(operation.iov),
       .report = {&operation, FI_RECV, true},
       .multi_minimum = is_multi ? std::optional(script.length()) : std::nullopt});
}

// A peek, or the receive of what one has claimed.
void FuzzApplication::probe(FuzzInput& script) {
  ReceiveQueue& receive_queue = subject_.engine.receive_queue();
  const size_t choice = script.below(5);
  if (choice >= 3 && claims_.empty()) return;
  Operation& operation = choice < 3 ? make_operation(script, 0) : *claims_.back();
  if (choice == 3) add_entry(operation, script.length());
  const Source* const source = only_peer_ != nullptr ? &only_peer_->source() : nullptr;
  const ReceiveArguments arguments{
      true, {{source, script.below(4)}, 1}, view_of(operation.iov), {&operation, FI_RECV, true}};
  if (choice >= 3) {
    claims_.pop_back();
    operation.has_ended = false;
    operation.is_filled = true;
    return require(receive_queue.take_claimed(arguments, choice == 4).ok(), "a claimed message is there");
  }
  const auto after = static_cast<ReceiveQueue::AfterPeek>(choice);
  receive_queue.peek(arguments, after);
  if (after == ReceiveQueue::AfterPeek::kClaim && subject_.completions.front().error == 0)
    claims_.push_back(&operation);
}

void FuzzApplication::send(FuzzInput& script) {
  const uint8_t options = script.byte();
  Operation& operation = make_operation(script, has_bit(options, 0) ? script.below(kIovLimit + 1) : 1);
  const size_t length = total_length(view_of(operation.iov));
  transmit(script, operation,
           {.header = {.type = FrameType::kEager, .flags = static_cast<uint8_t>(options >> 1 & 3)},
            .iov = view_of(operation.iov),
            .length = length,
            .report = {&operation, FI_SEND, true},
            .level = static_cast<CompletionLevel>(options >> 3 & 3),
            .inject = has_bit(options, 5) && length <= 4096});
}

void FuzzApplication::access(FuzzInput& script, FrameType type) {
  const uint8_t options = script.byte();
  const bool is_atomic = type == FrameType::kAtomic;
  const bool reads = type == FrameType::kRead || (is_atomic && has_bit(options, 1));
  Operation& operation = make_operation(script, is_atomic             ? 0
                                                : has_bit(options, 0) ? script.below(kIovLimit + 1)
                                                                      : 1);
  if (is_atomic) add_entry(operation, script.length() % kLargestAtomic);
  operation.is_filled = reads;
  const size_t length = total_length(view_of(operation.iov));
  const RemoteRange range{0, length, 0};
  transmit(script, operation,
           {.header = {.type = type, .flags = is_atomic && reads ? MessageHeader::kFetches : uint8_t{0}},
            .iov = type != FrameType::kRead ? view_of(operation.iov) : Iov(),
            .length = type != FrameType::kRead ? length : 0,
            .report = {&operation, reads ? FI_READ : FI_WRITE, true},
            .inject = is_atomic || (!reads && has_bit(options, 2) && length <= 4096),
            .ranges = {&range, 1},
            .results = reads ? view_of(operation.iov) : Iov()});
}

void FuzzApplication::transmit(FuzzInput& script, Operation& operation, SendArguments arguments) {
  const uint8_t options = script.byte();
  arguments.fence = has_bit(options, 2);
  arguments.report.on_success = operation.is_reported = !has_bit(options, 3);
  Peer* const peer = may_transmit_ ? subject_.engine.peer_at(options % kEntries) : nullptr;
  const Status status = peer == nullptr                     ? Status(FI_EINVAL)
                        : is_message(arguments.header.type) ? peer->send_queue().send(arguments)
                                                            : peer->send_queue().access(arguments);
  operation.has_ended = !status.ok();
  if (status.ok()) ++transmits_;
  if (!status.ok() || (arguments.inject && !operation.is_filled)) operation.memory.clear();
}

void FuzzApplication::cancel(FuzzInput& script) {
  if (operations_.empty()) return;
  subject_.engine.cancel(
      &*std::prev(operations_.end(), 1 + static_cast<int>(script.below(operations_.size()))));
}

void FuzzApplication::readdress(FuzzInput& script) {
  if (only_peer_ != nullptr) return;
  subject_.table.remove(script.below(kEntries));
  subject_.table.insert(address_of_entry(script.below(kEntries)));
}

void FuzzApplication::toggle_region(size_t key, const std::function<void()>& poll) {
  RegionTable& table = subject_.regions;
  if (!regions_[key]) {
    regions_[key] = std::make_unique_for_overwrite<std::byte[]>(kFuzzRegionSizes[key]);
    std::memset(regions_[key].get(), 1, kFuzzRegionSizes[key]);
    const uint64_t rights = FI_REMOTE_READ | (key != 2 ? FI_REMOTE_WRITE : 0);
    return require(table.add({{regions_[key].get(), kFuzzRegionSizes[key]}, rights}, key).ok(),
                   "a key is free");
  }
  table.remove(key);
  for (int polls = 0; table.is_evicting(); ++polls) {
    require(polls < 8, "closing a region needs no peer's help");
    poll();
  }
  regions_[key].reset();
}

void FuzzApplication::take_completions() {
  for (CompletionQueue& queue = subject_.completions; !queue.empty(); queue.pop())
    on_completion(queue.front());
}

void FuzzApplication::on_completion(const Completion& completion) {
  if (completion.context == nullptr) {
    return require((completion.flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0,
                   "a completion has a context");
  }
  Operation& operation = *static_cast<Operation*>(completion.context);
  require(!operation.has_ended, "no operation completes twice");
  require(operation.is_reported || completion.error != 0, "a success is reported only if that was asked for");
  if (operation.is_multi && (completion.flags & FI_MULTI_RECV) == 0) return;
  const Iov iov = view_of(operation.iov);
  if (operation.is_filled && trusts_data_ && (completion.error == 0 || completion.error == FI_ETRUNC)) {
    const size_t length = (completion.flags & FI_RECV) != 0 ? completion.length : total_length(iov);
    require(is_forged(iov, length), "a completed buffer holds the peer's bytes");
  }
  operation.has_ended = true;
  operation.memory.clear();
}

void FuzzApplication::settle() {
  ReceiveQueue& receive_queue = subject_.engine.receive_queue();
  for (Operation& operation : operations_) {
    if (operation.is_receive && !operation.has_ended) receive_queue.cancel(&operation);
  }
  take_completions();
  for (const Operation& operation : operations_)
    require(operation.has_ended || !operation.is_reported, "every operation completes");
  require(transmits_ended_.total() == transmits_, "every transmit is counted once");

  // A session that awaits nothing outlasts its link, and keeps the part of a streamed message that has come.
  for (Peer& peer : subject_.engine.peers()) {
    if (peer.session().state() >= Session::State::kResuming) peer.session().cut(Status(FI_ECONNRESET));
  }
  subject_.engine.completers() = {};
  for (Operation* claim : claims_)
    require(receive_queue.take_claimed({true, {}, {}, {claim, 0, false}}, true).ok(),
            "a claimed message is there");
  for (size_t left = receive_queue.in_use(); left > 0; --left) {
    for (const bool is_tagged : {false, true})
      receive_queue.peek({is_tagged, {{}, UINT64_MAX}, {}, {}}, ReceiveQueue::AfterPeek::kDiscard);
  }
  const Amount& held = subject_.engine.budget().held();
  require(receive_queue.in_use() == 0 && held.messages == 0 && held.bytes == 0, "the inbox is empty");
}

}  // namespace tether
