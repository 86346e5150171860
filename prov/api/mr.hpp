// Memory regions. Local buffers need none, so a region matters only to peers.
#pragma once

#include "api/domain.hpp"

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
  Mr(Domain& domain, void* context);
  ~Mr();

 private:
  Use<Domain> domain_;
  bool in_table_ = false;
};

}  // namespace tether
