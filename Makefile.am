# One non-recursive build; each top folder lists its own targets in a Makefile.inc.

AM_CPPFLAGS = -I$(srcdir)/prov -I$(srcdir)/include -I$(srcdir) $(FABRIC_CFLAGS) $(VERSION_FLAGS)
# Joining the stores of neighbouring fields in vector registers costs a small message more than it saves.
AM_CXXFLAGS = -std=c++20 -pthread -fPIC -fvisibility=hidden -fno-tree-slp-vectorize $(WARNING_FLAGS) $(GCC_FLAGS)
ARFLAGS = cr
AM_CFLAGS = -std=c11 -Wshadow $(WARNING_FLAGS)

bin_PROGRAMS =
bin_SCRIPTS =
noinst_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
check_LIBRARIES =
CLEANFILES = $(wildcard */*.unit.cpp)
EXTRA_DIST = autogen.sh README.md NEWS.md debian/changelog debian/control debian/copyright debian/rules \
	debian/source/format tether.spec $(wildcard $(addprefix $(srcdir)/,$(addsuffix /*.[ch]pp,prov/* prov/*/* util/* test test/* test/*/*)))

# The C++ files of a few `folders` are compiled as one unit, `except` those that it names. Reading headers takes most
# of the time of a single file, so this is several times faster. Names must differ across the files of a unit.
sources_in = $(patsubst $(srcdir)/%,%,$(wildcard $(1:%=$(srcdir)/%/*.cpp)))
print_unit = printf '\043include "%s"\n' $(sort $(filter-out $(except),$(call sources_in,$(folders))))
%.unit.cpp: FORCE
	@$(print_unit) | cmp -s - $@ || { $(MKDIR_P) $(@D) && $(print_unit) >$@; }
FORCE:

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_tether.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = tether.pc

include prov/Makefile.inc
include util/Makefile.inc
include man/Makefile.inc
include test/Makefile.inc

# The installed tools must start wherever the plugin loads.
$(bin_PROGRAMS): AM_LDFLAGS += $(RUNTIME_FLAGS)
