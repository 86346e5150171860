// The completion queue. Reading it is what drives its endpoints.
#pragma once

#include "api/domain.hpp"
#include "wire/hello.hpp"

namespace tether {

class Cq final : public Object<Cq, fid_cq> {
 public:
  static Result<std::unique_ptr<Cq>> open(Domain& domain, fi_cq_attr* attributes, void* context);
  Cq(Domain& domain, size_t entry_size, void* context);

  Domain& domain() const { return *domain_; }
  bool is_inherited() const { return domain_->is_inherited(); }
  CompletionQueue& queue() { return queue_; }
  Waiter& waiter() { return waiter_; }

  ssize_t read(void* entries, size_t count, fi_addr_t* sources);
  ssize_t read_blocking(void* entries, size_t count, fi_addr_t* sources, int timeout_ms);
  ssize_t read_error(fi_cq_err_entry* entry, uint64_t flags);
  int signal();
  int try_wait();
  int control(int command, void* argument) { return waiter_.descriptor().control(command, argument); }

 private:
  [[gnu::noinline]] static ssize_t yield();
  ssize_t take(void* entries, size_t count, fi_addr_t* sources);
  void give_details(const Completion& completion, fi_cq_err_entry& entry);

  Use<Domain> domain_;
  size_t entry_size_;
  CompletionQueue queue_;
  Waiter waiter_;
  std::array<char, kLargestPrivateData> error_data_{};  // of the error that was read last
  uint32_t reads_ = 0;
  std::atomic<bool> signalled_ =
      false;  // sequentially consistent: set before the descriptor is, read after it is cleared
};

}  // namespace tether
