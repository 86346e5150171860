// The part of the endpoint that is FI_EP_MSG: connecting, accepting, and the events that they raise.
#include <tuple>

#include "api/capabilities.hpp"
#include "api/endpoint.hpp"

namespace tether {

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
  if (has_begun_connecting()) return -FI_EOPBADSTATE;
  only_peer_->connect_once(*listener, *private_data, *this);
  transmit_.caps = caps_ & kTransmitCaps;
  worker()->loop().poll_everything();  // on one host, that sends the request
  return 0;
}

int Endpoint::accept(const void* data, size_t length) {
  domain_->refuse_if_inherited();
  const auto private_data = private_data_from(data, length);
  if (!private_data) return -FI_EINVAL;
  if (const int error = begin_connecting(true)) return error;
  const Lock lock(*this);
  if (has_begun_connecting()) return -FI_EOPBADSTATE;
  std::optional<ConnectionRequest> call = request_->take_call();
  if (!call) return -FI_EOPBADSTATE;
  const Status status = accept_call(*call, *private_data);
  if (status.ok()) transmit_.caps = caps_ & kTransmitCaps;
  // A caller that has left meanwhile is an event, as it would be a moment later.
  if (!status.ok()) on_refused(status.is_exhaustion() ? status : Status(FI_ECONNABORTED), {});
  return 0;
}

Status Endpoint::accept_call(ConnectionRequest& call, const PrivateData& data) {
  const std::optional<Ip> ip = call.carrier->local_ip();
  auto resume_port =
      ip ? network_->listen_for_resume(params_, *ip, engine_->manager().acceptor()) : uint16_t{0};
  if (resume_port.ok()) return only_peer_->accept(call, *resume_port, data, *this);
  if (resume_port.status().is_exhaustion())
    std::ignore = call.answer(Hello::for_exhaustion(resume_port.status()));
  return resume_port.status();
}

int Endpoint::shut_down(uint64_t flags) {
  const Lock lock(*this);
  if (!is_connection_) return -FI_EOPNOTSUPP;
  if (flags != 0) return -FI_EBADFLAGS;
  if (!has_begun_connecting()) return -FI_ENOTCONN;
  only_peer_->wind_down();
  // The link returns reads without the peer's help, and then every operation is over.
  while (only_peer_->is_fetching()) worker()->loop().poll_everything();
  return 0;
}

int Endpoint::get_peer(void* address, size_t* length) {
  const Lock lock(*this);
  if (!is_connection_) return -FI_EOPNOTSUPP;
  if (!has_begun_connecting()) return -FI_ENOTCONN;
  return domain_->address_format().give(only_peer_->address(), address, length);
}

void Endpoint::on_established(const PrivateData& data) {
  if (!closing_) eq_->post(FI_CONNECTED, fid, nullptr, data);
}

void Endpoint::on_refused(Status cause, const PrivateData& data) {
  if (!closing_) eq_->post_error(fid, cause, data);
}

void Endpoint::on_shut_down() {
  if (!closing_) eq_->post(FI_SHUTDOWN, fid, nullptr, {});
}

}  // namespace tether
