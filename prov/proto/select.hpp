// The table that picks the protocol for an operation, from its length and the limits of the peer's link.
#pragma once

#include "session/session.hpp"

namespace tether {

// In the order of preference.
enum class Protocol : uint8_t {
  kEager,     // one frame; see eager.hpp
  kStreamed,  // an RTS, and the pieces right behind it, without a CTS; see rendezvous/copy.hpp
  kGet,       // an RTS, the receiver's one-sided reads, and a FIN; see rendezvous/get.hpp
  kCopy       // an RTS, a CTS for each range, its pieces, and a FIN; see rendezvous/copy.hpp
};

// What one CTS asks for at most, and so what its failure wastes.
inline constexpr uint64_t kLargestCts = 4 << 20;

class ProtocolTable {
 public:
  // An RMA's destination is known beforehand, so more of it may be sent without asking.
  enum Operation { kMessage, kRma };

  // Until the first link, it takes for eager what any link might.
  explicit ProtocolTable(const Params& params) {
    row(Protocol::kEager) = up_to(params.eager_max.value_or(kLargestEager));
  }

  void on_link(const Session& session) {
    const Params& params = session.params();
    const StreamLimits& stream = session.stream()->limits();
    const size_t eager_max = params.eager_max.value_or(stream.eager_max);
    const bool streams =
        stream.largest_streamed > 0 && alignment(session) == 1 && !session.checks_integrity();
    const bool reads = session.lane() != nullptr && params.bulk != BulkMode::kPipeline;
    row(Protocol::kEager) = up_to(eager_max);
    row(Protocol::kStreamed) = streams ? Row{eager_max + 1, {stream.largest_streamed, kLargestCts}} : Row{};
    row(Protocol::kGet) = reads ? up_to(SIZE_MAX) : Row{};
  }

  // The first protocol from `first` on that takes this length. A caller skips those that its operation rules
  // out. The sender's choice is only between the first two and the rest, since the receiver chooses among
  // those.
  Protocol pick(Protocol first, Operation operation, size_t length) const {
    auto index = static_cast<size_t>(first);
    while (length < rows_[index].shortest || length > rows_[index].longest[operation]) ++index;
    return static_cast<Protocol>(index);
  }
  size_t eager_max() const { return rows_.front().longest[kMessage]; }

  // Of the reads that an RTS offers. Copies need none, unless the user wants to see a GET's every step.
  static uint32_t alignment(const Session& session) {
    const size_t of_lane = session.lane() != nullptr ? session.lane()->limits().alignment : 0;
    const size_t of_copies = session.params().bulk == BulkMode::kGet ? 64 : 1;
    return static_cast<uint32_t>(session.params().read_align.value_or(of_lane != 0 ? of_lane : of_copies));
  }

 private:
  struct Row {
    size_t shortest = SIZE_MAX;
    std::array<size_t, 2> longest{};  // by Operation
  };

  static Row up_to(size_t longest) { return {0, {longest, longest}}; }
  Row& row(Protocol protocol) { return rows_[static_cast<size_t>(protocol)]; }

  std::array<Row, 4> rows_{Row{}, Row{}, Row{}, up_to(SIZE_MAX)};
};

}  // namespace tether
