// Endless mixed traffic that checks itself, for tests that disturb the link beneath it.
#pragma once

#include <deque>
#include <optional>

#include "access.hpp"

namespace tether::test {

// Whether a stream's transfers are rarely long enough to be striped over rails, or often. Both ends must
// agree.
enum class Lengths { kMixed, kOftenStriped };

// One end of the traffic. Its peer runs a Stream too, or is the endpoint itself. It keeps messages, writes,
// reads and fetch-adds in flight, and fails the test at any error, gap, repeat or wrong byte.
// No call blocks, and nothing is posted before the first step.
class Stream {
 public:
  Stream(const Domain& domain, fid_ep* endpoint, fid_cq* cq, fi_addr_t peer,
         Lengths lengths = Lengths::kMixed);
  Stream(const Endpoint& endpoint, fi_addr_t peer, Lengths lengths = Lengths::kMixed);

  // Makes progress, checks what has completed, and posts more.
  void step();

  // Posts no more. The peer's stream learns of that, checks its counter, and does the same.
  void wind_down() { is_winding_down_ = true; }
  [[nodiscard]] bool is_over() const;

  [[nodiscard]] const Host* host() const { return host_; }
  [[nodiscard]] fid_ep* ep() const { return ep_; }
  [[nodiscard]] fi_addr_t peer() const { return peer_; }
  [[nodiscard]] uint64_t completed() const { return completed_; }
  // The least that has completed of any one kind of operation.
  [[nodiscard]] uint64_t least_of_a_kind() const;
  [[nodiscard]] std::string summary() const;

 private:
  struct Transfer : Operation {
    Transfer(uint64_t number, size_t size) : index(number), buffer({size, number % 7}) {}

    uint64_t index;
    Buffer buffer;
  };

  // Writes to its own part of the peer's region, and reads that back.
  struct Lane {
    std::optional<Transfer> transfer;
    uint64_t steps = 0;  // Even ones write, and odd ones read.
  };

  Stream(const Host* host, fid_domain* domain, const fi_info& info, fid_ep* endpoint, fid_cq* cq,
         fi_addr_t peer, Lengths lengths);

  [[nodiscard]] size_t size_of(uint64_t index) const;
  bool has_succeeded(const Operation& operation);
  void send();
  void send_last();
  void receive();
  void check_last(const Transfer& last);
  void write_and_read(Lane& lane, uint64_t offset);
  void add();

  const Host* host_;
  fid_ep* ep_;
  fid_cq* cq_;
  fi_addr_t peer_;
  Lengths lengths_;
  Region region_;
  std::deque<Transfer> sends_;
  std::deque<Transfer> receives_;
  std::deque<Transfer> adds_;
  Lane lanes_[2];
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  uint64_t added_ = 0;
  uint64_t completed_ = 0;
  bool is_winding_down_ = false;
  bool has_sent_last_ = false;
  bool has_received_last_ = false;
};

// The streams of this process.
class Traffic {
 public:
  Traffic(std::initializer_list<Stream*> streams) : streams_(streams) {}

  void step() const;

  // Steps until `holds`, and sleeps whenever the streams have stood still for a while.
  void run_until(auto&& holds, const char* what, Where where = Where::current()) {
    for (Deadline deadline(what, where); !holds(); deadline.step()) step_or_sleep();
  }

  // Steps until each stream has completed this many more of each kind of operation.
  void advance(uint64_t count, Where where = Where::current());

  // Winds the streams down, and steps until they are over.
  void finish(Where where = Where::current());

 private:
  void step_or_sleep();

  std::vector<Stream*> streams_;
  uint64_t completed_ = 0;
  unsigned idle_steps_ = 0;
};

}  // namespace tether::test
