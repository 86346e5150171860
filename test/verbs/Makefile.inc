# Black-box tests of what only the verbs link does. They run under test/guest/run, and skip elsewhere.

if HAVE_VERBS
check_PROGRAMS += test/verbs/verbs-tests
test_verbs_verbs_tests_SOURCES = \
  test/api/harness/access.cpp \
  test/api/harness/buffer.cpp \
  test/api/harness/check.cpp \
  test/api/harness/configuration.cpp \
  test/api/harness/endpoint.cpp \
  test/api/harness/host.cpp \
  test/api/harness/message.cpp \
  test/api/harness/party.cpp \
  test/api/harness/process.cpp \
  test/api/harness/sanitizers.cpp \
  test/api/harness/stream.cpp \
  test/verbs/acquisition_test.cpp \
  test/verbs/cost_test.cpp \
  test/verbs/damage_test.cpp \
  test/verbs/device_test.cpp \
  test/verbs/failover_test.cpp \
  test/verbs/guest.cpp \
  test/verbs/guest.hpp \
  test/verbs/handshake_test.cpp \
  test/verbs/interposer.cpp \
  test/verbs/interposer.hpp \
  test/verbs/ring_test.cpp \
  test/verbs/shortage_test.cpp
test_verbs_verbs_tests_CPPFLAGS = -I$(srcdir) -I$(srcdir)/include $(FABRIC_CFLAGS) $(TEST_CFLAGS)
# The plugin is to find the definitions in interposer.cpp.
test_verbs_verbs_tests_LDFLAGS = -Wl,--export-dynamic
test_verbs_verbs_tests_LDADD = $(FABRIC_LIBS) $(TEST_LIBS) -ldl
endif
