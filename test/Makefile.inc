# The tests. `make check` builds them and hands them to test/run, with any options in TEST_FLAGS.

if HAVE_TESTS
include test/unit/Makefile.inc
include test/link/Makefile.inc
include test/api/Makefile.inc
endif

EXTRA_DIST += test/run test/tools test/mpi

.PHONY: test-programs
test-programs: all-am $(check_PROGRAMS)

check-local: test-programs
	$(srcdir)/test/run --build . $(TEST_FLAGS)
