// The completion counter. Reading it drives its endpoints, as reading a queue does.
#pragma once

#include "api/domain.hpp"

namespace tether {

class Cntr final : public Object<Cntr, fid_cntr> {
 public:
  static Result<std::unique_ptr<Cntr>> open(Domain& domain, const fi_cntr_attr* attributes, void* context);
  Cntr(Domain& domain, void* context);
  ~Cntr();

  Domain& domain() const { return *domain_; }
  bool is_inherited() const { return domain_->is_inherited(); }
  Counter& counter() { return counter_; }
  PollSet<>& workers() { return workers_; }

  uint64_t read(Counter::Kind kind);
  int change(Counter::Kind kind, uint64_t value, bool adds);
  int wait(uint64_t threshold, int timeout_ms);
  int try_wait();
  int control(int command, void* argument) { return workers_.wait_object().control(command, argument); }

 private:
  uint64_t look_at(Counter::Kind kind);
  bool arm();

  Use<Domain> domain_;
  PollSet<> workers_;
  Counter counter_{Callback<>::to<&WaitObject::wake>(&workers_.wait_object())};
  // By the application, which must not sleep through a change. Relaxed: it orders nothing.
  std::array<std::atomic<uint64_t>, 2> seen_{};
};

}  // namespace tether
