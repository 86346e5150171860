// Sends and receives that own their buffers, are posted when constructed, and check their own completions.
#pragma once

#include "buffer.hpp"
#include "endpoint.hpp"

namespace tether::test {

// Which call posts an operation: fi_send, fi_sendv, fi_sendmsg, fi_senddata, fi_inject, fi_injectdata, or
// their tagged and receiving counterparts.
enum class Form { kPlain, kVector, kMessage, kData, kInject, kInjectData };

struct Kind {
  const char* name;
  uint64_t flag;
};

constexpr Kind kKinds[] = {{"untagged", FI_MSG}, {"tagged", FI_TAGGED}};

// Ignore bits that match every tag but the one that flush() uses.
constexpr uint64_t kAnyTag = 0xFFFF'FFFF;

struct Envelope {
  uint64_t kind = FI_TAGGED;  // Or FI_MSG.
  Form form = Form::kMessage;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  fi_addr_t from = FI_ADDR_UNSPEC;
  uint64_t flags = 0;
  uint64_t data = 0;
  uint64_t seed = 0;  // Of the payload. A send without one takes a seed that no earlier send had.
};

// One call each, with no retry.
ssize_t try_send(fid_ep* endpoint, fi_addr_t to, std::span<const iovec> iov, const Envelope& envelope,
                 void* context);
ssize_t try_receive(fid_ep* endpoint, std::span<const iovec> iov, const Envelope& envelope, void* context);

class Send : public Operation {
 public:
  // Makes progress for as long as the call answers -FI_EAGAIN.
  Send(Handle from, fi_addr_t to, const Layout& layout, const Envelope& envelope = {},
       Where where = Where::current());
  Send(Endpoint& from, const Endpoint& to, const Layout& layout, const Envelope& envelope = {},
       Where where = Where::current())
      : Send(from, from.peer(to), layout, envelope, where) {}

  // Waits for success, unless this is an inject, and then overwrites the buffer as its owner may.
  void finish(Where where = Where::current());

  // Checks that the provider left the payload alone, and overwrites it.
  void reuse_buffer(Where where = Where::current());

  [[nodiscard]] size_t size() const { return buffer_.size(); }
  [[nodiscard]] const Envelope& envelope() const { return envelope_; }

 private:
  Buffer buffer_;
  Envelope envelope_;
  bool reused_ = false;
};

class Receive : public Operation {
 public:
  Receive(Handle at, const Layout& layout, const Envelope& envelope = {}, Where where = Where::current());

  // Waits for a message of `size` bytes that was sent with `sent`, and checks the entry and the buffer.
  // If the message does not fit, the entry must report the truncation.
  void expect(size_t size, const Envelope& sent, Where where = Where::current()) const;

  // The same for a send of this process, which must succeed.
  void expect(Send& send, Where where = Where::current()) const;

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

 private:
  Buffer buffer_;
};

// Passes one more message. Order then implies that all earlier ones have reached `to` and its matching.
void flush(Handle from, fi_addr_t address, Handle to, Where where = Where::current());
void flush(Endpoint& from, Endpoint& to, Where where = Where::current());

// Whether the receive is posted before its message arrives, or after.
enum class Arrival { kExpected, kUnexpected };
constexpr Arrival kArrivals[] = {Arrival::kExpected, Arrival::kUnexpected};

struct Pair {
  explicit Pair(const Options& options = {}) : sender(options), receiver(options) {}

  // Moves one message and checks both ends of it.
  void transfer(const Layout& source, const Layout& target, Arrival arrival = Arrival::kExpected,
                const Envelope& sent = {}, Form receive_form = Form::kMessage,
                Where where = Where::current());

  void flush(Where where = Where::current()) { test::flush(sender, receiver, where); }

  Endpoint sender;
  Endpoint receiver;
};

}  // namespace tether::test
