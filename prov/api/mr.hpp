// Memory regions. Local buffers need none, but RDMA registers one that has a region only once.
#pragma once

#include "api/counter.hpp"

namespace tether {

RegionRules region_rules_of(int mr_mode);

class Mr final : public Object<Mr, fid_mr> {
 public:
  static fi_ops_mr registration_ops;

  struct Arguments {
    const iovec* iov;
    size_t count;
    uint64_t access;
    uint64_t offset;
    uint64_t requested_key;
    uint64_t flags;
    void* context;
  };

  static Result<std::unique_ptr<Mr>> open(Domain& domain, const Arguments& arguments);
  Mr(Domain& domain, Bytes memory, void* context);
  ~Mr();

  int bind(::fid* other, uint64_t flags);
  // A region is always enabled, and has no pages to refresh.
  int control(int command, void* /*argument*/) {
    return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
  }

 private:
  Use<Domain> domain_;
  Use<Counter> reads_;
  Use<Counter> writes_;
  std::optional<KnownMemory> memory_;
  bool in_table_ = false;
};

}  // namespace tether
