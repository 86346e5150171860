// One other endpoint: takes its frames to the part of the protocol that they are for.
#include "engine/peer.hpp"

#include "base/log.hpp"
#include "engine/inbox.hpp"

namespace tether {

Peer::Peer(Switchboard& switchboard, const Address& address, Resources& resources, Inbox& inbox)
    : Session(switchboard, address), inbox_(inbox), channel_(*this, resources) {}

void Peer::on_frame(Bytes frame) {
  note_traffic();
  ++channel_.statistics().frames;
  const auto type = frame.empty() ? FrameType{} : static_cast<FrameType>(frame[0]);
  if (type == FrameType::kEager || type == FrameType::kStart ? on_message(frame) : on_control(type, frame))
    return;
  log_warning("%s sent a malformed frame of type %d, and is cut off", address().where().c_str(),
              static_cast<int>(type));
  cut(Status(EPROTO));
}

inline bool Peer::on_message(Bytes frame) {
  const auto header = take<MessageHeader>(frame);
  if (!header) return false;
  if (winding_down_) return true;
  Statistics& statistics = channel_.statistics();
  size_t length = frame.size();
  if (header->type == FrameType::kStart) {
    const auto start = Start::decode(frame);
    if (!start) return false;
    length = start->length;
    ++statistics.rendezvous;
  } else {
    ++statistics.eager;
  }
  statistics.bytes += length;
  inbox_.on_message({*this, *header, frame, length});
  ++accepted_;
  if (header->has(MessageHeader::kWantsAck)) {
    // One ack answers all the messages of this poll.
    owes_ack_ = true;
    reactor().soon(flush_);
  }
  return true;
}

bool Peer::on_control(FrameType type, Bytes frame) {
  switch (type) {
    case FrameType::kPull: {
      const auto pull = take<PullFrame>(frame);
      // It is served after the frames behind it, one of which may be the FIN that makes it needless.
      reactor().soon(flush_);
      return pull && (winding_down_ || offers_.on_pull(*pull));
    }
    case FrameType::kFin: {
      const auto fin = take<FinFrame>(frame);
      if (fin) offers_.on_fin(*fin);
      return fin.has_value();
    }
    case FrameType::kAck:
    case FrameType::kGoodbye: {
      const auto ack = take<AckFrame>(frame);
      if (!ack || !outbox_.on_ack(ack->accepted)) return false;
      if (type == FrameType::kGoodbye) cut();
      return true;
    }
    default:
      return false;
  }
}

void Peer::fetch(const Start& start, Iov target, FetchClient& client) {
  if (link() == nullptr) return client.on_fetched(end_status());
  fetcher_.fetch(start, target, client);
}

void Peer::decline(const Start& start) {
  if (link() != nullptr) channel_.send_control(FinFrame{.failed = 0, .send = start.send});
}

void Peer::flush() {
  if (link() == nullptr || !channel_.flush_control()) return;
  if (std::exchange(owes_ack_, false))
    channel_.send_control(AckFrame{.type = FrameType::kAck, .accepted = accepted_});
  if (!outbox_.flush()) return;
  if (winding_down_) return leave(bytes_of(AckFrame{.type = FrameType::kGoodbye, .accepted = accepted_}));
  offers_.serve_pulls();
}

void Peer::wind_down() {
  if (has_ended() || std::exchange(winding_down_, true)) return;
  fetcher_.stop();
  offers_.withdraw_all();
  outbox_.drop_unreported();
  if (link() == nullptr && !outbox_.has_queued()) return cut();
  flush();
}

void Peer::on_connected() {
  channel_.on_connected();
  outbox_.on_connected();
  flush();
}

void Peer::on_merged(Session& other) {
  Peer& real = static_cast<Peer&>(other);
  merged_into_ = &real;
  real.aliases_.push_back(this);
  real.index_version_ = 0;
  real.outbox_.adopt(outbox_);
  inbox_.redirect(*this, real);
  if (real.has_ended()) real.on_ended();
}

// A peer that closed its endpoint is no failure, and MPI libraries take most error entries for fatal.
void Peer::on_ended() {
  const bool died = state() == State::kDead;
  fetcher_.fail_all(end_status());
  offers_.fail_all(end_status(), died);
  outbox_.fail_all(end_status(), died);
  if (died) inbox_.fail_receives_from(*this, cause());
}

void Peer::look_up_index(const AddressTable& table) {
  index_ = table.find(address());
  for (const Peer* alias : aliases_) index_ = std::min(index_, table.find(alias->address()));
  index_version_ = table.version();
}

}  // namespace tether
