// When FI_TETHER_PTRACER asks the kernel for its exception. test/verbs/yama_test.cpp shows the effect.
#include <sys/prctl.h>

#include "harness/filter.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(ptracer);

namespace {

void answer_set_ptracer_with(int error) {
  Filter filter;
  filter.add(SCMP_ACT_ERRNO(static_cast<uint32_t>(error)), SCMP_SYS(prctl),
             {{0, SCMP_CMP_EQ, PR_SET_PTRACER, 0}, {1, SCMP_CMP_EQ, PR_SET_PTRACER_ANY, 0}});
  filter.load();
}

std::string log_of_opening(const char* ptracer, const char* links) {
  const Variable variables[] = {{"FI_TETHER_PTRACER", ptracer}, {"FI_TETHER_LINKS", links}};
  StderrCapture log;
  const Endpoint endpoint;
  return log.finish();
}

}  // namespace

Test(ptracer, only_the_variable_and_shared_memory_together_ask_and_a_refusal_is_told) {
  Child([](const Channel&) {
    answer_set_ptracer_with(EPERM);
    check_text(log_of_opening(nullptr, "shm"), "");
    check_text(log_of_opening("0", "shm"), "");
    check_text(log_of_opening("1", "tcp"), "");
    check_contains(log_of_opening("1", "shm"), "FI_TETHER_PTRACER has no effect");
  }).join();
}

Test(ptracer, a_kernel_without_yama_causes_no_warning) {
  Child([](const Channel&) {
    answer_set_ptracer_with(EINVAL);
    check_text(log_of_opening("1", "shm"), "");
  }).join();
}
