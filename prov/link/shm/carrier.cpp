// Carries the hellos over a Unix socket, with the descriptors of the shared memory attached.
#include "link/shm/carrier.hpp"

#include <tuple>

#include "base/log.hpp"

namespace tether {
namespace {

constexpr size_t kMostFiles = 2;

// A message of one buffer, with room for the descriptors.
class Parcel : boost::noncopyable {
 public:
  explicit Parcel(Bytes bytes) : buffer_(iovec_of(bytes)) {
    header_.msg_iov = &buffer_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = control_.size();
  }

  msghdr* header() { return &header_; }

  void enclose(std::span<const int> files) {
    cmsghdr* const control = CMSG_FIRSTHDR(&header_);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(files.size_bytes());
    copy_bytes(reinterpret_cast<std::byte*>(CMSG_DATA(control)), std::as_bytes(files));
    header_.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size_bytes());
  }

  boost::container::static_vector<Fd, kMostFiles> take_files() {
    boost::container::static_vector<Fd, kMostFiles> files;
    const cmsghdr* const control = CMSG_FIRSTHDR(&header_);
    if (control == nullptr || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
      return files;
    Bytes numbers(reinterpret_cast<const std::byte*>(CMSG_DATA(control)), control->cmsg_len - CMSG_LEN(0));
    while (const auto number = take<int>(numbers)) files.emplace_back(*number);
    return files;
  }

 private:
  iovec buffer_;
  msghdr header_{};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(kMostFiles * sizeof(int))> control_{};
};

Status map_into(std::shared_ptr<PairMemory>& mapping, const Fd& file) {
  auto mapped = map_as<PairMemory>(file);
  if (mapped.ok()) mapping = std::move(*mapped);
  return mapped.status();
}

}  // namespace

ShmCarrier::ShmCarrier(ShmHome& home, Fd&& socket, pid_t peer_pid, bool dialled)
    : SocketCarrier(home.loop, std::move(socket), dialled),
      home_(home),
      peer_{Fd(), peer_pid, nullptr, nullptr, dialled ? 0U : 1U, dialled ? 1U : 0U} {}

Status ShmCarrier::send(const WireHello& hello) {
  Parcel parcel(bytes_of(hello));
  boost::container::static_vector<int, kMostFiles> files;
  const bool is_first_request = dialled() && !peer_.pair;
  if (is_first_request || hello.verdict == Verdict::kAccepted) files.push_back(home_.file.get());
  Fd pair_file;
  if (is_first_request) {
    auto file = create_shared_memory("tether-pair", sizeof(PairMemory));
    if (file.ok()) pair_file = std::move(*file);
    if (const Status status = file.ok() ? map_into(peer_.pair, pair_file) : file.status(); !status.ok())
      return status;
    files.push_back(pair_file.get());
  }
  parcel.enclose({files.data(), files.size()});
  const Status status = sent_whole(sendmsg(fd(), parcel.header(), MSG_NOSIGNAL));
  // A user may have only `ulimit -n` descriptors in flight. The caller must not take that for a lasting
  // failure.
  if (status.error() == ETOOMANYREFS && !dialled())
    std::ignore = send(Hello{.verdict = Verdict::kCannotPass}.encode());
  return status;
}

ssize_t ShmCarrier::receive(MutableBytes room) {
  Parcel parcel(room);
  const ssize_t length = recvmsg(fd(), parcel.header(), MSG_CMSG_CLOEXEC);
  if (length <= 0) return length;
  Status status;
  {
    const auto files = parcel.take_files();
    const bool dropped = (parcel.header()->msg_flags & MSG_CTRUNC) != 0;
    status = dropped ? Status(FI_EMFILE) : map_received({files.data(), files.size()});
  }
  warn_if_exhausted(status, "map the shared memory of a peer");
  errno = status.error();
  return status.ok() ? length : -1;
}

Status ShmCarrier::map_received(std::span<const Fd> files) try {
  if (files.empty()) return {};
  if (files.size() != (dialled() ? 1 : 2)) return Status(EPROTO);
  auto home = home_.map_home_of(peer_.pid, files[0]);
  if (!home.ok()) return home.status();
  peer_.home = *home;
  return dialled() ? Status() : map_into(peer_.pair, files[1]);
} catch (const std::bad_alloc&) {
  return Status(FI_ENOMEM);
}

Result<std::unique_ptr<Stream>> ShmCarrier::into_link(StreamSink& sink) {
  if (!peer_.home || !peer_.pair) return Status(EPROTO);
  peer_.socket = release_socket();
  return ShmLink::open(home_, std::move(peer_), sink);
}

}  // namespace tether
