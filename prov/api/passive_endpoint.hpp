// The passive endpoint: listens for FI_EP_MSG connections, and holds each request until it is answered.
#pragma once

#include <rdma/fi_endpoint.h>

#include "api/address_format.hpp"
#include "api/endpoint_options.hpp"
#include "api/eq.hpp"
#include "session/acceptor.hpp"
#include "session/network.hpp"

namespace tether {

// The handle in an FI_CONNREQ event. Its passive endpoint shares it with the endpoint that is opened for it.
class RequestHandle final : public ::fid, public std::enable_shared_from_this<RequestHandle> {
 public:
  // Null for any other handle.
  static RequestHandle* checked(::fid* handle);

  RequestHandle(ConnectionRequest call, Address listener);
  ~RequestHandle() { reject({}); }

  const Key& key() const { return key_; }
  const Address& listener() const { return listener_; }
  bool is_answered() const { return answered_; }
  // Nothing if it has been answered.
  std::optional<ConnectionRequest> take_call();
  bool reject(const PrivateData& data);
  int close();

 private:
  Owner owner_;
  Key key_;
  ConnectionRequest call_;
  Address listener_;
  std::atomic<bool> answered_ = false;  // sequentially consistent: whoever sets it gets `call_`
};

// Nothing for more than FI_OPT_CM_DATA_SIZE.
std::optional<PrivateData> private_data_from(const void* data, size_t length);

class PassiveEndpoint final : public Object<PassiveEndpoint, fid_pep> {
 public:
  static Result<std::unique_ptr<PassiveEndpoint>> open(Fabric& fabric, const fi_info* info, void* context);
  PassiveEndpoint(Fabric& fabric, Info info, AddressFormat format, Params params,
                  std::shared_ptr<Worker> worker, void* context);
  ~PassiveEndpoint();

  bool is_inherited() const { return owner_.is_another_process(); }
  Address address();

  int bind(::fid* other, uint64_t flags);
  int control(int command, void* argument);
  int get_name(void* address, size_t* length);
  int set_name(void* address, size_t length);
  int get_option(int level, int name, void* value, size_t* length);
  int set_option(int level, int name, const void* value, size_t length);
  int listen();
  int reject(::fid* handle, const void* data, size_t length);

 private:
  Worker::Lock lock();
  Status bind_to(const Address& wanted);
  void on_request(ConnectionRequest& call);

  Use<Fabric> fabric_;
  Use<Eq> eq_;
  Info info_;
  AddressFormat format_;
  Params params_;
  EndpointOptions options_{params_};
  bool admits_anyone_ = false;
  bool listening_ = false;
  Owner owner_;
  PollSet<>::Seat seat_;
  // Each needs those before it. It belongs to no domain, so it has a worker and devices of its own.
  DeviceTable devices_;
  std::shared_ptr<Worker> worker_;
  SharedLinks links_{worker_->loop()};
  std::unique_ptr<Network> network_;
  Acceptor acceptor_{worker_->loop(), params_, Purpose::kConnection,
                     Callback<ConnectionRequest&>::to<&PassiveEndpoint::on_request>(this)};
  std::vector<std::shared_ptr<RequestHandle>> requests_;
};

}  // namespace tether
