# As a build folder's GNUmakefile, compiles each of these targets as one file. Headers take most of the time
# of any other file, so this is several times faster. Names must differ across a target, as for .ci/tidy.
united := libtether_a libtether_fi_so util_tether_bench util_tether_doctor \
	test_api_api_tests test_link_link_tests test_unit_unit_tests test_fuzz_libforgery_a test_fuzz_libtargets_a \
	test_sim_sim test_verbs_verbs_tests

$(foreach target,$(united),$(eval override $(target)_OBJECTS = $(target).united.o))
# The clock stays apart, so that a test can link its own.
override libtether_a_OBJECTS += prov/base/clock.o
include Makefile
-include $(wildcard *.united.d)

# The two warnings are about what one file sees of another.
%.united.o: $(srcdir)/Makefile.in
	@mkdir -p $(dir $($*_SOURCES))
	@printf '#include "%s"\n' $(filter-out prov/base/clock.cpp,$(filter %.cpp,$($*_SOURCES))) >$*.united.cpp
	$(AM_V_CXX)$(CXXCOMPILE) $($*_CPPFLAGS) -Wno-shadow -Wshadow=local -Wno-subobject-linkage -MMD -MP -c -o $@ $*.united.cpp
