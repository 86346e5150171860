# The plugin. All but its libfabric objects is a library too, for the tests that look inside.

noinst_LIBRARIES += libtether.a
# The clock stays apart, so that the simulator can link its own.
libtether_a_SOURCES = prov/base/clock.cpp
# The longest first, so that no CPU is idle at the end.
nodist_libtether_a_SOURCES = prov/protocol.unit.cpp prov/links.unit.cpp
prov/links.unit.cpp: folders = prov/base prov/wire prov/worker prov/memory prov/link prov/link/*
prov/links.unit.cpp: except = prov/base/clock.cpp $(unbuilt_verbs)
prov/protocol.unit.cpp: folders = prov/session prov/proto prov/proto/*

# Without rdma-core, verbs.cpp stands in for the rest of its folder.
if !HAVE_VERBS
unbuilt_verbs = $(filter-out %/verbs.cpp,$(call sources_in,prov/link/verbs))
endif

# A program to automake, since a plugin needs none of libtool's versioned names.
pluginexecdir = $(libdir)/libfabric
pluginexec_PROGRAMS = libtether-fi.so
nodist_libtether_fi_so_SOURCES = prov/api.unit.cpp
prov/api.unit.cpp: folders = prov/api
libtether_fi_so_LDADD = libtether.a $(PROVIDER_LIBS)
# libfabric unloads plugins at exit, and the fork handlers must outlive that.
libtether_fi_so_LDFLAGS = -shared -Wl,--version-script=$(srcdir)/prov/plugin.map -Wl,-z,nodelete $(RUNTIME_FLAGS)
EXTRA_libtether_fi_so_DEPENDENCIES = prov/plugin.map
EXTRA_DIST += prov/plugin.map
