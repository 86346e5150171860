// The domain: the parent of endpoints, and the one lock over all that they share.
#include "api/domain.hpp"

#include <unistd.h>

#include <tuple>

#include "api/av.hpp"
#include "api/cq.hpp"
#include "api/endpoint.hpp"
#include "api/mr.hpp"
#include "api/operations.hpp"
#include "api/provider.hpp"
#include "base/thread.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

fi_ops_domain domain_ops{
    .size = sizeof(fi_ops_domain),
    .av_open = [](fid_domain* domain, fi_av_attr* attributes, fid_av** av,
                  void* context) { return open_object<Av>(av, Domain::of(domain), attributes, context); },
    .cq_open = [](fid_domain* domain, fi_cq_attr* attributes, fid_cq** cq,
                  void* context) { return open_object<Cq>(cq, Domain::of(domain), attributes, context); },
    .endpoint =
        [](fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) {
          return open_object<Endpoint>(endpoint, Domain::of(domain), info, context);
        },
    .scalable_ep = unsupported,
    .cntr_open =
        [](fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** counter, void* context) {
          return open_object<Counter>(counter, Domain::of(domain), attributes, context);
        },
    .poll_open = unsupported,
    .stx_ctx = unsupported,
    .srx_ctx = unsupported,
    .query_atomic = query_atomic,
    .query_collective = unsupported,
    .endpoint2 = unsupported};

// Only connections have control operations that outlast their call.
bool has_automatic_progress(const fi_info& info) {
  const bool connects = info.ep_attr != nullptr && info.ep_attr->type == FI_EP_MSG;
  return number_in(info.domain_attr->data_progress) == FI_PROGRESS_AUTO ||
         (connects && number_in(info.domain_attr->control_progress) == FI_PROGRESS_AUTO);
}

}  // namespace

Result<std::unique_ptr<Domain>> Domain::open(Fabric& fabric, const fi_info* info, void* context) {
  const auto format = info != nullptr ? AddressFormat::from(info->addr_format) : std::nullopt;
  if (!format || info->domain_attr == nullptr) return Status(FI_EINVAL);
  auto domain = std::make_unique<Domain>(fabric, *info, *format, context);
  auto key = key_in(info->domain_attr, {});
  if (!key.ok()) return key.status();
  domain->key_ = *key;
  if (has_automatic_progress(*info)) {
    if (const Status status = domain->endpoints_.open(FI_WAIT_FD); !status.ok()) return status;
    domain->progress_thread_ = start_thread(Callback<>::to<&Domain::make_progress>(domain.get()));
  }
  return domain;
}

Domain::Domain(Fabric& fabric, const fi_info& info, AddressFormat format, void* context)
    : Object(FI_CLASS_DOMAIN, context),
      fabric_(fabric),
      format_(format),
      av_type_(info.domain_attr->av_type),
      needs_lock_(info.domain_attr->threading != FI_THREAD_DOMAIN || has_automatic_progress(info)),
      regions_(region_rules_of(info.domain_attr->mr_mode)),
      process_(getpid()) {
  ops = &domain_ops;
  mr = &Mr::registration_ops;
}

Domain::~Domain() {
  if (!progress_thread_) return;
  if (process_ != getpid()) {
    std::ignore = progress_thread_.release();  // a forked child has no such thread
    return;
  }
  {
    const Lock held = lock();
    closing_ = true;
    endpoints_.wake();
  }
  progress_thread_->join();
}

std::mutex& Domain::share_with_eq() {
  if (!needs_lock_) needs_lock_ = true;  // no write while other threads may be reading it
  return mutex_;
}

Status Domain::follow(Waiter& waiter) {
  if (std::ranges::count(followers_, &waiter) == 0) followers_.push_back(&waiter);
  for (Reactor* reactor : endpoints_.reactors()) {
    if (const Status status = waiter.attach(*reactor); !status.ok()) return status;
  }
  return {};
}

void Domain::unfollow(Waiter& waiter) {
  waiter.disarm();
  std::erase(followers_, &waiter);
}

void Domain::yield(Lock& lock) {
  fruitless_reads_ = 0;
  const Unlocked unlocked(lock);
  std::this_thread::yield();
}

void Domain::rest(Lock& lock, Waiter* armed, const Patience& patience) {
  if (armed != nullptr) armed->begin_sleep();
  if (const Unlocked unlocked(lock); armed != nullptr) {
    armed->descriptor().sleep_until(patience.deadline());
  } else if (!patience.is_spinning()) {
    std::this_thread::yield();
  }
  if (armed != nullptr) armed->end_sleep();
}

void Domain::make_progress() {
  for (Lock held = lock(); !closing_;) {
    // While the application polls, being woken for each message would only slow both sides down.
    const bool naps = polled_;
    if (naps) endpoints_.disarm();
    poll(endpoints_);
    polled_ = false;
    const bool sleeps = !naps && endpoints_.arm();
    const Unlocked unlocked(held);
    if (sleeps) {
      endpoints_.descriptor().sleep_until(kNever);
    } else if (naps) {
      std::this_thread::sleep_for(1ms);
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace tether
