// Resolves a host, and tries each of its addresses.
#include "util/bench/sockets.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <stdexcept>

namespace tether::bench {
namespace {

void switch_on(int socket, int level, int option) {
  const int on = 1;
  check_system(setsockopt(socket, level, option, &on, sizeof on), "setsockopt");
}

// Returns the first socket for which `use(socket, address)` returns true.
Descriptor open_socket(const char* verb, const std::string& host, std::uint16_t port, auto use) {
  const std::string service = std::to_string(port);
  const std::string failure = std::string("cannot ") + verb + " " + host + " port " + service;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), service.c_str(), &hints, &found); error != 0) {
    throw std::runtime_error(failure + ": " + gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  int error = 0;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Descriptor candidate(socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
    switch_on(candidate.get(), IPPROTO_TCP, TCP_NODELAY);  // Accepted sockets inherit it.
    if (use(candidate.get(), *entry)) return candidate;
    error = errno;
  }
  throw std::system_error(error, std::generic_category(), failure);
}

sockaddr_in6 name_of(int socket) {
  sockaddr_in6 name{};  // It has room for a sockaddr_in, whose port is in the same place.
  socklen_t size = sizeof name;
  check_system(getsockname(socket, reinterpret_cast<sockaddr*>(&name), &size), "getsockname");
  return name;
}

}  // namespace

Descriptor listen_at(const std::string& host, std::uint16_t port) {
  return open_socket("listen at", host, port, [](int socket, const addrinfo& address) {
    switch_on(socket, SOL_SOCKET, SO_REUSEADDR);
    return bind(socket, address.ai_addr, address.ai_addrlen) == 0 && listen(socket, 1) == 0;
  });
}

Descriptor accept_from(const Descriptor& listener) {
  return {accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"};
}

Descriptor connect_to(const std::string& host, std::uint16_t port) {
  return open_socket("connect to", host, port, [](int socket, const addrinfo& address) {
    return connect(socket, address.ai_addr, address.ai_addrlen) == 0;
  });
}

std::string ip_of(const void* address, std::size_t size) {
  std::array<char, NI_MAXHOST> text{};
  const int error = getnameinfo(static_cast<const sockaddr*>(address), static_cast<socklen_t>(size),
                                text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  if (error != 0) throw std::runtime_error(std::string("getnameinfo: ") + gai_strerror(error));
  return text.data();
}

std::string local_ip(int socket) {
  const sockaddr_in6 name = name_of(socket);
  return ip_of(&name, sizeof name);
}

std::uint16_t local_port(int socket) { return ntohs(name_of(socket).sin6_port); }

}  // namespace tether::bench
