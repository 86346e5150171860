# The manual. Each man/NAME.SECTION.md is rendered to roff and installed.

manual_sources = $(wildcard $(srcdir)/man/*.md)
manual_pages = $(manual_sources:$(srcdir)/%.md=%)
EXTRA_DIST += $(manual_sources) man/sizes.svg

# Prints the part of fi_tether.7.md that comes from the table of parameters. A test keeps the two in step.
check_PROGRAMS += man/parameters
man_parameters_SOURCES = man/parameters.cpp
man_parameters_LDADD = libtether.a $(PROVIDER_LIBS)

if HAVE_MANUAL
man1_MANS = $(filter %.1,$(manual_pages))
man3_MANS = $(filter %.3,$(manual_pages))
man7_MANS = $(filter %.7,$(manual_pages))
EXTRA_DIST += $(manual_pages)
endif

if HAVE_LOWDOWN
CLEANFILES += $(manual_pages)

# Smart punctuation would turn the two hyphens of an option into a dash.
$(manual_pages): man/%: man/%.md
	$(AM_V_GEN)$(MKDIR_P) man && lowdown -s -Tman --out-no-smarty -o $@ \
	  -M title=$(basename $*) -M section=$(subst .,,$(suffix $*)) -M source='$(PACKAGE_STRING)' $<
endif
