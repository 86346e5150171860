// Counts what one transfer between buffers that were used before costs any provider, on both sides together.
// It makes the table in tether-verbs(7). Usage: count PROVIDER
#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "test/verbs/interposer.hpp"
#include "util/common/fabric.hpp"

namespace tether::counting {
namespace {

constexpr size_t kLongest = 4 << 20;
constexpr size_t kShortestCountedCopy = 256;

std::atomic<size_t> copied = 0;

void* copy(void* target, const void* source, size_t length) {
  static auto* const move =
      reinterpret_cast<void* (*)(void*, const void*, size_t)>(dlsym(RTLD_NEXT, "memmove"));
  if (length >= kShortestCountedCopy) copied += length;
  return move(target, source, length);
}

// Its objects last as long as the process.
struct Side {
  explicit Side(fi_info* info) {
    fi_av_attr of_av{};
    fi_cq_attr of_cq{};
    of_cq.format = FI_CQ_FORMAT_CONTEXT;
    check("fi_fabric", fi_fabric(info->fabric_attr, &fabric, nullptr));
    check("fi_domain", fi_domain(fabric, info, &domain, nullptr));
    check("fi_av_open", fi_av_open(domain, &of_av, &av, nullptr));
    check("fi_cq_open", fi_cq_open(domain, &of_cq, &cq, nullptr));
    check("fi_endpoint", fi_endpoint(domain, info, &endpoint, nullptr));
    check("fi_ep_bind", fi_ep_bind(endpoint, &av->fid, 0));
    check("fi_ep_bind", fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV));
    check("fi_enable", fi_enable(endpoint));
  }

  void meet(const Side& other) {
    std::array<char, 128> name{};
    size_t length = name.size();
    check("fi_getname", fi_getname(&other.endpoint->fid, name.data(), &length));
    check("fi_av_insert", fi_av_insert(av, name.data(), 1, &peer, 0, nullptr));
  }

  [[nodiscard]] int poll() const {
    fi_cq_entry entry{};
    const ssize_t count = fi_cq_read(cq, &entry, 1);
    if (count == -FI_EAGAIN) return 0;
    check("fi_cq_read", count);
    return 1;
  }

  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_av* av = nullptr;
  fid_cq* cq = nullptr;
  fid_ep* endpoint = nullptr;
  fi_addr_t peer = 0;
  std::vector<char> buffer = std::vector<char>(kLongest);
};

void transfer(Side& near, Side& far, std::string_view kind, size_t size, const fi_rma_iov& region) {
  char* const bytes = near.buffer.data();
  int awaited = kind == "send" ? 2 : 1;
  if (kind == "send")
    check("fi_recv", fi_recv(far.endpoint, far.buffer.data(), size, nullptr, FI_ADDR_UNSPEC, nullptr));
  for (ssize_t result = -FI_EAGAIN; result != 0 || awaited > 0; awaited -= near.poll() + far.poll()) {
    if (result == 0) continue;
    result = kind == "send" ? fi_send(near.endpoint, bytes, size, nullptr, near.peer, nullptr)
             : kind == "write"
                 ? fi_write(near.endpoint, bytes, size, nullptr, near.peer, region.addr, region.key, nullptr)
                 : fi_read(near.endpoint, bytes, size, nullptr, near.peer, region.addr, region.key, nullptr);
    if (result != -FI_EAGAIN) check("posting", result);
  }
}

void count(const char* provider) {
  const Owned<fi_info> hints(fi_allocinfo());
  hints->caps = FI_MSG | FI_RMA;
  hints->ep_attr->type = FI_EP_RDM;
  hints->fabric_attr->prov_name = strdup(provider);
  hints->domain_attr->mr_mode = FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
  fi_info* info = nullptr;
  check("fi_getinfo", fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &info));
  Side& near = *new Side(info);
  Side& far = *new Side(info);
  near.meet(far);
  far.meet(near);
  fid_mr* region = nullptr;
  check("fi_mr_reg", fi_mr_reg(far.domain, far.buffer.data(), kLongest, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                               0, 0, &region, nullptr));
  const fi_rma_iov range{reinterpret_cast<uintptr_t>(far.buffer.data()), kLongest, fi_mr_key(region)};

  std::printf("%s: commands, work requests, copies\n", info->fabric_attr->prov_name);
  for (const char* kind : {"send", "write", "read"}) {
    for (const size_t size : {size_t{1} << 10, size_t{16} << 10, size_t{64} << 10, kLongest}) {
      const size_t rounds = size == kLongest ? 8 : 256;
      const auto totals_after_rounds = [&] {
        for (size_t round = 0; round < rounds; ++round) transfer(near, far, kind, size, range);
        return std::array{test::calls_of("command"), test::calls_of("work request"), copied.load()};
      };
      const auto before = totals_after_rounds();
      const auto after = totals_after_rounds();
      const auto each = [&](size_t index) {
        return static_cast<double>(after[index] - before[index]) / static_cast<double>(rounds);
      };
      std::printf("%-5s %4zu KiB  %.1f, %.1f, %.1f\n", kind, size >> 10, each(0), each(1),
                  each(2) / static_cast<double>(size));
    }
  }
}

}  // namespace
}  // namespace tether::counting

#pragma GCC visibility push(default)
extern "C" {

void* memcpy(void* target, const void* source, size_t length) noexcept {
  return tether::counting::copy(target, source, length);
}
void* memmove(void* target, const void* source, size_t length) noexcept {
  return tether::counting::copy(target, source, length);
}

}  // extern "C"
#pragma GCC visibility pop

int main(int argc, char** argv) try {
  tether::counting::count(argc > 1 ? argv[1] : "tether");
  std::fflush(stdout);
  std::_Exit(EXIT_SUCCESS);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "count: %s\n", failure.what());
  return EXIT_FAILURE;
}
