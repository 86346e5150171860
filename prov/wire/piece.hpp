// How frames cross a queue pair: in pieces, each a SEND or an RDMA WRITE whose immediate data says what it
// is.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tether {

// A message of 4 KiB with all of its headers.
inline constexpr size_t kLargestPiece = 4096 + 128;

// An inbox ring is filled in lines. A piece that would not fit before the end starts at the beginning.
inline constexpr size_t kInboxRingLine = 64;
inline constexpr uint32_t kInboxRingLines = 1024;
// Lines are given back in multiples of this.
inline constexpr uint32_t kReturnedLinesUnit = 16;

// The pieces of data that a link may send before it has been given any credit.
inline constexpr uint32_t kLeastPieceCredit = 16;

enum class PieceKind : uint8_t {
  kNothing,  // a probe, or only returned lines and credit
  kFrame,
  kBulk,         // a label, then the bytes
  kRingOffer,    // a RingOffer
  kRingRetire,   // asks the writer to stop using the ring
  kRingRetired,  // it has
  kYield,        // its credit is what the sender has no use for, and gives back
};

constexpr bool is_data(PieceKind kind) { return kind == PieceKind::kFrame || kind == PieceKind::kBulk; }

struct PieceHeader {
  static constexpr uint32_t kMostCredit = 255;

  static constexpr PieceHeader decode(uint32_t word) {
    return {static_cast<PieceKind>(word & 7), (word & 8) != 0, word >> 4 & 0x1fff,
            (word >> 17 & 0x7f) * kReturnedLinesUnit, word >> 24};
  }
  constexpr uint32_t encode() const {
    return static_cast<uint32_t>(kind) | (has_more ? 8U : 0U) | length << 4 |
           returned_lines / kReturnedLinesUnit << 17 | credit << 24;
  }

  PieceKind kind;
  bool has_more;  // the frame goes on in the next piece of this kind
  uint32_t length;
  uint32_t returned_lines;  // of the ring that the piece's sender reads
  uint32_t credit;          // for more pieces of data to the piece's sender
};

struct RingOffer {
  uint64_t address;
  uint64_t key;
};

}  // namespace tether
