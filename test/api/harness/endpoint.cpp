// Opening, polling and closing the endpoints of a test.
#include "endpoint.hpp"

#include <rdma/fi_cm.h>
#include <sched.h>
#include <unistd.h>

#include <cstring>
#include <ctime>

#include "hosts.hpp"

namespace tether::test {
namespace {

constexpr double kLongestWait = 45;  // Longer than the provider's own default timeout.
constexpr double kLongestSpin = 0.002;
constexpr unsigned kStepsPerYield = 16;

std::vector<const Endpoint*> polled;
std::vector<fid_cq*> polled_queues;

double now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

void file_completion(fid_cq* cq, const fi_cq_err_entry& entry, fi_addr_t source) {
  auto* operation = static_cast<Operation*>(entry.op_context);
  if (operation == nullptr) fail("a completion has no context; its error is " + std::to_string(entry.err));
  check(!operation->done, "an operation completed twice");
  operation->entry = entry;
  operation->source = source;
  operation->queue = cq;
  if (entry.err != 0) {
    char text[256];
    operation->description = fi_cq_strerror(cq, entry.prov_errno, entry.err_data, text, sizeof text);
  }
  operation->done = true;
}

}  // namespace

Owned<fi_info> make_hints(const Options& options) {
  Owned<fi_info> hints(fi_allocinfo());
  hints->caps = options.caps;
  hints->addr_format = options.address_format;
  hints->fabric_attr->prov_name = strdup("tether");
  hints->ep_attr->type = options.type;
  hints->ep_attr->tx_ctx_cnt = options.transmit_contexts;
  hints->ep_attr->rx_ctx_cnt = options.receive_contexts;
  hints->domain_attr->mr_mode = options.mr_mode;
  hints->domain_attr->data_progress = options.progress;
  hints->domain_attr->threading = options.threading;
  hints->tx_attr->op_flags = options.op_flags;
  hints->tx_attr->tclass = options.tclass;
  hints->tx_attr->msg_order = options.order;
  hints->rx_attr->msg_order = options.order;
  hints->rx_attr->op_flags = options.op_flags & FI_COMPLETION;
  return hints;
}

Answer get_info(const fi_info* hints, const Options& options, uint32_t version) {
  fi_info* info = nullptr;
  const int result = fi_getinfo(version, options.node, options.service, options.getinfo_flags, hints, &info);
  return {result, Owned<fi_info>(info)};
}

Domain::Domain(const Options& wanted) : options(wanted) {
  Answer answer = get_info(make_hints(options).get(), options);
  check_ok(answer.result, "fi_getinfo (is libtether-fi.so in FI_PROVIDER_PATH?)");
  info = std::move(answer.info);
  check(std::strcmp(info->fabric_attr->prov_name, "tether") == 0, "the provider is not plain tether");

  fid_fabric* new_fabric = nullptr;
  check_ok(fi_fabric(info->fabric_attr, &new_fabric, nullptr), "fi_fabric");
  fabric.reset(new_fabric);
  fid_domain* new_domain = nullptr;
  check_ok(fi_domain(fabric.get(), info.get(), &new_domain, nullptr), "fi_domain");
  domain.reset(new_domain);
}

Owned<fid_av> Domain::open_av() const {
  fi_av_attr attributes{};
  attributes.type = options.av_type;
  attributes.flags = options.av_flags;
  attributes.rx_ctx_bits = options.av_context_bits;
  fid_av* av = nullptr;
  check_ok(fi_av_open(domain.get(), &attributes, &av, nullptr), "fi_av_open");
  return Owned<fid_av>(av);
}

Owned<fid_cq> Domain::open_cq() const {
  fi_cq_attr attributes{};
  attributes.format = options.cq_format;
  attributes.size = options.cq_size;
  attributes.wait_obj = options.wait_object;
  fid_cq* cq = nullptr;
  check_ok(fi_cq_open(domain.get(), &attributes, &cq, nullptr), "fi_cq_open");
  return Owned<fid_cq>(cq);
}

Owned<fid_cntr> Domain::open_counter() const {
  fi_cntr_attr attributes{};
  attributes.wait_obj = options.wait_object;
  fid_cntr* counter = nullptr;
  check_ok(fi_cntr_open(domain.get(), &attributes, &counter, nullptr), "fi_cntr_open");
  return Owned<fid_cntr>(counter);
}

Owned<fid_eq> Domain::open_eq() const {
  fi_eq_attr attributes{};
  attributes.flags = FI_WRITE;
  attributes.wait_obj = options.wait_object;
  fid_eq* eq = nullptr;
  check_ok(fi_eq_open(fabric.get(), &attributes, &eq, nullptr), "fi_eq_open");
  return Owned<fid_eq>(eq);
}

Owned<fid_ep> Domain::open_endpoint() const {
  fid_ep* endpoint = nullptr;
  check_ok(fi_endpoint(domain.get(), info.get(), &endpoint, nullptr), "fi_endpoint");
  return Owned<fid_ep>(endpoint);
}

void Domain::enable(fid_ep* endpoint, fid_av* av, fid_cq* cq) const {
  check_ok(fi_ep_bind(endpoint, &av->fid, 0), "binding the AV");
  check_ok(fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV | options.bind_flags), "binding the CQ");
  check_ok(fi_enable(endpoint), "fi_enable");
}

Address name_of(fid_ep* endpoint) {
  Address address;
  address.size = sizeof address.bytes;
  check_ok(fi_getname(&endpoint->fid, address.bytes, &address.size), "fi_getname");
  return address;
}

fi_addr_t insert_address(fid_av* av, const Address& address) {
  fi_addr_t entry = FI_ADDR_NOTAVAIL;
  check_eq(fi_av_insert(av, address.bytes, 1, &entry, 0, nullptr), 1, "fi_av_insert");
  return entry;
}

const fi_cq_err_entry& Operation::wait(int error, Where where) const {
  progress_until([this] { return done.load(); }, "a completion", where);
  check_eq(-entry.err, -error, "the completion's error", where);
  return entry;
}

void Operation::wait_for_failure(Where where) const {
  progress_until([this] { return done.load(); }, "an error completion", where);
  check(entry.err > 0, "the operation did not fail with a positive error code", where);
}

void file_completions(fid_cq* cq) {
  for (;;) {
    fi_cq_err_entry entry{};  // It starts with the fields of every format.
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    ssize_t result = fi_cq_readfrom(cq, &entry, 1, &source);
    if (result == -FI_EAGAIN) return;
    if (result == -FI_EAVAIL) result = fi_cq_readerr(cq, &entry, 0);
    check_eq(result, 1, "reading the CQ");
    file_completion(cq, entry, source);
  }
}

Endpoint::Endpoint(const Options& options)
    : domain_(options), av_(domain_.open_av()), cq_(domain_.open_cq()), ep_(domain_.open_endpoint()) {
  for (uint64_t kind = 1; kind != 0; kind <<= 1) {
    if ((options.counters & kind) == 0) continue;
    counters_.emplace_back(kind, domain_.open_counter());
    check_ok(fi_ep_bind(ep(), &counter(kind)->fid, kind), "binding a counter");
  }
  domain_.enable(ep(), av(), cq());
  address_ = name_of(ep());
  resume();
}

Endpoint::~Endpoint() {
  if (ep_) close();
}

fid_cntr* Endpoint::counter(uint64_t kind) const {
  for (const auto& [counted, counter] : counters_) {
    if (counted == kind) return counter.get();
  }
  fail("the endpoint has no such counter");
}

fi_addr_t Endpoint::peer(const Address& address) {
  for (const Peer& known : peers_) {
    if (known.address == address) return known.entry;
  }
  const fi_addr_t entry = insert_address(av(), address);
  peers_.push_back({address, entry});
  return entry;
}

void Endpoint::poll() const {
  const Inside inside(host());
  file_completions(cq());
}

void Endpoint::pause(Where where) {
  const char* const mode = std::getenv("FI_TETHER_PROGRESS");
  check_text(mode != nullptr ? mode : "", "manual", where);
  compute();
}

void Endpoint::compute() { std::erase(polled, this); }

void Endpoint::resume() { polled.push_back(this); }

Statistics Endpoint::close() {
  compute();
  const Inside inside(host());
  StderrCapture capture;
  ep_.reset();
  return record_statistics(capture.finish());
}

PolledQueue::PolledQueue(const Domain& domain) : cq_(domain.open_cq()) { resume(); }

void PolledQueue::pause() const { std::erase(polled_queues, get()); }

void PolledQueue::resume() const { polled_queues.push_back(get()); }

void progress() {
  for (const Endpoint* endpoint : polled) endpoint->poll();
  for (fid_cq* cq : polled_queues) file_completions(cq);
}

void forget_endpoints() {
  polled.clear();
  polled_queues.clear();
}

Stopwatch::Stopwatch() : start_(now()) {}

double Stopwatch::seconds() const { return now() - start_; }

Deadline::Deadline(const char* what, Where where) : what_(what), where_(where), start_(now()) {}

void Deadline::step() {
  progress();
  if (++steps_ % kStepsPerYield != 0) return;
  const double waited = now() - start_;
  if (waited > kLongestWait) fail(std::string("gave up waiting for ") + what_, where_);
  // The process that this one waits for may need the core.
  if (waited < kLongestSpin) {
    sched_yield();
  } else {
    usleep(20);
  }
}

fi_cq_err_entry next_entry(fid_cq* cq, Where where) {
  fi_cq_err_entry entry{};
  ssize_t result = 0;
  progress_until([&] { return (result = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN; }, "an entry", where);
  check_eq(result == -FI_EAVAIL ? fi_cq_readerr(cq, &entry, 0) : result, 1, "reading the CQ", where);
  return entry;
}

void check_no_entry(fid_cq* cq, Where where) {
  for (int round = 0; round < 5; ++round) {
    progress_for(0.0005);
    fi_cq_err_entry entry{};
    check_eq(fi_cq_read(cq, &entry, 1), -FI_EAGAIN, "reading a CQ that should be empty", where);
  }
}

void progress_for(double seconds) {
  const double end = now() + seconds;
  progress_until([end] { return now() >= end; }, "time to pass");
}

void doze_for(double seconds) {
  const double end = now() + seconds;
  doze_until([end] { return now() >= end; }, "time to pass");
}

}  // namespace tether::test
