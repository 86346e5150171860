// What the links of all the endpoints on one worker have in common, so that one more endpoint costs little.
#pragma once

#include "link/shm/transport.hpp"
#include "link/verbs/verbs.hpp"
#include "session/incident_log.hpp"
#include "session/resume_port.hpp"

namespace tether {

struct SharedLinks {
  explicit SharedLinks(EventLoop& its_loop) : loop(its_loop) {}

  EventLoop& loop;
  SpareDescriptor spare;
  TcpHome tcp{loop, spare};
  std::shared_ptr<ShmHome> shm;  // made for the first peer on this host
  OpenNics nics;
  IncidentLog incidents{loop};
  std::unique_ptr<ResumePort> resume_port;  // made for the first connection that is accepted over a network
};

}  // namespace tether
