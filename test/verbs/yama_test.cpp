// Cross-memory attach under Yama, whose setting a test may change only in the guest.
#include <sys/prctl.h>

#include <fstream>

#include "guest.hpp"

using namespace tether::test;

GUEST_SUITE(yama);

namespace {

constexpr const char* kScopeFile = "/proc/sys/kernel/yama/ptrace_scope";

void set_ptrace_scope(int scope) {
  check((std::ofstream(kScopeFile) << scope << std::flush).good(), "cannot set Yama's ptrace_scope");
}

// A change of user makes a process unreadable by itself, until it calls exec or asks otherwise.
void become_ordinary_user() {
  constexpr uid_t kUser = 1000;
  check(setgid(kUser) == 0 && setuid(kUser) == 0 && prctl(PR_SET_DUMPABLE, 1UL) == 0,
        "cannot change the user");
}

void receive_from_parent(const Channel& parent) {
  const bool is_allowed = std::getenv("FI_TETHER_PTRACER") != nullptr;
  Endpoint endpoint;
  endpoint.peer(parent.exchange(endpoint));
  Receive(endpoint, kLarge).expect(kLarge, {.seed = 1});
  parent.wait();
  const Statistics statistics = endpoint.close();
  check_eq(statistics.reads > 0, is_allowed, "whether the parent was read");
  check_eq(statistics.pulls > 0, !is_allowed, "whether the bytes were asked for");
}

// Yama lets a process read only its descendants, so a child stands for another rank.
void send_to_child(const Channel& /*parent*/) {
  become_ordinary_user();
  Child child(receive_from_parent);
  Endpoint endpoint;
  Send(endpoint, endpoint.peer(child.exchange(endpoint)), kLarge, {.seed = 1}).finish();
  child.notify();
  child.join();
}

}  // namespace

Test(yama, at_scope_1_an_ordinary_user_is_read_only_with_fi_tether_ptracer) {
  const Variable settings[] = {{"FI_TETHER_LINKS", "shm"}, {"FI_TETHER_BULK", "get"}};
  const Domain loads_the_plugin;  // That user may be unable to enter the build's folder.
  int before = 0;
  std::ifstream(kScopeFile) >> before;
  set_ptrace_scope(1);
  for (const char* value : {static_cast<const char*>(nullptr), "1"}) {
    const Case name("FI_TETHER_PTRACER %s", value != nullptr ? "set" : "unset");
    const Variable ptracer("FI_TETHER_PTRACER", value);
    Child(send_to_child).join();
  }
  set_ptrace_scope(before);
}
