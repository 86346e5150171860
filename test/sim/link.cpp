// A link over a simulated wire, which keeps the contract in the most awkward ways that it allows.
#include "test/sim/link.hpp"

#include "test/sim/chance.hpp"
#include "test/sim/memory.hpp"
#include "test/sim/net.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {
namespace {

StreamLimits draw_limits(LinkKind kind, size_t largest_streamed) {
  const auto bulk = dice.pick<size_t>({200, 4096});
  return {.kind = kind,
          .eager_max = kind == LinkKind::kTcp ? 2 * kLeastEager : kLeastEager,
          .shortest_piece = std::min(bulk, dice.pick<size_t>({100, 4096})),
          .largest_bulk = bulk,
          .commit_is_arrival = kind == LinkKind::kShm,
          .largest_streamed = largest_streamed};
}

void scribble_on(MutableBytes target) {
  std::ranges::fill(target.first(dice.below(target.size() + 1)), std::byte{0xee});
}

// The bytes that tell one frame from another, under any layers.
std::string opening_of(Bytes frame) {
  std::string text;
  for (const std::byte byte : frame.first(std::min<size_t>(frame.size(), 14)))
    text += ' ' + std::to_string(std::to_integer<int>(byte));
  return text;
}

}  // namespace

FakeLink::FakeLink(End& end, StreamSink& sink)
    : Stream(draw_limits(end.kind, end.host.net().plan().largest_streamed)),
      Lane({dice.pick<size_t>({4, 64}), dice.pick<size_t>({256, 4096})}),
      end_(end),
      sink_(sink),
      most_waiting_(dice.pick<size_t>({1, 2, 16})) {
  if (end.kind != LinkKind::kTcp) lane_ = this;
  if (end.is_rail && dice.one_in(4)) end.latency *= 100;
  end_.user = this;
  end_.wake_for_input();
}

FakeLink::~FakeLink() {
  for (const PendingRead& pending : reads_) {
    if (end_.is_rail) scribble_on(pending.read.target);
  }
  end_.tokens = 0;
  end_.user = nullptr;
  end_.hang_up();
}

bool FakeLink::is_awkward(size_t one_in) const {
  return end_.host.net().plan().has_awkward_links && dice.one_in(one_in);
}

// A post may or may not be the first to hear of a break.
bool FakeLink::is_down() {
  is_down_ = is_down_ || (end_.is_broken() && dice.one_in(2));
  return is_down_ || is_closing_ || ending_;
}

bool FakeLink::admits_frame() {
  const bool is_full = is_shared_memory() ? !end_.has_room() : waiting_.size() >= most_waiting_;
  if (!is_full && !is_awkward(12)) return true;
  count(Total::kRefusedPosts);
  owes_writable_ = true;
  if (!is_full) end_.wake(now() + dice.up_to(20us));
  return false;
}

std::byte* FakeLink::reserve(FrameKind kind, size_t head, size_t /*payload*/) {
  const Running running(Running::kSimulator);
  REQUIRE(head <= (kind == FrameKind::kLast ? kLargestLastFrame : kLargestHead), "a head has %zu bytes",
          head);
  return !is_down() && (kind == FrameKind::kLast || admits_frame()) ? head_.reserve(kind, head) : nullptr;
}

void FakeLink::begin_checking() {
  REQUIRE(end_.kind == LinkKind::kTcp, "wire %zu is to check, and cannot", end_.wire);
  Stream::limits_.is_checked = true;
}

Posted FakeLink::commit(Iov payload, Loan loan) {
  if (head_.kind() == FrameKind::kBulk) return send_bulk(bytes_in(payload.front()), loan);
  return head_.kind() == FrameKind::kLast ? send_last_frame() : send_frame(payload);
}

Posted FakeLink::send_frame(Iov payload) {
  if (!is_shared_memory()) pretend_to_allocate();
  const Running running(Running::kSimulator);
  Packet packet{Packet::kFrame, flatten({head_.bytes()}, payload)};
  REQUIRE(!packet.bytes.empty() && packet.bytes.size() <= kLargestFrame, "a frame has %zu bytes",
          packet.bytes.size());
  if (waiting_.empty() && end_.has_room()) {
    end_.send(std::move(packet));
  } else {
    waiting_.push_back({std::move(packet)});
  }
  return Posted::kAccepted;
}

Posted FakeLink::send_bulk(Bytes payload, Loan loan) {
  const Running running(Running::kSimulator);
  Bytes head = head_.bytes();
  const uint64_t label = take<uint64_t>(head).value();
  REQUIRE(!payload.empty() && payload.size() <= limits().largest_bulk, "a bulk frame has %zu bytes",
          payload.size());
  if (is_shared_memory() || (waiting_.empty() && end_.has_room() && dice.one_in(3))) {
    end_.send({Packet::kBulk, flatten({payload}, {}), label, payload.size()});
    return Posted::kAccepted;
  }
  waiting_.push_back({{.kind = Packet::kBulk, .label = label}, payload, loan});
  ++end_.tokens;
  count(Total::kBorrowed);
  end_.wake(now());
  return Posted::kBorrowed;
}

void FakeLink::recall(Loan loan) {
  const Running running(Running::kSimulator);
  for (Waiting& waiting : waiting_) {
    if (waiting.loan != loan) continue;
    waiting.rest = waiting.packet.bytes = flatten({waiting.rest}, {});
    end_loan(waiting);
  }
}

void FakeLink::end_loan(Waiting& waiting) {
  if (std::exchange(waiting.loan, kNoLoan) != kNoLoan) --end_.tokens;
}

RemoteKey FakeLink::expose(Bytes memory, MemoryRegion* /*region*/) {
  const Running running(Running::kSimulator);
  const RemoteKey key{{end_.wire, ++keys_}};
  if (!ending_) end_.exposures.push_back({key, memory});
  return key;
}

void FakeLink::revoke(const RemoteKey& key) {
  if (key == RemoteKey{}) return;
  REQUIRE(key.words[0] == end_.wire, "wire %zu is to revoke the key of another", end_.wire);
  const size_t revoked =
      std::erase_if(end_.exposures, [&](const Exposure& exposure) { return exposure.key == key; });
  REQUIRE(revoked == 1 || ending_, "wire %zu is to revoke a key twice", end_.wire);
}

void FakeLink::get(const RemoteRead& read, MemoryRegion* /*region*/) {
  const Running running(Running::kSimulator);
  REQUIRE(read.key.words[0] == end_.wire, "wire %zu is to read with the key of another", end_.wire);
  REQUIRE(!read.target.empty() && read.target.size() <= Lane::limits().largest_read, "a read has %zu bytes",
          read.target.size());
  reads_.push_back({read, now() + dice.up_to(dice.pick<Duration>({5us, 40us, 400us}))});
  ++end_.tokens;
  end_.wake(reads_.back().due);
}

Posted FakeLink::send_last_frame() {
  const Running running(Running::kSimulator);
  TRACE("node %zu closes wire %zu", end_.host.node(), end_.wire);
  is_closing_ = true;
  Packet packet{Packet::kFrame, flatten({head_.bytes()}, {})};
  if (is_shared_memory()) {
    end_.send(std::move(packet));
    end({});
  } else {
    waiting_.push_back({std::move(packet)});
    end_.wake(now());
  }
  return Posted::kAccepted;
}

void FakeLink::close(Arrivals arrivals) {
  if (arrivals == Arrivals::kDrop) return end(Status(FI_ECONNABORTED));
  // It sends no more, and ends once it has delivered what has arrived.
  if (is_closing_ || ending_) return;
  is_down_ = true;
  end_.deafen();
  end_.break_at(now(), Status(FI_ECONNABORTED));
}

void FakeLink::serve() {
  if (ending_) return report_end();
  flush();
  serve_reads();
  while (!ending_ && end_.has_arrival()) {
    deliver(end_.take());
    if (dice.one_in(6)) break;
  }
  if (!end_.has_arrival() && end_.is_broken()) end(end_.cause);
  if (ending_) return;
  if (is_closing_) return linger();
  const bool has_room = is_shared_memory() ? end_.has_room() : waiting_.empty();
  if (has_room && !is_down_ && std::exchange(owes_writable_, false))
    in_provider([&] { sink_.on_writable(); });
}

void FakeLink::flush() {
  while (!waiting_.empty() && end_.has_room()) {
    Waiting& waiting = waiting_.front();
    if (waiting.packet.kind == Packet::kFrame) {
      end_.send(std::move(waiting.packet));
    } else {
      const size_t left = waiting.rest.size();
      const size_t length = dice.one_in(2) ? left : dice.between(1, left);
      end_.send({Packet::kBulk, flatten({waiting.rest.first(length)}, {}), waiting.packet.label, left});
      waiting.rest = waiting.rest.subspan(length);
      if (length < left) return end_.wake(now() + dice.up_to(30us));
      end_loan(waiting);
    }
    waiting_.pop_front();
  }
}

void FakeLink::deliver(const Packet& packet) {
  TRACE("node %zu gets on wire %zu: kind %d, %zu bytes:%s", end_.host.node(), end_.wire, packet.kind,
        packet.bytes.size(), packet.kind == Packet::kFrame ? opening_of(packet.bytes).c_str() : "");
  const bool is_found_damaged = packet.is_damaged && limits().is_checked;
  if (packet.kind == Packet::kFrame && is_found_damaged) return end(Status(FI_ECRC));
  if (packet.kind == Packet::kFrame) return in_provider([&] { sink_.on_frame(packet.bytes); });
  REQUIRE(packet.kind != Packet::kHello, "wire %zu has a hello where a frame belongs", end_.wire);
  if (packet.kind != Packet::kBulk)
    return end(Status(packet.kind == Packet::kHangUp ? FI_ECONNRESET : FI_ECRC));
  const Running running(Running::kProvider);
  std::byte* const target = sink_.place(packet.label, dice.one_in(2) ? packet.left : packet.bytes.size());
  if (target == nullptr) return count(Total::kLatePieces, end_.is_rail ? 1 : 0);
  copy_bytes(target, packet.bytes);
  is_found_damaged ? sink_.on_damaged(packet.label) : sink_.on_placed(packet.label, packet.bytes.size());
}

void FakeLink::serve_reads() {
  // Over a network, a read that nobody answers comes back when the link ends.
  if (!is_shared_memory() && (end_.is_deaf || end_.other->is_deaf || end_.other->is_closed)) return;
  for (auto next = reads_.begin(); next != reads_.end() && !ending_;) {
    if (next->due > now()) {
      end_.wake(next++->due);
      continue;
    }
    end_.host.net().weather().on_frame(*end_.other, next->read.target.size());
    if (!is_shared_memory() && end_.is_deaf) return;
    const PendingRead pending = *next;
    next = reads_.erase(next);
    const Status status = copy(pending.read);
    TRACE("node %zu reads %zu bytes on wire %zu: %s", end_.host.node(), pending.read.target.size(), end_.wire,
          status.text());
    if (!status.ok()) {
      count(Total::kFailedReads);
      scribble_on(pending.read.target);
    }
    --end_.tokens;
    if (end_.is_rail) count(Total::kReadsOnRails);
    in_provider([&] { pending.read.on_done(status); });
  }
}

Status FakeLink::copy(const RemoteRead& read) {
  if (is_awkward(60)) stop_reading();
  if (!can_read()) return Status(FI_EPERM);
  const std::vector<Exposure>& exposures = end_.other->exposures;
  const auto exposure = std::ranges::find(exposures, read.key, &Exposure::key);
  if (exposure == exposures.end()) return Status(FI_EKEYREJECTED);
  const uint64_t offset = read.address - address_of(exposure->memory.data());
  REQUIRE(offset <= exposure->memory.size() && read.target.size() <= exposure->memory.size() - offset,
          "a read on wire %zu goes past what is exposed", end_.wire);
  if (is_awkward(10)) return Status(FI_EIO);
  copy_bytes(read.target.data(), exposure->memory.subspan(offset, read.target.size()));
  return {};
}

void FakeLink::linger() {
  const End& other = *end_.other;
  if (waiting_.size() > 1 || other.is_deaf || other.last_arrival >= other.breaks_at) return;
  if (other.last_arrival > now()) return end_.wake(other.last_arrival);
  gives_up_at_ = std::min(gives_up_at_, now() + 1s);
  if (!waiting_.empty() && now() < gives_up_at_) return end_.wake(gives_up_at_);
  end_.took_all_for_safe = true;
  end(Status(waiting_.empty() ? 0 : FI_ECANCELED));
}

void FakeLink::end(Status status) {
  if (ending_) return;
  TRACE("node %zu ends wire %zu: %s", end_.host.node(), end_.wire, status.text());
  ending_ = status;
  if (!end_.is_rail) end_.host.on_link_end(status);
  end_.hang_up();
  end_.due = now() + dice.up_to(20us);
}

void FakeLink::report_end() {
  // What it has borrowed must still be there.
  for (const Waiting& waiting : waiting_) {
    if (waiting.loan != kNoLoan) recall(waiting.loan);
  }
  const Running running(Running::kProvider);
  for (const PendingRead& pending : std::exchange(reads_, {})) {
    scribble_on(pending.read.target);
    pending.read.on_done(Status(FI_ECONNABORTED));
  }
  end_.tokens = 0;
  end_.user = nullptr;
  sink_.on_closed({*ending_});
}

}  // namespace tether::sim
