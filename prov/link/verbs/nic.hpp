// One RDMA port as a worker has it open: its events and its queues.
#pragma once

#include "link/verbs/device.hpp"
#include "link/verbs/path.hpp"
#include "link/verbs/queues.hpp"
#include "link/verbs/verbs.hpp"

namespace tether {

class Nic : boost::noncopyable {
 public:
  // What its links have between them, and may have at most.
  struct Quota {
    uint32_t rings = 16;
    uint32_t exposures = 1024;  // a flood of offers is pulled, and pins nothing
  };

  static Result<std::shared_ptr<Nic>> open(DeviceTable& devices, const RdmaPort& port, uint32_t rank,
                                           uint32_t depth);
  Nic(const RdmaPort& port, uint32_t rank, uint32_t depth, std::shared_ptr<Device> device);
  ~Nic() { device_->remove(mailbox_); }

  // Its events wait until this. No link comes before it.
  Status start(EventLoop& loop);

  EventLoop& loop() const { return *loop_; }
  const std::string& name() const { return name_; }
  uint32_t rank() const { return rank_; }
  const ibv_device_attr& facts() const { return device_->facts(); }
  size_t largest_message() const { return largest_message_; }
  Registrar& registrar() { return *registrar_; }
  ibv_comp_channel& channel() const { return *channel_; }
  uint32_t depth() const { return depth_; }
  Quota& quota() { return quota_; }

  Result<PortAddress> address_towards(const Gid& peer) const {
    return PortAddress::of(device_->context(), port_, peer);
  }
  // Made for the first link, since they pin megabytes.
  Result<Queues*> queues();

 private:
  Status set_up();
  Status watch(std::optional<Watch>& watch, int fd, Callback<uint32_t> handler);
  void on_completion_event(uint32_t events);
  void on_device_readable(uint32_t /*events*/) { device_->hand_out_event(); }
  void on_mail(uint32_t events);
  void on_device_event(const Device::Event& event);

  EventLoop* loop_ = nullptr;
  std::string name_;
  uint8_t port_;
  uint32_t rank_;
  uint32_t depth_;
  size_t largest_message_ = 0;
  Quota quota_;
  // Each needs those before it.
  std::shared_ptr<Device> device_;
  std::optional<Registrar> registrar_;
  Ibv<ibv_comp_channel> channel_;
  std::optional<Watch> completion_events_;
  std::optional<Watch> device_events_;
  std::optional<Watch> mail_;
  Device::Mailbox mailbox_;
  std::unique_ptr<Queues> queues_;
};

}  // namespace tether
