// How links come to be: a transport dials or accepts a carrier, which carries hellos and becomes the link.
#pragma once

#include <memory>

#include "base/ip.hpp"
#include "link/stream.hpp"
#include "wire/hello.hpp"

namespace tether {

// A carrier breaks with FI_ECONNREFUSED when the peer's own host says that nobody listens, and with this when
// a router or a firewall refuses the call.
inline constexpr int kRefusedOnTheWay = ENOLINK;

// Where a link leaves this host: a network interface, or an RDMA port.
struct Exit {
  bool operator==(const Exit&) const = default;

  LinkKind kind{};
  uint32_t number = 0;  // among those of its kind
  std::string name;
};

// Each upcall may destroy the carrier.
class CarrierSink {
 public:
  // A dialled carrier can now send its hello.
  virtual void on_open() = 0;
  virtual void on_hello(const WireHello& hello) = 0;
  virtual void on_broken(Status status) = 0;

 protected:
  ~CarrierSink() = default;
};

class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual LinkKind kind() const = 0;
  // The IP addresses of its two ends, if it has any.
  virtual std::optional<Ip> local_ip() const { return std::nullopt; }
  virtual std::optional<Ip> remote_ip() const { return std::nullopt; }

  // Once it is open. Shared memory has none.
  virtual Exit exit() const { return {}; }

  // Of a dialled one that takes several steps to open: whether the peer has been asked, and only has to
  // answer.
  virtual bool is_heard() const { return false; }
  // Whether its opening shows that the peer listens at the IP that was dialled.
  virtual bool has_reached_ip() const { return true; }

  // Upcalls start with this, and stop after one hello. A keyed handshake attaches again for the next.
  virtual Status attach(CarrierSink& sink) = 0;
  virtual Status send(const WireHello& hello) = 0;
  // Once a hello has gone each way and the answer was kAccepted. It leaves the carrier empty.
  virtual Result<std::unique_ptr<Stream>> into_link(StreamSink& sink) = 0;
};

class ListenerSink {
 public:
  virtual void on_call(std::unique_ptr<Carrier> carrier) = 0;

 protected:
  ~ListenerSink() = default;
};

// Whom to dial. Most links need only the location.
struct Destination : Location {
  EndpointId id = kUnknownId;
  UdAddress ud_address = {};
  Purpose purpose = Purpose::kSession;
  bool is_first_link = true;
  uint32_t worst_rank = UINT32_MAX;  // of our ports
  std::optional<Exit> exit = {};     // the only one that its kind of link may use
  // Set in the call for a rail. It chooses among those ports of the peer that suit ours equally well.
  std::optional<uint8_t> rail_choice = {};
};

class Transport {
 public:
  virtual ~Transport() = default;

  // FI_EAGAIN: somebody is there, but has too many callers just now.
  virtual Result<std::unique_ptr<Carrier>> dial(const Destination& destination) = 0;
  // Answers an invitation to this kind of link that has come over `tcp`, which it may take. Gives the call
  // that the hello will come on, unless it has given that one before.
  virtual Result<std::unique_ptr<Carrier>> take_invitation(const Hello& /*hello*/,
                                                           std::unique_ptr<Carrier>& /*tcp*/) {
    return Status(FI_EOPNOTSUPP);
  }
  // Takes over a call whose hello came to another transport of this kind. It leaves `call` empty.
  virtual Result<std::unique_ptr<Carrier>> adopt(Carrier& call) = 0;
  // Those that may lead to another host.
  virtual std::vector<Exit> exits() { return {}; }
  // That an endpoint should have, if a device limits them.
  virtual size_t most_links() const { return PTRDIFF_MAX; }
  // A link from this endpoint to itself.
  virtual Result<std::unique_ptr<Stream>> link_to_self(StreamSink& sink) = 0;
};

// Whether a user would expect an endpoint to use RDMA.
struct RdmaPresence {
  bool is_up = false;              // a port that the settings allow
  const char* obstacle = nullptr;  // why Tether can use none of those
};

// Null for a link that may not carry data.
using Transports = PerLinkKind<Transport*>;

}  // namespace tether
