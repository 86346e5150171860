// One other endpoint: takes its frames to the part of the protocol that they are for.
#include "engine/peer.hpp"

#include "base/log.hpp"
#include "engine/inbox.hpp"

namespace tether {

Peer::Peer(Switchboard& switchboard, const Address& address, Resources& resources, Inbox& inbox)
    : Session(switchboard, address),
      inbox_(inbox),
      channel_(*this, resources, Callback<>::to<&Peer::flush>(this)) {}

void Peer::on_frame(Bytes frame) {
  note_frame();
  ++channel_.statistics().frames;
  const auto type = frame.empty() ? FrameType{} : static_cast<FrameType>(frame[0]);
  if (is_request(type) ? on_request(frame) : on_control(type, frame)) return;
  log_warning("%s sent a malformed frame of type %d, and is cut off", address().where().c_str(),
              static_cast<int>(type));
  cut(Status(EPROTO));
}

void Peer::foresee(std::span<const Bytes> frames) {
  if (!inbox_.is_crowded()) return;
  boost::container::static_vector<Envelope, kMostForeseen> envelopes;
  for (Bytes frame : frames) {
    const auto header = take<MessageHeader>(frame);
    if (header && is_request(header->type) && header->has(MessageHeader::kTagged))
      envelopes.push_back({this, header->tag});
  }
  inbox_.foresee({envelopes.data(), envelopes.size()});
}

inline bool Peer::on_request(Bytes frame) {
  const auto header = take<MessageHeader>(frame);
  if (!header) return false;
  if (winding_down_) return true;
  const bool is_message = header->type == FrameType::kEager || header->type == FrameType::kStart;
  if (!(is_message ? on_message(*header, frame)
                   : target_.on_request(*header, frame, accepted_ + 1, inbox_.index_of(*this)))) {
    return false;
  }
  ++accepted_;
  if (header->has(MessageHeader::kWantsAck)) {
    // One ack answers all the requests of this poll.
    owes_ack_ = true;
    channel_.flush_soon();
  }
  return true;
}

inline bool Peer::on_message(const MessageHeader& header, Bytes body) {
  Statistics& statistics = channel_.statistics();
  size_t length = body.size();
  if (header.type == FrameType::kStart) {
    const auto start = Start::decode(body);
    if (!start) return false;
    length = start->length;
    ++statistics.rendezvous;
  } else {
    ++statistics.eager;
  }
  statistics.bytes += length;
  inbox_.on_message({*this, header, body, length});
  return true;
}

bool Peer::on_control(FrameType type, Bytes frame) {
  if (type == FrameType::kPull) {
    const auto pull = take<PullFrame>(frame);
    return pull && offers_.on_pull(*pull);
  }
  if (type == FrameType::kFin || type == FrameType::kWithdrawal) {
    const auto fin = take<FinFrame>(frame);
    if (fin) type == FrameType::kFin ? offers_.on_fin(*fin) : fetcher_.abort(fin->send, Refusal::kNoSuchKey);
    return fin.has_value();
  }
  const auto answer = take<AnswerFrame>(frame);
  if (type < FrameType::kAck || type > FrameType::kGoodbye || !answer || !outbox_.on_answer(*answer, frame))
    return false;
  if (type == FrameType::kGoodbye) cut();
  return true;
}

void Peer::fetch(const Start& start, Iov target, Callback<Status> on_finished) {
  if (link() == nullptr) return on_finished(end_status());
  fetcher_.fetch(start, target, on_finished);
}

void Peer::decline(const Start& start) {
  if (link() != nullptr) channel_.send_control(FinFrame{.send = start.send});
}

void Peer::flush() {
  if (link() == nullptr || !channel_.flush_control()) return;
  if (std::exchange(owes_ack_, false))
    channel_.send_control(AnswerFrame{.type = FrameType::kAck, .accepted = accepted_});
  const bool sent_all = outbox_.flush();
  // A fenced request may be waiting for the very transfer that these pulls belong to.
  offers_.serve_pulls();
  if (sent_all && winding_down_) say_goodbye();
}

void Peer::say_goodbye() { leave(bytes_of(AnswerFrame{.type = FrameType::kGoodbye, .accepted = accepted_})); }

void Peer::wind_down() {
  if (has_ended() || std::exchange(winding_down_, true)) return;
  fetcher_.stop();
  offers_.withdraw_all();
  outbox_.close();
  link() == nullptr&& outbox_.queued() == 0 ? say_goodbye() : flush();
}

void Peer::on_connected() {
  channel_.on_connected();
  outbox_.on_connected();
  owes_ack_ = true;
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

// Receives that are directed at a peer which said goodbye stay posted.
void Peer::on_ended() {
  fetcher_.fail_all(end_status());
  offers_.fail_all(end_status());
  outbox_.fail_all(end_status());
  if (state() == State::kDead) inbox_.fail_receives_from(*this, cause());
}

void Peer::look_up_index(const AddressTable& table) {
  index_ = table.find(address());
  for (const Peer* alias : aliases_) index_ = std::min(index_, table.find(alias->address()));
  index_version_ = table.version();
}

}  // namespace tether
