// Asks the kernel whether a route leads out of one interface to an address.
#pragma once

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/cancellation.hpp"
#include "base/fd.hpp"
#include "base/iov.hpp"
#include "base/ip.hpp"

namespace tether {

// A socket cannot tell: bound to an interface without such a route, it takes the target for a neighbour. If
// the kernel may not be asked, the answer is yes.
inline bool has_route(uint32_t interface, const Ip& source, const Ip& target) {
  std::vector<std::byte> attributes;
  const auto add = [&](uint16_t type, Bytes value) {
    const rtattr head{static_cast<uint16_t>(sizeof(rtattr) + value.size()), type};
    append(attributes, std::array{iovec_of(bytes_of(head)), iovec_of(value)});
  };
  add(RTA_OIF, bytes_of(interface));
  add(RTA_SRC, source.bytes());
  add(RTA_DST, target.bytes());
  rtmsg route{};
  route.rtm_family = static_cast<uint8_t>(target.family());
  route.rtm_dst_len = route.rtm_src_len = static_cast<uint8_t>(8 * target.bytes().size());
  route.rtm_flags = RTM_F_FIB_MATCH;
  const nlmsghdr header{static_cast<uint32_t>(sizeof(nlmsghdr) + sizeof route + attributes.size()),
                        RTM_GETROUTE, NLM_F_REQUEST, 0, 0};
  const std::vector<std::byte> request = flatten({bytes_of(header), bytes_of(route), attributes}, {});

  const NoCancellation no_cancellation;
  const Fd kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  struct {
    nlmsghdr header;
    int error;
  } answer{};
  if (!kernel.valid() || ::send(kernel.get(), request.data(), request.size(), 0) < 0 ||
      ::recv(kernel.get(), &answer, sizeof answer, 0) != sizeof answer)
    return true;
  return answer.header.nlmsg_type != NLMSG_ERROR ||
         (answer.error != -EHOSTUNREACH && answer.error != -ENETUNREACH);
}

}  // namespace tether
