// The application of the engine target: posts what a script says, and holds the engine to its promises.
//
// Each entry of a buffer is an allocation of its own, and is freed as soon as the engine has no right to it.
#pragma once

#include <list>

#include "test/fuzz/forged_peer.hpp"
#include "test/fuzz/target.hpp"

namespace tether {

// By key. Region 0 is short, and region 2 may only be read.
inline constexpr std::array<size_t, 3> kFuzzRegionSizes{300, 80'000, 5000};

class FuzzApplication final : public ConnectionObserver {
 public:
  explicit FuzzApplication(Subject& subject);

  // Makes the endpoint one of FI_EP_MSG.
  Peer& make_connection();
  // The peer has lied in a way that may put other bytes than kForgedByte into a message.
  void distrust_data() { trusts_data_ = false; }

  void receive(FuzzInput& script);
  void probe(FuzzInput& script);
  void send(FuzzInput& script);
  void access(FuzzInput& script, FrameType type);
  void cancel(FuzzInput& script);
  void readdress(FuzzInput& script);
  // Closes a region, or opens it again. While it closes, `poll` is called.
  void toggle_region(size_t key, const std::function<void()>& poll);

  void take_completions();
  // Once every peer is gone: ends what is left, and checks that each operation has ended exactly once.
  void settle();
  // Once the engine has wound down.
  void free_buffers() { operations_.clear(); }

 private:
  using Memory = std::unique_ptr<std::byte[]>;

  struct Operation {
    std::vector<Memory> memory;
    IovCopy iov;
    bool is_receive = false;
    bool is_multi = false;
    bool is_reported = true;  // even if it succeeds
    bool is_filled = false;   // by the peer
    bool has_ended = false;
  };

  Operation& make_operation(FuzzInput& script, size_t entries);
  void add_entry(Operation& operation, size_t length);
  Peer* choose_peer(FuzzInput& script);
  void transmit(FuzzInput& script, Operation& operation, SendArguments arguments);
  void on_completion(const Completion& completion);
  void on_established(const PrivateData& /*data*/) override { may_transmit_ = true; }
  void on_refused(Status /*cause*/, const PrivateData& /*data*/) override {}
  void on_shut_down() override {}

  Subject& subject_;
  std::list<Operation> operations_;
  std::vector<Operation*> claims_;
  std::array<Memory, kFuzzRegionSizes.size()> regions_;
  Counter transmits_ended_;
  uint64_t transmits_ = 0;
  Peer* only_peer_ = nullptr;
  bool may_transmit_ = true;
  bool trusts_data_ = true;
};

}  // namespace tether
