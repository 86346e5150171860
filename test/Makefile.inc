# The tests. `make check` builds them and hands them to test/run, with any options in TEST_FLAGS.

include test/fuzz/Makefile.inc

if HAVE_TESTS
include test/unit/Makefile.inc
include test/link/Makefile.inc
include test/api/Makefile.inc
include test/verbs/Makefile.inc
endif
include test/sim/Makefile.inc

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
	test/mpi/program/datatypes.c \
	test/mpi/program/epochs.c \
	test/mpi/program/main.c \
	test/mpi/program/matching.c \
	test/mpi/program/sends.c \
	test/mpi/program/support.c test/mpi/program/support.h \
	test/mpi/program/threads.c \
	test/mpi/program/truncation.c
test_mpi_mpi_check_CPPFLAGS = $(MPI_CFLAGS)
test_mpi_mpi_check_LDADD = $(MPI_LIBS) -lpthread

check_PROGRAMS += test/mpi/mpi-stream
test_mpi_mpi_stream_SOURCES = test/mpi/stream.c
test_mpi_mpi_stream_CPPFLAGS = $(MPI_CFLAGS)
test_mpi_mpi_stream_LDADD = $(MPI_LIBS)
endif

EXTRA_DIST += test/builds test/coverage test/installs test/run test/tools test/fabtests test/guest \
	$(wildcard $(srcdir)/test/verbs/*.test) $(wildcard $(srcdir)/test/mpi/*.*) test/mpi/two-hosts

.PHONY: test-programs
test-programs: all-am $(check_PROGRAMS)

check-local: test-programs
	$(srcdir)/test/run --build . $(TEST_FLAGS)
