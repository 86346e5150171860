// Finding endpoints on this host, by abstract Unix sockets that are named after their TCP addresses.
#include "link/shm/transport.hpp"

#include "base/interfaces.hpp"
#include "base/local_socket.hpp"
#include "base/log.hpp"
#include "link/shm/carrier.hpp"

namespace tether {
namespace {

AbstractName name_at(const Location& location) { return AbstractName("tether:" + location.text()); }

}  // namespace

Status ShmTransport::listen(const Location& location) {
  auto socket = open_stream_socket(AF_UNIX);
  if (!socket.ok()) return socket.status();
  Status status = name_at(location).bind(*socket);
  if (status.ok()) status = listen_on(*socket);
  if (status.ok()) unwatched_.push_back(std::move(*socket));
  return status;
}

Status ShmTransport::start(EventLoop& loop, SpareDescriptor& spare, std::shared_ptr<ShmHome>& home,
                           ListenerSink& sink) {
  loop_ = &loop;
  home_ = &home;
  for (Fd& socket : std::exchange(unwatched_, {})) {
    auto listener = Listener::open(loop, std::move(socket), spare, [this, &sink](Fd& accepted) {
      auto carrier = carrier_for(accepted, false);
      if (carrier.ok()) sink.on_call(std::move(*carrier));
      return carrier.status();
    });
    if (!listener.ok()) return listener.status();
    listeners_.push_back(std::move(*listener));
  }
  return {};
}

Result<std::unique_ptr<Carrier>> ShmTransport::dial(const Destination& location) {
  auto socket = open_stream_socket(AF_UNIX);
  if (!socket.ok()) return socket.status();
  Status status = name_at(location).connect(*socket);
  if (status.error() == FI_ECONNREFUSED && is_local(location.ip)) {
    status = name_at({Ip::any(location.ip.family()), location.port}).connect(*socket);
  }
  if (!status.ok()) return status;
  return carrier_for(*socket, true);
}

Result<std::unique_ptr<Carrier>> ShmTransport::carrier_for(Fd& socket, bool dialled) {
  auto credentials = credentials_of_peer(socket);
  if (!credentials.ok()) return credentials.status();
  const ucred& peer = *credentials;
  if (!is_own_user(peer.uid)) {
    log_info("no shared memory with process %d, which belongs to user %u", peer.pid, peer.uid);
    return Status(FI_EACCES);
  }
  auto own = home();
  // A caller is told only of exhaustion, and would take any other failure for a hang-up.
  if (!own.ok()) return dialled || own.status().is_exhaustion() ? own.status() : Status(FI_ENOMEM);
  return {std::make_unique<ShmCarrier>(**own, std::move(socket), peer.pid, dialled)};
}

Result<std::unique_ptr<Carrier>> ShmTransport::adopt(Carrier& call) {
  auto own = home();
  if (!own.ok()) return own.status();
  return {std::make_unique<ShmCarrier>(**own, static_cast<ShmCarrier&>(call))};
}

Result<std::unique_ptr<Stream>> ShmTransport::link_to_self(StreamSink& sink) {
  auto own = home();
  if (!own.ok()) return own.status();
  auto file = create_shared_memory("tether-pair", sizeof(PairMemory));
  if (!file.ok()) return file.status();
  auto pair = map_as<PairMemory>(*file);
  if (!pair.ok()) return pair.status();
  return ShmLink::open(**own, {Fd(), getpid(), std::move(*pair), (*own)->memory, 0, 0}, sink);
}

Result<ShmHome*> ShmTransport::home() {
  if (*home_) return home_->get();
  auto file = create_shared_memory("tether-home", sizeof(HomeMemory));
  auto memory = file.ok() ? map_as<HomeMemory>(*file) : file.status();
  if (!memory.ok()) {
    // The call goes on to another link, and the session warns of that.
    if (memory.status().is_out_of_descriptors()) warn_if_exhausted(memory.status(), "make shared memory");
    log_info("cannot make shared memory: %s", memory.status().text());
    return memory.status();
  }
  *home_ = std::make_shared<ShmHome>(*loop_, std::move(*file), std::move(*memory));
  return home_->get();
}

}  // namespace tether
