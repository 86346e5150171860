// Finding endpoints on this host, by abstract Unix sockets that are named after their TCP addresses.
#pragma once

#include <vector>

#include "link/socket.hpp"

namespace tether {

struct ShmHome;

class ShmTransport final : public Transport {
 public:
  // This alone comes before start().
  Status listen(const Location& location);
  // `home` is the worker's, and is made when one of its endpoints first needs it.
  Status start(EventLoop& loop, SpareDescriptor& spare, std::shared_ptr<ShmHome>& home, ListenerSink& sink);

  Result<std::unique_ptr<Carrier>> dial(const Destination& location) override;
  Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
  Result<std::unique_ptr<Stream>> link_to_self(StreamSink& sink) override;

 private:
  Result<ShmHome*> home();
  // It takes `socket` unless it fails.
  Result<std::unique_ptr<Carrier>> carrier_for(Fd& socket, bool dialled);

  EventLoop* loop_ = nullptr;
  std::shared_ptr<ShmHome>* home_ = nullptr;
  std::vector<Fd> unwatched_;  // listening sockets, until start()
  std::vector<std::unique_ptr<Listener>> listeners_;
};

}  // namespace tether
