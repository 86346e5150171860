// Makes the TCP connections of the benchmark itself. They block, and send each write at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "util/common/system.hpp"

namespace tether::bench {

// A port of 0 takes any that is free.
Descriptor listen_at(const std::string& host, std::uint16_t port);
Descriptor accept_from(const Descriptor& listener);
Descriptor connect_to(const std::string& host, std::uint16_t port);

// Takes a sockaddr, and gives its IP address in numeric form.
std::string ip_of(const void* address, std::size_t size);

std::string local_ip(int socket);
std::uint16_t local_port(int socket);

}  // namespace tether::bench
