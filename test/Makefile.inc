# The tests. `make check` builds them and hands them to test/run, with any options in TEST_FLAGS.

# Optimizing the tests themselves would take longer than running them.
test/%.o: CXXFLAGS += -O0 -g1 $(TEST_CFLAGS)

# The fake network and the forged peers, which the unit tests use too.
forgery_sources = test/fuzz/fake_network.cpp test/fuzz/forged_peer.cpp
check_LIBRARIES += test/libforgery.a
test_libforgery_a_SOURCES = $(forgery_sources)

# The fuzz targets, with a clock of their own. Any compiler can replay their corpus; test/fuzz/run builds them for
# libFuzzer.
check_LIBRARIES += test/libfuzz.a
nodist_test_libfuzz_a_SOURCES = test/fuzz.unit.cpp
test/fuzz.unit.cpp: folders = test/fuzz
test/fuzz.unit.cpp: except = test/fuzz/libfuzzer.cpp test/fuzz/replay.cpp $(forgery_sources)

check_PROGRAMS += test/fuzz/fuzz-tests
test_fuzz_fuzz_tests_SOURCES = test/fuzz/replay.cpp
test_fuzz_fuzz_tests_LDADD = test/libfuzz.a test/libforgery.a libtether.a $(PROVIDER_LIBS)

EXTRA_PROGRAMS = test/fuzz/fuzzer
test_fuzz_fuzzer_SOURCES = test/fuzz/libfuzzer.cpp
test_fuzz_fuzzer_LDADD = test/libfuzz.a test/libforgery.a libtether.a $(PROVIDER_LIBS)
test_fuzz_fuzzer_LDFLAGS = -fsanitize=fuzzer

# The simulator. It brings its own clock, log and allocator.
check_PROGRAMS += test/sim/sim
nodist_test_sim_sim_SOURCES = test/sim.unit.cpp
test/sim.unit.cpp: folders = test/sim
test_sim_sim_LDADD = libtether.a $(PROVIDER_LIBS)

if HAVE_TESTS
check_LIBRARIES += test/libsupport.a
test_libsupport_a_SOURCES = test/unit/support.cpp

# Tests of the provider's parts, from inside.
check_PROGRAMS += test/unit/unit-tests
nodist_test_unit_unit_tests_SOURCES = test/unit.unit.cpp
test/unit.unit.cpp: folders = test/unit
test/unit.unit.cpp: except = test/unit/support.cpp
test_unit_unit_tests_LDADD = test/libsupport.a test/libforgery.a libtether.a $(PROVIDER_LIBS) $(TEST_LIBS)

# One suite that holds every link to the contracts in prov/link.
check_PROGRAMS += test/link/link-tests
nodist_test_link_link_tests_SOURCES = test/link.unit.cpp
test/link.unit.cpp: folders = test/link
test_link_link_tests_LDADD = test/libsupport.a libtether.a $(PROVIDER_LIBS) $(TEST_LIBS)

# Black-box tests: they load the plugin from FI_PROVIDER_PATH and use only the public API of libfabric.
test/harness.unit.cpp: folders = test/api/harness
check_PROGRAMS += test/api/api-tests
nodist_test_api_api_tests_SOURCES = test/api.unit.cpp test/harness.unit.cpp
test/api.unit.cpp: folders = test/api
test_api_api_tests_LDADD = $(FABRIC_LIBS) $(TEST_LIBS)

# The same for what only the verbs link does. They run under test/guest/run, and skip elsewhere.
if HAVE_VERBS
check_PROGRAMS += test/verbs/verbs-tests
nodist_test_verbs_verbs_tests_SOURCES = test/verbs.unit.cpp test/harness.unit.cpp
test/verbs.unit.cpp: folders = test/verbs
# The plugin is to find the definitions in interposer.cpp.
test_verbs_verbs_tests_LDFLAGS = -Wl,--export-dynamic
test_verbs_verbs_tests_LDADD = $(FABRIC_LIBS) $(TEST_LIBS) -ldl

# The interposer for any other program.
check_PROGRAMS += test/verbs/interposer.so
test_verbs_interposer_so_SOURCES = test/verbs/interposer.cpp
test_verbs_interposer_so_LDFLAGS = -shared
test_verbs_interposer_so_LDADD = -ldl

check_PROGRAMS += test/verbs/count/count
test_verbs_count_count_SOURCES = test/verbs/count/main.cpp test/verbs/interposer.cpp
test_verbs_count_count_LDFLAGS = -Wl,--export-dynamic
test_verbs_count_count_LDADD = $(FABRIC_LIBS) -ldl
endif
endif

# A plain program, because Criterion does not start under ThreadSanitizer.
check_PROGRAMS += test/threads/eight-threads
test_threads_eight_threads_SOURCES = test/threads/eight_threads.cpp
test_threads_eight_threads_LDADD = $(FABRIC_LIBS)

# What test/tools/memcheck.test runs on each link.
check_PROGRAMS += test/link/exchange
test_link_exchange_SOURCES = test/link/exchange.c
test_link_exchange_LDADD = $(example_libraries)

# The workloads whose instructions test/tools/growth.test counts.
check_PROGRAMS += test/growth/growth
test_growth_growth_SOURCES = test/growth/growth.c
test_growth_growth_LDADD = $(example_libraries)

check_PROGRAMS += test/stat/stuck
test_stat_stuck_SOURCES = test/stat/stuck.c
test_stat_stuck_LDADD = $(example_libraries)

check_PROGRAMS += test/steady/steady
test_steady_steady_SOURCES = test/steady/steady.c
test_steady_steady_LDADD = $(example_libraries)

# The released header beside extension.c has the same include guard as ours, which therefore replaces it.
check_PROGRAMS += test/compatibility/addresses test/compatibility/extension test/compatibility/extension-rebuilt \
	test/compatibility/variables
test_compatibility_addresses_SOURCES = test/compatibility/addresses.c
test_compatibility_addresses_LDADD = $(example_libraries)
test_compatibility_extension_SOURCES = test/compatibility/extension.c test/compatibility/fi_ext_tether.h
test_compatibility_extension_LDADD = $(example_libraries)
test_compatibility_extension_rebuilt_SOURCES = test/compatibility/extension.c
test_compatibility_extension_rebuilt_CPPFLAGS = $(AM_CPPFLAGS) -D_POSIX_C_SOURCE=200809L -include rdma/fi_ext_tether.h
test_compatibility_extension_rebuilt_LDADD = $(example_libraries)
test_compatibility_variables_SOURCES = test/compatibility/variables.c
test_compatibility_variables_LDADD = $(example_libraries)
EXTRA_DIST += test/compatibility/README.md test/compatibility/addresses.txt test/compatibility/bench-commands.txt \
	test/compatibility/bench.csv test/compatibility/variables.txt

# For Debian's Open MPI. The suite builds the same sources for the other libraries.
if HAVE_MPI
check_PROGRAMS += test/mpi/mpi-check
test_mpi_mpi_check_SOURCES = \
	test/mpi/program/atomics.c \
	test/mpi/program/collectives.c \
	test/mpi/program/computing.c \
	test/mpi/program/datatypes.c \
	test/mpi/program/epochs.c \
	test/mpi/program/main.c \
	test/mpi/program/matching.c \
	test/mpi/program/sends.c \
	test/mpi/program/spawn.c \
	test/mpi/program/support.c test/mpi/program/support.h \
	test/mpi/program/threads.c \
	test/mpi/program/truncation.c
test_mpi_mpi_check_CPPFLAGS = $(MPI_CFLAGS)
test_mpi_mpi_check_LDADD = $(MPI_LIBS) -lpthread

endif

EXTRA_DIST += test/builds test/coverage test/emulated_exec.c test/installs test/run test/tools test/fabtests test/guest \
	$(wildcard $(srcdir)/test/verbs/*.test) $(wildcard $(srcdir)/test/mpi/*.*) \
	test/fuzz/corpus test/fuzz/run test/threads/biased_lock.pml

.PHONY: test-programs
test-programs: all-am $(check_PROGRAMS)

check-local: test-programs
	$(srcdir)/test/run --build . $(TEST_FLAGS)
