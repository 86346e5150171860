// Finding endpoints on this host, by abstract Unix sockets that are named after their TCP addresses.
#include "link/shm/transport.hpp"

#include <sys/un.h>
#include <unistd.h>

#include <fstream>

#include "base/interfaces.hpp"
#include "base/log.hpp"
#include "link/shm/carrier.hpp"

namespace tether {
namespace {

// Such names belong to a network namespace, as IP addresses do, and vanish with their sockets.
class AbstractName {
 public:
  explicit AbstractName(const Location& location) {
    const std::string name = "tether:" + location.text();
    name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1);
    length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t length() const { return length_; }

 private:
  sockaddr_un address_{AF_UNIX, {}};
  socklen_t length_;
};

Status connect_to(const Fd& socket, const Location& location) {
  const AbstractName name(location);
  return connect(socket.get(), name.get(), name.length()) == 0 ? Status() : Status::from_errno();
}

// In a user namespace, every user that it does not map appears as this one.
constexpr uid_t kOverflowUser = 65534;

bool is_own_user(uid_t user) {
  if (user != geteuid()) return false;
  if (user != kOverflowUser) return true;
  uint64_t inside = 0;
  uint64_t outside = 0;
  uint64_t mapped = 0;
  std::ifstream("/proc/self/uid_map") >> inside >> outside >> mapped;
  return mapped == UINT32_MAX;
}

}  // namespace

Status ShmTransport::listen(const Location& location) {
  auto socket = open_stream_socket(AF_UNIX);
  if (!socket.ok()) return socket.status();
  const AbstractName name(location);
  if (bind(socket->get(), name.get(), name.length()) != 0) return Status::from_errno();
  const Status status = listen_on(*socket);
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
  Status status = connect_to(*socket, location);
  if (status.error() == FI_ECONNREFUSED && is_local(location.ip)) {
    status = connect_to(*socket, {Ip::any(location.ip.family()), location.port});
  }
  if (!status.ok()) return status;
  return carrier_for(*socket, true);
}

Result<std::unique_ptr<Carrier>> ShmTransport::carrier_for(Fd& socket, bool dialled) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return Status::from_errno();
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
