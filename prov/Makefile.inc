# The plugin. All but its libfabric objects is a library too, for the tests that look inside.

noinst_LIBRARIES += libtether.a
libtether_a_SOURCES = \
	prov/base/bytes.hpp \
	prov/base/callback.hpp \
	prov/base/clock.cpp \
	prov/base/clock.hpp \
	prov/base/crc.cpp \
	prov/base/crc.hpp \
	prov/base/fd.cpp \
	prov/base/fd.hpp \
	prov/base/interfaces.cpp \
	prov/base/interfaces.hpp \
	prov/base/iov.hpp \
	prov/base/ip.cpp \
	prov/base/ip.hpp \
	prov/base/key.cpp \
	prov/base/key.hpp \
	prov/base/link_kind.hpp \
	prov/base/list.hpp \
	prov/base/log.cpp \
	prov/base/log.hpp \
	prov/base/params.cpp \
	prov/base/params.hpp \
	prov/base/pool.hpp \
	prov/base/random.hpp \
	prov/base/status.hpp \
	prov/base/text.cpp \
	prov/base/text.hpp \
	prov/base/thread.hpp \
	prov/base/tree.hpp \
	prov/wire/address.cpp \
	prov/wire/address.hpp \
	prov/wire/frame.hpp \
	prov/wire/hello.cpp \
	prov/wire/hello.hpp \
	prov/wire/invitation.hpp \
	prov/wire/packed_hello.hpp \
	prov/wire/piece.hpp \
	prov/wire/session_header.hpp \
	prov/wire/start.cpp \
	prov/wire/start.hpp \
	prov/link/memory_region.hpp \
	prov/link/layer.hpp \
	prov/link/link.hpp \
	prov/worker/event_loop.cpp \
	prov/worker/event_loop.hpp \
	prov/link/socket.cpp \
	prov/link/socket.hpp \
	prov/link/socket_carrier.cpp \
	prov/link/socket_carrier.hpp \
	prov/link/tcp/burst.cpp \
	prov/link/tcp/burst.hpp \
	prov/link/tcp/link.cpp \
	prov/link/tcp/link.hpp \
	prov/link/tcp/reader.cpp \
	prov/link/tcp/reader.hpp \
	prov/link/tcp/stream.hpp \
	prov/link/tcp/transport.cpp \
	prov/link/tcp/transport.hpp \
	prov/link/tcp/watchdog.cpp \
	prov/link/tcp/watchdog.hpp \
	prov/link/tcp/writer.cpp \
	prov/link/tcp/writer.hpp \
	prov/link/transport.hpp \
	prov/link/work_counts.hpp \
	prov/session/attempt.cpp \
	prov/session/answering.cpp \
	prov/session/attempt.hpp \
	prov/session/checked_link.hpp \
	prov/session/connection.cpp \
	prov/session/ending.cpp \
	prov/session/connector.cpp \
	prov/session/connector.hpp \
	prov/session/acceptor.cpp \
	prov/session/acceptor.hpp \
	prov/session/failure_detector.cpp \
	prov/session/failure_detector.hpp \
	prov/session/frame_queue.hpp \
	prov/session/link_reasons.cpp \
	prov/session/link_reasons.hpp \
	prov/session/network.cpp \
	prov/session/network.hpp \
	prov/session/resumable_link.cpp \
	prov/session/resumable_link.hpp \
	prov/session/resumption.cpp \
	prov/session/path_probe.hpp \
	prov/session/session.cpp \
	prov/session/session.hpp \
	prov/session/connection_manager.cpp \
	prov/session/connection_manager.hpp \
	prov/engine/address_table.cpp \
	prov/engine/address_table.hpp \
	prov/engine/atomics.cpp \
	prov/engine/atomics.hpp \
	prov/engine/budget_watch.cpp \
	prov/engine/budget_watch.hpp \
	prov/engine/bulk_choice.cpp \
	prov/engine/bulk_choice.hpp \
	prov/engine/channel.cpp \
	prov/engine/channel.hpp \
	prov/engine/completion.hpp \
	prov/engine/engine.cpp \
	prov/engine/engine.hpp \
	prov/engine/faults.hpp \
	prov/engine/fetcher.cpp \
	prov/engine/fetcher.hpp \
	prov/engine/flow.cpp \
	prov/engine/flow.hpp \
	prov/engine/hash_chains.hpp \
	prov/engine/receive_queue.cpp \
	prov/engine/receive_queue.hpp \
	prov/engine/loans.hpp \
	prov/engine/matcher.cpp \
	prov/engine/matcher.hpp \
	prov/engine/multi_receive.cpp \
	prov/engine/offers.cpp \
	prov/engine/offers.hpp \
	prov/engine/send_queue.cpp \
	prov/engine/send_queue.hpp \
	prov/engine/peer.cpp \
	prov/engine/peer.hpp \
	prov/engine/peer_events.hpp \
	prov/engine/probe.cpp \
	prov/engine/pulls.cpp \
	prov/engine/read_plan.cpp \
	prov/engine/read_plan.hpp \
	prov/engine/region_table.cpp \
	prov/engine/region_table.hpp \
	prov/engine/request.hpp \
	prov/engine/resources.hpp \
	prov/engine/stall_watch.hpp \
	prov/engine/statistics.cpp \
	prov/engine/statistics.hpp \
	prov/engine/target.cpp \
	prov/engine/target.hpp \
	prov/engine/waits.cpp \
	prov/engine/waits.hpp

include prov/link/shm/Makefile.inc
include prov/link/verbs/Makefile.inc

# A program to automake, since a plugin needs none of libtool's versioned names.
pluginexecdir = $(libdir)/libfabric
pluginexec_PROGRAMS = libtether-fi.so
include prov/api/Makefile.inc
libtether_fi_so_LDADD = libtether.a $(PROVIDER_LIBS)
# libfabric unloads plugins at exit, and the fork handlers must outlive that.
libtether_fi_so_LDFLAGS = -shared -Wl,--version-script=$(srcdir)/prov/plugin.map -Wl,-z,nodelete
EXTRA_libtether_fi_so_DEPENDENCIES = prov/plugin.map
EXTRA_DIST += prov/plugin.map
