# Tools and examples.

EXTRA_DIST += util/about.sh util/check util/demo util/demo-resets util/hpccinf.txt util/isolate util/jobs.sh \
	util/mpirun-tether util/setup.sh util/with-resets
EXTRA_DIST += util/compare util/comparison/__main__.py util/comparison/host.py \
	util/comparison/mpi_ping_pong.c util/comparison/plot.py util/comparison/probes.py \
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
endif

tool_sources = prov/base/text.cpp util/common/fabric.hpp util/common/system.hpp

if HAVE_DOCTOR
bin_PROGRAMS += util/tether-doctor
util_tether_doctor_SOURCES = \
	$(tool_sources) \
	util/doctor/checks.hpp \
	util/doctor/echo.cpp util/doctor/echo.hpp \
	util/doctor/environment.cpp util/doctor/environment.hpp \
	util/doctor/findings.cpp util/doctor/findings.hpp \
	util/doctor/limits.cpp \
	util/doctor/links.cpp \
	util/doctor/main.cpp \
	util/doctor/mpi.cpp \
	util/doctor/network.cpp \
	util/doctor/plugin.cpp \
	util/doctor/station.cpp util/doctor/station.hpp \
	util/doctor/variables.cpp
util_tether_doctor_CPPFLAGS = $(AM_CPPFLAGS) $(DOCTOR_CFLAGS) -DPLUGIN_FOLDER='"$(pluginexecdir)"'
util_tether_doctor_LDADD = $(DOCTOR_LIBS) $(FABRIC_LIBS)
endif

if HAVE_BENCH
bin_PROGRAMS += util/tether-bench
util_tether_bench_SOURCES = \
	$(tool_sources) \
	util/bench/alone.cpp \
	util/bench/case.hpp \
	util/bench/channel.cpp util/bench/channel.hpp \
	util/bench/connected.cpp util/bench/connected.hpp \
	util/bench/connections.cpp \
	util/bench/cpus.cpp util/bench/cpus.hpp \
	util/bench/crowd.cpp \
	util/bench/csv.cpp util/bench/csv.hpp \
	util/bench/delivery.cpp \
	util/bench/endpoint.cpp util/bench/endpoint.hpp \
	util/bench/main.cpp \
	util/bench/messages.cpp util/bench/messages.hpp \
	util/bench/one_sided.cpp \
	util/bench/options.cpp util/bench/options.hpp \
	util/bench/other_host.cpp util/bench/other_host.hpp \
	util/bench/ping_pong.hpp \
	util/bench/provider.cpp util/bench/provider.hpp \
	util/bench/raw_memory.cpp \
	util/bench/raw_tcp.cpp \
	util/bench/run.cpp util/bench/run.hpp \
	util/bench/shared.cpp util/bench/shared.hpp \
	util/bench/side.cpp util/bench/side.hpp \
	util/bench/sockets.cpp util/bench/sockets.hpp \
	util/bench/table.cpp util/bench/table.hpp \
	util/bench/tagged.cpp \
	util/bench/team.hpp \
	util/bench/threads.cpp \
	util/bench/workload.cpp util/bench/workload.hpp \
	util/bench/workloads.hpp
util_tether_bench_CPPFLAGS = $(AM_CPPFLAGS) $(BENCH_CFLAGS)
util_tether_bench_LDADD = $(BENCH_LIBS) $(FABRIC_LIBS)
endif
