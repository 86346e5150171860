// Writes frames to a TCP socket, and keeps what the socket does not take.
//
// The CRC of a long frame is computed after the kernel has read the bytes. They are then in the cache, and a
// page that cannot be read has given EFAULT instead of a signal.
#include "link/tcp/writer.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <bit>
#include <utility>

#include "base/crc.hpp"

namespace tether {
namespace {

// Up to here, gathering a frame ourselves costs less than the kernel's handling of a vector.
constexpr size_t kSmallFrame = 1024;
// Or less than a system call of its own for the CRC.
constexpr size_t kSmallCheckedFrame = (16 << 10) + kLargestHead;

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
  const auto prefix = TcpPrefix::of(static_cast<uint32_t>(header.size() + total_length(payload)) |
                                        (in_burst ? TcpPrefix::kInBurst : 0) | checked_,
                                    0);
  const size_t length = sizeof prefix + prefix.length() + prefix.crc_length();
  boost::container::static_vector<iovec, 2 + kFrameIovLimit> parts{iovec_of(bytes_of(prefix)),
                                                                   iovec_of(header)};
  parts.insert(parts.end(), payload.begin(), payload.end());
  std::array<std::byte, kSmallCheckedFrame> gathered;
  const bool is_small = length <= (checked_ != 0 ? kSmallCheckedFrame : kSmallFrame);
  if (is_small) {
    gather(gathered.data(), {parts.data(), parts.size()});
    const MutableBytes body = std::span(gathered).subspan(sizeof prefix, prefix.length());
    if (checked_ != 0) copy_bytes(body.data() + body.size(), bytes_of(crc32c(body)));
    parts.assign(1, iovec{gathered.data(), length});
  }
  const Iov frame(parts.data(), parts.size());
  const bool owes_crc = checked_ != 0 && !is_small;

  // Nothing may fail once a part of the frame is in the stream.
  backlog_.reserve(std::bit_ceil(backlog_.size() + length));
  size_t sent = 0;
  if (idle() && pace == Pace::kWithNext && length <= kSmallFrame && !has_lead()) {
    lead_.reserve(length + kBulkPrefixBytes);  // so that a bulk frame cannot fail to follow
    append(lead_, frame);
    sent = length;
  } else if (idle() && !has_deferred_) {
    auto result = transmit_behind_lead(frame, owes_crc);
    if (!result.ok()) return result.status();
    sent = *result;
    // The kernel stops short of a page that it cannot read, as it does when the socket is full, and says
    // which it was only when it is asked for the rest. Copying such a page would be fatal.
    for (size_t taken = 1; taken > 0 && sent < total_length(frame); sent += taken = *result) {
      result = transmit_behind_lead(std::array{iovec_of(contiguous_at(frame, sent))}, owes_crc);
      if (!result.ok()) return result.status();
    }
  }
  const bool is_sent = sent == total_length(frame);
  for (const iovec& part : parts) {
    Bytes rest = bytes_in(part);
    skip(rest, sent);
    if (!rest.empty()) backlog_.insert(backlog_.end(), rest.begin(), rest.end());
  }
  taken_ += length;
  end_of_last_frame_ = taken_;
  if (!owes_crc) return {};
  uint32_t crc = 0;
  for (const iovec& part : frame.subspan(1)) crc = crc32c(bytes_in(part), crc);
  append(backlog_, std::array{iovec_of(bytes_of(crc))});
  return is_sent ? flush() : Status();
}

Status TcpWriter::write_bulk(uint64_t label, Bytes payload) {
  const auto prefix =
      TcpPrefix::of(static_cast<uint32_t>(payload.size()) | TcpPrefix::kBulk | checked_, label);
  backlog_.reserve(backlog_.size() + prefix.crc_length());
  lead_.reserve(lead_.size() + kBulkPrefixBytes);
  append(lead_, std::array{iovec_of(bytes_of(prefix)), iovec_of(bytes_of(label))});
  borrowed_ = payload;
  crc_ = 0;
  backlog_.resize(backlog_.size() + prefix.crc_length());
  taken_ += kBulkPrefixBytes + payload.size() + prefix.crc_length();
  return flush();
}

// The kernel makes the copy, unless a sandbox denies that, since the memory may be recalled for being
// inaccessible.
Status TcpWriter::recall() {
  std::vector<std::byte> copy(borrowed_.size());
  const iovec to = iovec_of(copy);
  const iovec from = iovec_of(borrowed_);
  const ssize_t copied = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  if (copied < 0 && errno != EFAULT) {
    copy_bytes(copy.data(), borrowed_);
  } else if (std::cmp_less(copied, copy.size())) {
    return Status(EFAULT);
  }
  recalled_ = std::move(copy);
  borrowed_ = recalled_;
  return {};
}

Status TcpWriter::flush() {
  has_deferred_ = false;
  if (idle()) {  // what the socket leaves of it is then backlog, which write() has made room for
    append(backlog_, std::array{iovec_of(lead_)});
    lead_.clear();
  }
  if (const Status status = borrowing() ? flush_borrowed() : Status(); !status.ok() || borrowing())
    return status;
  if (backlog() == 0) return {};
  auto sent = transmit_behind_lead(std::array{iovec_of(Bytes(backlog_).last(backlog()))}, false);
  if (!sent.ok()) return sent.status();
  backlog_sent_ += *sent;
  if (backlog_sent_ >= backlog()) {
    backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<ptrdiff_t>(backlog_sent_));
    backlog_sent_ = 0;
  }
  return {};
}

Status TcpWriter::flush_borrowed() {
  auto sent = transmit_behind_lead(std::array{iovec_of(borrowed_)}, backlog() > 0);
  if (!sent.ok()) return sent.status();
  if (checked_ != 0) {
    crc_ = crc32c(borrowed_.first(*sent), crc_);
    copy_bytes(&backlog_[backlog_sent_], bytes_of(crc_));
  }
  borrowed_ = borrowed_.subspan(*sent);
  return {};
}

// Both give how much of `parts` the socket has taken.
Result<size_t> TcpWriter::transmit_behind_lead(Iov parts, bool has_more) {
  if (!has_lead()) return transmit(parts, has_more);
  boost::container::static_vector<iovec, 3 + kFrameIovLimit> all{iovec_of(lead_)};
  all.insert(all.end(), parts.begin(), parts.end());
  auto sent = transmit({all.data(), all.size()}, has_more);
  if (!sent.ok()) return sent;
  const size_t of_lead = std::min(*sent, lead_.size());
  lead_.erase(lead_.begin(), lead_.begin() + static_cast<ptrdiff_t>(of_lead));
  return *sent - of_lead;
}

Result<size_t> TcpWriter::transmit(Iov parts, bool has_more) {
  const int flags = MSG_NOSIGNAL | (has_more ? MSG_MORE : 0);
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(parts.data());
  message.msg_iovlen = parts.size();
  // Unlike libc's functions, the bare calls are no cancellation points, which saves four locked instructions.
  const ssize_t sent =
      parts.size() == 1 ? syscall(SYS_sendto, socket_, parts[0].iov_base, parts[0].iov_len, flags, nullptr, 0)
                        : syscall(SYS_sendmsg, socket_, &message, flags);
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
