// Turns the bytes that arrive on a TCP socket into upcalls.
#include "link/tcp/reader.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/crc.hpp"

namespace tether {

// Hundreds of small frames in one call, and little to copy when a bulk frame starts among them.
constexpr size_t kReadAhead = 16 << 10;
// Pages that no large frame has needed are never touched.
constexpr size_t kBufferBytes = sizeof(TcpPrefix) + kLargestFrame + sizeof(uint32_t) + kReadAhead;
constexpr int kReadsPerPoll = 8;

Status TcpReader::read(int socket) {
  if (!buffer_) buffer_ = std::move(spare_);
  // Without memory the input stays in the socket, and the next poll tries again.
  if (!buffer_) buffer_.reset(new (std::nothrow) std::byte[kBufferBytes]);
  if (!buffer_) return Status(FI_EAGAIN);
  const Status status = read_into_buffer(socket);
  if (buffered_ == 0) spare_ = std::move(buffer_);
  return status;
}

Status TcpReader::read_into_buffer(int socket) {
  bool drained = false;
  for (int i = 0; i < kReadsPerPoll && !drained; ++i) {
    Status status = receive(socket, drained);
    if (status.error() == FI_EAGAIN && i > 0) break;
    if (status.ok()) status = parse();
    if (!status.ok()) return status;
  }
  return {};
}

size_t TcpReader::read_ahead() const {
  Bytes partial(buffer_.get(), buffered_);
  const auto prefix = bulk_ ? std::nullopt : take<TcpPrefix>(partial);
  const bool in_frame = prefix && !prefix->is_bulk() && prefix->length() > partial.size();
  const size_t expected = in_frame ? prefix->length() - partial.size() : latest_length_;
  return std::min(kReadAhead + expected, kBufferBytes - buffered_);
}

Status TcpReader::receive(int socket, bool& drained) {
  std::byte* const target = bulk_ && bulk_->left() > 0 ? bulk_place() : nullptr;
  // After bulk comes more bulk, as a rule, so only its prefix is read ahead.
  std::array parts{iovec{target, target != nullptr ? bulk_->left() : 0},
                   iovec{buffer_.get() + buffered_,
                         target != nullptr ? bulk_->prefix.crc_length() + kBulkPrefixBytes : read_ahead()}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  // A poll repeats the second, and libc's function for it takes two locked instructions to be cancellable.
  const ssize_t result = target != nullptr ? recvmsg(socket, &message, 0)
                                           : syscall(SYS_recvfrom, socket, parts[1].iov_base,
                                                     parts[1].iov_len, 0, nullptr, nullptr);
  if (result < 0 && errno == EFAULT && bulk_) unwritable_ = bulk_->label;
  if (result < 0) return errno == EINTR ? Status(FI_EAGAIN) : Status::from_errno();
  if (result == 0) return Status(FI_ECONNRESET);

  const auto length = static_cast<size_t>(result);
  const size_t placed = std::min(length, parts[0].iov_len);
  drained = length < total_length(parts);
  buffered_ += length - placed;
  if (placed > 0) note_landed({target, placed});
  return {};
}

// Of its next byte. The sink may have given the frame up since the last poll.
std::byte* TcpReader::bulk_place() {
  std::byte* const start =
      sink_ != nullptr && bulk_->is_wanted ? sink_->place(bulk_->label, bulk_->prefix.length()) : nullptr;
  bulk_->is_wanted = start != nullptr;
  return bulk_->is_wanted ? start + bulk_->landed : nullptr;
}

void TcpReader::note_landed(Bytes part) {
  if (bulk_->prefix.crc_length() > 0) bulk_->crc = crc32c(part, bulk_->crc);
  bulk_->landed += part.size();
}

bool TcpReader::take_bulk(Bytes& input) {
  const Bytes part = input.first(std::min(bulk_->left(), input.size()));
  input = input.subspan(part.size());
  if (std::byte* const target = bulk_place()) copy_bytes(target, part);
  note_landed(part);
  if (bulk_->left() > 0 || input.size() < bulk_->prefix.crc_length()) return false;
  const Bulk bulk = *std::exchange(bulk_, std::nullopt);
  const bool is_intact = bulk.prefix.crc_length() == 0 || take<uint32_t>(input) == bulk.crc;
  if (bulk.is_wanted && sink_ != nullptr)
    is_intact ? sink_->on_placed(bulk.label, bulk.landed) : sink_->on_damaged(bulk.label);
  return true;
}

Status TcpReader::parse() {
  Bytes input(buffer_.get(), buffered_);
  while ((!bulk_ || take_bulk(input)) && sink_ != nullptr) {
    Bytes rest = input;
    const auto prefix = take<TcpPrefix>(rest);
    if (!prefix) break;
    const bool bulk = prefix->is_bulk();
    const size_t length = prefix->length();
    const auto label = bulk ? take<uint64_t>(rest) : 0;
    if (!label) break;
    if (!prefix->is_intact(*label)) return Status(FI_ECRC);
    if (length == 0 || length > (bulk ? kLargestTcpBulk : kLargestFrame)) return Status(EPROTO);
    is_in_burst_ = prefix->is_in_burst();
    latest_length_ = bulk ? 0 : length;
    if (bulk) {
      bulk_.emplace(*prefix, *label);
      input = rest;
    } else {
      if (rest.size() < length + prefix->crc_length()) break;
      input = rest.subspan(length);
      if (prefix->crc_length() > 0 && take<uint32_t>(input) != crc32c(rest.first(length)))
        return Status(FI_ECRC);
      sink_->on_frame(rest.first(length));
    }
  }
  buffered_ = sink_ != nullptr ? input.size() : 0;
  if (buffered_ > 0 && input.data() != buffer_.get()) std::memmove(buffer_.get(), input.data(), buffered_);
  return {};
}

}  // namespace tether
