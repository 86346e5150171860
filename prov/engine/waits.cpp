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

void write_peer(std::ostream& text, const Session* peer, fi_addr_t index) {
  text << " peer=" << (peer != nullptr ? peer->address().where() : "any");
  if (peer == nullptr) return;
  if (index != FI_ADDR_NOTAVAIL) text << " addr=" << index;
  text << " state=" << kStateNames[static_cast<size_t>(peer->state())];
  if (peer->link() != nullptr) text << " link=" << name_of(peer->link()->limits().kind);
}

}  // namespace

void Waits::add(const Key& key, size_t bytes) {
  const fi_addr_t index =
      table_ != nullptr && key.peer != nullptr ? table_->find(key.peer->address()) : FI_ADDR_NOTAVAIL;
  const Order order{index, key.peer, key.operation, key.tag, key.ignore};
  Group& group = groups_[key.kind].try_emplace(order, Group{key}).first->second;
  ++group.count;
  group.bytes += bytes;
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
