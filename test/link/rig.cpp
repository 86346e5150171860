// Links on loopback, whose sinks hold every upcall to the contracts in link/stream.hpp and link/lane.hpp.
#include "test/link/rig.hpp"

#include "test/unit/loop.hpp"

namespace tether {

void End::shake_hands(std::unique_ptr<Carrier> carrier) {
  carrier_ = std::move(carrier);
  must(carrier_->attach(*this));
}

// Carriers look only at the version and the verdict of a hello.
void End::on_open() {
  must(carrier_->send(Hello().encode()));
  said_hello_ = true;
}

// It has come over TCP, and the caller's hello follows on the queue pair.
void End::take_invitation(const Hello& hello) {
  shake_hands(must(host_.transport().take_invitation(hello, carrier_)));
}

void End::on_hello(const WireHello& hello) {
  if (hello.verdict == Verdict::kInvitation) return take_invitation(Hello::decode(hello).value_or(Hello()));
  WireHello answer = hello;
  answer.verdict = Verdict::kAccepted;
  if (!said_hello_) must(carrier_->send(answer));
  link = must(std::exchange(carrier_, nullptr)->into_link(*this));
  if (said_hello_ && link->limits().kind == LinkKind::kTcp) link->begin_checking();  // so each way has a test
}

Posted End::send(Bytes frame, FrameKind kind) {
  // A header and two entries, of which short frames leave some empty.
  const Bytes header = frame.first(std::min(frame.size(), 1 + frame.size() % 40));
  const Bytes rest = frame.subspan(header.size());
  const size_t cut = rest.size() / 3;
  const Posted posted =
      link->send(kind, header, std::array{iovec_of(rest.first(cut)), iovec_of(rest.subspan(cut))});
  cr_assert(posted != Posted::kBorrowed);
  if (posted == Posted::kAccepted) peer->expect(frame);
  return posted;
}

Posted End::send_bulk(uint64_t label, Bytes payload) {
  const Posted posted = link->send(FrameKind::kBulk, bytes_of(label), std::array{iovec_of(payload)}, kLoan);
  if (is_taken(posted) && label != kUnwanted) peer->expected_.push_back({label, payload});
  return posted;
}

size_t End::fill(size_t length) {
  constexpr size_t kMoreThanAnyLinkHolds = 256 << 20;
  for (size_t count = 0;; ++count) {
    const Posted posted = send(noise(length, count));
    if (posted == Posted::kRefused) return count;
    cr_assert(posted == Posted::kAccepted);
    cr_assert(count * length < kMoreThanAnyLinkHolds, "the link never fills");
  }
}

Token End::read(RemoteRead read) {
  PostedRead& posted = posted_reads_.emplace_back(PostedRead{*this, posted_reads_.size() + 1});
  read.on_done = Callback<Status>::to<&PostedRead::on_done>(&posted);
  lane().get(read, nullptr);
  return posted.token;
}

void End::close(Bytes last_frame) {
  peer->expect(last_frame);
  cr_assert(link->send(FrameKind::kLast, last_frame) == Posted::kAccepted);
}

void End::check_upcall() const {
  cr_assert(host_.is_polling(), "an upcall outside poll()");
  cr_assert(!closed, "an upcall after on_closed()");
}

void End::on_frame(Bytes frame) {
  check_upcall();
  cr_assert(!expected_.empty(), "frame %zu, of %zu bytes, was never accepted", frames, frame.size());
  const Expected next = expected_.front();
  cr_assert(!next.label, "frame %zu overtook a bulk frame", frames);
  cr_assert(same_bytes(frame, next.bytes), "frame %zu (%zu bytes) is not the one that was sent (%zu bytes)",
            frames, frame.size(), next.bytes.size());
  expected_.pop_front();
  ++frames;
  if (after_frame) after_frame();
}

std::byte* End::place(uint64_t label, size_t length) {
  check_upcall();
  if (label == kUnwanted) return nullptr;
  cr_assert(!expected_.empty() && expected_.front().label == label, "a bulk frame is out of its place");
  cr_assert(length > 0 && length <= expected_.front().bytes.size());
  if (landing_.size() < length) landing_.resize(length);
  offered_ = length;
  return &landing_[landing_.size() - length];  // so that a sanitizer sees one byte too many
}

void End::on_placed(uint64_t label, size_t length) {
  check_upcall();
  cr_assert(!expected_.empty() && expected_.front().label == label && length <= offered_);
  Bytes& rest = expected_.front().bytes;
  cr_assert(same_bytes(Bytes(landing_).last(offered_).first(length), rest.first(length)), "wrong bulk bytes");
  rest = rest.subspan(length);
  if (rest.empty()) expected_.pop_front();
}

void End::PostedRead::on_done(Status status) {
  end.check_upcall();
  cr_assert(end.reads.emplace(token, status).second, "a read came back twice");
}

void End::on_damaged(uint64_t /*label*/) { cr_assert_fail("a bulk frame fails its check"); }

void End::on_writable() {
  check_upcall();
  ++writables;
}

void End::on_closed(const StreamEnd& end) {
  check_upcall();
  cr_assert(reads.size() == posted_reads_.size(), "on_closed() came before every read was back");
  closed = end.status;
  link.reset();
}

Host::Host(LinkKind kind) : kind_(kind), loop_(open_loop()) {
  Params params = only_on(kind);
  params.bulk = BulkMode::kGet;  // so that RDMA exposes a buffer however short it is
  network_ = must(Network::open(params, devices_, Address::at({loopback(), 0}), Network::Role::kListens));
  must(network_->start(links_, *this));
}

void Host::poll() {
  polling_ = true;
  loop_->poll();
  polling_ = false;
}

void Host::on_call(std::unique_ptr<Carrier> carrier) {
  ends_.emplace_back(*this).shake_hands(std::move(carrier));
}

Rig::Rig(LinkKind kind)
    : kind_(kind),
      near_host(add_host()),
      far_host(add_host()),
      near(connect(near_host, far_host)),
      far(*near.peer) {}

End& Rig::connect(Host& caller, Host& callee) {
  End& end = caller.ends().emplace_back(caller);
  end.shake_hands(must(caller.transport().dial({callee.location()})));
  poll_until([&] { return end.link != nullptr; });
  cr_assert(end.link->limits().kind == kind_);
  end.peer = &callee.ends().back();
  end.peer->peer = &end;
  return end;
}

void Rig::poll() {
  for (Host& host : hosts_) {
    if (!host.stalled) host.poll();
  }
}

void Rig::poll_until(const std::function<bool()>& done, std::source_location caller) {
  repeat_until([this] { poll(); }, done, caller);
}

void Rig::settle() {
  // Quiet sockets are looked at once in a kernel tick, which is 10 ms at most.
  const Time end = now() + std::chrono::milliseconds(unless_emulated(25, 200));
  int polls = 0;
  poll_until([&] { return ++polls > 100 && now() > end; });
}

void Rig::insist(End& from, const std::function<Posted()>& post) {
  for (Posted posted = post(); posted != Posted::kAccepted && posted != Posted::kBorrowed; posted = post()) {
    cr_assert(posted == Posted::kRefused);
    const size_t before = from.writables;
    poll_until([&] { return from.writables > before; });
  }
}

void Rig::send(End& from, Bytes frame, FrameKind kind) {
  insist(from, [&] { return from.send(frame, kind); });
}

void Rig::send_bulk(End& from, uint64_t label, Bytes payload) {
  insist(from, [&] { return from.send_bulk(label, payload); });
}

}  // namespace tether
