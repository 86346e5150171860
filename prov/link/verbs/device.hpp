// An open RDMA device and its protection domain, which a domain's workers share. A forked child keeps nothing
// of it.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/list.hpp"
#include "link/verbs/handles.hpp"
#include "memory/registration_cache.hpp"

namespace tether {

// Soft-RoCE has no vendor, which kernels say in two ways.
inline bool is_software(const ibv_device_attr& facts) {
  return facts.vendor_id == 0 || facts.vendor_id == 0xffffff;
}

class Device {
 public:
  // An asynchronous event. It outlasts the object that it is about.
  struct Event {
    ibv_event_type type;
    const void* queue =
        nullptr;          // the one that has failed, or the completion queue of the queue pair that has
    uint32_t number = 0;  // of that queue pair, or of the port
  };

  // Whichever worker reads an event hands it to all, since it may be about any of them.
  struct Mailbox {
    int doorbell = -1;  // an eventfd
    std::vector<Event> events;
    ListHook hook;
  };

  static std::vector<std::string> names();
  static Result<std::shared_ptr<Device>> open(const std::string& name);
  Device(Ibv<ibv_context> context, const ibv_device_attr& facts);

  ibv_context& context() const { return *context_; }
  const ibv_device_attr& facts() const { return facts_; }
  // Made on first use, since most who open a device only list its ports.
  Result<ibv_pd*> protection_domain();
  // It lasts for as long as any worker has it, with the bound that the first of them wanted.
  std::shared_ptr<RegistrationCache> cache(std::optional<size_t> bound);
  // Relaxed: a worker that misses it gets the event.
  bool has_failed() const { return has_failed_.load(std::memory_order_relaxed); }

  void add(Mailbox& mailbox);
  void remove(Mailbox& mailbox);
  // For a worker that finds the context's `async_fd` readable.
  void hand_out_event();
  std::vector<Event> take_events(Mailbox& mailbox);

 private:
  Ibv<ibv_context> context_;
  ibv_device_attr facts_;
  ForeignFd commands_;
  std::atomic<bool> has_failed_ = false;
  std::mutex mutex_;  // of the rest
  Ibv<ibv_pd> protection_domain_;
  std::weak_ptr<RegistrationCache> cache_;  // its registrations keep the device open
  List<Mailbox, &Mailbox::hook> mailboxes_;
};

}  // namespace tether
