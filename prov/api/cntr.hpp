// The completion counter. Reading it drives its endpoints, as reading a queue does.
#pragma once

#include "api/domain.hpp"

namespace tether {

class Cntr final : public Object<Cntr, fid_cntr> {
 public:
  using Field = uint64_t Counter::Counts::*;

  static Result<std::unique_ptr<Cntr>> open(Domain& domain, const fi_cntr_attr* attributes, void* context);
  Cntr(Domain& domain, void* context);
  ~Cntr();

  Domain& domain() const { return *domain_; }
  bool is_inherited() const { return domain_->is_inherited(); }
  Counter& counter() { return counter_; }
  Waiter& waiter() { return waiter_; }

  uint64_t read(Field field);
  int change(Field field, uint64_t value, bool adds);
  int wait(uint64_t threshold, int timeout_ms);
  int try_wait();
  int control(int command, void* argument) { return waiter_.descriptor().control(command, argument); }

 private:
  Use<Domain> domain_;
  Counter counter_;
  Counter::Counts seen_;  // by the application, which must not sleep through a change
  Waiter waiter_;
};

}  // namespace tether
