// Defines what one process measures by itself: a message to itself, fi_getinfo, and a plain copy.
#include <cstring>

#include "util/bench/connected.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

// No cache line changes cores and no poll finds nothing, so this is the work of one send and one receive.
// util/compare counts the instructions in `Solo::run`, which it finds by that name.
class Solo final : public Connected {
 public:
  Solo(const Case& subject, const Team& team)
      : Connected(subject, team),
        out_(allocate_one(subject.size)),
        in_(allocate_one(subject.size)),
        receiver_(open_another()),
        to_(endpoint().add_peer(receiver_.address())),
        from_(receiver_.add_peer(endpoint().address())) {
    endpoint().when_full([this] { receiver_.poll(); });
  }

  void prepare(std::uint64_t batch) override { out_.fill_body(batch); }

  void run(std::uint64_t rounds) override {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      out_.stamp(++serial_);
      receiver_.receive(from_, in_, 0);
      endpoint().send(to_, out_, 0);
      while (!receiver_.settled() || !endpoint().settled()) {
        if (!receiver_.poll()) endpoint().poll();
      }
      in_.check_stamp(serial_);
    }
  }

  void verify(std::uint64_t batch) override { in_.check_body(batch); }

 private:
  Message& out_;
  Message& in_;
  Endpoint& receiver_;
  fi_addr_t to_;
  fi_addr_t from_;
  std::uint64_t serial_ = 0;
};

// A process's first call loads every provider, whichever is asked for, so it is left out.
class Getinfo final : public Workload {
 public:
  Getinfo(const Case& subject, const Team& team)
      : Workload(subject, team), needs_{subject.provider, team.ip} {}

  [[nodiscard]] std::string provider() const override {
    return find_provider(needs_)->fabric_attr->prov_name;
  }
  void prepare(std::uint64_t /*batch*/) override {}
  void verify(std::uint64_t /*batch*/) override {}

  void run(std::uint64_t rounds) override {
    const Owned<fi_info> hints = make_hints(needs_);
    for (std::uint64_t round = 0; round < rounds; ++round) get_info(*hints);
  }

 private:
  Needs needs_;
};

// No way between two processes, but the measure of them all.
class Memcpy final : public Workload {
 public:
  Memcpy(const Case& subject, const Team& team)
      : Workload(subject, team), out_(allocate_one(subject.size)), in_(allocate_one(subject.size)) {}

  void prepare(std::uint64_t batch) override { out_.fill_body(batch); }

  void verify(std::uint64_t batch) override {
    if (!subject().fresh) in_.check_body(batch);
  }

  void run(std::uint64_t rounds) override {
    for (std::uint64_t serial = 1; serial <= rounds; ++serial) {
      out_.stamp(serial);
      if (subject().fresh) out_.paint_body(serial);
      std::memcpy(in_.bytes.data(), out_.bytes.data(), out_.bytes.size());
      in_.check_stamp(serial);
      if (subject().fresh) in_.check_paint(serial);
    }
  }

 private:
  Message& out_;
  Message& in_;
};

}  // namespace

std::unique_ptr<Workload> make_solo(const Case& subject, const Team& team) {
  return std::make_unique<Solo>(subject, team);
}

std::unique_ptr<Workload> make_getinfo(const Case& subject, const Team& team) {
  return std::make_unique<Getinfo>(subject, team);
}

std::unique_ptr<Workload> make_memcpy(const Case& subject, const Team& team) {
  return std::make_unique<Memcpy>(subject, team);
}

}  // namespace tether::bench
