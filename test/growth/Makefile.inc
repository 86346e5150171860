# The workloads whose instructions test/tools/growth.test counts.

check_PROGRAMS += test/growth/growth
test_growth_growth_SOURCES = test/growth/growth.c
test_growth_growth_LDADD = $(example_libraries)
