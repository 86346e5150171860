// Seccomp filters, with which a test's own process meets a host that forbids something.
#pragma once

#include <seccomp.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

#include "check.hpp"

namespace tether::test {

// A seccomp filter under construction, which allows whatever no rule names.
class Filter {
 public:
  Filter() : context_(seccomp_init(SCMP_ACT_ALLOW), seccomp_release) {}

  void add(uint32_t action, int call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    const auto count = static_cast<unsigned>(conditions.size());
    check_ok(seccomp_rule_add_array(context_.get(), action, call, count, conditions.begin()),
             "adding a rule");
  }

  void load() { check_ok(seccomp_load(context_.get()), "seccomp_load"); }
  void load_in_every_thread() {
    check_ok(seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_TSYNC, 1), "seccomp_attr_set");
    load();
  }

  // Loads a filter that has SCMP_ACT_NOTIFY, and gives its listener. Negative if the kernel has none.
  int load_with_listener() {
    return seccomp_load(context_.get()) == 0 ? seccomp_notify_fd(context_.get()) : -1;
  }

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
};

inline void filter_call(int call, uint32_t action) {
  Filter filter;
  filter.add(action, call);
  filter.load();
}

inline void deny_cross_memory_attach() {
  Filter filter;
  for (const int call : {SCMP_SYS(process_vm_readv), SCMP_SYS(process_vm_writev)})
    filter.add(SCMP_ACT_ERRNO(EPERM), call);
  filter.load_in_every_thread();
  check(process_vm_readv(getpid(), nullptr, 0, nullptr, 0, 0) < 0 && errno == EPERM,
        "the filter has no effect");
}

}  // namespace tether::test
