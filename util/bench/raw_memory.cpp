// Defines the bare ways to move a message between two processes of one host.
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "util/bench/ping_pong.hpp"
#include "util/bench/shared.hpp"
#include "util/bench/workloads.hpp"
#include "util/common/system.hpp"

namespace tether::bench {
namespace {

// Calls `visit` for each piece of `bytes`, and once even if there are none.
void for_each_piece(std::span<std::byte> bytes, std::size_t most, auto visit) {
  do {
    const std::span<std::byte> piece = bytes.first(std::min(most, bytes.size()));
    visit(piece);
    bytes = bytes.subspan(piece.size());
  } while (!bytes.empty());
}

// Each cache line carries its own number. The ring holds a whole message, so the sender never has to wait.
class LineRing : public Workload {
 protected:
  LineRing(const Case& subject, const Team& team)
      : Workload(subject, team),
        lines_(team, std::bit_ceil(std::max(kFewest, subject.size / kPayload + 1))) {}

  void send(const Message& message) {
    for_each_piece(message.bytes, kPayload, [this](std::span<std::byte> piece) {
      Line& line = at(lines_.out(), ++sent_);
      std::memcpy(line.payload.data(), piece.data(), piece.size());
      line.number.raise_to(sent_);
    });
  }

  void receive(const Message& message) {
    for_each_piece(message.bytes, kPayload, [this](std::span<std::byte> piece) {
      const Line& line = at(lines_.in(), ++received_);
      line.number.await(received_);
      std::memcpy(piece.data(), line.payload.data(), piece.size());
    });
  }

 private:
  static constexpr std::size_t kFewest = 64;
  static constexpr std::size_t kPayload = 64 - sizeof(Counter);

  struct alignas(kLinePair) Line {
    Counter number;
    std::array<std::byte, kPayload> payload;
  };

  static Line& at(std::span<Line> ring, std::uint64_t number) { return ring[number & (ring.size() - 1)]; }

  Lanes<Line> lines_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

// The sender copies chunks into a ring while the receiver copies earlier ones out. Machines differ in the
// best size and number of chunks.
class Pipeline : public Workload {
 public:
  [[nodiscard]] std::size_t variants() const final { return kChunks.size() * kDepths.size(); }

  // Between batches the ring is empty, so its shape may change.
  std::string select(std::size_t variant) final {
    chunk_ = kChunks.at(variant / kDepths.size());
    depth_ = kDepths.at(variant % kDepths.size());
    return std::to_string(depth_) + " x " + std::to_string(chunk_ >> 10) + " KiB";
  }

 protected:
  Pipeline(const Case& subject, const Team& team) : Workload(subject, team), rings_(team) {}

  void send(const Message& message) {
    Ring& ring = rings_.out().front();
    for_each_piece(message.bytes, chunk_, [&](std::span<std::byte> piece) {
      if (++sent_ > known_drained_ + depth_) known_drained_ = ring.drained.await(sent_ - depth_);
      std::memcpy(slot(ring, sent_), piece.data(), piece.size());
      ring.filled.raise_to(sent_);
    });
  }

  void receive(const Message& message) {
    Ring& ring = rings_.in().front();
    for_each_piece(message.bytes, chunk_, [&](std::span<std::byte> piece) {
      if (++received_ > known_filled_) known_filled_ = ring.filled.await(received_);
      std::memcpy(piece.data(), slot(ring, received_), piece.size());
      ring.drained.raise_to(received_);
    });
  }

 private:
  static constexpr auto kChunks =
      std::to_array<std::size_t>({4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10});
  static constexpr auto kDepths = std::to_array<std::size_t>({8, 32, 64});

  struct Ring {
    alignas(kLinePair) Counter filled;
    alignas(kLinePair) Counter drained;
    alignas(4096) std::array<std::byte, kChunks.back() * kDepths.back()> slots;
  };

  std::byte* slot(Ring& ring, std::uint64_t number) const {
    return &ring.slots[(number & (depth_ - 1)) * chunk_];
  }

  Lanes<Ring> rings_;
  std::size_t chunk_ = kChunks.front();
  std::size_t depth_ = kDepths.front();
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t known_drained_ = 0;
  std::uint64_t known_filled_ = 0;
};

// Cross-memory attach: the kernel copies once, from process to process. The receiver reads the message,
// or with `kSplit` its first half while the sender writes the second.
template <bool kSplit>
class CrossMemory : public Workload {
 protected:
  CrossMemory(const Case& subject, const Team& team)
      : Workload(subject, team), notices_(team), partner_(team.gather(getpid())[team.partner()]) {
    prctl(PR_SET_PTRACER, partner_);  // Fails where there is no Yama to ask.
    team.gather(true);
  }

  void send(const Message& message) {
    Notices& notices = notices_.out().front();
    notices.source.post(message, ++sent_);
    if constexpr (kSplit) {
      const std::size_t half = message.bytes.size() / 2;
      copy(process_vm_writev, message.bytes.subspan(half), notices.target.await(sent_) + half);
      notices.written.raise_to(sent_);
    }
  }

  void receive(const Message& message) {
    Notices& notices = notices_.in().front();
    ++received_;
    if constexpr (kSplit) notices.target.post(message, received_);
    const std::size_t share = message.bytes.size() / (kSplit ? 2 : 1);
    copy(process_vm_readv, message.bytes.first(share), notices.source.await(received_));
    if constexpr (kSplit) notices.written.await(received_);
  }

 private:
  // Tells the other process where a buffer is.
  struct alignas(kLinePair) Notice {
    Counter number;
    std::byte* address;

    void post(const Message& message, std::uint64_t serial) {
      address = message.bytes.data();
      number.raise_to(serial);
    }

    [[nodiscard]] std::byte* await(std::uint64_t serial) const {
      number.await(serial);
      return address;
    }
  };

  struct Notices {
    Notice source;
    Notice target;
    Counter written;
  };

  void copy(auto call, std::span<std::byte> ours, std::byte* theirs) const {
    const iovec local{ours.data(), ours.size()};
    const iovec remote{theirs, ours.size()};
    const ssize_t copied = check_system(call(partner_, &local, 1, &remote, 1, 0), "cross-memory attach");
    if (std::cmp_not_equal(copied, ours.size()))
      throw std::runtime_error("cross-memory attach stopped short");
  }

  Lanes<Notices> notices_;
  pid_t partner_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

}  // namespace

std::unique_ptr<Workload> make_line_ring(const Case& subject, const Team& team) {
  return std::make_unique<PingPong<LineRing>>(subject, team);
}

std::unique_ptr<Workload> make_pipeline(const Case& subject, const Team& team) {
  return std::make_unique<PingPong<Pipeline>>(subject, team);
}

std::unique_ptr<Workload> make_cma(const Case& subject, const Team& team) {
  return std::make_unique<PingPong<CrossMemory<false>>>(subject, team);
}

std::unique_ptr<Workload> make_split_cma(const Case& subject, const Team& team) {
  return std::make_unique<PingPong<CrossMemory<true>>>(subject, team);
}

}  // namespace tether::bench
