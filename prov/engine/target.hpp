// Serves one peer's reads, writes and atomics on our regions.
#pragma once

#include "engine/fetcher.hpp"
#include "engine/offers.hpp"

namespace tether {

class Target {
 public:
  Target(Channel& channel, Offers& offers, Fetcher& fetcher)
      : channel_(channel), offers_(offers), fetcher_(fetcher) {}

  // `sequence` is the request's number, and `source` the peer's place in the address vector.
  // False for a request that no honest peer sends.
  bool on_request(const MessageHeader& header, Bytes body, uint64_t sequence, fi_addr_t source);

 private:
  friend struct BulkAccess;

  struct Access {
    const MessageHeader& header;
    uint64_t sequence;
    RemoteRanges ranges;
    uint64_t length;
    IovCopy memory;
    Reservation room;  // for the entry that remote CQ data raises
  };

  bool write(Access& access, Bytes body);
  bool write_bulk(Access& access, Bytes body);
  bool read(Access& access, Bytes body);
  void reply_in_bulk(BulkAccess& bulk, const AnswerFrame& reply);
  bool apply_atomic(Access& access, Bytes body);
  bool admit(Access& access, uint64_t rights);
  BulkAccess& begin_bulk(Access& access);
  Buffers buffers_of(const BulkAccess& bulk) const;
  void report(const MessageHeader& header, const RemoteRanges& ranges, Iov memory);

  Channel& channel_;
  Offers& offers_;
  Fetcher& fetcher_;
  fi_addr_t source_ = FI_ADDR_NOTAVAIL;
  size_t bulk_accesses_ = 0;
};

}  // namespace tether
