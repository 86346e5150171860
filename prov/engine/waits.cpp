// What an endpoint is waiting for, as text for the user of a job that is stuck.
#include "engine/waits.hpp"

#include <sstream>

namespace tether {
namespace {

// Of each kind, so that a flood of one does not hide the others.
constexpr size_t kMostLines = 32;

// In the order of Waits::Kind and of Session::State.
constexpr std::array kWaitNames{"posted", "unexpected", "fetching",  "offered",
                                "queued", "held",       "unanswered"};
constexpr std::array kStateNames{"idle",     "connecting", "connecting", "connected",
                                 "resuming", "closed",     "dead"};

void write_peer(std::ostream& text, const Peer* peer, fi_addr_t index) {
  text << " peer=" << (peer != nullptr ? peer->address().where() : "any");
  if (peer == nullptr) return;
  if (index != FI_ADDR_NOTAVAIL) text << " addr=" << index;
  text << " state=" << kStateNames[static_cast<size_t>(peer->state())];
  if (peer->link() != nullptr) text << " link=" << name_of(peer->link()->limits().kind);
}

}  // namespace

void Waits::add(const Key& key, size_t bytes) {
  const fi_addr_t index =
      table_ != nullptr && key.peer != nullptr ? key.peer->find_in(*table_) : FI_ADDR_NOTAVAIL;
  const Order order{index, key.peer, key.operation, key.tag, key.ignore};
  Group& group = groups_[key.kind].try_emplace(order, Group{key}).first->second;
  ++group.count;
  group.bytes += bytes;
}

void Waits::add(const Send& send) {
  // In the order of Send::Stage.
  constexpr std::array<Kind, Send::kStages> kKinds{Kind::kQueued,     Kind::kHeld,    Kind::kUnanswered,
                                                   Kind::kUnanswered, Kind::kOffered, Kind::kOffered};
  const char* const operation = is_message(send.header.type)           ? "send"
                                : (send.report.flags & FI_ATOMIC) != 0 ? "atomic"
                                : send.header.type == FrameType::kRead ? "read"
                                                                       : "write";
  Key key{kKinds[send.stage], &static_cast<const Peer&>(send.send_queue->session()), operation};
  if (is_message(send.header.type) && send.header.has(MessageHeader::kTagged)) key.tag = send.header.tag;
  add(key, std::max(send.length, total_length(view_of(send.results))));
}

std::string Waits::text() const {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  for (const auto& [kind, groups] : groups_) {
    const char* const name = kWaitNames[static_cast<size_t>(kind)];
    size_t lines = 0;
    size_t left_out = 0;
    for (const auto& [order, group] : groups) {
      if (++lines > kMostLines) {
        left_out += group.count;
        continue;
      }
      text << name << ' ' << group.key.operation;
      write_peer(text, group.key.peer, std::get<0>(order));
      if (group.key.tag) text << " tag=0x" << std::hex << *group.key.tag;
      if (group.key.ignore != 0) text << " ignore=0x" << std::hex << group.key.ignore;
      text << std::dec << " count=" << group.count << " bytes=" << group.bytes << '\n';
    }
    if (left_out > 0) text << name << " others count=" << left_out << '\n';
  }
  return text.str();
}

}  // namespace tether
