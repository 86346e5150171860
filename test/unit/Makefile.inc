# Tests of the provider's parts, from inside.

check_LIBRARIES += test/unit/libsupport.a
test_unit_libsupport_a_SOURCES = test/unit/support.cpp test/unit/support.hpp
test_unit_libsupport_a_CPPFLAGS = $(AM_CPPFLAGS) $(TEST_CFLAGS)

check_PROGRAMS += test/unit/unit-tests
test_unit_unit_tests_SOURCES = \
	test/unit/acceptor_test.cpp \
	test/unit/engine_test.cpp \
	test/unit/fairness_test.cpp \
	test/unit/forged.hpp \
	test/unit/forgery_test.cpp \
	test/unit/golden_test.cpp \
	test/unit/lock_test.cpp \
	test/unit/matcher_test.cpp \
	test/unit/mishap_test.cpp \
	test/unit/params_test.cpp \
	test/unit/read_plan_test.cpp \
	test/unit/replay_test.cpp \
	test/unit/session_test.cpp \
	test/unit/tables_test.cpp \
	test/unit/wire_test.cpp
test_unit_unit_tests_CPPFLAGS = $(AM_CPPFLAGS) $(TEST_CFLAGS)
test_unit_unit_tests_LDADD = test/unit/libsupport.a test/fuzz/libforgery.a libtether.a $(PROVIDER_LIBS) $(TEST_LIBS)
