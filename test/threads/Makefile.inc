# A plain program, because Criterion does not start under ThreadSanitizer.

check_PROGRAMS += test/threads/eight-threads
test_threads_eight_threads_SOURCES = test/threads/eight_threads.cpp
test_threads_eight_threads_LDADD = $(FABRIC_LIBS)
EXTRA_DIST += test/threads/biased_lock.pml
