// One-sided reads between processes, by cross-memory attach.
#include "link/shm/cma.hpp"

#include <sys/uio.h>

#include "base/clock.hpp"

namespace tether {
namespace {

// Ring::help is a request's ticket plus one of these. Whoever moves it from kOpen does the copy.
enum HelpStage : uint64_t { kOpen, kWriting, kWritten, kLeftToReader, kStages };

// Below this, two cache-line transfers and a second system call cost more than half of the copy.
constexpr size_t kSmallestHelpedRead = 20 << 10;
// An owner that did not help is not polling, and is asked again only after this many reads.
constexpr uint32_t kReadsAlone = 7;
constexpr size_t kPage = 4096;

iovec remote(uint64_t address, size_t length) { return {reinterpret_cast<void*>(address), length}; }

Status read_from(pid_t owner, Iov targets, Iov sources) {
  const ssize_t length =
      process_vm_readv(owner, targets.data(), targets.size(), sources.data(), sources.size(), 0);
  if (length < 0) return Status::from_errno();
  return static_cast<size_t>(length) == total_length(targets) ? Status() : Status(EFAULT);
}

}  // namespace

Exposures::Exposures(uint64_t salt, Ring& ring) : salt_(salt), ring_(ring) {
  ring_.unrevoked.store(1, std::memory_order_relaxed);  // the first frame with a key publishes it
}

RemoteKey Exposures::expose(Bytes memory) {
  Exposure& exposure = pool_.acquire(memory);
  const uint64_t secret = Pool<Exposure>::handle_of(exposure) ^ salt_;
  exposure.guard.store(secret, std::memory_order_relaxed);  // the frame that carries the key publishes it
  return {{address_of(&exposure.guard), secret}};
}

void Exposures::revoke(const RemoteKey& key) {
  retire(key);
  announce_revocation();
}

void Exposures::retire(const RemoteKey& key) {
  if (Exposure* exposure = pool_.find(key.words[1] ^ salt_)) pool_.release(*exposure);
}

void Exposures::revoke_all() {
  if (pool_.in_use() == 0) return;
  pool_.for_each([this](Exposure& exposure) { pool_.release(exposure); });
  announce_revocation();
}

void Exposures::announce_revocation() {
  ring_.unrevoked.store(0, std::memory_order_relaxed);
  // That and the guards are seen before the memory is reused. It pairs with the fence in CmaReader::copy().
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Exposures::help(const HelpRequest& request, pid_t reader) {
  const Exposure* exposure = pool_.find(request.key.words[1] ^ salt_);
  if (!may_write_ || exposure == nullptr) return;
  const uint64_t offset = request.source - address_of(exposure->memory.data());
  if (!fits(offset, request.length, exposure->memory.size())) return;

  uint64_t open = request.ticket;  // this exchange races with the one in CmaReader::start()
  if (!ring_.help.compare_exchange_strong(open, request.ticket + kWriting)) return;
  const iovec source = iovec_of(exposure->memory.subspan(offset, request.length));
  const iovec target = remote(request.target, request.length);
  const ssize_t written = process_vm_writev(reader, &source, 1, &target, 1, 0);
  if (written < 0 && CmaReader::is_denial(Status::from_errno())) may_write_ = false;
  // Release: pairs with CmaReader::finish().
  ring_.help.store(
      request.ticket + (static_cast<uint64_t>(written) == request.length ? kWritten : kLeftToReader),
      std::memory_order_release);
}

bool CmaReader::is_denial(Status status) {
  return status.error() == EPERM || status.error() == EACCES || status.error() == ENOSYS ||
         status.error() == ESRCH;
}

std::optional<Status> CmaReader::start(const RemoteRead& read) {
  const size_t length = read.target.size();
  if (!read.with_help || length < kSmallestHelpedRead || !requests_.has_room(sizeof(HelpRequest)))
    return copy(read);
  if (reads_alone_ > 0) {
    --reads_alone_;
    return copy(read);
  }

  // The owner starts later, so ours is the longer part. No page of the source is in both.
  const size_t own = align_down(read.address + length / 2, kPage) + kPage - read.address;
  helped_part_ = {read.target.subspan(own), read.address + own, read.key, false};
  ticket_ += kStages;
  ring_.help.store(ticket_, std::memory_order_relaxed);  // the record publishes it
  const HelpRequest request{
      read.key, helped_part_->address, address_of(helped_part_->target.data()), length - own,
      ticket_,  kernel_tick()};
  copy_bytes(requests_.next_record(), bytes_of(request));
  requests_.publish(RecordKind::kHelp, sizeof request);

  own_part_ = copy({read.target.first(own), read.address, read.key, false});
  uint64_t open = ticket_;  // this exchange races with the one in Exposures::help()
  if (ring_.help.compare_exchange_strong(open, ticket_ + kLeftToReader)) reads_alone_ = kReadsAlone;
  return finish();
}

std::optional<Status> CmaReader::finish() {
  // Acquire: pairs with Exposures::help().
  const uint64_t stage = ring_.help.load(std::memory_order_acquire) - ticket_;
  if (stage == kWriting) return std::nullopt;
  const RemoteRead part = *std::exchange(helped_part_, std::nullopt);
  return stage == kWritten || !own_part_.ok() ? own_part_ : copy(part);
}

Status CmaReader::copy(const RemoteRead& read) {
  if (!needs_no_guard()) return copy_with_guard(read);
  const Status status = read_from(owner_, std::array{iovec_of(read.target)},
                                  std::array{remote(read.address, read.target.size())});
  std::atomic_thread_fence(std::memory_order_acquire);  // the bytes were read before what vouches for them
  if (!status.ok() || needs_no_guard()) return status;
  return copy_with_guard({{}, read.address, read.key, false});
}

Status CmaReader::copy_with_guard(const RemoteRead& read) {
  const int64_t tick = kernel_tick();
  uint64_t guard = 0;
  const Status status = read_from(
      owner_, std::array{iovec_of(read.target), iovec{&guard, sizeof guard}},
      std::array{remote(read.address, read.target.size()), remote(read.key.words[0], sizeof guard)});
  if (!status.ok()) return status;
  if (guard != read.key.words[1]) return Status(FI_ECANCELED);
  guarded_at_ = tick;
  return {};
}

// A dead owner's process id may be somebody else's by now, though not within one tick.
bool CmaReader::needs_no_guard() const {
  return ring_.unrevoked.load(std::memory_order_relaxed) != 0 && guarded_at_ == kernel_tick();
}

}  // namespace tether
