// What an endpoint is waiting for, as text for the user of a job that is stuck.
#include "proto/waits.hpp"

#include <sstream>

namespace tether {
namespace {

// Of each kind, so that a flood of one does not hide the others.
constexpr size_t kMostLines = 32;

// In the order of Waits::Kind.
constexpr std::array kWaitNames{"posted", "unexpected", "fetching",  "offered",
                                "queued", "held",       "unanswered"};

constexpr std::array<std::pair<SendRequest::Stage, Waits::Kind>, 8> kWaitsOfStages{
    {{SendRequest::kQueued, Waits::Kind::kQueued},
     {SendRequest::kStreaming, Waits::Kind::kQueued},
     {SendRequest::kHeld, Waits::Kind::kHeld},
     {SendRequest::kAwaiting, Waits::Kind::kUnanswered},
     {SendRequest::kAccessing, Waits::Kind::kUnanswered},
     {SendRequest::kDirect, Waits::Kind::kUnanswered},
     {SendRequest::kRtsSent, Waits::Kind::kOffered},
     {SendRequest::kParked, Waits::Kind::kOffered}}};

void write_peer(std::ostream& text, const Source* peer, fi_addr_t index) {
  text << " peer=" << (peer != nullptr ? peer->session().address().where() : "any");
  if (peer == nullptr) return;
  const Session& session = peer->session();
  if (index != FI_ADDR_NOTAVAIL) text << " addr=" << index;
  text << " state=" << name_of(session.state());
  if (session.stream() != nullptr) text << " link=" << name_of(*session.link_kind());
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

void Waits::add(SendRequests& requests, const Source& peer) {
  for (const auto& [stage, kind] : kWaitsOfStages) {
    for (const SendRequest& request : requests.in(stage)) {
      const MessageHeader& header = request.header;
      Key key{kind, &peer,
              is_message(header.type)                   ? "send"
              : (request.report.flags & FI_ATOMIC) != 0 ? "atomic"
              : header.type == FrameType::kRead         ? "read"
                                                        : "write"};
      if (is_message(header.type) && header.has(MessageHeader::kTagged)) key.tag = header.tag;
      add(key, std::max(request.length, total_length(view_of(request.results))));
    }
  }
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
