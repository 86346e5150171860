// The table that picks the protocol for an operation, from its length and the limits of the peer's link.
#pragma once

#include "session/session.hpp"

namespace tether {

// In the order of preference. A read or a long write to a region that has been granted needs none of them;
// see direct/.
enum class Protocol : uint8_t {
  kEager,     // one frame; see eager.hpp
  kStreamed,  // a message's header, and its pieces right behind it; see streamed/
  kPushed,    // an RTS, and its pieces right behind it, without a CTS; see rendezvous/copy.hpp
  kGet,       // an RTS, the receiver's one-sided reads, and a FIN; see rendezvous/get.hpp
  kCopy       // an RTS, a CTS for each range, its pieces, and a FIN; see rendezvous/copy.hpp
};

// What one CTS asks for at most, and so what its failure wastes.
inline constexpr uint64_t kLargestCts = 4 << 20;

// Up to here, waiting for a CTS costs more than a body that may find no receive.
inline constexpr uint64_t kLargestPushedMessage = 512 << 10;

// Where the two sides copy at once, only the first piece and the last do not overlap. So there are 4 or more,
// of equal length.
inline size_t piece_length(size_t length, const StreamLimits& limits, size_t longest) {
  const size_t pieces =
      std::max(std::min<size_t>(length / limits.shortest_piece, 4), (length + longest - 1) / longest);
  return std::min(align_up((length + pieces - 1) / pieces, 64), longest);
}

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
    // A user who sets any of these wants to see a rendezvous.
    const bool streams = !params.eager_max && !params.read_align && params.bulk == BulkMode::kAuto;
    const bool pushes = session.lane() == nullptr && stream.largest_bulk > 0 && alignment(session) == 1;
    const bool reads = session.lane() != nullptr && params.bulk != BulkMode::kPipeline;
    const size_t unstreamed = streams ? std::min(eager_max, stream.longest_piece) : eager_max;
    row(Protocol::kEager) = {0, {unstreamed, eager_max}};
    row(Protocol::kStreamed) = streams ? Row{unstreamed + 1, {stream.largest_streamed, 0}} : Row{};
    row(Protocol::kPushed) = pushes ? Row{eager_max + 1, {kLargestPushedMessage, kLargestCts}} : Row{};
    row(Protocol::kGet) = reads ? up_to(SIZE_MAX) : Row{};
  }

  // The first protocol from `first` on that takes this length. A caller skips those that its operation rules
  // out. The sender's choice is only between the first three and the rest, since the receiver chooses among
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

  std::array<Row, 5> rows_{Row{}, Row{}, Row{}, Row{}, up_to(SIZE_MAX)};
};

}  // namespace tether
