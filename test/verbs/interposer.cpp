// Definitions that the plugin finds before those of libibverbs and librdmacm. Each passes its call on.
#include "interposer.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

namespace tether::test {
namespace {

struct Ledger {
  std::map<std::string, size_t> calls;
  std::map<std::string, int> held;
  std::optional<size_t> until_failure;
  const char* failed = nullptr;
  bool is_damage_due = false;
  Asked asked;
  std::map<const ibv_qp*, Asked::Sends> sends;
  std::map<const ibv_srq*, size_t> receives_to_lose;
  std::vector<uint16_t> partitions;
  uint16_t lid = 0;
  ibv_event_type gid_change = IBV_EVENT_GID_CHANGE;
  // Every device here has the same ones.
  ibv_context_ops driver{};
  decltype(verbs_context::query_port) query_port = nullptr;
  std::recursive_mutex mutex;
};

// It is never destroyed, since libraries release objects as the process exits.
Ledger& unlocked_ledger() {
  static auto* const only = [] {
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&unlocked_ledger().mutex); });
    return new Ledger;
  }();
  return *only;
}

struct LockedLedger {
  Ledger* operator->() const { return &unlocked_ledger(); }

  std::unique_lock<std::recursive_mutex> lock{unlocked_ledger().mutex};
};

LockedLedger ledger() { return {}; }

[[noreturn]] void give_up(const std::string& why) {
  std::fprintf(stderr, "%s\n", why.c_str());
  std::abort();
}

bool has_quirk(std::string_view name) {
  const char* const quirk = std::getenv("TETHER_TEST_QUIRK");
  return quirk != nullptr && name == quirk;
}

template <typename Function>
Function* original(Function* /*ours*/, const char* name) {
  static void* const library = dlopen("librdmacm.so.1", RTLD_NOW);  // It brings libibverbs.
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) give_up(std::string("rdma-core lacks ") + name);
  return reinterpret_cast<Function*>(function);
}

bool is_to_fail(const char* name) {
  const LockedLedger held;
  ++ledger()->calls[name];
  std::optional<size_t>& left = ledger()->until_failure;
  if (!left || (*left)-- > 0) return false;
  left.reset();
  ledger()->failed = name;
  errno = ENOMEM;
  return true;
}

template <typename Object>
Object* note_made(const char* kind, Object* object) {
  if (object != nullptr) ++ledger()->held[kind];
  return object;
}

// The provider does not try again, so an object that is still in use would be held for good.
int note_released(const char* kind, int result = 0) {
  if (result != 0) give_up(std::string("a ") + kind + " was not released: error " + std::to_string(result));
  --ledger()->held[kind];
  return result;
}

void damage_if_due(const ibv_send_wr& request) {
  constexpr uint32_t kLong = 1024;
  if (request.num_sge == 0 || request.sg_list->length < kLong ||
      !std::exchange(ledger()->is_damage_due, false))
    return;
  ibv_sge& entry = *request.sg_list;
  if (request.opcode == IBV_WR_RDMA_READ) {
    entry.length /= 2;
  } else {
    reinterpret_cast<unsigned char*>(entry.addr)[entry.length / 2] ^= 1;
  }
}

void note_request(const ibv_qp* pair, const ibv_send_wr& request) {
  const LockedLedger held;
  ++held->calls["work request"];
  if (request.opcode == IBV_WR_RDMA_READ) ++held->calls["RDMA READ"];
  if (request.opcode == IBV_WR_RDMA_WRITE && request.num_sge > 0) ++held->calls["RDMA WRITE"];
  Asked::Sends& sends = held->sends[pair];
  ++sends.all;
  sends.signalled += (request.send_flags & IBV_SEND_SIGNALED) != 0;
  if (sends.all > held->asked.busiest.all) held->asked.busiest = sends;
}

// The real port has only the first partition.
ibv_qp_attr note_modification(const ibv_qp& pair, ibv_qp_attr attributes, int mask) {
  const LockedLedger held;
  if ((mask & IBV_QP_AV) != 0) held->asked.paths.push_back(attributes.ah_attr);
  if ((mask & IBV_QP_PATH_MTU) != 0) held->asked.mtus.push_back(attributes.path_mtu);
  if ((mask & IBV_QP_TIMEOUT) != 0) held->asked.ack_timeouts.push_back(attributes.timeout);
  if ((mask & IBV_QP_PKEY_INDEX) != 0)
    held->asked.partitions.push_back(std::exchange(attributes.pkey_index, 0));
  if (attributes.qp_state == IBV_QPS_ERR && has_quirk("lost_receives")) ++held->receives_to_lose[pair.srq];
  return attributes;
}

// To the provider, a receive that was never posted is the same as one that was never reported.
ibv_recv_wr* lose_receives(const ibv_srq* queue, ibv_recv_wr* first) {
  const LockedLedger held;
  for (size_t& due = held->receives_to_lose[queue]; due > 0 && first != nullptr; --due) first = first->next;
  return first;
}

// The calls that verbs.h makes through a context's table.
ibv_context* intercept(ibv_context* context) {
  if (context == nullptr) return nullptr;
  ibv_context_ops& ops = context->ops;
  ledger()->driver = ops;
  ledger()->query_port =
      std::exchange(verbs_get_ctx(context)->query_port,
                    [](ibv_context* of, uint8_t port, ibv_port_attr* facts, size_t size) {
                      ++ledger()->calls["ibv_query_port"];
                      const int result = ledger()->query_port(of, port, facts, size);
                      facts->lid = ledger()->lid;
                      facts->pkey_tbl_len =
                          std::max(facts->pkey_tbl_len, static_cast<uint16_t>(ledger()->partitions.size()));
                      return result;
                    });
  ops.alloc_mw = [](ibv_pd* domain, ibv_mw_type type) -> ibv_mw* {
    errno = EOPNOTSUPP;
    if (has_quirk("no_windows")) return nullptr;
    return is_to_fail("ibv_alloc_mw") ? nullptr
                                      : note_made("window", ledger()->driver.alloc_mw(domain, type));
  };
  ops.dealloc_mw = [](ibv_mw* window) {
    return note_released("window", ledger()->driver.dealloc_mw(window));
  };
  ops.post_srq_recv = [](ibv_srq* queue, ibv_recv_wr* first, ibv_recv_wr** refused) {
    *refused = first;
    if (is_to_fail("ibv_post_srq_recv")) return ENOMEM;
    return ledger()->driver.post_srq_recv(queue, lose_receives(queue, first), refused);
  };
  ops.req_notify_cq = [](ibv_cq* queue, int only_solicited) {
    // Only the first belongs to a queue's set-up.
    const bool fails = queue->comp_events_completed == 0 && is_to_fail("ibv_req_notify_cq");
    return fails ? ENOMEM : ledger()->driver.req_notify_cq(queue, only_solicited);
  };
  ops.post_send = [](ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
    for (const ibv_send_wr* request = first; request != nullptr; request = request->next) {
      note_request(pair, *request);
      damage_if_due(*request);
    }
    return ledger()->driver.post_send(pair, first, refused);
  };
  return context;
}

}  // namespace

size_t calls_of(const std::string& name) { return ledger()->calls[name]; }

std::string held_objects() {
  std::string text;
  for (const LockedLedger held; const auto& [kind, count] : held->held) {
    if (count != 0) text += kind + ": " + std::to_string(count) + "; ";
  }
  return text;
}

void fail_acquisition_after(size_t skipped) { ledger()->until_failure = skipped; }

const char* stop_failing() {
  ledger()->until_failure.reset();
  return std::exchange(ledger()->failed, nullptr);
}

void damage_next_long_request() { ledger()->is_damage_due = true; }

Asked take_asked() {
  ledger()->sends.clear();
  return std::exchange(ledger()->asked, {});
}

void pretend_partitions(std::vector<uint16_t> keys) { ledger()->partitions = std::move(keys); }
void pretend_lid(uint16_t lid) { ledger()->lid = lid; }
void disguise_gid_changes_as(ibv_event_type type) { ledger()->gid_change = type; }

// Each takes the function that it is called from, for its type, and that function's name.
namespace {

template <typename Object, typename... Arguments>
Object* acquire(const char* kind, Object* (*ours)(Arguments...), const char* name,
                std::type_identity_t<Arguments>... arguments) {
  return is_to_fail(name) ? nullptr : note_made(kind, original(ours, name)(arguments...));
}

template <typename Object>
int release(const char* kind, int (*ours)(Object*), const char* name, Object* object) {
  return note_released(kind, original(ours, name)(object));
}

template <typename Result, typename... Arguments>
Result attempt(int failure, Result (*ours)(Arguments...), const char* name,
               std::type_identity_t<Arguments>... arguments) {
  return is_to_fail(name) ? failure : original(ours, name)(arguments...);
}

}  // namespace
}  // namespace tether::test

using namespace tether::test;

#undef ibv_reg_mr
#pragma GCC visibility push(default)
extern "C" {

// Soft-RoCE's doorbell, which hardware does without, is a write(2).
int ioctl(int descriptor, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* const argument = va_arg(arguments, void*);
  va_end(arguments);
  if (request == RDMA_VERBS_IOCTL) ++ledger()->calls["command"];
  return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
}

int ibv_query_device(ibv_context* context, ibv_device_attr* facts) {
  const int result = original(ibv_query_device, __func__)(context, facts);
  if (has_quirk("no_srq")) facts->max_srq = facts->max_srq_wr = 0;
  return result;
}

int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* key) {
  if (ledger()->partitions.empty()) return original(ibv_query_pkey, __func__)(context, port, index, key);
  *key = htobe16(ledger()->partitions.at(static_cast<size_t>(index)));
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const int result = original(ibv_get_async_event, __func__)(context, event);
  if (result == 0 && event->event_type == IBV_EVENT_GID_CHANGE) event->event_type = ledger()->gid_change;
  return result;
}

ibv_device** ibv_get_device_list(int* count) { return acquire("list", ibv_get_device_list, __func__, count); }

void ibv_free_device_list(ibv_device** list) {
  note_released("list");
  original(ibv_free_device_list, __func__)(list);
}

ibv_context* ibv_open_device(ibv_device* device) {
  return intercept(acquire("context", ibv_open_device, __func__, device));
}

int ibv_close_device(ibv_context* context) { return release("context", ibv_close_device, __func__, context); }

ibv_pd* ibv_alloc_pd(ibv_context* context) { return acquire("domain", ibv_alloc_pd, __func__, context); }

int ibv_dealloc_pd(ibv_pd* domain) { return release("domain", ibv_dealloc_pd, __func__, domain); }

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return acquire("channel", ibv_create_comp_channel, __func__, context);
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return release("channel", ibv_destroy_comp_channel, __func__, channel);
}

ibv_cq* ibv_create_cq(ibv_context* context, int size, void* user, ibv_comp_channel* channel, int vector) {
  return acquire("completion queue", ibv_create_cq, __func__, context, size, user, channel, vector);
}

int ibv_destroy_cq(ibv_cq* queue) { return release("completion queue", ibv_destroy_cq, __func__, queue); }

ibv_srq* ibv_create_srq(ibv_pd* domain, ibv_srq_init_attr* wanted) {
  return acquire("receive queue", ibv_create_srq, __func__, domain, wanted);
}

int ibv_destroy_srq(ibv_srq* queue) {
  ledger()->receives_to_lose.erase(queue);
  return release("receive queue", ibv_destroy_srq, __func__, queue);
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  if (wanted->qp_type == IBV_QPT_RC) ledger()->asked.send_queues.push_back(wanted->cap);
  return acquire("queue pair", ibv_create_qp, __func__, domain, wanted);
}

int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
  ibv_qp_attr real = note_modification(*pair, *attributes, mask);
  if (real.qp_state == IBV_QPS_ERR) return original(ibv_modify_qp, __func__)(pair, &real, mask);
  return attempt(ENOMEM, ibv_modify_qp, __func__, pair, &real, mask);
}

int ibv_destroy_qp(ibv_qp* pair) { return release("queue pair", ibv_destroy_qp, __func__, pair); }

// verbs.h chooses one of these two.
ibv_mr* ibv_reg_mr(ibv_pd* domain, void* memory, size_t length, int access) {
  return ibv_reg_mr_iova2(domain, memory, length, reinterpret_cast<uintptr_t>(memory),
                          static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* memory, size_t length, uint64_t address, unsigned access) {
  ledger()->asked.accesses.push_back(access);
  return acquire("region", ibv_reg_mr_iova2, __func__, domain, memory, length, address, access);
}

int ibv_dereg_mr(ibv_mr* region) { return release("region", ibv_dereg_mr, __func__, region); }

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* attributes) {
  ledger()->asked.paths.push_back(*attributes);
  return acquire("path", ibv_create_ah, __func__, domain, attributes);
}

int ibv_destroy_ah(ibv_ah* path) { return release("path", ibv_destroy_ah, __func__, path); }

rdma_event_channel* rdma_create_event_channel() {
  return acquire("event channel", rdma_create_event_channel, __func__);
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  note_released("event channel");
  original(rdma_destroy_event_channel, __func__)(channel);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* user, rdma_port_space space) {
  const int result = attempt(-1, rdma_create_id, __func__, channel, id, user, space);
  if (result == 0) note_made("identifier", *id);
  return result;
}

// A request comes with an identifier of its own.
int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const int result = original(rdma_get_cm_event, __func__)(channel, event);
  if (result == 0 && (*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST) note_made("identifier", (*event)->id);
  return result;
}

int rdma_destroy_id(rdma_cm_id* id) { return release("identifier", rdma_destroy_id, __func__, id); }

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  return attempt(-1, rdma_bind_addr, __func__, id, address);
}

int rdma_listen(rdma_cm_id* id, int backlog) { return attempt(-1, rdma_listen, __func__, id, backlog); }

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* target, int milliseconds) {
  return attempt(-1, rdma_resolve_addr, __func__, id, source, target, milliseconds);
}

int rdma_resolve_route(rdma_cm_id* id, int milliseconds) {
  return attempt(-1, rdma_resolve_route, __func__, id, milliseconds);
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* parameters) {
  return attempt(-1, rdma_connect, __func__, id, parameters);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) {
  return attempt(-1, rdma_accept, __func__, id, parameters);
}

int rdma_reject(rdma_cm_id* id, const void* data, uint8_t length) {
  return attempt(-1, rdma_reject, __func__, id, data, length);
}

}  // extern "C"
#pragma GCC visibility pop
