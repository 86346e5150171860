// The few things that connections ask of rdma_cm.
#include "link/verbs/cm.hpp"

#include "base/cancellation.hpp"
#include "base/log.hpp"
#include "link/verbs/handles.hpp"
#include "link/verbs/rdma_core.hpp"

namespace tether {
namespace {

constexpr int kResolveMilliseconds = 400;

rdma_conn_param parameters_for(uint32_t queue_pair, Bytes data) {
  rdma_conn_param parameters{};
  parameters.private_data = data.data();
  parameters.private_data_len = static_cast<uint8_t>(data.size());
  parameters.srq = 1;
  parameters.qp_num = queue_pair;
  return parameters;
}

}  // namespace

Result<std::unique_ptr<CmChannel>> CmChannel::open(EventLoop& loop, Callback<CmEvent&> on_event) {
  const StandardStreamsHold hold;
  if (const char* const obstacle = load_rdmacm()) {
    log_info("rdma_cm is not used: %s", obstacle);
    return Status(FI_ENODEV);
  }
  rdma_event_channel* const made = rdma_create_event_channel();
  if (made == nullptr) return verbs_failure();
  std::shared_ptr<rdma_event_channel> owned(made, [](rdma_event_channel* done) {
    const NoCancellation no_cancellation;
    rdma_destroy_event_channel(done);
  });
  auto events = non_blocking_copy_of(made->fd);
  if (!events.ok()) return events.status();
  auto channel = std::make_unique<CmChannel>(loop, std::move(owned), std::move(*events), on_event);
  if (const Status status = channel->watch_.want(EPOLLIN); !status.ok()) return status;
  return channel;
}

CmChannel::CmChannel(EventLoop& loop, std::shared_ptr<rdma_event_channel> channel, Fd events,
                     Callback<CmEvent&> on_event)
    : loop_(loop),
      channel_(std::move(channel)),
      watch_(loop, std::move(events), Callback<uint32_t>::to<&CmChannel::on_ready>(this)),
      on_event_(on_event) {}

Result<CmId> CmChannel::make_id() const {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) return verbs_failure();
  return adopt(id);
}

CmId CmChannel::adopt(rdma_cm_id* id) const {
  return {id, [channel = channel_](rdma_cm_id* done) {
            const NoCancellation no_cancellation;
            rdma_destroy_id(done);
          }};
}

// An event is acknowledged first, since destroying its identifier waits for that.
void CmChannel::on_ready(uint32_t /*events*/) {
  const StandardStreamsHold hold;  // rdma_cm opens a device with its first event
  rdma_cm_event* raw = nullptr;
  if (rdma_get_cm_event(channel_.get(), &raw) != 0) return;
  std::array<std::byte, UINT8_MAX> data;
  const size_t length = raw->param.conn.private_data != nullptr ? raw->param.conn.private_data_len : 0;
  copy_bytes(data.data(), {static_cast<const std::byte*>(raw->param.conn.private_data), length});
  const rdma_cm_event_type type = raw->event;
  rdma_cm_id* const id = raw->id;
  rdma_ack_cm_event(raw);
  loop_.warm_up();
  CmEvent event{type,
                {data.begin(), data.begin() + length},
                type == RDMA_CM_EVENT_CONNECT_REQUEST ? adopt(id) : nullptr};
  on_event_(event);
}

Result<uint16_t> cm_listen(const CmId& id, const Ip& ip) {
  const StandardStreamsHold hold;
  const SocketAddress address({ip, 0});
  if (rdma_bind_addr(id.get(), const_cast<sockaddr*>(address.get())) != 0 || rdma_listen(id.get(), 0) != 0)
    return verbs_failure();
  if (id->verbs == nullptr) return Status(FI_ENODEV);
  return be16toh(rdma_get_src_port(id.get()));
}

Status cm_resolve_address(const CmId& id, const Location& listener) {
  const SocketAddress address(listener);
  return verbs_status(
      rdma_resolve_addr(id.get(), nullptr, const_cast<sockaddr*>(address.get()), kResolveMilliseconds));
}

Status cm_resolve_route(const CmId& id) {
  return verbs_status(rdma_resolve_route(id.get(), kResolveMilliseconds));
}

Status cm_connect(const CmId& id, uint32_t queue_pair, Bytes data) {
  rdma_conn_param parameters = parameters_for(queue_pair, data);
  return verbs_status(rdma_connect(id.get(), &parameters));
}

Status cm_accept(const CmId& id, uint32_t queue_pair, Bytes data) {
  if (data.size() > kCmAcceptanceBytes) return Status(FI_EMSGSIZE);
  rdma_conn_param parameters = parameters_for(queue_pair, data);
  return verbs_status(rdma_accept(id.get(), &parameters));
}

Status cm_reject(const CmId& id, Bytes data) {
  if (data.size() > kCmRejectionBytes) return Status(FI_EMSGSIZE);
  return verbs_status(rdma_reject(id.get(), data.data(), static_cast<uint8_t>(data.size())));
}

}  // namespace tether
