// A peer of the engine target: makes frames from a script, in answer to those that it has heard.
//
// Left alone, each is well formed and names what it should, so that a short script gets deep into the
// protocol. spoil() then changes any bytes of the next one.
#pragma once

#include "test/fuzz/forged_peer.hpp"
#include "test/fuzz/target.hpp"

namespace tether {

class ScriptedPeer {
 public:
  ScriptedPeer(Subject& subject, uint8_t host) : peer_(subject, host) {}

  ForgedPeer& forged() { return peer_; }
  // Changes one byte of the next hello or frame. A script may ask for several.
  void spoil(FuzzInput& script);
  void listen();

  void greet(FuzzInput& script, Verdict verdict);
  void message(FuzzInput& script, FrameType type);
  void access(FuzzInput& script, FrameType type);
  void answer(FuzzInput& script);
  void credit(FuzzInput& script);
  void pull(FuzzInput& script);
  void fin(FuzzInput& script);
  void withdraw(FuzzInput& script);
  // Sends a piece of its streamed message, or else answers a pull.
  void serve(FuzzInput& script);
  void send(Bytes header, Bytes body = {});

 private:
  struct Damage {
    bool is_outside;  // it hits the frame after that is wrapped
    uint8_t offset;
    uint8_t value;
  };
  struct Offered {
    uint64_t transfer;
    uint64_t length;
  };
  struct Asked {
    uint64_t sequence;
    uint64_t length;  // of the data that it wants back
  };

  void hear(Bytes frame);
  void hear_request(Bytes frame);
  void hear_start(Bytes body);
  FrameCopy make_start(FuzzInput& script, uint64_t length);
  void damage(MutableBytes bytes, bool is_outside) const;

  ForgedPeer peer_;
  std::vector<Damage> damage_;
  uint64_t requests_ = 0;  // that it has heard
  std::deque<Asked> asked_;
  std::vector<Offered> offered_;
  std::deque<CtsFrame> pulls_;
  Handle last_send_ = 0;
  uint64_t left_to_stream_ = 0;
};

}  // namespace tether
