// The completion queue. Reading it is what drives its endpoints.
#include "api/cq.hpp"

#include "api/error_text.hpp"
#include "api/later_fields.hpp"

namespace tether {
namespace {

static_assert(offsetof(Completion, source) == sizeof(fi_cq_tagged_entry) &&
              offsetof(Completion, data) == offsetof(fi_cq_tagged_entry, data));

// Every other error entry has a line of text as its data.
bool has_text(int error) {
  return error != FI_ETRUNC && error != FI_ECANCELED && error != FI_ENOMSG && error != FI_EADDRNOTAVAIL;
}

const char* describe_error(fid_cq* /*cq*/, int error, const void* data, char* buffer, size_t length) {
  return give_text(data != nullptr && has_text(error) ? static_cast<const char*>(data) : cause_of(error),
                   buffer, length);
}

[[gnu::flatten]] ssize_t read_at_once(fid_cq* cq, void* entries, size_t count) {
  return Cq::of(cq).read_fast(entries, count);
}

// The condition is only a hint, and one entry is always worth returning.
ssize_t read_blocking_from(fid_cq* cq, void* entries, size_t count, fi_addr_t* sources,
                           const void* /*condition*/, int timeout) {
  return guarded([&] { return Cq::of(cq).read_blocking(entries, count, sources, timeout); });
}

fi_ops_cq cq_ops{
    .size = sizeof(fi_ops_cq),
    .read = read_at_once,
    .readfrom = polling_entry_point<&Cq::read>,
    .readerr = entry_point<&Cq::read_error>,
    .sread = [](fid_cq* cq, void* entries, size_t count, const void* condition,
                int timeout) { return read_blocking_from(cq, entries, count, nullptr, condition, timeout); },
    .sreadfrom = read_blocking_from,
    .signal = polling_entry_point<&Cq::signal>,
    .strerror = describe_error};

}  // namespace

Result<std::unique_ptr<Cq>> Cq::open(Domain& domain, fi_cq_attr* attributes, void* context) {
  domain.refuse_if_inherited();
  constexpr std::array kEntrySizes{sizeof(fi_cq_entry), sizeof(fi_cq_entry), sizeof(fi_cq_msg_entry),
                                   sizeof(fi_cq_data_entry), sizeof(fi_cq_tagged_entry)};
  if (attributes == nullptr || static_cast<size_t>(number_in(attributes->format)) >= kEntrySizes.size())
    return Status(FI_EINVAL);
  if ((attributes->flags & ~FI_AFFINITY) != 0) return Status(FI_EBADFLAGS);
  auto cq = std::make_unique<Cq>(domain, kEntrySizes[attributes->format], context);
  if (const Status status = cq->workers_.wait_object().open(attributes->wait_obj); !status.ok())
    return status;
  if (attributes->format == FI_CQ_FORMAT_UNSPEC) attributes->format = FI_CQ_FORMAT_CONTEXT;
  return cq;
}

Cq::Cq(Domain& domain, size_t entry_size, void* context)
    : Object(FI_CLASS_CQ, context), domain_(domain), entry_size_(entry_size) {
  ops = &cq_ops;
}

Result<Cq::Workers::Seat> Cq::join(const std::shared_ptr<Worker>& worker) {
  if (!first_seat_) {
    auto seat = workers_.join(worker);
    if (!seat.ok()) return seat.status();
    first_seat_ = std::move(*seat);
    first_.store(first_seat_.get(), std::memory_order_release);
  }
  return workers_.join(worker);
}

// The commonest read: of tagged entries, by the thread that has the bias of the one worker, which has only
// memory to poll. Whatever else it meets, it leaves to the general read.
inline ssize_t Cq::read_fast(void* entries, size_t count) {
  Workers::Member* const member = first_.load(std::memory_order_acquire);
  if (member == nullptr || workers_.size() != 1 || entry_size_ != sizeof(fi_cq_tagged_entry) ||
      entries == nullptr || count == 0)
    return read_generally(entries, count);
  Worker& worker = *member->worker;
  CompletionQueue& queue = member->share;
  ssize_t result = -FI_EAGAIN;
  const bool is_done = worker.mutex().try_with_bias([&] {
    if (queue.empty() ? !worker.try_poll_quickly([&] { return !queue.empty(); }) : queue.is_poll_due())
      return false;
    if (queue.empty()) return worker.may_spin_on(false);
    result = queue.pop_successes({static_cast<fi_cq_tagged_entry*>(entries), count});
    return worker.may_spin_on(true) && result > 0;
  });
  return is_done ? result : read_generally(entries, count);
}

[[gnu::flatten]] ssize_t Cq::read_generally(void* entries, size_t count) {
  return guarded([&] { return read(entries, count, nullptr); });
}

// With one worker, which is the rule, it takes that worker's lock and no other.
inline ssize_t Cq::read(void* entries, size_t count, fi_addr_t* sources) {
  Workers::Member* const member = first_.load(std::memory_order_acquire);
  if (member != nullptr && workers_.size() == 1) [[likely]] {
    Worker& worker = *member->worker;
    const Worker::Lock lock = worker.lock();
    poll_if_due(*member, count);
    if (!worker.should_yield(!member->share.empty())) [[likely]]
      return take(member->share, {entries, count, sources});
  } else {
    bool should_yield = member == nullptr;
    const ssize_t result = read_several({entries, count, sources}, &should_yield);
    if (!should_yield || result != -FI_EAGAIN) return result;
  }
  return yield();
}

ssize_t Cq::read_several(const Destination& destination, bool* should_yield) {
  domain_->refuse_if_inherited();
  ssize_t result = -FI_EAGAIN;
  workers_.for_each([&](Workers::Member& member) {
    poll_if_due(member, destination.count);
    if (result == -FI_EAGAIN) result = take(member.share, destination);
    if (should_yield != nullptr && member.worker->should_yield(result != -FI_EAGAIN)) *should_yield = true;
  });
  return result;
}

inline void Cq::poll_if_due(Workers::Member& member, size_t wanted) {
  CompletionQueue& queue = member.share;
  if (!queue.empty() && wanted > 0 && !queue.is_poll_due()) return;
  queue.note_poll();
  workers_.poll(member);
}

// A thread that spins on an empty queue may reach no other cancellation point.
ssize_t Cq::yield() {
  pthread_testcancel();
  std::this_thread::yield();
  return -FI_EAGAIN;
}

inline ssize_t Cq::take(CompletionQueue& queue, const Destination& destination) const {
  const auto [entries, count, sources] = destination;
  if (queue.empty()) return -FI_EAGAIN;
  const size_t most = std::min(count, queue.size());
  if (most == 0 || entries == nullptr) [[unlikely]]
    return queue.front().error != 0 ? -FI_EAVAIL : most == 0 ? 0 : -FI_EINVAL;
  size_t taken = 0;
  do {
    const Completion& next = queue.front();
    if (next.error != 0) [[unlikely]]
      return taken > 0 ? static_cast<ssize_t>(taken) : -FI_EAVAIL;
    std::byte* const entry = static_cast<std::byte*>(entries) + taken * entry_size_;
    if (entry_size_ == sizeof(fi_cq_tagged_entry)) [[likely]] {
      std::memcpy(entry, &next, sizeof(fi_cq_tagged_entry));  // of a known size, so without a call
    } else {
      std::memcpy(entry, &next, entry_size_);
    }
    if (sources != nullptr) sources[taken] = next.source;
    queue.pop_success();
  } while (++taken < most);
  return static_cast<ssize_t>(taken);
}

ssize_t Cq::read_blocking(void* entries, size_t count, fi_addr_t* sources, int timeout_ms) {
  if (!workers_.wait_object().may_block()) return -FI_EINVAL;
  Patience patience(timeout_ms);
  ssize_t result = -FI_EAGAIN;
  const auto is_done = [&] {
    result = read_several({entries, count, sources}, nullptr);
    return result != -FI_EAGAIN || patience.was_interrupted() || signalled_.exchange(false);
  };
  workers_.wait_object().wait(patience, is_done, [&] { return arm() && !signalled_; });
  return result;
}

bool Cq::arm() {
  return workers_.arm([this](CompletionQueue& queue) {
    queue.wake_on_change(Callback<>::to<&WaitObject::wake>(&workers_.wait_object()));
    return queue.empty();
  });
}

ssize_t Cq::read_error(fi_cq_err_entry* entry, uint64_t /*flags*/) {
  if (entry == nullptr) return -FI_EINVAL;
  domain_->refuse_if_inherited();
  ssize_t result = -FI_EAGAIN;
  workers_.for_each([&](Workers::Member& member) {
    CompletionQueue& queue = member.share;
    if (result == 1 || queue.empty() || queue.front().error == 0) return;
    give_error(queue.front(), *entry);
    queue.pop();
    result = 1;
  });
  return result;
}

void Cq::give_error(const Completion& completion, fi_cq_err_entry& entry) {
  std::memcpy(&entry, &completion, sizeof(fi_cq_tagged_entry));
  entry.olen = completion.overflow;
  entry.err = entry.prov_errno = completion.error;
  kErrorSource.set(&entry, domain_->fabric().api_version, completion.source);
  give_details(completion, entry);
}

void Cq::give_details(const Completion& completion, fi_cq_err_entry& entry) {
  // An entry that is used again still points to our buffer, with the length of the last error's data.
  if (entry.err_data == error_data_.data()) entry.err_data = nullptr;
  const MutableBytes data = std::as_writable_bytes(std::span(error_data_));
  if (completion.error == FI_EADDRNOTAVAIL && completion.peer != nullptr) {
    const AddressFormat::Encoded address = domain_->address_format().encode(*completion.peer);
    copy_bytes(data.data(), {address.data(), address.size()});
    return give_error_data(entry, data.first(address.size()));
  }
  if (!has_text(completion.error)) return give_error_data(entry, {});
  const size_t room = entry.err_data != nullptr && entry.err_data_size > 0 ? entry.err_data_size : SIZE_MAX;
  const std::string peer = completion.peer != nullptr ? "peer " + completion.peer->where() + ": " : "";
  std::snprintf(error_data_.data(), std::min(room, data.size()), "%s%s", peer.c_str(),
                cause_of(completion.error));
  give_error_data(entry, data.first(std::strlen(error_data_.data()) + 1));
}

// It takes no lock, so that a signal handler may call it.
int Cq::signal() {
  domain_->refuse_if_inherited();
  if (!workers_.wait_object().may_block()) return -FI_EINVAL;
  signalled_ = true;
  workers_.wait_object().signal();
  return 0;
}

int Cq::try_wait() {
  if (!workers_.wait_object().has_fd()) return -FI_EINVAL;
  domain_->refuse_if_inherited();
  return arm() && !signalled_.exchange(false) ? 0 : -FI_EAGAIN;
}

}  // namespace tether
