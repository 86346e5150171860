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
  ScriptedPeer(Subject& subject, uint8_t host) { ends_[0].emplace(ForgedPeer(subject, host)); }

  // Its end of the chosen stream.
  ForgedPeer& forged() { return end().peer; }
  // Chooses the session's own stream, or a rail.
  void choose_stream(FuzzInput& script);
  // Before a call or an answer. For a rail, it takes on the present terms of the session's link.
  void prepare_line(FuzzInput& script);
  // Changes one byte of the next hello or frame. A script may ask for several.
  void spoil(FuzzInput& script);
  void listen();

  void greet(FuzzInput& script, Verdict verdict);
  void message(FuzzInput& script, FrameType type);
  void access(FuzzInput& script, FrameType type);
  void answer(FuzzInput& script);
  void credit(FuzzInput& script);
  void pull(FuzzInput& script, uint8_t flags = 0);
  // A frame that rails and rests have added, or a CTS with their flags.
  void transient(FuzzInput& script);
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
  struct End {
    ForgedPeer peer;
    std::deque<CtsFrame> pulls = {};  // that have come on its stream
  };

  End& end() { return *ends_[chosen_]; }
  ForgedPeer& trunk() { return ends_[0]->peer; }
  std::deque<CtsFrame>& pulls_to_answer(bool of_another_stream);
  void key(FuzzInput& script);
  void hear(End& at, Bytes frame);
  void hear_request(Bytes frame);
  void hear_start(Bytes body);
  FrameCopy make_start(FuzzInput& script, uint64_t length);
  void damage(MutableBytes bytes, bool is_outside) const;

  std::array<std::optional<End>, 3> ends_;  // the first is of the session's own stream
  size_t chosen_ = 0;
  std::vector<Damage> damage_;
  uint64_t requests_ = 0;  // that it has heard
  std::deque<Asked> asked_;
  std::vector<Offered> offered_;
  Handle last_send_ = 0;
  uint64_t left_to_stream_ = 0;
};

}  // namespace tether
