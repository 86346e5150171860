# Black-box tests: they load the plugin from FI_PROVIDER_PATH and use only the public API of libfabric.

check_PROGRAMS += test/api/api-tests
test_api_api_tests_SOURCES = \
  test/api/harness/access.cpp \
  test/api/harness/access.hpp \
  test/api/harness/buffer.cpp \
  test/api/harness/buffer.hpp \
  test/api/harness/check.cpp \
  test/api/harness/check.hpp \
  test/api/harness/configuration.cpp \
  test/api/harness/configuration.hpp \
  test/api/harness/connection.hpp \
  test/api/harness/endpoint.cpp \
  test/api/harness/endpoint.hpp \
  test/api/harness/extension.hpp \
  test/api/harness/filter.hpp \
  test/api/harness/host.cpp \
  test/api/harness/host.hpp \
  test/api/harness/message.cpp \
  test/api/harness/message.hpp \
  test/api/harness/party.cpp \
  test/api/harness/party.hpp \
  test/api/harness/process.cpp \
  test/api/harness/process.hpp \
  test/api/harness/relay.hpp \
  test/api/harness/sanitizers.cpp \
  test/api/harness/sanitizers.hpp \
  test/api/harness/stream.cpp \
  test/api/harness/stream.hpp \
  test/api/harness/suite.hpp \
  test/environment.hpp \
  test/api/addressing_test.cpp \
  test/api/admission_test.cpp \
  test/api/arguments_test.cpp \
  test/api/atomic_test.cpp \
  test/api/atomic_types_test.cpp \
  test/api/attach_test.cpp \
  test/api/av_test.cpp \
  test/api/backlog_test.cpp \
  test/api/bad_memory_test.cpp \
  test/api/calls_test.cpp \
  test/api/cancel_test.cpp \
  test/api/closing_test.cpp \
  test/api/completion_test.cpp \
  test/api/connection_test.cpp \
  test/api/control_test.cpp \
  test/api/counter_test.cpp \
  test/api/cq_test.cpp \
  test/api/data_test.cpp \
  test/api/death_test.cpp \
  test/api/descriptors_test.cpp \
  test/api/diagnosis_test.cpp \
  test/api/extension_test.cpp \
  test/api/faults_test.cpp \
  test/api/flood_test.cpp \
  test/api/getinfo_test.cpp \
  test/api/hosts_test.cpp \
  test/api/integrity_test.cpp \
  test/api/lifetime_test.cpp \
  test/api/limits_test.cpp \
  test/api/matching_test.cpp \
  test/api/multi_receive_test.cpp \
  test/api/neighbours_test.cpp \
  test/api/objects_test.cpp \
  test/api/order_test.cpp \
  test/api/outage_test.cpp \
  test/api/params_test.cpp \
  test/api/probe_test.cpp \
  test/api/remap_test.cpp \
  test/api/resume_test.cpp \
  test/api/rma_test.cpp \
  test/api/scale_test.cpp \
  test/api/shared_memory_test.cpp \
  test/api/sharing_test.cpp \
  test/api/shutdown_test.cpp \
  test/api/signals_test.cpp \
  test/api/statistics_test.cpp \
  test/api/strangers_test.cpp \
  test/api/successor_test.cpp \
  test/api/threads_test.cpp \
  test/api/truncation_test.cpp \
  test/api/waiting_test.cpp
test_api_api_tests_CPPFLAGS = -I$(srcdir)/include $(FABRIC_CFLAGS) $(TEST_CFLAGS)
test_api_api_tests_LDADD = $(FABRIC_LIBS) $(TEST_LIBS)

include test/growth/Makefile.inc
include test/threads/Makefile.inc
