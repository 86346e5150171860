// One RDMA port as a worker has it open: its events and its queues.
#pragma once

#include "link/verbs/port_table.hpp"
#include "link/verbs/queues.hpp"
#include "link/verbs/verbs.hpp"

namespace tether {

// Endpoints share one if they agree on these.
struct NicSettings {
  static NicSettings of(const Params& params, uint32_t rank);
  bool operator==(const NicSettings&) const = default;

  uint32_t rank;
  uint32_t depth;
  uint32_t least_depth;  // where too little memory may be locked
  uint32_t sends_of_a_link;
  Registrar::Settings memory;
};

class Nic : boost::noncopyable {
 public:
  static Result<std::shared_ptr<Nic>> open(DeviceTable& devices, const RdmaPort& port,
                                           const NicSettings& settings);
  Nic(const RdmaPort& port, const NicSettings& settings, std::shared_ptr<Device> device);
  ~Nic() { device_->remove(mailbox_); }

  // Its events wait until this. No link comes before it.
  Status start(EventLoop& loop);

  EventLoop& loop() const { return *loop_; }
  const std::string& name() const { return name_; }
  const NicSettings& settings() const { return settings_; }
  uint32_t rank() const { return settings_.rank; }
  const ibv_device_attr& facts() const { return device_->facts(); }
  // For good. The device has to be opened again.
  bool has_failed() const { return device_->has_failed(); }
  size_t largest_message() const { return largest_message_; }
  Registrar& registrar() { return *registrar_; }
  ibv_comp_channel& channel() const { return *channel_; }
  // What its links may still open between them. A flood of offers is pulled, and pins nothing.
  uint32_t& window_quota() { return window_quota_; }
  // Memory for an inbox ring, which is taken for as long as its registration is kept. Null if there is none.
  const PinnedBuffers* free_ring();

  Result<PortAddress> address_towards(const Gid& peer, const Params& params);
  // The next call of that asks the kernel again.
  void forget_port() { table_.reset(); }
  // Made for the first link, since they pin megabytes; and again once they have failed.
  Result<std::shared_ptr<Queues>> queues();
  // They have just found too little memory.
  bool lacks_memory() const { return now() < next_try_; }

 private:
  Status set_up();
  Status read_table();
  Status watch(std::optional<Watch>& watch, int fd, Callback<uint32_t> handler);
  void on_completion_event(uint32_t events);
  void on_device_readable(uint32_t /*events*/) { device_->hand_out_event(); }
  void on_mail(uint32_t events);
  void on_device_event(const Device::Event& event);
  void on_port_change();

  EventLoop* loop_ = nullptr;
  std::string name_;
  uint8_t port_;
  NicSettings settings_;
  size_t largest_message_ = 0;
  uint32_t window_quota_ = 1024;
  Time next_try_;
  // Each needs those before it.
  std::shared_ptr<Device> device_;
  std::optional<PortTable> table_;  // until an event says that the port has changed
  std::optional<Registrar> registrar_;
  std::vector<PinnedBuffers> rings_;
  Ibv<ibv_comp_channel> channel_;
  std::optional<Watch> completion_events_;
  std::optional<Watch> device_events_;
  std::optional<Watch> mail_;
  Device::Mailbox mailbox_;
  std::shared_ptr<Queues> queues_;
};

}  // namespace tether
