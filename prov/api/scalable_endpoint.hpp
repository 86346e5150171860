// The scalable endpoint: one name for several contexts, each of which is an Endpoint with one direction.
//
// Receive context N has the name's port and id plus N, so a peer finds it with no help. A transmit context
// has a port and an id of its own, and its hello says whose it is.
#pragma once

#include <rdma/fi_endpoint.h>

#include "api/av.hpp"
#include "api/endpoint_options.hpp"
#include "api/eq.hpp"
#include "api/info.hpp"
#include "session/network.hpp"

namespace tether {

// The domain's lock guards it.
class ScalableEndpoint final : public Object<ScalableEndpoint, fid_ep> {
 public:
  // A context's place in it, which keeps it open.
  struct Seat {
    Use<ScalableEndpoint> parent;
    std::shared_ptr<void> token;
  };

  static Result<std::unique_ptr<ScalableEndpoint>> open(Domain& domain, const fi_info* info, void* context);
  ScalableEndpoint(Domain& domain, const fi_info& info, Params params, void* context);

  bool is_inherited() const { return domain_->is_inherited(); }
  const Address& address() const { return address_; }
  Av* av() const { return av_.get(); }

  // These take the lock.
  int bind(::fid* other, uint64_t flags);
  int control(int command, void* argument);
  int get_option(int level, int name, void* value, size_t* length);
  int set_option(int level, int name, const void* value, size_t length);
  int get_name(void* address, size_t* length);
  int set_name(void* address, size_t length);
  int open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** handle, void* context);
  int open_receive_context(int index, fi_rx_attr* attributes, fid_ep** handle, void* context);

 private:
  using Tokens = std::vector<std::weak_ptr<void>>;

  Status take_address(const Address& wanted);
  int check_opening(const Tokens& tokens, int index, uint64_t caps, fid_ep** handle) const;
  void seat(Endpoint& context, size_t fid_class, std::weak_ptr<void>& token,
            std::unique_ptr<Network>& network);

  Use<Domain> domain_;
  Use<Av> av_;
  Use<Eq> eq_;
  Info info_;
  Params params_;
  EndpointOptions options_{params_};
  bool has_opened_any_ = false;
  Address wanted_;
  Address address_;
  Tokens transmit_tokens_;
  Tokens receive_tokens_;
  std::vector<std::unique_ptr<Network>> networks_;  // of the receive contexts that have not been opened
};

}  // namespace tether
