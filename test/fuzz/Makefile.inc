# The fuzz targets. Any compiler can replay their corpus; test/fuzz/run builds them for libFuzzer.

# The unit tests forge peers too.
check_LIBRARIES += test/fuzz/libforgery.a
test_fuzz_libforgery_a_SOURCES = \
	test/fuzz/fake_network.cpp \
	test/fuzz/fake_network.hpp \
	test/fuzz/forged_peer.cpp \
	test/fuzz/forged_peer.hpp

check_LIBRARIES += test/fuzz/libtargets.a
test_fuzz_libtargets_a_SOURCES = \
	test/fuzz/application.cpp \
	test/fuzz/application.hpp \
	test/fuzz/engine_script.cpp \
	test/fuzz/engine_script.hpp \
	test/fuzz/engine_target.cpp \
	test/fuzz/frames_target.cpp \
	test/fuzz/hello_target.cpp \
	test/fuzz/scripted_peer.cpp \
	test/fuzz/scripted_peer.hpp \
	test/fuzz/target.cpp \
	test/fuzz/target.hpp
fuzz_libraries = test/fuzz/libtargets.a test/fuzz/libforgery.a libtether.a

check_PROGRAMS += test/fuzz/fuzz-tests
test_fuzz_fuzz_tests_SOURCES = test/fuzz/replay.cpp
test_fuzz_fuzz_tests_LDADD = $(fuzz_libraries) $(PROVIDER_LIBS)

EXTRA_PROGRAMS = test/fuzz/fuzzer
test_fuzz_fuzzer_SOURCES = test/fuzz/libfuzzer.cpp
test_fuzz_fuzzer_LDADD = $(fuzz_libraries) $(PROVIDER_LIBS)
test_fuzz_fuzzer_LDFLAGS = -fsanitize=fuzzer

EXTRA_DIST += test/fuzz/corpus test/fuzz/run
