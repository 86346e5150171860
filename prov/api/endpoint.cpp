// The active endpoint: its options and its life.
#include "api/endpoint.hpp"

#include "api/capabilities.hpp"
#include "api/operations.hpp"
#include "api/options.hpp"
#include "api/provider.hpp"
#include "api/refusing.hpp"
#include "proto/inspection.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

std::atomic<uint64_t> endpoints_made = 0;  // relaxed: it orders nothing

fi_ops_ep endpoint_ops{.size = sizeof(fi_ops_ep),
                       .cancel = entry_point<&Endpoint::cancel>,
                       .getopt = entry_point<&Endpoint::get_option>,
                       .setopt = entry_point<&Endpoint::set_option>,
                       .tx_ctx = unsupported,
                       .rx_ctx = unsupported,
                       .rx_size_left = unsupported,
                       .tx_size_left = unsupported};

fi_ops_cm connection_ops{.size = sizeof(fi_ops_cm),
                         .setname = entry_point<&Endpoint::set_name>,
                         .getname = entry_point<&Endpoint::get_name>,
                         .getpeer = entry_point<&Endpoint::get_peer>,
                         .connect = entry_point<&Endpoint::connect>,
                         .listen = unsupported,
                         .accept = entry_point<&Endpoint::accept>,
                         .reject = unsupported,
                         .shutdown = entry_point<&Endpoint::shut_down>,
                         .join = unsupported};

}  // namespace

Result<std::unique_ptr<Endpoint>> Endpoint::open(Domain& domain, const fi_info* info, void* context) {
  domain.refuse_if_inherited();
  if (info == nullptr || info->ep_attr == nullptr) return Status(FI_EINVAL);
  const fi_ep_type type = info->ep_attr->type;
  if ((type != FI_EP_RDM && type != FI_EP_MSG) || (info->caps & ~caps_of(type)) != 0)
    return Status(FI_EINVAL);
  auto params = params_for(*info, domain.key());
  if (!params.ok()) return params.status();
  PassiveEndpoint* const namesake = PassiveEndpoint::checked(info->handle);
  RequestHandle* const request = type == FI_EP_MSG ? RequestHandle::checked(info->handle) : nullptr;
  if (request != nullptr && params->has_key_from_program && params->key != request->key()) {
    log_warning(
        "this request was not admitted by the accepting endpoint's key; give the passive endpoint that "
        "auth_key");
    return Status(FI_EINVAL);
  }
  if (request != nullptr) params->key = request->key();
  auto source = request != nullptr    ? request->listener()
                : namesake != nullptr ? namesake->address()
                                      : source_in(*info, domain.address_format(), *params);
  if (!source.ok()) return source.status();

  auto endpoint = std::make_unique<Endpoint>(domain, *info, *params, context);
  if (request != nullptr) endpoint->request_ = request->shared_from_this();
  if (const Status status = endpoint->take_address(*source); !status.ok()) return status;
  const Domain::Lock lock = domain.lock();
  domain.endpoints().insert(endpoint.get());
  return endpoint;
}

Endpoint::Lock::Lock(const Endpoint& endpoint) {
  endpoint.domain().refuse_if_inherited();
  if (endpoint.worker() == nullptr) of_domain_.emplace(endpoint.domain().mutex());
  // Another thread may have enabled it meanwhile.
  if (endpoint.worker() != nullptr) of_worker_.emplace(endpoint.worker()->mutex());
}

Endpoint::Endpoint(Domain& domain, const fi_info& info, Params params, void* context)
    : Object(FI_CLASS_EP, context),
      domain_(domain),
      bindings_(domain, *info.ep_attr),
      params_(std::move(params)),
      caps_(completed_caps(info.caps, info.ep_attr->type)),
      is_connection_(info.ep_attr->type == FI_EP_MSG),
      number_(endpoints_made.fetch_add(1, std::memory_order_relaxed)) {
  if (info.tx_attr != nullptr) transmit_.op_flags = info.tx_attr->op_flags & kTransmitOpFlags;
  if (info.rx_attr != nullptr) receive_.op_flags = info.rx_attr->op_flags & kReceiveOpFlags;
  if (info.tx_attr != nullptr && (info.tx_attr->msg_order & kRmaOrders) != 0)
    access_flags_ = MessageHeader::kInOrder;
  // What a program leaves to the provider does not stand in the way of its shared context.
  if (info.caps == 0 && info.ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT) caps_ &= ~kDirectedCaps;
  ops = &endpoint_ops;
  cm = &connection_ops;
  msg = &message_ops;
  tagged = &tagged_ops;
  rma = &rma_ops;
  atomic = &atomic_ops;
  refuse_all<FI_ENOSYS>(collective);
}

void Endpoint::become_context(size_t fid_class, ScalableEndpoint::Seat seat, const EndpointOptions& options,
                              std::unique_ptr<Network> network, bool admits_anyone) {
  fid.fclass = fid_class;
  seat_ = std::move(seat);
  caps_ &= fid_class == FI_CLASS_TX_CTX ? kTransmitCaps : kReceiveCaps;
  options_ = options;
  network_ = std::move(network);
  admits_anyone_ = admits_anyone;
}

Status Endpoint::take_address(const Address& wanted) {
  auto network = Network::open(params_, domain_->devices(), wanted,
                               is_connection_ ? Network::Role::kOnlyDials : Network::Role::kListens);
  if (!network.ok()) return network.status();
  network_ = std::move(*network);
  admits_anyone_ = !is_connection_ && admits_anyone(wanted, domain_->address_format());
  return {};
}

void Endpoint::set_faults(const FaultChances& chances) {
  params_.faults = chances;
  if (engine_) engine_->rendezvous_context().faults = Faults(chances);
}

PerLinkKind<Statistics> Endpoint::statistics() {
  PerLinkKind<Statistics> all = engine_ ? engine_->manager().statistics() : PerLinkKind<Statistics>();
  static_cast<WorkCounts&>(all[LinkKind::kVerbs]) = network_->work_counts();
  return all;
}

int Endpoint::refusal(uint64_t needed) const {
  return !is_enabled_ ? -FI_EOPBADSTATE : (caps_ & needed) != needed ? -FI_EOPNOTSUPP : -FI_ENOTCONN;
}

int Endpoint::bind(::fid* other, uint64_t flags) {
  const Domain::Lock lock = domain_->lock();
  if (worker() != nullptr && !is_enabled_) return -FI_EOPBADSTATE;
  const int error = bindings_.bind(other, flags, caps_, is_enabled_ ? resources_->worker : nullptr);
  if (error == 0 && is_enabled_) use_late_counter(flags);
  return error;
}

// Each of the ways that pass a counter by has to close.
void Endpoint::use_late_counter(uint64_t flags) {
  {
    const Worker::Lock lock = worker()->lock();
    if ((flags & FI_RECV) != 0) engine_->receive_queue().count_posted_receives();
    engine_->completers() = bindings_.completers();
    choose_fast_kinds();
  }
  if ((flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0) domain_->revoke_keys();
}

int Endpoint::enable() {
  const Domain::Lock lock = domain_->lock();
  if (worker() != nullptr) return is_enabled_ ? 0 : -FI_EOPBADSTATE;
  if (seat_.parent && seat_.parent->av() != nullptr && bindings_.av() == nullptr)
    bindings_.bind(&seat_.parent->av()->fid, 0, caps_, nullptr);
  if (const int error = bindings_.complete(caps_, is_connection_)) return error;
  auto resources = bindings_.join(is_connection_, params_.progress);
  if (resources.ok()) {
    resources_ = *resources;
    worker_.store(resources_->worker.get(), std::memory_order_release);
  }
  const Status status = resources.ok() ? start() : resources.status();
  warn_if_exhausted(status, "enable an endpoint");
  return status.code();
}

// If this fails, the endpoint admits nobody, and can only be closed.
Status Endpoint::start() {
  const Worker::Lock lock = worker()->lock();
  if (!options_.permits_shared_memory()) network_->do_without_shared_memory();
  SharedReceiveContext* const shared = bindings_.receive_context();
  Engine& engine = engine_.emplace(worker()->loop(), params_, resources_->regions, resources_->pools,
                                   shared != nullptr ? &shared->receives() : nullptr);
  if (const Status status = network_->start(resources_->links, engine.manager().acceptor()); !status.ok())
    return status;
  engine.completers() = bindings_.completers();
  if (reports_peer_events_) engine.events().enable();
  engine.manager().go_live(network_->address(), network_->transports(), admits_anyone_, network_->rdma(),
                           &resources_->links.incidents);
  if (is_connection_) {
    connection_.emplace(engine, *bindings_.eq(), fid);
  } else {
    AddressTable& table = bindings_.av()->table();
    engine.use_addresses(table);
    table.add(address_observer_);
    if ((caps_ & FI_SOURCE) != 0) {
      engine.recipient().sources = &table;
      engine.recipient().strangers_are_errors = (caps_ & FI_SOURCE_ERR) != 0;
    }
  }
  if (shared != nullptr) {
    engine.recipient().reports_all = bindings_.forced_flags(false) != 0;
    shared->receives().join(engine.recipient());
    if (network_->transports()[LinkKind::kVerbs] != nullptr) shared->note_rdma();
    caps_ &= ~FI_RECV;
  }
  transmit_.always = bindings_.forced_flags(true);
  receive_.always = bindings_.forced_flags(false);
  receive_.caps = caps_ & kReceiveCaps;
  receive_.directed = (caps_ & FI_DIRECTED_RECV) != 0 ? kMessageCaps
                      : (caps_ & kDirectedCaps) != 0  ? FI_TAGGED
                                                      : 0;
  is_enabled_ = true;
  worker()->residents().push_back(resident_);
  is_connection_ ? choose_fast_kinds() : allow_transmits();
  return {};
}

void Endpoint::allow_transmits() {
  transmit_.caps = caps_ & kTransmitCaps;
  choose_fast_kinds();
}

void Endpoint::choose_fast_kinds() {
  if (!is_enabled_) return;
  const auto kinds_of = [](const Side& side, bool may) { return may ? side.caps & kMessageCaps : 0; };
  const auto only_completes = [](const Side& side, uint64_t unusual) {
    return ((side.op_flags | side.always) & (FI_COMPLETION | unusual)) == FI_COMPLETION;
  };
  const Completer& sends = engine_->completers().send;
  const bool injects = transmit_.can(FI_SEND) && sends.counter == nullptr;
  fast_kinds_ = {
      .injects = kinds_of(transmit_, injects),
      .sends = kinds_of(transmit_,
                        injects && sends.queue != nullptr &&
                            only_completes(transmit_, FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE)),
      .receives = kinds_of(receive_, receive_.can(FI_RECV) && only_completes(receive_, FI_MULTI_RECV) &&
                                         engine_->receive_queue().requests().completes_plainly())};
}

void Endpoint::describe_for_stat(bool with_waits, std::string& lines) {
  lines += "endpoint number=" + std::to_string(number_) + " address=" + address().where() + "\n";
  inspect(*engine_, addresses(), with_waits, lines);
}

void Endpoint::forget_address(fi_addr_t index) {
  const Worker::Lock lock = worker()->lock();
  if (engine_) engine_->forget(index);
}

int Endpoint::open_ops(const char* name, uint64_t flags, void** table) {
  if (name == nullptr || table == nullptr) return -FI_EINVAL;
  if (std::strcmp(name, FI_TETHER_OPS_1) != 0) return -FI_ENOSYS;
  if (flags != 0) return -FI_EBADFLAGS;
  const Lock lock(*this);
  reports_peer_events_ = true;
  if (engine_) engine_->events().enable();
  *table = &extension_ops;
  return 0;
}

int Endpoint::control(int command, void* argument) {
  if (command == FI_ENABLE) return enable();
  const Lock lock(*this);
  const int result = exchange_op_flags(command, argument, &transmit_, &receive_);
  choose_fast_kinds();
  return result;
}

int Endpoint::get_option(int level, int name, void* value, size_t* length) {
  const Lock lock(*this);
  if (level == FI_OPT_ENDPOINT && name == FI_OPT_CM_DATA_SIZE && is_connection_)
    return give_option(kLargestPrivateData, value, length);
  return options_.get(level, name, value, length);
}

int Endpoint::set_option(int level, int name, const void* value, size_t length) {
  const Lock lock(*this);
  return options_.set(level, name, value, length, worker() != nullptr);
}

int Endpoint::get_name(void* address, size_t* length) {
  const Lock lock(*this);
  return domain_->address_format().give(seat_.parent ? seat_.parent->address() : network_->address(), address,
                                        length);
}

int Endpoint::set_name(void* address, size_t length) {
  const Lock lock(*this);
  if (seat_.parent) return -FI_EOPNOTSUPP;
  if (worker() != nullptr) return -FI_EOPBADSTATE;
  const auto wanted = domain_->address_format().decode(address, length);
  return wanted ? take_address(*wanted).code() : -FI_EINVAL;
}

ssize_t Endpoint::cancel(void* context) {
  const Lock lock(*this);
  // An operation that is past cancelling completes as usual, and that is no error.
  if (context != nullptr && is_enabled_) engine_->cancel(context);
  return 0;
}

// It enables the endpoint if the program has not.
int Endpoint::begin_connecting(bool as_acceptor) {
  if (!is_connection_) return -FI_EOPNOTSUPP;
  return as_acceptor == (request_ != nullptr) ? enable() : -FI_EOPBADSTATE;
}

int Endpoint::connect(const void* address, const void* data, size_t length) {
  domain_->refuse_if_inherited();
  const AddressFormat format = domain_->address_format();
  const auto private_data = private_data_from(data, length);
  const auto listener = address != nullptr ? format.decode(address, format.length_at(address)) : std::nullopt;
  if (!private_data || !listener) return -FI_EINVAL;
  if (const int error = begin_connecting(false)) return error;
  const Lock lock(*this);
  if (connection_->has_begun()) return -FI_EOPBADSTATE;
  connection_->connect(*listener, *private_data);
  allow_transmits();
  return 0;
}

int Endpoint::accept(const void* data, size_t length) {
  domain_->refuse_if_inherited();
  const auto private_data = private_data_from(data, length);
  if (!private_data) return -FI_EINVAL;
  if (const int error = begin_connecting(true)) return error;
  const Lock lock(*this);
  std::optional<ConnectionRequest> call = connection_->has_begun() ? std::nullopt : request_->take_call();
  if (!call) return -FI_EOPBADSTATE;
  if (call->carrier->kind() == LinkKind::kShm && !options_.permits_shared_memory()) {
    log_warning(
        "a request that came by shared memory is rejected; set FI_OPT_SHARED_MEMORY_PERMITTED on the passive "
        "endpoint too");
  }
  if (connection_->accept(*call, *private_data, *network_)) allow_transmits();
  return 0;
}

int Endpoint::shut_down(uint64_t flags) {
  const Lock lock(*this);
  if (!is_connection_) return -FI_EOPNOTSUPP;
  if (flags != 0) return -FI_EBADFLAGS;
  if (!connection_ || !connection_->has_begun()) return -FI_ENOTCONN;
  connection_->shut_down();
  return 0;
}

int Endpoint::get_peer(void* address, size_t* length) {
  const Lock lock(*this);
  if (!is_connection_) return -FI_EOPNOTSUPP;
  if (!connection_ || !connection_->has_begun()) return -FI_ENOTCONN;
  return domain_->address_format().give(only_peer()->session().address(), address, length);
}

Endpoint::~Endpoint() {
  guarded([&] {
    if (request_) request_->reject({});  // unless it was accepted
    if (worker() != nullptr) wind_down();
    return 0;
  });
  if (bindings_.eq() != nullptr) bindings_.eq()->forget(fid);
  const BiasedLock::Guard lock(domain_->mutex());
  domain_->endpoints().erase(this);
  address_observer_.hook.unlink();
  if (worker() == nullptr) return;
  {
    const Worker::Lock worker_lock = worker()->lock();
    stop();  // unless wind_down() has
  }
  domain_->leave(*resources_);
}

void Endpoint::wind_down() {
  const Time start = now();
  Worker::Lock lock = worker()->lock();
  if (!is_enabled_) return;
  fast_kinds_ = {};
  if (connection_) connection_->raise_no_more_events();
  // It lets no exception out, since the worker's pools must get all of this endpoint's requests back.
  const auto poll = [this] {
    worker()->loop().look_at_every_socket();
    worker()->poll_even_if_stopped();
  };
  engine_->wind_down();
  // Those who are calling just now get a goodbye, and need not dial until their time runs out.
  for (int step = 0; step < 2; ++step) poll();  // their connections, then their hellos
  while (!engine_->wind_down()) {
    poll();
    const Worker::Unlocked unlocked(lock);
    {
      // A peer that has to take our last messages may be another endpoint of this thread.
      const Domain::Lock domain_lock = domain_->lock();
      domain_->poll_workers();
    }
    nap_while_closing(start);
  }
  const std::string totals =
      params_.stats ? describe(statistics()) + describe(engine_->manager().rail_statistics()) : "";
  stop();  // before the lock is released, or another thread's poll could admit a new peer
  if (params_.stats) write_to_stderr(totals);
}

void Endpoint::stop() {
  resident_.hook.unlink();
  is_enabled_ = false;
  fast_kinds_ = {};
  connection_.reset();
  engine_.reset();
  network_.reset();
}

bool Endpoint::wind_down_for_exit() {
  fast_kinds_ = {};
  if (connection_) connection_->raise_no_more_events();
  return !is_enabled_ || engine_->wind_down(Peer::Parting::kAsIfDead);
}

// Most peers answer within the first millisecond. One that computes may take minutes.
void nap_while_closing(Time start) {
  const Duration waited = now() - start;
  if (waited >= 1ms) std::this_thread::sleep_for(std::clamp<Duration>(waited / 64, 100us, 4ms));
}

}  // namespace tether
