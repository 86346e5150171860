// The event queue.
#include "api/eq.hpp"

#include <thread>

namespace tether {
namespace {

fi_ops_eq eq_ops{
    .size = sizeof(fi_ops_eq),
    .read = [](fid_eq* eq, uint32_t* type, void* buffer, size_t length,
               uint64_t flags) { return Eq::of(eq).read(type, buffer, length, flags); },
    .readerr = [](fid_eq* /*eq*/, fi_eq_err_entry* /*entry*/, uint64_t /*flags*/) -> ssize_t {
      return -FI_EAGAIN;
    },
    .write =
        [](fid_eq* eq, uint32_t type, const void* entry, size_t length, uint64_t /*flags*/) {
          return guarded(
              [&] { return Eq::of(eq).write(type, {static_cast<const std::byte*>(entry), length}); });
        },
    .sread = [](fid_eq* eq, uint32_t* type, void* buffer, size_t length, int timeout,
                uint64_t flags) { return Eq::of(eq).read_blocking(type, buffer, length, timeout, flags); },
    .strerror = [](fid_eq* /*eq*/, int error, const void* /*data*/, char* buffer,
                   size_t length) { return describe_error(error, buffer, length); }};

}  // namespace

Result<std::unique_ptr<Eq>> Eq::open(Fabric& fabric, const fi_eq_attr* attributes, void* context) {
  if (attributes == nullptr) return Status(FI_EINVAL);
  if ((attributes->flags & ~(FI_WRITE | FI_AFFINITY)) != 0) return Status(FI_EBADFLAGS);
  auto eq = std::make_unique<Eq>(fabric, (attributes->flags & FI_WRITE) != 0, context);
  if (const Status status = eq->waiter_.open(attributes->wait_obj); !status.ok()) return status;
  return eq;
}

Eq::Eq(Fabric& fabric, bool writable, void* context)
    : Object(FI_CLASS_EQ, context), fabric_(fabric), writable_(writable) {
  ops = &eq_ops;
}

ssize_t Eq::read(uint32_t* type, void* buffer, size_t length, uint64_t flags) {
  const std::scoped_lock lock(mutex_);
  if (events_.empty()) return -FI_EAGAIN;
  const Event& event = events_.front();
  const size_t size = event.entry.size();
  if (length < size) return -FI_ETOOSMALL;
  if (type != nullptr) *type = event.type;
  copy_bytes(static_cast<std::byte*>(buffer), event.entry);
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  return static_cast<ssize_t>(size);
}

ssize_t Eq::read_blocking(uint32_t* type, void* buffer, size_t length, int timeout_ms, uint64_t flags) {
  if (!waiter_.may_block()) return -FI_EINVAL;
  for (const Patience patience(timeout_ms);;) {
    const ssize_t result = read(type, buffer, length, flags);
    if (result != -FI_EAGAIN || patience.has_run_out()) return result;
    if (try_wait() == 0) {
      waiter_.descriptor().sleep_until(patience.deadline());
    } else {
      std::this_thread::yield();
    }
  }
}

ssize_t Eq::write(uint32_t type, Bytes entry) {
  if (!writable_) return -FI_EINVAL;
  const std::scoped_lock lock(mutex_);
  events_.push_back({type, {entry.begin(), entry.end()}});
  waiter_.wake();
  return static_cast<ssize_t>(entry.size());
}

int Eq::try_wait() {
  if (!waiter_.descriptor().is_open()) return -FI_EINVAL;
  const std::scoped_lock lock(mutex_);
  return events_.empty() && waiter_.arm() ? 0 : -FI_EAGAIN;
}

}  // namespace tether
