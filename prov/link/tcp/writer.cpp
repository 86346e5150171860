// Writes frames to a TCP socket, and keeps what the socket does not take.
#include "link/tcp/writer.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <bit>

#include "base/cancellation.hpp"

namespace tether {
namespace {

// Up to here, gathering a frame ourselves costs less than the kernel's handling of a vector.
constexpr size_t kSmallFrame = 1024;

// Takes up to `count` bytes off the front of `bytes`, and off `count`.
void skip(Bytes& bytes, size_t& count) {
  const size_t length = std::min(bytes.size(), count);
  bytes = bytes.subspan(length);
  count -= length;
}

}  // namespace

Status TcpWriter::write(Bytes header, Iov payload, Pace pace) {
  const bool in_burst = pace == Pace::kInBurst || pace == Pace::kDeferred;
  has_deferred_ = has_deferred_ || pace == Pace::kDeferred;
  const auto prefix = TcpPrefix::of(
      static_cast<uint32_t>(header.size() + total_length(payload)) | (in_burst ? TcpPrefix::kInBurst : 0), 0);
  const size_t length = sizeof prefix + prefix.length();
  boost::container::static_vector<iovec, 2 + kFrameIovLimit> parts{iovec_of(bytes_of(prefix)),
                                                                   iovec_of(header)};
  parts.insert(parts.end(), payload.begin(), payload.end());
  std::array<std::byte, kSmallFrame> gathered;
  if (length <= gathered.size()) {
    gather(gathered.data(), {parts.data(), parts.size()});
    parts.assign(1, iovec{gathered.data(), length});
  }

  // Nothing may fail once a part of the frame is in the stream.
  backlog_.reserve(std::bit_ceil(backlog_.size() + length));
  size_t sent = 0;
  if (idle() && pace == Pace::kWithBulk) {
    lead_.reserve(length + kBulkPrefixBytes);  // so that the bulk frame cannot fail to follow
    append(lead_, {parts.data(), parts.size()});
    sent = length;
  } else if (idle() && !has_deferred_) {
    auto result = transmit({parts.data(), parts.size()});
    if (!result.ok()) return result.status();
    sent = *result;
    // The kernel stops short of a page that it cannot read, as it does when the socket is full, and says
    // which it was only when it is asked for the rest. Copying such a page would be fatal.
    while (*result > 0 && sent < length) {
      result = transmit(std::array{iovec_of(contiguous_at({parts.data(), parts.size()}, sent))});
      if (!result.ok()) return result.status();
      sent += *result;
    }
  }
  for (const iovec& part : parts) {
    Bytes rest = bytes_in(part);
    skip(rest, sent);
    if (!rest.empty()) backlog_.insert(backlog_.end(), rest.begin(), rest.end());
  }
  taken_ += length;
  end_of_last_frame_ = taken_;
  return {};
}

Status TcpWriter::write_bulk(uint64_t label, Bytes payload) {
  const auto prefix = TcpPrefix::of(static_cast<uint32_t>(payload.size()) | TcpPrefix::kBulk, label);
  append(lead_, std::array{iovec_of(bytes_of(prefix)), iovec_of(bytes_of(label))});
  borrowed_ = payload;
  taken_ += kBulkPrefixBytes + payload.size();
  return flush();
}

void TcpWriter::recall() {
  recalled_ = std::vector(borrowed_.begin(), borrowed_.end());
  borrowed_ = recalled_;
}

Status TcpWriter::flush() {
  has_deferred_ = false;
  auto sent =
      transmit(std::array{iovec_of(lead_), iovec_of(borrowed_), iovec_of(Bytes(backlog_).last(backlog()))});
  if (!sent.ok()) return sent.status();
  Bytes lead_left = lead_;
  skip(lead_left, *sent);
  lead_.erase(lead_.begin(), lead_.end() - std::ssize(lead_left));
  skip(borrowed_, *sent);
  backlog_sent_ += *sent;
  if (backlog_sent_ >= backlog()) {
    backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<ptrdiff_t>(backlog_sent_));
    backlog_sent_ = 0;
  }
  return {};
}

Result<size_t> TcpWriter::transmit(Iov parts) {
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(parts.data());
  message.msg_iovlen = parts.size();
  const NoCancellation no_cancellation;
  const ssize_t sent = parts.size() == 1 ? ::send(socket_, parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
                                         : sendmsg(socket_, &message, MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) return Status::from_errno();
  const auto length = static_cast<size_t>(std::max<ssize_t>(sent, 0));
  sent_ += length;
  return length;
}

uint64_t TcpWriter::acknowledged() const {
  int in_kernel = 0;
  if (ioctl(socket_, SIOCOUTQ, &in_kernel) != 0) return 0;
  return sent_ - std::min(sent_, static_cast<uint64_t>(in_kernel));
}

}  // namespace tether
