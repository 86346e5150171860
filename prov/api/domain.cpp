// The domain: the parent of endpoints, and the one lock over all that they share.
#include "api/domain.hpp"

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
          return open_object<Cntr>(counter, Domain::of(domain), attributes, context);
        },
    .poll_open = unsupported,
    .stx_ctx = unsupported,
    .srx_ctx = unsupported,
    .query_atomic = query_atomic,
    .query_collective = unsupported,
    .endpoint2 = unsupported};

// FI_REG_MR, which later headers warn of by name.
constexpr uint64_t kReportRegistrations = uint64_t{1} << 59;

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
    domain->mutex_.never_bias();
    domain->progress_thread_ = start_thread(Callback<>::to<&Domain::make_progress>(domain.get()));
  }
  Process::instance().add(*domain);
  return domain;
}

Domain::Domain(Fabric& fabric, const fi_info& info, AddressFormat format, void* context)
    : Object(FI_CLASS_DOMAIN, context),
      fabric_(fabric),
      format_(format),
      av_type_(info.domain_attr->av_type),
      mr_mode_(info.domain_attr->mr_mode),
      regions_(region_rules_of(mr_mode_)) {
  ops = &domain_ops;
  mr = &Mr::registration_ops;
}

Domain::~Domain() {
  Process::instance().remove(*this);
  if (!progress_thread_) return;
  {
    const Lock held = lock();
    closing_ = true;
    endpoints_.wake();
  }
  progress_thread_->join();
}

bool Domain::adopt_in_child() {
  is_left_to_parent_ = !mutex_.reset_after_fork() || !members_.empty() || progress_thread_ != nullptr;
  owner_ = {};
  return !is_left_to_parent_;
}

int Domain::bind(::fid* other, uint64_t flags) {
  if ((flags & ~kReportRegistrations) != 0) return -FI_EBADFLAGS;
  Eq* const eq = Eq::checked(other);
  const Lock held = lock();
  if (eq == nullptr || eq_) return -FI_EINVAL;
  eq->refuse_if_inherited();
  eq_ = Use(*eq);
  reports_registrations_ = flags != 0;
  return 0;
}

int Domain::control(int command, void* argument) {
  if (command != FI_MAP_RAW_MR && command != FI_UNMAP_KEY) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  // A mapped key holds no resource.
  return command == FI_MAP_RAW_MR ? map_raw_key(*static_cast<const struct fi_mr_map_raw*>(argument)) : 0;
}

Status Domain::follow(Waiter& waiter) {
  if (std::ranges::count(followers_, &waiter) == 0) followers_.push_back(&waiter);
  for (EventLoop* loop : endpoints_.loops()) {
    if (const Status status = waiter.attach(*loop); !status.ok()) return status;
  }
  return {};
}

void Domain::unfollow(Waiter& waiter) {
  waiter.disarm();
  std::erase(followers_, &waiter);
}

void Domain::rest(Lock& lock, Waiter* armed, Patience& patience) {
  const Waiter::Sleep sleep(armed);
  const Unlocked unlocked(lock);
  patience.rest(armed != nullptr ? &armed->descriptor() : nullptr);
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
