// Registers memory, and posts reads and writes through each of libfabric's calls.
#include "access.hpp"

#include <rdma/fi_atomic.h>

#include "hosts.hpp"

namespace tether::test {
namespace {

ssize_t try_access(fid_ep* ep, const fi_msg_rma& message, const Envelope& envelope) {
  const bool reads = envelope.kind == FI_READ;
  const auto [bytes, size] = *message.msg_iov;
  const auto [address, length, key] = *message.rma_iov;
  const fi_addr_t to = message.addr;
  void* const context = message.context;
  switch (envelope.form) {
    case Form::kPlain:
      return reads ? fi_read(ep, bytes, size, nullptr, to, address, key, context)
                   : fi_write(ep, bytes, size, nullptr, to, address, key, context);
    case Form::kVector:
      return reads ? fi_readv(ep, message.msg_iov, nullptr, message.iov_count, to, address, key, context)
                   : fi_writev(ep, message.msg_iov, nullptr, message.iov_count, to, address, key, context);
    case Form::kData:
      return fi_writedata(ep, bytes, size, nullptr, message.data, to, address, key, context);
    case Form::kInject:
      return fi_inject_write(ep, bytes, size, to, address, key);
    case Form::kInjectData:
      return fi_inject_writedata(ep, bytes, size, message.data, to, address, key);
    case Form::kMessage:
      break;
  }
  return reads ? fi_readmsg(ep, &message, envelope.flags) : fi_writemsg(ep, &message, envelope.flags);
}

bool is_copied(const Envelope& sent) {
  return sent.form == Form::kInject || sent.form == Form::kInjectData || (sent.flags & FI_INJECT) != 0;
}

}  // namespace

Region::Region(fid_domain* domain, const fi_info& info, const Layout& layout, uint64_t access,
               uint64_t wanted_key)
    : buffer(layout) {
  fid_mr* opened = nullptr;
  check_ok(fi_mr_reg(domain, buffer.data(), buffer.size(), access, 0, wanted_key, info.caps & FI_RMA_EVENT,
                     &opened, nullptr),
           "fi_mr_reg");
  mr.reset(opened);
  key = fi_mr_key(opened);
  if ((info.domain_attr->mr_mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR)) != 0)
    base = reinterpret_cast<uintptr_t>(buffer.data());
}

// Both vectors are wiped once posted, since a provider may not keep the pointers.
Access::Access(Handle from, fi_addr_t to, const Layout& layout, std::vector<fi_rma_iov> ranges,
               const Envelope& envelope, Where where)
    : buffer_(layout), envelope_(envelope) {
  const Inside inside(from.host);
  if (envelope.kind == FI_WRITE) buffer_.fill(envelope.seed);
  std::vector<iovec> iov(buffer_.iov().begin(), buffer_.iov().end());
  const fi_msg_rma message{iov.data(),    nullptr,       iov.size(), to,
                           ranges.data(), ranges.size(), &context,   envelope.data};
  post([&] { return try_access(from.ep, message, envelope); }, where);
  iov.assign(iov.size(), iovec{});
  ranges.assign(ranges.size(), fi_rma_iov{});
  if (is_copied(envelope)) buffer_.blank();
}

void Access::finish(Where where) const {
  check_eq(wait(0, where).flags & ~FI_REMOTE_CQ_DATA, FI_RMA | envelope_.kind, "the access's flags", where);
  buffer_.check_holds(envelope_.seed, is_copied(envelope_) ? 0 : buffer_.size(), where);
}

uint64_t fetch_and_increment(Endpoint& from, fi_addr_t to, const Region& word) {
  const uint64_t one = 1;
  uint64_t before = 0;
  Operation fetch;
  post([&] {
    return fi_fetch_atomic(from.ep(), &one, 1, nullptr, &before, nullptr, to, word.base, word.key, FI_UINT64,
                           FI_SUM, &fetch);
  });
  fetch.wait();
  return before;
}

}  // namespace tether::test
