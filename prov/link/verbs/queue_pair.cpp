// One reliable connected queue pair: its states, and the work requests that are on its send queue.
#include "link/verbs/queue_pair.hpp"

#include <cmath>
#include <tuple>

#include "base/cancellation.hpp"
#include "base/random.hpp"

namespace tether {

constexpr uint32_t kPacketNumberMask = 0xffffff;
constexpr int kMostReadsAtOnce = 16;
// No query gives a device's limit; one that is asked for too much refuses the queue pair, or grants less.
constexpr std::array<uint32_t, 3> kInlineSizes{kLargestInline, 60, 0};
constexpr uint8_t kRetries = 6;  // Soft-RoCE takes 7 for ever
// A peer with no receive posted is only busy, so that is retried for ever, every 0.64 ms.
constexpr uint8_t kRetryForEver = 7;
constexpr uint8_t kNotReadyPause = 12;

// A device waits 4.096 us * 2^n for each try, and 0 is for ever.
static uint8_t ack_timeout_for(Duration all_tries) {
  const double each = std::chrono::duration<double>(all_tries).count() / (kRetries + 1);
  return static_cast<uint8_t>(std::clamp(std::lround(std::log2(each / 4.096e-6)), 1L, 31L));
}

Result<std::unique_ptr<QueuePair>> QueuePair::open(const Way& way, WorkCounts& counts) {
  auto queues = way.nic->queues();
  // Random, so that late packets for an earlier queue pair of this number are not taken.
  auto first_packet = queues.ok() ? random_value<uint32_t>() : queues.status();
  if (!first_packet.ok()) return first_packet.status();
  auto pair = std::make_unique<QueuePair>(way, *queues, counts, *first_packet & kPacketNumberMask);
  if (const Status status = pair->create(); !status.ok()) return status;
  return pair;
}

Status QueuePair::create() {
  Status status;
  for (const uint32_t size : kInlineSizes) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = queues_->completions();
    wanted.srq = queues_->receives();
    wanted.cap.max_send_wr = queues_->sizing().send_queue();
    wanted.cap.max_send_sge = 1;
    wanted.cap.max_inline_data = size;
    wanted.qp_type = IBV_QPT_RC;
    status = own(pair_, ibv_create_qp(&nic_->registrar().domain(), &wanted));
    largest_inline_ = std::min(size, wanted.cap.max_inline_data);
    if (status.ok()) break;
  }
  if (!status.ok()) return status;
  address_ = {.gid = port_.gid,
              .number = pair_->qp_num,
              .first_packet = first_packet_,
              .lid = port_.lid,
              .mtu = static_cast<uint8_t>(port_.mtu),
              .read_depth = static_cast<uint8_t>(std::min(nic_->facts().max_qp_rd_atom, kMostReadsAtOnce)),
              .is_ethernet = port_.is_ethernet,
              .reserved = {}};
  ibv_qp_attr initial{};
  initial.qp_state = IBV_QPS_INIT;
  initial.pkey_index = port_.partition_index;
  initial.port_num = port_.port;
  return modify(initial, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

QueuePair::~QueuePair() {
  destroy();
  while (retire(nullptr)) continue;
  queues_->count_unsignalled(-int64_t{since_signalled_});
}

Status QueuePair::connect(const QueuePairAddress& peer) {
  if (peer.mtu < IBV_MTU_256 || peer.mtu > IBV_MTU_4096 || peer.read_depth == 0 ||
      std::max(peer.number, peer.first_packet) > kPacketNumberMask)
    return Status(EPROTO);
  if (!port_.affinity_to(peer) || !port_.has_route_to(peer.gid)) return Status(FI_ENETUNREACH);
  ibv_qp_attr receiving{};
  receiving.qp_state = IBV_QPS_RTR;
  receiving.path_mtu = std::min(port_.mtu, static_cast<ibv_mtu>(peer.mtu));
  receiving.dest_qp_num = peer.number;
  receiving.rq_psn = peer.first_packet;
  receiving.max_dest_rd_atomic = address_.read_depth;
  receiving.min_rnr_timer = kNotReadyPause;
  receiving.ah_attr = port_.path_to(peer.gid, peer.lid);
  const Status status =
      modify(receiving, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (!status.ok()) return status;
  ibv_qp_attr sending{};
  sending.qp_state = IBV_QPS_RTS;
  sending.sq_psn = first_packet_;
  sending.timeout = ack_timeout_for(port_.retry_timeout);
  sending.retry_cnt = kRetries;
  sending.rnr_retry = kRetryForEver;
  sending.max_rd_atomic =
      static_cast<uint8_t>(std::min<int>(nic_->facts().max_qp_init_rd_atom, peer.read_depth));
  return modify(sending, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC);
}

Status QueuePair::allow_remote_access() {
  ibv_qp_attr open{};
  open.qp_state = IBV_QPS_RTS;
  open.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  return modify(open, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);
}

void QueuePair::halt() {
  ibv_qp_attr halted{};
  halted.qp_state = IBV_QPS_ERR;
  std::ignore = modify(halted, IBV_QP_STATE);  // a device that refuses has stopped altogether
}

bool QueuePair::has_room() const {
  return works_.size() < queues_->sizing().sends_of_a_link && queues_->has_budget() &&
         queues_->has_buffer() && !(awaits_completion() && queues_->is_short());
}

Status QueuePair::post(ibv_send_wr request, Work work) {
  queues_->spend(work.buffer.has_value());
  work.is_signalled = work.is_signalled || since_signalled_ + 1 >= queues_->sizing().signal_period() ||
                      (queues_->is_short() && !awaits_completion());
  request.wr_id = Queues::kSendBit | (retired_ + works_.size() + 1);
  if (work.is_signalled) request.send_flags |= IBV_SEND_SIGNALED;
  queues_->count_unsignalled(work.is_signalled ? -int64_t{since_signalled_} : 1);
  since_signalled_ = work.is_signalled ? 0 : since_signalled_ + 1;
  signalled_ += work.is_signalled;
  must_arrive_ += work.must_arrive;
  ++counts_.work_requests;
  counts_.signalled += work.is_signalled;
  // It is listed even if the device refuses it: the link then ends, and that retires everything.
  works_.push_back(std::move(work));
  // Soft-RoCE rings its doorbell with write(2).
  std::optional<NoCancellation> no_cancellation;
  if (is_software(nic_->facts())) no_cancellation.emplace();
  ibv_send_wr* refused = nullptr;
  return verbs_status(ibv_post_send(pair_.get(), &request, &refused));
}

bool QueuePair::post_drain_marker() {
  if (!queues_->has_budget()) return false;
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_WRITE;
  std::ignore =
      post(request, {.is_signalled = true});  // the link has a time limit for a marker that never comes
  return true;
}

std::optional<QueuePair::Work> QueuePair::retire(const ibv_wc* completion) {
  if (works_.empty() || (completion != nullptr && (completion->wr_id & ~Queues::kSendBit) <= retired_))
    return std::nullopt;
  Work work = std::move(works_.front());
  works_.pop_front();
  ++retired_;
  signalled_ -= work.is_signalled;
  must_arrive_ -= work.must_arrive;
  queues_->give_back(work.buffer);
  return work;
}

}  // namespace tether
