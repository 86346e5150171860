// Owning wrappers for libfabric's objects, and the progress loop that drives them.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "check.hpp"
#include "configuration.hpp"

namespace tether::test {

constexpr uint32_t kApiVersion = FI_VERSION(1, 17);

// The one of hosts.hpp that this thread is inside, or null.
class Host;
const Host* current_host();

struct Release {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
  void operator()(auto* object) const { check_ok(fi_close(&object->fid), "fi_close"); }
};

template <typename Object>
using Owned = std::unique_ptr<Object, Release>;

struct Options {
  uint64_t caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE;
  uint32_t address_format = FI_FORMAT_UNSPEC;
  const char* node = nullptr;
  const char* service = nullptr;
  uint64_t getinfo_flags = 0;
  fi_threading threading = FI_THREAD_DOMAIN;
  fi_av_type av_type = FI_AV_TABLE;
  fi_cq_format cq_format = FI_CQ_FORMAT_TAGGED;
  size_t cq_size = 0;
  fi_wait_obj wait_object = FI_WAIT_NONE;
  uint64_t bind_flags = 0;
  uint64_t op_flags = 0;
  uint64_t counters = 0;  // An endpoint gets a counter of its own for each of these kinds of operation.
  int mr_mode = 0;
  fi_progress progress = FI_PROGRESS_UNSPEC;
  fi_ep_type type = FI_EP_RDM;
  uint32_t tclass = FI_TC_UNSPEC;
  uint64_t order = 0;
  size_t transmit_contexts = 0;  // Either count may be FI_SHARED_CONTEXT.
  size_t receive_contexts = 0;
  uint64_t av_flags = 0;
  int av_context_bits = 0;
};

// Hints that only Tether can match.
Owned<fi_info> make_hints(const Options& options = {});

struct Answer {
  int result;
  Owned<fi_info> info;
};

// fi_getinfo, with the node, service and flags of `options`.
Answer get_info(const fi_info* hints, const Options& options = {}, uint32_t version = kApiVersion);

// A fabric and a domain of the provider named exactly "tether".
struct Domain {
  explicit Domain(const Options& wanted = {});

  [[nodiscard]] Owned<fid_av> open_av() const;
  [[nodiscard]] Owned<fid_cq> open_cq() const;
  [[nodiscard]] Owned<fid_cntr> open_counter() const;
  [[nodiscard]] Owned<fid_eq> open_eq() const;
  [[nodiscard]] Owned<fid_ep> open_endpoint() const;

  // Binds the AV, binds the CQ for both directions, and enables the endpoint.
  void enable(fid_ep* endpoint, fid_av* av, fid_cq* cq) const;

  const Host* host = current_host();
  Options options;
  Owned<fi_info> info;
  Owned<fid_fabric> fabric;
  Owned<fid_domain> domain;
};

// Trivially copyable, so that it can be sent to another process.
struct Address {
  bool operator==(const Address&) const = default;

  alignas(8) unsigned char bytes[64] = {};
  size_t size = 0;
};

Address name_of(fid_ep* endpoint);

fi_addr_t insert_address(fid_av* av, const Address& address);

// The context of one posted operation, where Endpoint::poll() files its completion.
struct Operation {
  // Drives progress until the completion is there, and checks its error code.
  const fi_cq_err_entry& wait(int error = 0, Where where = Where::current()) const;

  // The same for a failure whose code the manual leaves open.
  void wait_for_failure(Where where = Where::current()) const;

  fi_context2 context{};
  fi_cq_err_entry entry{};
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  const fid_cq* queue = nullptr;   // Where the entry was.
  std::string description{};       // What fi_cq_strerror says of an error entry.
  std::atomic<bool> done = false;  // Stored last, so that it publishes the fields above to a waiting thread.
};

// Empties a CQ. An entry without a context, or a second one for an operation, fails the test.
void file_completions(fid_cq* cq);

// An enabled endpoint with a domain, an AV and one CQ of its own.
class Endpoint {
 public:
  explicit Endpoint(const Options& options = {});
  ~Endpoint();
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  [[nodiscard]] fid_ep* ep() const { return ep_.get(); }
  [[nodiscard]] fid_cq* cq() const { return cq_.get(); }
  [[nodiscard]] fid_av* av() const { return av_.get(); }
  [[nodiscard]] fid_domain* domain() const { return domain_.domain.get(); }
  [[nodiscard]] fid_fabric* fabric() const { return domain_.fabric.get(); }
  [[nodiscard]] fid_cntr* counter(uint64_t kind) const;
  [[nodiscard]] const fi_info& info() const { return *domain_.info; }
  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] const Host* host() const { return domain_.host; }

  // The AV entry of a peer, which is inserted on first use.
  fi_addr_t peer(const Address& address);
  fi_addr_t peer(const Endpoint& other) { return peer(other.address()); }

  void poll() const;

  // progress() passes over it until resume(), as if its process were computing.
  void compute();
  // The same, for a test that relies on its doing nothing meanwhile. That takes use_manual_progress().
  void pause(Where where = Where::current());
  void resume();

  // Closes the endpoint alone. Its CQ and AV stay open.
  Statistics close();

 private:
  struct Peer {
    Address address;
    fi_addr_t entry;
  };

  Domain domain_;
  Owned<fid_av> av_;
  Owned<fid_cq> cq_;
  std::vector<std::pair<uint64_t, Owned<fid_cntr>>> counters_;
  Owned<fid_ep> ep_;
  Address address_;
  std::vector<Peer> peers_;
};

// What an operation is posted on: an Endpoint, or any other endpoint or context.
struct Handle {
  Handle(const Endpoint& endpoint) : ep(endpoint.ep()), host(endpoint.host()) {}
  Handle(fid_ep* endpoint) : ep(endpoint), host(current_host()) {}

  fid_ep* ep;
  const Host* host;
};

// A CQ that belongs to no Endpoint, and that progress() empties too.
class PolledQueue {
 public:
  explicit PolledQueue(const Domain& domain);
  ~PolledQueue() { pause(); }
  PolledQueue(const PolledQueue&) = delete;
  PolledQueue& operator=(const PolledQueue&) = delete;

  [[nodiscard]] fid_cq* get() const { return cq_.get(); }

  // progress() passes over it until resume().
  void pause() const;
  void resume() const;

 private:
  Owned<fid_cq> cq_;
};

// Polls every Endpoint and PolledQueue of this process once.
void progress();

// For a forked child, which has no claim on the endpoints of its parent.
void forget_endpoints();

class Stopwatch {
 public:
  Stopwatch();
  [[nodiscard]] double seconds() const;

 private:
  double start_;
};

// Paces one wait: each step makes progress, and fails the test once the wait has lasted too long.
class Deadline {
 public:
  Deadline(const char* what, Where where);
  void step();

 private:
  const char* what_;
  Where where_;
  double start_;
  unsigned steps_ = 0;
};

void progress_until(auto&& holds, const char* what, Where where = Where::current()) {
  for (Deadline deadline(what, where); !holds();) deadline.step();
}

// The same for a wait on a timer or on the kernel, which leaves the core to others.
void doze_until(auto&& holds, const char* what, Where where = Where::current()) {
  for (Deadline deadline(what, where); !holds(); deadline.step()) usleep(1000);
}

// Makes progress for as long as `call` answers -FI_EAGAIN, and checks that it succeeds in the end.
void post(auto&& call, Where where = Where::current()) {
  ssize_t result = 0;
  progress_until([&] { return (result = call()) != -FI_EAGAIN; }, "room for an operation", where);
  check_ok(result, "posting an operation", where);
}

// Waits for the next entry, good or bad, of a queue that progress() does not empty.
fi_cq_err_entry next_entry(fid_cq* cq, Where where = Where::current());

// Checks that such a queue stays empty for a moment.
void check_no_entry(fid_cq* cq, Where where = Where::current());

// Gives something that must not happen the chance to. A slow machine can hide a defect from the check that
// follows, but cannot fail it.
void progress_for(double seconds = 0.02);
void doze_for(double seconds);

}  // namespace tether::test
