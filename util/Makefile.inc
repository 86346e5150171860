# Tools and examples.

EXTRA_DIST += util/check util/demo util/isolate util/jobs.sh util/mpirun-tether util/setup.sh

noinst_PROGRAMS += util/examples/truncated-rendezvous
util_examples_truncated_rendezvous_SOURCES = util/examples/truncated_rendezvous.c
util_examples_truncated_rendezvous_LDADD = $(FABRIC_LIBS)

if HAVE_MPI
noinst_PROGRAMS += util/examples/mpi-tour
util_examples_mpi_tour_SOURCES = util/examples/mpi_tour.c
util_examples_mpi_tour_CPPFLAGS = $(MPI_CFLAGS)
util_examples_mpi_tour_LDADD = $(MPI_LIBS)
endif

if HAVE_BENCH
bin_PROGRAMS += util/tether-bench
util_tether_bench_SOURCES = \
	prov/base/text.cpp \
	util/bench/channel.cpp util/bench/channel.hpp \
	util/bench/cpus.cpp util/bench/cpus.hpp \
	util/bench/endpoint.cpp util/bench/endpoint.hpp \
	util/bench/main.cpp \
	util/bench/messages.cpp util/bench/messages.hpp \
	util/bench/options.cpp util/bench/options.hpp \
	util/bench/run.cpp util/bench/run.hpp \
	util/bench/side.cpp util/bench/side.hpp \
	util/bench/system.hpp \
	util/bench/table.cpp util/bench/table.hpp \
	util/bench/workload.cpp util/bench/workload.hpp
util_tether_bench_CPPFLAGS = $(AM_CPPFLAGS) $(BENCH_CFLAGS)
util_tether_bench_LDADD = $(BENCH_LIBS) $(FABRIC_LIBS)
endif
