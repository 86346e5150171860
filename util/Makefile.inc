# Tools and examples.

EXTRA_DIST += util/about.sh util/check util/demo util/demo-rails util/demo-resets util/hpccinf.txt util/isolate util/jobs.sh \
	util/setup.sh util/two-hosts util/with-resets
EXTRA_DIST += util/compare util/compare-faults util/compare-rails util/comparison/__main__.py util/comparison/host.py \
	util/comparison/mpi_patterns.c util/comparison/plot.py util/comparison/probes.py \
	util/comparison/report.py util/comparison/results.py util/comparison/rows.py

noinst_LIBRARIES += util/examples/libsetup.a
util_examples_libsetup_a_SOURCES = util/examples/setup.c util/examples/setup.h
example_libraries = util/examples/libsetup.a $(FABRIC_LIBS)

noinst_PROGRAMS += util/examples/tagged-exchange
util_examples_tagged_exchange_SOURCES = util/examples/tagged_exchange.c
util_examples_tagged_exchange_LDADD = $(example_libraries)

noinst_PROGRAMS += util/examples/rma-counter
util_examples_rma_counter_SOURCES = util/examples/rma_counter.c
util_examples_rma_counter_LDADD = $(example_libraries)

noinst_PROGRAMS += util/examples/busy-server
util_examples_busy_server_SOURCES = util/examples/busy_server.c
util_examples_busy_server_LDADD = $(example_libraries)

noinst_PROGRAMS += util/examples/retrying-client
util_examples_retrying_client_SOURCES = util/examples/retrying_client.c
util_examples_retrying_client_LDADD = $(example_libraries)

noinst_PROGRAMS += util/examples/truncated-rendezvous
util_examples_truncated_rendezvous_SOURCES = util/examples/truncated_rendezvous.c
util_examples_truncated_rendezvous_LDADD = $(example_libraries)

noinst_PROGRAMS += util/examples/cut-link
util_examples_cut_link_SOURCES = util/examples/cut_link.c
util_examples_cut_link_LDADD = $(example_libraries)

if HAVE_MPI
noinst_PROGRAMS += util/examples/mpi-tour
util_examples_mpi_tour_SOURCES = util/examples/mpi_tour.c
util_examples_mpi_tour_CPPFLAGS = $(MPI_CFLAGS)
util_examples_mpi_tour_LDADD = $(MPI_LIBS)

noinst_PROGRAMS += util/examples/mpi-stream
util_examples_mpi_stream_SOURCES = util/examples/mpi_stream.c
util_examples_mpi_stream_CPPFLAGS = $(MPI_CFLAGS)
util_examples_mpi_stream_LDADD = $(MPI_LIBS)
endif

# tether-run and the doctor find the plugin and their helpers by paths from their own folder.
from_bin = $(shell realpath -ms --relative-to='$(bindir)' '$(1)')

bin_SCRIPTS += util/tether-run
CLEANFILES += util/tether-run
run_sources = util/run/tether-run.in util/run/settings.sh util/run/checks.sh
EXTRA_DIST += $(run_sources)
include_part = -e '\|^\. $(1)$$|{r $(srcdir)/$(1)' -e 'd}'
util/tether-run: $(run_sources) Makefile | util/run/probe
	$(AM_V_GEN)sed -e 's|[@]version@|$(PACKAGE_VERSION)|' -e 's|[@]plugin_from_bin@|$(call from_bin,$(pluginexecdir))|' \
	  -e 's|[@]helpers_from_bin@|$(call from_bin,$(pkglibexecdir))|' \
	  $(call include_part,util/run/settings.sh) $(call include_part,util/run/checks.sh) $< >$@.new && chmod +x $@.new && mv $@.new $@

pkglibexec_PROGRAMS = util/run/probe
util_run_probe_SOURCES = util/run/probe.c
util_run_probe_LDADD = $(FABRIC_LIBS) -ldl

noinst_LIBRARIES += util/libtext.a
util_libtext_a_SOURCES = prov/base/text.cpp

if HAVE_DOCTOR
bin_PROGRAMS += util/tether-doctor
nodist_util_tether_doctor_SOURCES = util/doctor.unit.cpp
util/doctor.unit.cpp: folders = util/doctor
util_tether_doctor_CPPFLAGS = $(AM_CPPFLAGS) $(DOCTOR_CFLAGS) -DPLUGIN_FOLDER='"$(pluginexecdir)"' \
	-DHELPERS_FROM_BIN='"$(call from_bin,$(pkglibexecdir))"'
util_tether_doctor_LDADD = util/libtext.a $(DOCTOR_LIBS) $(FABRIC_LIBS)

pkglibexec_PROGRAMS += util/run/mpi-rank
util_run_mpi_rank_SOURCES = util/run/mpi_rank.c
util_run_mpi_rank_LDADD = -ldl
endif

if HAVE_BENCH
bin_PROGRAMS += util/tether-bench
nodist_util_tether_bench_SOURCES = util/bench.unit.cpp
util/bench.unit.cpp: folders = util/bench
util_tether_bench_CPPFLAGS = $(AM_CPPFLAGS) $(BENCH_CFLAGS)
util_tether_bench_LDADD = util/libtext.a $(BENCH_LIBS) $(FABRIC_LIBS)
endif

# One file, which Python runs as a zip archive.
stat_sources = util/stat/__main__.py util/stat/endpoints.py util/stat/prometheus.py util/stat/table.py
EXTRA_DIST += $(stat_sources)
if HAVE_PYTHON
bin_SCRIPTS += util/tether-stat
CLEANFILES += util/tether-stat
util/tether-stat: $(stat_sources) Makefile
	$(AM_V_GEN)rm -rf $@.parts && $(MKDIR_P) $@.parts && cp $(addprefix $(srcdir)/,$(stat_sources)) $@.parts && \
	  echo $(PACKAGE_VERSION) >$@.parts/version && \
	  python3 -m zipapp --python '/usr/bin/env python3' --output $@ $@.parts && rm -rf $@.parts
endif
