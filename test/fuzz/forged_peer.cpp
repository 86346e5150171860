// A real engine on the fake network, and a peer of it that sends whatever a test says.
#include "test/fuzz/forged_peer.hpp"

#include "base/crc.hpp"

namespace tether {

Address forged_address(uint8_t host) {
  const auto ip = [&](uint8_t network) {
    return Ip(bytes_of(std::array<uint8_t, 4>{127, network, 0, host}));
  };
  return {host, 4000, {ip(1), ip(2)}};
}

Subject::Subject(const Params& params, bool admits_anyone, bool has_rdma)
    : engine(loop, params, regions, pools) {
  Transports transports;
  for (const LinkKind kind : {LinkKind::kShm, LinkKind::kTcp})
    transports[kind] = params.links[kind] ? &transport(kind) : nullptr;
  if (has_rdma) transports[LinkKind::kVerbs] = &verbs;
  engine.manager().go_live(forged_address(100), transports, admits_anyone);
  engine.use_addresses(table);
  table.add(address_observer);
  const Completer completer{.queue = &completions};
  engine.completers() = {completer, completer, completer, completer, completer, completer};
}

std::vector<std::shared_ptr<Line>> Subject::living_lines() {
  auto lines = shm.living_lines();
  std::ranges::move(verbs.living_lines(), std::back_inserter(lines));
  std::ranges::move(tcp.living_lines(), std::back_inserter(lines));
  return lines;
}

bool Subject::holds_nothing() {
  return pools.sends.in_use() == 0 && pools.accesses.in_use() == 0 && pools.descriptors.in_use() == 0 &&
         pools.bounce_buffers.in_use() == 0;
}

void ForgedPeer::restart() {
  address_.id += 256;
  accepted = epoch_ = 0;
  has_header_ = false;
}

ForgedPeer ForgedPeer::rail(uint8_t number, uint32_t exit) const {
  ForgedPeer end = *this;
  end.use(nullptr);
  end.rail_number_ = number;
  end.exit_ = exit;
  end.has_header_ = false;
  return end;
}

void ForgedPeer::use(std::shared_ptr<Line> line) {
  line_ = std::move(line);
  said_ = {};
  heard.reset();
}

void ForgedPeer::call(LinkKind kind) {
  FakeTransport& transport = subject_.transport(kind);
  use(transport.make_line(address_.ips.front()));
  line_->exit = exit_;
  subject_.engine.manager().acceptor().on_call(transport.carrier_for(line_));
}

bool ForgedPeer::pick_up(LinkKind kind) {
  std::shared_ptr<Line> line = subject_.transport(kind).waiting_dial(is_rail());
  if (!line) return false;
  use(std::move(line));
  line_->open();
  hear_hellos();
  return true;
}

Hello ForgedPeer::hello(Verdict verdict) const {
  const bool answers = verdict != Verdict::kRequest && heard;
  const bool has_key = static_cast<bool>(subject_.engine.params().key);
  Hello hello{.verdict = verdict,
              .purpose = answers ? heard->purpose : Purpose::kSession,
              .callee = subject_.engine.manager().caller().address.id,
              .sender = address_,
              .terms = {static_cast<uint16_t>(features | (has_key ? Terms::kKeyed : 0)), generation,
                        answers ? heard->terms.epoch : epoch_ + 1, accepted, credit},
              .resume_port = address_.port};
  if (rail_number_ && verdict == Verdict::kRequest) {
    hello.terms.features |= Terms::kRail;
    hello.terms.epoch = epoch_;
    hello.data.push_back(std::byte{*rail_number_});
  }
  return hello;
}

WireHello ForgedPeer::encode(const Hello& hello) const {
  return hello.encode(subject_.engine.params().key, heard ? heard->nonce : Nonce{});
}

void ForgedPeer::say(const WireHello& wire) {
  if (!line_ || line_->listener == nullptr) return;
  said_ = wire.terms;
  line_->say(wire);
  hear_hellos();
}

std::optional<Verdict> ForgedPeer::connect(LinkKind kind) {
  call(kind);
  say(encode(hello(Verdict::kRequest)));
  if (heard && heard->verdict == Verdict::kChallenge) say(encode(hello(Verdict::kRequest)));
  return heard ? std::optional(heard->verdict) : std::nullopt;
}

void ForgedPeer::hear_hellos() {
  for (; !line_->hellos.empty(); line_->hellos.pop_front()) {
    heard = Hello::decode(line_->hellos.front());
    if (!heard) std::abort();
  }
  if (is_rail()) return;  // the terms of the session's link hold for it
  if (heard && heard->verdict == Verdict::kDuplicate) epoch_ = std::max(epoch_, heard->terms.epoch);
  if (link() == nullptr || !heard) return;
  const Terms both{.features = static_cast<uint16_t>(said_.features | heard->terms.features)};
  epoch_ = std::max(said_.epoch, heard->terms.epoch);
  has_header_ = line_->kind != LinkKind::kShm || both.has(Terms::kResumable);
  has_crc_ = line_->kind != LinkKind::kTcp && both.has(Terms::kIntegrity);
}

FrameCopy ForgedPeer::wrap(Bytes frame, uint8_t session_flags) {
  if (line_) hear_hellos();
  if (!frame.empty() && is_replayed(type_of(frame))) session_flags |= SessionHeader::kLogged;
  const SessionHeader header{.flags = session_flags, .accepted = static_cast<uint32_t>(accepted)};
  FrameCopy wrapped = flatten({has_header_ ? bytes_of(header) : Bytes(), frame}, {});
  return has_crc_ ? flatten({bytes_of(crc32c(wrapped)), wrapped}, {}) : wrapped;
}

void ForgedPeer::deliver(Bytes wrapped) const {
  if (link() != nullptr) link()->deliver(wrapped);
}

std::vector<FrameCopy> ForgedPeer::listen() {
  std::vector<FrameCopy> frames;
  if (!line_) return frames;
  hear_hellos();
  for (; !line_->frames.empty(); line_->frames.pop_front()) {
    Bytes frame = line_->frames.front();
    if (has_crc_) take<uint32_t>(frame);
    const auto header = has_header_ ? take<SessionHeader>(frame) : std::nullopt;
    if (header && (header->flags & SessionHeader::kLogged) != 0) ++accepted;
    if (!frame.empty()) frames.emplace_back(frame.begin(), frame.end());
  }
  return frames;
}

}  // namespace tether
