// The operations in progress, and what all of an endpoint's peers share to carry them out.
#pragma once

#include <boost/container/small_vector.hpp>

#include "base/list.hpp"
#include "base/params.hpp"
#include "engine/bulk_choice.hpp"
#include "engine/completion.hpp"
#include "engine/faults.hpp"
#include "engine/read_plan.hpp"
#include "engine/statistics.hpp"

namespace tether {

class Fetcher;
class Offers;

// When a send may be reported. A rendezvous is reported at its FIN, which meets every level.
enum class CompletionLevel { kInject, kTransmit, kDelivery, kMatch };

// A send as the application describes it. Nothing in it outlives the call.
struct SendArguments {
  MessageHeader header;
  Iov iov;
  size_t length;
  Report report;
  CompletionLevel level;
  bool inject;  // the buffer is the caller's again on return
};

// A send that could not end within its call.
struct Send {
  explicit Send(const SendArguments& arguments);

  MessageHeader header;
  IovCopy iov;
  size_t length;
  Report report;
  CompletionLevel level;
  std::unique_ptr<std::byte[]> copy;  // of an injected buffer
  ListHook hook;                      // in one list of its Outbox
  uint64_t sequence = 0;              // among the messages to its peer, while it awaits an ack

  // A rendezvous.
  const Offers* offered_by = nullptr;
  Segments segments;
  uint32_t borrowed = 0;  // bulk frames that the link still holds
  std::optional<Status> outcome;
};

class FetchClient {
 public:
  virtual void on_fetched(Status status) = 0;

 protected:
  ~FetchClient() = default;
};

// The receiver's side of one rendezvous.
struct Fetch {
  Fetch(FetchClient& its_client, const Start& start, Iov its_target)
      : client(its_client), send(start.send), source(start.segments), target(its_target) {}

  FetchClient& client;
  Handle send;
  Segments source;
  Iov target;  // the client's
  ListHook hook;
  ListHook waiting_hook;

  boost::container::small_vector<Read, 4> unposted;  // the next one is at the back
  uint32_t outstanding = 0;                          // descriptors, plus one while it is posting
  bool has_posted = false;
  bool round_failed = false;
  bool round_progressed = false;
  uint64_t barren_retransmits = 0;

  struct Trial {
    BulkWay way;
    Time start;
  };
  uint64_t length = 0;  // of all its reads
  BulkWay way = BulkWay::kRead;
  std::optional<Trial> trial;
};

struct BounceBuffer {
  alignas(64) std::array<std::byte, kLargestReadAlign> bytes;
};

// A TX descriptor: one read or pull in flight.
struct Descriptor {
  Descriptor(Fetch& its_fetch, const Read& its_read) : fetch(its_fetch), read(its_read) {}

  Fetch& fetch;
  Read read;
  BounceBuffer* bounce = nullptr;
  std::byte* landing = nullptr;
  const Fetcher* pulled_by = nullptr;  // so that no other peer can answer it
  uint64_t landed = 0;
  ListHook hook;
};

struct Resources {
  explicit Resources(const Params& its_params) : params(its_params), faults(its_params.faults) {}

  const Params params;
  Faults faults;
  Completer transmit;
  Completer receive;
  PerLinkKind<Statistics> statistics;
  Pool<Send> sends;
  Pool<Fetch> fetches;
  Pool<Descriptor> descriptors;
  Pool<BounceBuffer> bounce_buffers;
};

inline Send::Send(const SendArguments& arguments)
    : header(arguments.header), length(arguments.length), report(arguments.report), level(arguments.level) {
  if (!arguments.inject) {
    iov.assign(arguments.iov.begin(), arguments.iov.end());
    return;
  }
  copy = std::make_unique_for_overwrite<std::byte[]>(length);
  gather(copy.get(), arguments.iov);
  iov.push_back({copy.get(), length});
}

}  // namespace tether
