# The tests. `make check` builds them and hands them to test/run.

if HAVE_TESTS
include test/unit/Makefile.inc
include test/link/Makefile.inc
include test/api/Makefile.inc
endif
