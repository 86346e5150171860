// Memory regions. Local buffers need none, but RDMA registers a region with fixed pages only once.
#pragma once

#include "api/cntr.hpp"

namespace tether {

RegionRules region_rules_of(int mr_mode);
int map_raw_key(const struct fi_mr_map_raw& request);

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
  Mr(Domain& domain, const Region& region, void* context);
  ~Mr();

  bool is_inherited() const { return domain_->is_inherited(); }
  int bind(::fid* other, uint64_t flags);
  int control(int command, void* argument);

 private:
  void drop_registrations();
  int give_raw_key(const struct fi_mr_raw_attr& request) const;

  Use<Domain> domain_;
  Use<Cntr> reads_;
  Use<Cntr> writes_;
  Region region_;
  MemoryRegion pages_;
  bool in_table_ = false;
  bool has_event_ = false;  // FI_MR_COMPLETE has been posted for it
};

}  // namespace tether
