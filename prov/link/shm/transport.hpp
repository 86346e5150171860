// Finding endpoints on this host, by abstract Unix sockets that are named after their TCP addresses.
#pragma once

#include <vector>

#include "link/socket.hpp"

namespace tether {

struct ShmHome;

class ShmTransport final : public Transport {
 public:
  ShmTransport(EventLoop& loop, SpareDescriptor& spare);
  ~ShmTransport() override;

  Status listen(const Location& location, ListenerSink& sink);

  Result<std::unique_ptr<Carrier>> dial(const Destination& location) override;
  Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
  Result<std::unique_ptr<Link>> link_to_self(LinkSink& sink) override;

 private:
  // Made for the first peer on this host.
  Result<ShmHome*> home();
  // It takes `socket` unless it fails.
  Result<std::unique_ptr<Carrier>> carrier_for(Fd& socket, bool dialled);

  EventLoop& loop_;
  SpareDescriptor& spare_;
  std::unique_ptr<ShmHome> home_;
  std::vector<std::unique_ptr<Listener>> listeners_;
};

}  // namespace tether
