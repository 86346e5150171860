// Regions whose pages are replaced.
#include <sys/mman.h>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(remap);

namespace {

constexpr size_t kMappedBytes = kMiB;

// A region of whole pages, which can be replaced.
class Remappable {
 public:
  Remappable(const Endpoint& at, uint64_t access) : pages_(map(nullptr, 0)) {
    fid_mr* opened = nullptr;
    check_ok(fi_mr_reg(at.domain(), pages_, kMappedBytes, access, 0, kRegionKey, 0, &opened, nullptr),
             "fi_mr_reg");
    region_.reset(opened);
  }
  ~Remappable() {
    region_.reset();
    munmap(pages_, kMappedBytes);
  }

  [[nodiscard]] std::span<unsigned char> bytes() const { return {pages_, kMappedBytes}; }
  [[nodiscard]] void* descriptor() const { return fi_mr_desc(region_.get()); }

  void replace_pages(bool refreshes) const {
    map(pages_, MAP_FIXED);
    const iovec all{pages_, kMappedBytes};
    if (refreshes) check_ok(fi_mr_refresh(region_.get(), &all, 1, 0), "fi_mr_refresh");
  }

 private:
  static unsigned char* map(void* place, int flags) {
    void* const pages =
        mmap(place, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    check(pages != MAP_FAILED, "mmap failed");
    return static_cast<unsigned char*>(pages);
  }

  unsigned char* pages_;
  Owned<fid_mr> region_;
};

void access_remapped_region(int mr_mode, bool refreshes) {
  Pair pair({.caps = kAccessCaps, .mr_mode = mr_mode});
  const Remappable region(pair.receiver, kRemoteAccess);
  const fi_rma_iov all{0, kMappedBytes, kRegionKey};
  for (const uint64_t seed : {1, 3}) {
    const Case name("seed %d", static_cast<int>(seed));
    write_pattern(region.bytes(), seed);
    Access(pair.sender, pair.receiver, kMappedBytes, {all}, {.kind = FI_READ, .seed = seed}).finish();
    region.replace_pages(refreshes);
    Access(pair.sender, pair.receiver, kMappedBytes, {all}, {.kind = FI_WRITE, .seed = seed + 1}).finish();
    check_pattern(region.bytes(), seed + 1);
    region.replace_pages(refreshes);
  }
}

void send_between_remapped_regions(int mr_mode, bool refreshes) {
  Pair pair({.mr_mode = mr_mode});
  const Remappable source(pair.sender, FI_SEND);
  const Remappable target(pair.receiver, FI_RECV);
  for (const uint64_t seed : {1, 2}) {
    write_pattern(source.bytes(), seed);
    Operation send;
    Operation receive;
    check_ok(fi_recv(pair.receiver.ep(), target.bytes().data(), kMappedBytes, target.descriptor(),
                     FI_ADDR_UNSPEC, &receive.context),
             "fi_recv");
    post([&] {
      return fi_send(pair.sender.ep(), source.bytes().data(), kMappedBytes, source.descriptor(),
                     pair.sender.peer(pair.receiver), &send.context);
    });
    receive.wait();
    send.wait();
    check_pattern(target.bytes(), seed);
    source.replace_pages(refreshes);
    target.replace_pages(refreshes);
  }
}

}  // namespace

Test(remap, a_region_follows_its_addresses) {
  on_each_link([] {
    access_remapped_region(0, false);
    send_between_remapped_regions(0, false);
  });
}

Test(remap, a_refreshed_region_has_its_new_pages_even_with_fi_mr_allocated) {
  on_each_link([] {
    access_remapped_region(FI_MR_ALLOCATED, true);
    send_between_remapped_regions(FI_MR_ALLOCATED, true);
  });
}

Test(remap, fi_mr_allocated_is_kept_if_it_is_offered_and_rdma_is_usable) {
  for (const Link& link : tested_links()) {
    const Variable links("FI_TETHER_LINKS", link.name);
    for (const int offered : {0, FI_MR_ALLOCATED, FI_MR_ALLOCATED | FI_MR_LOCAL | FI_MR_PROV_KEY}) {
      const Case name("%s, mr_mode %#x", link.name, static_cast<unsigned>(offered));
      check_eq(Domain({.mr_mode = offered}).info->domain_attr->mr_mode,
               link == kVerbs ? offered & FI_MR_ALLOCATED : 0, "mr_mode");
    }
  }
}
