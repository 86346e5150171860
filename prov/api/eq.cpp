// The event queue. Reading it drives the set-up of connections.
#include "api/eq.hpp"

#include <tuple>

#include "api/error_text.hpp"

namespace tether {
namespace {

fi_ops_eq eq_ops{.size = sizeof(fi_ops_eq),
                 .read = entry_point<&Eq::read>,
                 .readerr = entry_point<&Eq::read_error>,
                 .write = entry_point<&Eq::write>,
                 .sread = polling_entry_point<&Eq::read_blocking>,
                 .strerror = [](fid_eq*, int error, const void*, char* buffer, size_t length) {
                   return give_text(cause_of(error), buffer, length);
                 }};

}  // namespace

Result<std::unique_ptr<Eq>> Eq::open(Fabric& fabric, const fi_eq_attr* attributes, void* context) {
  if (attributes == nullptr) return Status(FI_EINVAL);
  if ((attributes->flags & ~(FI_WRITE | FI_AFFINITY)) != 0) return Status(FI_EBADFLAGS);
  auto eq = std::make_unique<Eq>(fabric, (attributes->flags & FI_WRITE) != 0, context);
  if (const Status status = eq->workers_.wait_object().open(attributes->wait_obj); !status.ok())
    return status;
  return eq;
}

Eq::Eq(Fabric& fabric, bool writable, void* context)
    : Object(FI_CLASS_EQ, context), fabric_(fabric), writable_(writable) {
  ops = &eq_ops;
}

void Eq::forget(const ::fid& source) {
  if (is_inherited()) return;
  const std::scoped_lock events_lock(events_mutex_);
  std::erase_if(events_, [&](const Event& event) { return event.source == &source; });
}

void Eq::post(uint32_t type, ::fid& source, Info info, const PrivateData& data) {
  const std::array<void*, 2> entry{&source, info.get()};
  static_assert(sizeof entry == sizeof(fi_eq_cm_entry));
  std::vector<std::byte> bytes(sizeof entry + data.size());
  gather(bytes.data(), std::array{iovec_of(bytes_of(entry)), iovec_of({data.data(), data.size()})});
  push({type, std::move(bytes), &source, std::move(info)});
}

void Eq::post_registration(::fid& region) {
  const fi_eq_entry entry{&region, region.context, 0};
  const Bytes bytes = bytes_of(entry);
  push({FI_MR_COMPLETE, {bytes.begin(), bytes.end()}, &region});
}

void Eq::post_error(::fid& source, Status error, const PrivateData& data) {
  push({0, {data.begin(), data.end()}, &source, nullptr, error});
}

ssize_t Eq::write(uint32_t type, const void* entry, size_t length, uint64_t /*flags*/) {
  if (!writable_ || (entry == nullptr && length > 0)) return -FI_EINVAL;
  const auto* const bytes = static_cast<const std::byte*>(entry);
  push({type, {bytes, bytes + length}});
  return static_cast<ssize_t>(length);
}

void Eq::push(Event event) {
  refuse_if_inherited();
  const std::scoped_lock lock(events_mutex_);
  events_.push_back(std::move(event));
  workers_.wait_object().wake();
  workers_.wait_object().signal();  // for a program that watches the descriptor without fi_trywait
}

ssize_t Eq::read(uint32_t* type, void* buffer, size_t length, uint64_t flags) {
  refuse_if_inherited();
  workers_.for_each([this](PollSet<>::Member& member) {
    member.worker->loop().look_at_every_socket();
    workers_.poll(member);
  });
  const std::scoped_lock lock(events_mutex_);
  if (events_.empty()) return -FI_EAGAIN;
  Event& event = events_.front();
  if (!event.error.ok()) return -FI_EAVAIL;
  // Private data is cut to the room that there is for it.
  const bool has_private_data = event.source != nullptr && event.type != FI_MR_COMPLETE;
  if (length < (has_private_data ? sizeof(fi_eq_cm_entry) : event.bytes.size())) return -FI_ETOOSMALL;
  if (buffer == nullptr && length > 0) return -FI_EINVAL;
  length = std::min(length, event.bytes.size());
  copy_bytes(static_cast<std::byte*>(buffer), Bytes(event.bytes).first(length));
  if (type != nullptr) *type = event.type;
  if ((flags & FI_PEEK) == 0) {
    std::ignore = event.info.release();  // the application's now
    events_.pop_front();
  }
  return static_cast<ssize_t>(length);
}

ssize_t Eq::read_blocking(uint32_t* type, void* buffer, size_t length, int timeout_ms, uint64_t flags) {
  if (!workers_.wait_object().may_block()) return -FI_EINVAL;
  Patience patience(timeout_ms);
  ssize_t result = -FI_EAGAIN;
  const auto is_done = [&] {
    const ControlCall call;
    result = read(type, buffer, length, flags);
    return result != -FI_EAGAIN || patience.was_interrupted();
  };
  workers_.wait_object().wait(patience, is_done, [this] { return arm(); });
  return result;
}

bool Eq::arm() {
  const ControlCall call;
  if (!workers_.arm()) return false;
  const std::scoped_lock lock(events_mutex_);
  if (!events_.empty()) workers_.wait_object().wake();
  return events_.empty();
}

ssize_t Eq::read_error(fi_eq_err_entry* entry, uint64_t flags) {
  refuse_if_inherited();
  if (entry == nullptr) return -FI_EINVAL;
  const std::scoped_lock lock(events_mutex_);
  if (events_.empty() || events_.front().error.ok()) return -FI_EAGAIN;
  const Event& event = events_.front();
  error_data_ = event.bytes;
  entry->fid = event.source;
  entry->context = event.source->context;
  entry->data = 0;
  entry->err = entry->prov_errno = event.error.error();
  give_error_data(*entry, error_data_);
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  return sizeof *entry;
}

int Eq::try_wait() {
  refuse_if_inherited();
  if (!workers_.wait_object().has_fd()) return -FI_EINVAL;
  return arm() ? 0 : -FI_EAGAIN;
}

}  // namespace tether
