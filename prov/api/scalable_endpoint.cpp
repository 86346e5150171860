// The scalable endpoint: one name for several contexts, each of which is an Endpoint with one direction.
#include "api/scalable_endpoint.hpp"

#include "api/endpoint.hpp"
#include "api/operations.hpp"
#include "api/provider.hpp"
#include "api/refusing.hpp"

namespace tether {
namespace {

fi_ops_ep scalable_ops{.size = sizeof(fi_ops_ep),
                       .cancel = unsupported,
                       .getopt = entry_point<&ScalableEndpoint::get_option>,
                       .setopt = entry_point<&ScalableEndpoint::set_option>,
                       .tx_ctx = entry_point<&ScalableEndpoint::open_transmit_context>,
                       .rx_ctx = entry_point<&ScalableEndpoint::open_receive_context>,
                       .rx_size_left = unsupported,
                       .tx_size_left = unsupported};

fi_ops_cm scalable_name_ops{.size = sizeof(fi_ops_cm),
                            .setname = entry_point<&ScalableEndpoint::set_name>,
                            .getname = entry_point<&ScalableEndpoint::get_name>,
                            .getpeer = unsupported,
                            .connect = unsupported,
                            .listen = unsupported,
                            .accept = unsupported,
                            .reject = unsupported,
                            .shutdown = unsupported,
                            .join = unsupported};

}  // namespace

Result<std::unique_ptr<ScalableEndpoint>> ScalableEndpoint::open(Domain& domain, const fi_info* info,
                                                                 void* context) {
  domain.refuse_if_inherited();
  if (info == nullptr || info->ep_attr == nullptr || info->tx_attr == nullptr || info->rx_attr == nullptr ||
      (info->caps & ~caps_of(FI_EP_RDM)) != 0)
    return Status(FI_EINVAL);
  const fi_ep_attr& asked = *info->ep_attr;
  if (asked.type != FI_EP_RDM || std::max(asked.tx_ctx_cnt, asked.rx_ctx_cnt) > kMostContexts) {
    log_warning(
        "a scalable endpoint must be of type FI_EP_RDM, with up to %zu contexts of each kind, none shared",
        kMostContexts);
    return Status(FI_EINVAL);
  }
  auto params = params_for(*info, domain.key());
  auto source = params.ok() ? source_in(*info, domain.address_format(), *params) : params.status();
  if (!source.ok()) return source.status();
  auto endpoint = std::make_unique<ScalableEndpoint>(domain, *info, *params, context);
  if (const Status status = endpoint->take_address(*source); !status.ok()) return status;
  return endpoint;
}

ScalableEndpoint::ScalableEndpoint(Domain& domain, const fi_info& info, Params params, void* context)
    : Object(FI_CLASS_SEP, context),
      domain_(domain),
      info_(copy_of(&info)),
      params_(std::move(params)),
      transmit_tokens_(std::max<size_t>(info.ep_attr->tx_ctx_cnt, 1)),
      receive_tokens_(std::max<size_t>(info.ep_attr->rx_ctx_cnt, 1)) {
  ops = &scalable_ops;
  cm = &scalable_name_ops;
  refuse_all(msg);
  refuse_all(tagged);
  refuse_all(rma);
  refuse_all(atomic);
  refuse_all<FI_ENOSYS>(collective);
}

Status ScalableEndpoint::take_address(const Address& wanted) {
  auto row =
      Network::open_row(params_, domain_->devices(), wanted, Network::Role::kListens, receive_tokens_.size());
  if (!row.ok()) return row.status();
  networks_ = std::move(*row);
  wanted_ = wanted;
  address_ = networks_.front()->address();
  return {};
}

int ScalableEndpoint::bind(::fid* other, uint64_t /*flags*/) {
  const Domain::Lock lock = domain_->lock();
  if (Eq* const eq = Eq::checked(other); eq != nullptr && !eq_) {
    eq->refuse_if_inherited();
    eq_ = Use(*eq);
    return 0;
  }
  Av* const av = Av::checked(other);
  if (av == nullptr || &av->domain() != domain_.get() || av_) return -FI_EINVAL;
  av_ = Use(*av);
  return 0;
}

// Only its contexts have anything to start.
int ScalableEndpoint::control(int command, void* /*argument*/) {
  const Domain::Lock lock = domain_->lock();
  return command != FI_ENABLE ? -FI_ENOSYS : av_ ? 0 : -FI_ENOAV;
}

int ScalableEndpoint::get_option(int level, int name, void* value, size_t* length) {
  const Domain::Lock lock = domain_->lock();
  return options_.get(level, name, value, length);
}

// It would not reach a context that is open already.
int ScalableEndpoint::set_option(int level, int name, const void* value, size_t length) {
  const Domain::Lock lock = domain_->lock();
  EndpointOptions changed = options_;
  if (const int error = changed.set(level, name, value, length, false)) return error;
  if (has_opened_any_) return -FI_EOPBADSTATE;
  options_ = changed;
  return 0;
}

int ScalableEndpoint::get_name(void* address, size_t* length) {
  const Domain::Lock lock = domain_->lock();
  return domain_->address_format().give(address_, address, length);
}

int ScalableEndpoint::set_name(void* address, size_t length) {
  const Domain::Lock lock = domain_->lock();
  if (has_opened_any_) return -FI_EOPBADSTATE;
  const auto wanted = domain_->address_format().decode(address, length);
  return wanted ? take_address(*wanted).code() : -FI_EINVAL;
}

int ScalableEndpoint::check_opening(const Tokens& tokens, int index, uint64_t caps, fid_ep** handle) const {
  // Programs repeat FI_NAMED_RX_CTX here, and any peer may name a context.
  if (handle == nullptr || index < 0 || std::cmp_greater_equal(index, tokens.size()) ||
      (caps & ~(completed_caps(info_->caps, FI_EP_RDM) | FI_NAMED_RX_CTX)) != 0)
    return -FI_EINVAL;
  return tokens[static_cast<size_t>(index)].expired() ? 0 : -FI_EBUSY;
}

int ScalableEndpoint::open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** handle,
                                            void* context) {
  domain_->refuse_if_inherited();
  const Info info = copy_of(info_.get());
  if (attributes != nullptr) {
    *info->tx_attr = *attributes;
    info->tx_attr->msg_order |= info_->tx_attr->msg_order;
  }
  auto endpoint = std::make_unique<Endpoint>(*domain_, *info, params_, context);
  const Domain::Lock lock = domain_->lock();
  if (const int error = check_opening(transmit_tokens_, index, info->tx_attr->caps, handle)) return error;
  Address anywhere = wanted_;
  anywhere.port = 0;
  auto network = Network::open(params_, domain_->devices(), anywhere, Network::Role::kListens);
  if (!network.ok()) return network.status().code();
  (*network)->name_parent(address_);
  seat(*endpoint, FI_CLASS_TX_CTX, transmit_tokens_[static_cast<size_t>(index)], *network);
  *handle = endpoint.release();
  return 0;
}

int ScalableEndpoint::open_receive_context(int index, fi_rx_attr* attributes, fid_ep** handle,
                                           void* context) {
  domain_->refuse_if_inherited();
  const Info info = copy_of(info_.get());
  if (attributes != nullptr) *info->rx_attr = *attributes;
  auto endpoint = std::make_unique<Endpoint>(*domain_, *info, params_, context);
  const Domain::Lock lock = domain_->lock();
  if (const int error = check_opening(receive_tokens_, index, info->rx_attr->caps, handle)) return error;
  std::unique_ptr<Network>& network = networks_[static_cast<size_t>(index)];
  if (!network) {
    log_warning(
        "receive context %d has been closed, and its peers take it for gone; open a new scalable endpoint",
        index);
    return -FI_EOPBADSTATE;
  }
  seat(*endpoint, FI_CLASS_RX_CTX, receive_tokens_[static_cast<size_t>(index)], network);
  *handle = endpoint.release();
  return 0;
}

// It takes `network` unless it fails. Only callees know a transmit context, and they know its id.
void ScalableEndpoint::seat(Endpoint& context, size_t fid_class, std::weak_ptr<void>& token,
                            std::unique_ptr<Network>& network) {
  Seat taken{Use(*this), std::make_shared<bool>()};
  domain_->endpoints().insert(&context);
  token = taken.token;
  has_opened_any_ = true;
  context.become_context(fid_class, std::move(taken), options_, std::move(network),
                         fid_class == FI_CLASS_RX_CTX && admits_anyone(wanted_, domain_->address_format()));
}

}  // namespace tether
