# The simulator. It brings its own clock, log and allocator.

check_PROGRAMS += test/sim/sim
test_sim_sim_SOURCES = \
	test/sim/application.cpp \
	test/sim/application.hpp \
	test/sim/buffer.cpp \
	test/sim/buffer.hpp \
	test/sim/carrier.cpp \
	test/sim/carrier.hpp \
	test/sim/chance.hpp \
	test/sim/judge.cpp \
	test/sim/judge.hpp \
	test/sim/link.cpp \
	test/sim/link.hpp \
	test/sim/load.cpp \
	test/sim/load.hpp \
	test/sim/main.cpp \
	test/sim/memory.cpp \
	test/sim/memory.hpp \
	test/sim/net.cpp \
	test/sim/net.hpp \
	test/sim/node.cpp \
	test/sim/node.hpp \
	test/sim/plan.cpp \
	test/sim/plan.hpp \
	test/sim/receipts.cpp \
	test/sim/regressions.hpp \
	test/sim/report.cpp \
	test/sim/report.hpp \
	test/sim/system.cpp \
	test/sim/system.hpp \
	test/sim/verdict.cpp \
	test/sim/weather.cpp \
	test/sim/weather.hpp \
	test/sim/wire.cpp \
	test/sim/wire.hpp \
	test/sim/witness.cpp \
	test/sim/witness.hpp \
	test/sim/world.cpp \
	test/sim/world.hpp
test_sim_sim_LDADD = libtether.a $(PROVIDER_LIBS)
