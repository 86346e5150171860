// Asks the kernel by which interface a packet would leave.
#pragma once

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/cancellation.hpp"
#include "base/fd.hpp"
#include "base/iov.hpp"
#include "base/ip.hpp"

namespace tether {

// Gives the index of the interface, which is `only` unless that is 0. FI_ENETUNREACH if there is no such
// route, and FI_ENOSYS if the kernel may not be asked.
inline Result<uint32_t> route_interface(const Ip& source, const Ip& target, uint32_t only = 0) {
  std::vector<std::byte> attributes;
  const auto add = [&](uint16_t type, Bytes value) {
    const rtattr head{static_cast<uint16_t>(sizeof(rtattr) + value.size()), type};
    append(attributes, std::array{iovec_of(bytes_of(head)), iovec_of(value)});
  };
  add(RTA_OIF, bytes_of(only));
  add(RTA_SRC, source.bytes());
  add(RTA_DST, target.bytes());
  rtmsg route{};
  route.rtm_family = static_cast<uint8_t>(target.family());
  route.rtm_dst_len = route.rtm_src_len = static_cast<uint8_t>(8 * target.bytes().size());
  // Without this, the kernel takes the target for a neighbour of an interface that has no route to it.
  route.rtm_flags = only != 0 ? RTM_F_FIB_MATCH : 0;
  const nlmsghdr header{static_cast<uint32_t>(sizeof(nlmsghdr) + sizeof route + attributes.size()),
                        RTM_GETROUTE, NLM_F_REQUEST, 0, 0};
  const std::vector<std::byte> request = flatten({bytes_of(header), bytes_of(route), attributes}, {});

  const NoCancellation no_cancellation;
  const Fd kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  std::array<std::byte, 1024> buffer;
  const ssize_t length = ::send(kernel.get(), request.data(), request.size(), 0) < 0
                             ? 0
                             : ::recv(kernel.get(), buffer.data(), buffer.size(), 0);
  Bytes answer(buffer.data(), static_cast<size_t>(std::max<ssize_t>(length, 0)));
  const auto reply = take<nlmsghdr>(answer);
  if (!reply || reply->nlmsg_type == NLMSG_ERROR) {
    const int error = -take<int>(answer).value_or(0);
    return Status(error == EHOSTUNREACH || error == ENETUNREACH ? FI_ENETUNREACH : FI_ENOSYS);
  }
  if (only != 0) return only;
  for (take<rtmsg>(answer); const auto attribute = take<rtattr>(answer);) {
    if (attribute->rta_type == RTA_OIF) return take<uint32_t>(answer).value_or(0);
    answer = answer.subspan(std::min(answer.size(), RTA_ALIGN(attribute->rta_len) - sizeof(rtattr)));
  }
  return Status(FI_ENOSYS);
}

}  // namespace tether
