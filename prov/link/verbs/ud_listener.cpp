// The UD queue pair: invitations by unreliable datagram, so that a large job needs no TCP connections.
#include "link/verbs/ud_listener.hpp"

#include <tuple>

namespace tether {

// Every datagram lands behind room for a global route header, whether or not it had one.
constexpr size_t kDatagramBytes = sizeof(ibv_grh) + sizeof(WireHello);
// "TETH", less the top bit, which only the kernel may set.
constexpr uint32_t kQueueKey = 0x54455448;

Result<std::unique_ptr<UdListener>> UdListener::open(const VerbsHome::Way& way, const Params& params,
                                                     Callback<const Arrival&> on_arrival) {
  if (way.port.mtu < IBV_MTU_512) return Status(FI_EMSGSIZE);
  auto buffers = PinnedBuffers::make(way.nic->registrar(), kSends + kReceives, kDatagramBytes);
  if (!buffers.ok()) return buffers.status();
  auto ud_listener = std::make_unique<UdListener>(way, params, std::move(*buffers), on_arrival);
  if (const Status status = ud_listener->start(); !status.ok()) return status;
  return ud_listener;
}

UdListener::UdListener(const VerbsHome::Way& way, const Params& params, PinnedBuffers buffers,
                       Callback<const Arrival&> on_arrival)
    : nic_(way.nic),
      params_(params),
      port_(way.port),
      on_arrival_(on_arrival),
      buffers_(std::move(buffers)) {}

// Its completion queue is always armed, so that an endpoint with no RDMA peer polls nothing.
Status UdListener::start() {
  Status status = own(completions_, ibv_create_cq(nic_->channel().context, kSends + kReceives, &on_notified_,
                                                  &nic_->channel(), 0));
  if (status.ok()) status = verbs_status(ibv_req_notify_cq(completions_.get(), 0));
  if (!status.ok()) return status;
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = completions_.get();
  wanted.cap = {.max_send_wr = kSends,
                .max_recv_wr = kReceives,
                .max_send_sge = 1,
                .max_recv_sge = 1,
                .max_inline_data = 0};
  wanted.qp_type = IBV_QPT_UD;
  wanted.sq_sig_all = 1;
  status = own(pair_, ibv_create_qp(&nic_->registrar().domain(), &wanted));

  const auto move_to = [&](ibv_qp_state state, int mask) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    attributes.pkey_index = port_.partition_index;
    attributes.port_num = port_.port;
    attributes.qkey = kQueueKey;
    if (status.ok()) status = verbs_status(ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE | mask));
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  for (uint32_t i = 0; i < kReceives && status.ok(); ++i) status = post_receive(kSends + i);
  move_to(IBV_QPS_RTR, 0);
  move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN);
  return status;
}

UdAddress UdListener::address() const {
  const Ip ip = ip_in(port_.gid);
  if (!port_.needs_gid) return {UdAddress::Kind::kLid, pair_->qp_num, port_.lid};
  Bytes bytes = ip.bytes();
  return port_.is_ethernet && ip.family() == AF_INET
             ? UdAddress{UdAddress::Kind::kIpv4, pair_->qp_num, *take<uint32_t>(bytes)}
             : UdAddress{};
}

Result<UdListener::Recipient> UdListener::recipient_at(const UdAddress& ud_address) const {
  if (ud_address.kind != address().kind || !ud_address) return Status(FI_ENETUNREACH);
  return ud_address.kind == UdAddress::Kind::kLid
             ? recipient_at({}, static_cast<uint16_t>(ud_address.place), ud_address.number)
             : recipient_at(gid_of(Ip(bytes_of(ud_address.place))), 0, ud_address.number);
}

// An invitation comes from the port that it names, so the route header, whose layout varies, need not be
// read.
Result<UdListener::Recipient> UdListener::sender_of(const Arrival& arrival) const {
  const QueuePairAddress& peer = arrival.invitation.queue_pair;
  if (!port_.affinity_to(peer)) return Status(FI_ENETUNREACH);
  return recipient_at(peer.gid, peer.lid, arrival.sender);
}

Result<UdListener::Recipient> UdListener::recipient_at(const Gid& gid, uint16_t lid, uint32_t number) const {
  // The index of our GID may have changed while the port was down.
  auto port = nic_->has_failed() ? Status(FI_ENETDOWN) : nic_->address_towards(port_.gid, params_);
  if (!port.ok()) return port.status();
  if (!port->has_route_to(gid)) return Status(FI_ENETUNREACH);
  ibv_ah_attr attributes = port->path_to(gid, lid);
  Ibv<ibv_ah> path;
  if (const Status status = own(path, ibv_create_ah(&nic_->registrar().domain(), &attributes)); !status.ok())
    return status;
  return Recipient{std::move(path), number};
}

void UdListener::send(const Recipient& recipient, const WireHello& hello) {
  if (waiting_.size() < kMostWaiting) waiting_.emplace_back(recipient, hello);
  post_waiting();
  nic_->loop().warm_up();
}

void UdListener::post_waiting() {
  for (size_t buffer = 0; buffer < kSends && !waiting_.empty(); ++buffer) {
    if (in_flight_[buffer]) continue;
    const auto& [recipient, hello] = waiting_.front();
    copy_bytes(buffers_.at(buffer), bytes_of(hello));
    ibv_sge entry = buffers_.entry(buffer, sizeof hello);
    ibv_send_wr request{};
    request.wr_id = buffer;
    request.sg_list = &entry;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.wr.ud = {recipient.path.get(), recipient.number, kQueueKey};
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(pair_.get(), &request, &refused) == 0) in_flight_[buffer] = recipient.path;
    waiting_.pop_front();
  }
}

Status UdListener::post_receive(uint64_t buffer) {
  ibv_sge entry = buffers_.entry(buffer, kDatagramBytes);
  ibv_recv_wr request{.wr_id = buffer, .next = nullptr, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  return verbs_status(ibv_post_recv(pair_.get(), &request, &refused));
}

// It takes what the queue can hold and no more. Whatever comes meanwhile raises another event.
void UdListener::on_notified() {
  ibv_req_notify_cq(completions_.get(), 0);
  std::array<ibv_wc, kSends + kReceives> batch;
  const int count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
  for (const ibv_wc& completion : std::span(batch).first(static_cast<size_t>(std::max(count, 0)))) {
    completion.wr_id < kSends ? in_flight_[completion.wr_id].reset() : on_datagram(completion);
  }
  post_waiting();
}

void UdListener::on_datagram(const ibv_wc& completion) {
  if (completion.status == IBV_WC_WR_FLUSH_ERR) return;  // posting it again would only bring it back
  const bool is_whole = completion.status == IBV_WC_SUCCESS && completion.byte_len == kDatagramBytes;
  Bytes bytes(buffers_.at(completion.wr_id) + sizeof(ibv_grh), sizeof(WireHello));
  const WireHello wire = *take<WireHello>(bytes);
  const auto hello = is_whole ? Hello::decode(wire) : std::nullopt;
  std::ignore = post_receive(completion.wr_id);
  if (const auto invitation = hello ? Invitation::in(*hello) : std::nullopt)
    on_arrival_({wire, *invitation, completion.src_qp});
}

}  // namespace tether
