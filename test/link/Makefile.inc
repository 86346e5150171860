# One suite that holds every link to the contract in prov/link/link.hpp.

check_PROGRAMS += test/link/link-tests
test_link_link_tests_SOURCES = \
	test/link/crowd_test.cpp \
	test/link/descriptors_test.cpp \
	test/link/ending_test.cpp \
	test/link/frames_test.cpp \
	test/link/reads_test.cpp \
	test/link/rig.cpp \
	test/link/rig.hpp \
	test/link/shm_copies_test.cpp \
	test/link/shm_poller_test.cpp \
	test/link/shm_home_test.cpp \
	test/link/shm_records_test.cpp \
	test/link/sleep_test.cpp \
	test/link/tcp_stream_test.cpp
test_link_link_tests_CPPFLAGS = $(AM_CPPFLAGS) $(TEST_CFLAGS)
test_link_link_tests_LDADD = test/unit/libsupport.a libtether.a $(PROVIDER_LIBS) $(TEST_LIBS)

# What test/tools/memcheck.test runs on each link.
check_PROGRAMS += test/link/exchange
test_link_exchange_SOURCES = test/link/exchange.c
test_link_exchange_LDADD = $(example_libraries)
