// The address vector. A map is a table too: its values are indices.
#pragma once

#include "api/domain.hpp"
#include "proto/address_table.hpp"

namespace tether {

class Av final : public Object<Av, fid_av> {
 public:
  static Result<std::unique_ptr<Av>> open(Domain& domain, fi_av_attr* attributes, void* context);
  Av(Domain& domain, const fi_av_attr& attributes, void* context);

  Domain& domain() const { return *domain_; }
  bool is_inherited() const { return domain_->is_inherited(); }
  AddressTable& table() { return table_; }

  int insert(const void* addresses, size_t count, fi_addr_t* indices, uint64_t flags, void* context);
  int insert_symmetric(const char* node, size_t nodes, const char* service, size_t services,
                       fi_addr_t* indices, uint64_t flags, void* context);
  int remove(const fi_addr_t* indices, size_t count, uint64_t flags);
  int set_user_id(fi_addr_t index, fi_addr_t id, uint64_t flags);
  int lookup(fi_addr_t index, void* address, size_t* length);
  const char* text(const void* address, char* buffer, size_t* length) const;

 private:
  template <class Next>
  int insert_each(size_t count, fi_addr_t* indices, uint64_t flags, void* context, Next next);

  Use<Domain> domain_;
  bool sets_user_ids_;  // by a call of their own, and not with the insertion
  AddressTable table_;
};

}  // namespace tether
