// Defines the tests of remote access: write, read and fetch-and-add.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "util/bench/connected.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

// The leader accesses the follower's buffer, and waits for each access. The follower only polls, until an
// empty message ends the batch.
class OneSided : public Connected {
 public:
  OneSided(const Case& subject, const Team& team, std::uint64_t caps)
      : Connected(subject, team, caps),
        buffer_(allocate_one(subject.size)),
        end_(allocate_one(0)),
        remote_(team.gather(leads() ? RemoteBuffer{} : endpoint().expose(buffer_.bytes)).back()) {}

  void run(std::uint64_t rounds) final {
    if (leads()) {
      for (std::uint64_t round = 0; round < rounds; ++round) access(++accesses_);
      endpoint().send(partner(), end_, 0);
    } else {
      endpoint().receive(partner(), end_, 0);
      accesses_ += rounds;
    }
  }

 protected:
  virtual void access(std::uint64_t serial) = 0;

  [[nodiscard]] Message& buffer() { return buffer_; }
  [[nodiscard]] RemoteBuffer remote() const { return remote_; }
  [[nodiscard]] std::uint64_t accesses() const { return accesses_; }

 private:
  Message& buffer_;
  Message& end_;
  RemoteBuffer remote_;
  std::uint64_t accesses_ = 0;
};

class Write final : public OneSided {
 public:
  Write(const Case& subject, const Team& team) : OneSided(subject, team, FI_RMA) {}

  void prepare(std::uint64_t batch) override {
    if (leads()) buffer().fill_body(batch);
  }

  void verify(std::uint64_t batch) override {
    if (leads()) return;
    buffer().check_stamp(accesses());
    buffer().check_body(batch);
  }

 private:
  void access(std::uint64_t serial) override {
    buffer().stamp(serial);
    endpoint().write(partner(), buffer(), remote());
    endpoint().wait();
  }
};

// The source does not change within a batch, so its stamp is the batch's number.
class Read final : public OneSided {
 public:
  Read(const Case& subject, const Team& team) : OneSided(subject, team, FI_RMA) {}

  void prepare(std::uint64_t batch) override {
    batch_ = batch;
    if (leads()) return;
    buffer().stamp(batch);
    buffer().fill_body(batch);
  }

  void verify(std::uint64_t batch) override {
    if (leads()) buffer().check_body(batch);
  }

 private:
  void access(std::uint64_t /*serial*/) override {
    buffer().stamp(~batch_);
    endpoint().read(partner(), buffer(), remote());
    endpoint().wait();
    buffer().check_stamp(batch_);
  }

  std::uint64_t batch_ = 0;
};

// Each access adds N to word number N, counting from 1. A buffer that is too long for one operation is
// covered by several, which are all posted before the first is waited for.
class FetchAdd final : public OneSided {
 public:
  FetchAdd(const Case& subject, const Team& team)
      : OneSided(subject, team, FI_ATOMIC), terms_(subject.size / kWordSize) {
    std::iota(terms_.begin(), terms_.end(), 1);
    const std::size_t most = endpoint().most_words_to_add() * kWordSize;
    pieces_ = allocate((subject.size + most - 1) / most, 0);
    std::span<std::byte> rest = buffer().bytes;
    for (Message& piece : pieces_) {
      piece.bytes = rest.first(std::min(most, rest.size()));
      rest = rest.subspan(piece.bytes.size());
    }
  }

  void prepare(std::uint64_t /*batch*/) override {}

  // The leader holds what the words were before the last access.
  void verify(std::uint64_t /*batch*/) override {
    const std::uint64_t additions = leads() ? accesses() - 1 : accesses();
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      const std::uint64_t sum = additions * terms_[i];
      if (std::memcmp(&buffer().bytes[i * kWordSize], &sum, kWordSize) != 0) {
        throw std::runtime_error("wrong sum in word " + std::to_string(i));
      }
    }
  }

 private:
  static constexpr std::size_t kWordSize = sizeof(std::uint64_t);

  void access(std::uint64_t serial) override {
    std::size_t done = 0;
    for (Message& piece : pieces_) {
      const auto terms = std::span(terms_).subspan(done, piece.bytes.size() / kWordSize);
      endpoint().fetch_add(partner(), terms, piece, {remote().address + done * kWordSize, remote().key});
      done += terms.size();
    }
    endpoint().wait();
    buffer().check_stamp(serial - 1);
  }

  std::vector<std::uint64_t> terms_;
  std::span<Message> pieces_;  // Of the buffer.
};

}  // namespace

std::unique_ptr<Workload> make_write(const Case& subject, const Team& team) {
  return std::make_unique<Write>(subject, team);
}

std::unique_ptr<Workload> make_read(const Case& subject, const Team& team) {
  return std::make_unique<Read>(subject, team);
}

std::unique_ptr<Workload> make_atomic(const Case& subject, const Team& team) {
  return std::make_unique<FetchAdd>(subject, team);
}

}  // namespace tether::bench
