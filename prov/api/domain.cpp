// The domain: the parent of endpoints, and the owner of their workers, their devices and the memory regions.
#include "api/domain.hpp"

#include "api/av.hpp"
#include "api/cq.hpp"
#include "api/endpoint.hpp"
#include "api/mr.hpp"
#include "api/operations.hpp"
#include "api/provider.hpp"
#include "api/scalable_endpoint.hpp"
#include "api/shared_context.hpp"

namespace tether {
namespace {

fi_ops_domain domain_ops{.size = sizeof(fi_ops_domain),
                         .av_open = open_in<Av, Domain>,
                         .cq_open = open_in<Cq, Domain>,
                         .endpoint = open_in<Endpoint, Domain>,
                         .scalable_ep = open_in<ScalableEndpoint, Domain>,
                         .cntr_open = open_in<Cntr, Domain>,
                         .poll_open = unsupported,
                         .stx_ctx = open_in<SharedTransmitContext, Domain>,
                         .srx_ctx = open_in<SharedReceiveContext, Domain>,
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
  Process::instance().add(*domain);
  return domain;
}

Domain::Domain(Fabric& fabric, const fi_info& info, AddressFormat format, void* context)
    : Object(FI_CLASS_DOMAIN, context),
      fabric_(fabric),
      format_(format),
      av_type_(info.domain_attr->av_type),
      mr_mode_(info.domain_attr->mr_mode),
      has_promised_progress_(has_automatic_progress(info)),
      has_shared_transmit_contexts_(
          info.domain_attr->max_ep_stx_ctx > 0 ||
          (info.ep_attr != nullptr && info.ep_attr->tx_ctx_cnt == FI_SHARED_CONTEXT)),
      regions_(region_rules_of(mr_mode_)) {
  ops = &domain_ops;
  mr = &Mr::registration_ops;
}

Domain::~Domain() { Process::instance().remove(*this); }

std::vector<std::shared_ptr<Worker>> Domain::workers() const {
  std::vector<std::shared_ptr<Worker>> workers;
  for (const std::weak_ptr<Worker>& each : workers_) {
    if (auto worker = each.lock()) workers.push_back(std::move(worker));
  }
  return workers;
}

bool Domain::adopt_in_child() {
  is_left_to_parent_ = !mutex_.reset_after_fork() || !endpoints_.empty();
  for (const std::weak_ptr<Worker>& each : workers_) {
    const std::shared_ptr<Worker> worker = each.lock();
    if (!worker) continue;
    worker->leave_to_parent();
    is_left_to_parent_ = true;
  }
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

Result<std::shared_ptr<Worker>> Domain::make_worker() {
  auto worker = Worker::open();
  if (!worker.ok()) return worker;
  const auto lock = Process::instance().lock();
  std::erase_if(workers_, std::mem_fn(&std::weak_ptr<Worker>::expired));
  workers_.push_back(*worker);
  return worker;
}

Result<WorkerResources*> Domain::enter(const std::shared_ptr<Worker>& worker, ProgressMode mode) {
  WorkerResources& resources = busy_workers_.try_emplace(worker.get(), worker, regions_).first->second;
  ++resources.endpoint_count;
  const auto leave_again = [this](WorkerResources* entered) { leave(*entered); };
  std::unique_ptr<WorkerResources, decltype(leave_again)> entered(&resources, leave_again);
  for (PollSet<>* follower : followers_) {
    if (const Status status = seat(resources, *follower); !status.ok()) return status;
  }
  const Status status = stand_by(worker, mode);
  if (!status.ok() && has_promised_progress_) return status;
  static std::atomic<bool> has_warned = false;  // relaxed: it orders nothing
  if (!status.ok() && !has_warned.exchange(true, std::memory_order_relaxed)) {
    log_warning(
        "cannot start the progress thread (%s), so work goes on only while the program polls; check "
        "`ulimit -u`, `-v` and `-n`, or set FI_TETHER_PROGRESS=manual",
        status.text());
  }
  return entered.release();
}

Status Domain::stand_by(const std::shared_ptr<Worker>& worker, ProgressMode mode) {
  if (has_promised_progress_) mode = ProgressMode::kAuto;
  if (mode == ProgressMode::kManual) return {};
  if (!progress_thread_) {
    auto thread = ProgressThread::start(mode == ProgressMode::kAuto);
    if (!thread.ok()) return thread.status();
    progress_thread_ = std::move(*thread);
  }
  const Worker::Lock lock = worker->lock();
  return progress_thread_->add(worker);
}

void Domain::leave(WorkerResources& resources) {
  if (--resources.endpoint_count > 0) return;
  resources.followers.clear();
  const std::shared_ptr<Worker> worker = resources.worker;
  {
    const Worker::Lock lock = worker->lock();
    if (progress_thread_) progress_thread_->remove(*worker);
    busy_workers_.erase(worker.get());
  }
  if (!busy_workers_.empty()) return;
  // That ends the thread and closes the devices, so a forked child can use a domain that has no endpoint.
  progress_thread_.reset();
  regions_.drop_registrations();
}

Status Domain::seat(WorkerResources& resources, PollSet<>& follower) {
  if (resources.followers.contains(&follower)) return {};
  auto seat = follower.join(resources.worker);
  if (seat.ok()) resources.followers.emplace(&follower, std::move(*seat));
  return seat.status();
}

Status Domain::follow(PollSet<>& set) {
  if (std::ranges::count(followers_, &set) == 0) followers_.push_back(&set);
  for (auto& [worker, resources] : busy_workers_) {
    if (const Status status = seat(resources, set); !status.ok()) return status;
  }
  return {};
}

void Domain::unfollow(PollSet<>& set) {
  if (std::erase(followers_, &set) == 0) return;
  for (auto& [worker, resources] : busy_workers_) resources.followers.erase(&set);
}

void Domain::poll_workers() {
  for (auto& [worker, resources] : busy_workers_) {
    const Worker::Lock lock = worker->lock();
    worker->poll();
  }
}

}  // namespace tether
