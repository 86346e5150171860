// Turns the bytes that arrive on a TCP socket into upcalls.
#pragma once

#include <memory>

#include "link/stream.hpp"
#include "link/tcp/prefix.hpp"

namespace tether {

// The buffer that a worker's readers take turns with. A reader keeps it only while it holds a part of a
// frame.
using SpareBuffer = std::unique_ptr<std::byte[]>;

class TcpReader {
 public:
  TcpReader(StreamSink& sink, SpareBuffer& spare) : sink_(&sink), spare_(spare) {}

  // Reads a bounded amount. Ok if there was input, FI_EAGAIN if not; any other error is final.
  Status read(int socket);
  // From here on input is thrown away. It may be called from an upcall.
  void stop_delivering() { sink_ = nullptr; }

  // Of the latest frame.
  bool is_in_burst() const { return is_in_burst_; }
  // The label of the bulk frame whose place could not be written, if that ended the stream.
  std::optional<uint64_t> unwritable() const { return unwritable_; }

 private:
  // The bulk frame that is arriving.
  struct Bulk {
    size_t left() const { return prefix.length() - landed; }

    TcpPrefix prefix;
    uint64_t label;
    size_t landed = 0;
    uint32_t crc = 0;
    bool is_wanted = true;
  };

  Status read_into_buffer(int socket);
  // Sets `drained` if the socket had less than was asked for.
  Status receive(int socket, bool& drained);
  size_t read_ahead() const;
  Status parse();
  // False if it needs more input.
  bool take_bulk(Bytes& input);
  std::byte* bulk_place();
  void note_landed(Bytes part);

  StreamSink* sink_;
  SpareBuffer& spare_;
  std::unique_ptr<std::byte[]> buffer_;
  size_t buffered_ = 0;       // the start of one frame
  size_t latest_length_ = 0;  // the next frame tends to be as long, unless that one was bulk
  std::optional<Bulk> bulk_;
  std::optional<uint64_t> unwritable_;
  bool is_in_burst_ = false;
};

}  // namespace tether
