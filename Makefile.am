# One non-recursive build; each folder lists its own targets in a Makefile.inc.

AM_CPPFLAGS = -I$(srcdir)/prov -I$(srcdir)/include -I$(srcdir) $(FABRIC_CFLAGS) $(VERSION_FLAGS)
AM_CXXFLAGS = -std=c++20 -pthread -fPIC -fvisibility=hidden $(WARNING_FLAGS)
ARFLAGS = cr
AM_CFLAGS = -std=c11 $(WARNING_FLAGS)

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
check_LIBRARIES =
CLEANFILES =
EXTRA_DIST = autogen.sh README.md NEWS.md \
	.ci/unity.mk debian/changelog debian/control debian/copyright debian/rules \
	debian/source/format

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_tether.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = tether.pc

include prov/Makefile.inc
include util/Makefile.inc
include man/Makefile.inc
include test/Makefile.inc
