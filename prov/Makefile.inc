# The plugin. All but its libfabric objects is a library too, for the tests that look inside.

noinst_LIBRARIES += libtether.a
libtether_a_SOURCES = \
	prov/base/bytes.hpp \
	prov/base/callback.hpp \
	prov/base/clock.hpp \
	prov/base/fd.cpp \
	prov/base/fd.hpp \
	prov/base/interfaces.cpp \
	prov/base/interfaces.hpp \
	prov/base/iov.hpp \
	prov/base/ip.cpp \
	prov/base/ip.hpp \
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
	prov/wire/address.cpp \
	prov/wire/address.hpp \
	prov/wire/frame.hpp \
	prov/wire/hello.cpp \
	prov/wire/hello.hpp \
	prov/wire/start.cpp \
	prov/wire/start.hpp \
	prov/link/link.hpp \
	prov/link/reactor.cpp \
	prov/link/reactor.hpp \
	prov/link/shm/carrier.cpp \
	prov/link/shm/carrier.hpp \
	prov/link/shm/chunk_pool.cpp \
	prov/link/shm/chunk_pool.hpp \
	prov/link/shm/cma.cpp \
	prov/link/shm/cma.hpp \
	prov/link/shm/frame_copier.cpp \
	prov/link/shm/frame_copier.hpp \
	prov/link/shm/layout.hpp \
	prov/link/shm/link.cpp \
	prov/link/shm/link.hpp \
	prov/link/shm/mapping.cpp \
	prov/link/shm/mapping.hpp \
	prov/link/shm/poller.cpp \
	prov/link/shm/poller.hpp \
	prov/link/shm/ring.hpp \
	prov/link/shm/transport.cpp \
	prov/link/shm/transport.hpp \
	prov/link/socket.cpp \
	prov/link/socket.hpp \
	prov/link/tcp/link.cpp \
	prov/link/tcp/link.hpp \
	prov/link/tcp/reader.cpp \
	prov/link/tcp/reader.hpp \
	prov/link/tcp/stream.hpp \
	prov/link/tcp/transport.cpp \
	prov/link/tcp/transport.hpp \
	prov/link/tcp/writer.cpp \
	prov/link/tcp/writer.hpp \
	prov/link/transport.hpp \
	prov/session/dial.cpp \
	prov/session/dial.hpp \
	prov/session/door.cpp \
	prov/session/door.hpp \
	prov/session/network.cpp \
	prov/session/network.hpp \
	prov/session/session.cpp \
	prov/session/session.hpp \
	prov/session/switchboard.cpp \
	prov/session/switchboard.hpp \
	prov/engine/address_table.cpp \
	prov/engine/address_table.hpp \
	prov/engine/atomics.cpp \
	prov/engine/atomics.hpp \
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
	prov/engine/hash_chains.hpp \
	prov/engine/inbox.cpp \
	prov/engine/inbox.hpp \
	prov/engine/matcher.cpp \
	prov/engine/matcher.hpp \
	prov/engine/multi_receive.cpp \
	prov/engine/offers.cpp \
	prov/engine/offers.hpp \
	prov/engine/outbox.cpp \
	prov/engine/outbox.hpp \
	prov/engine/peer.cpp \
	prov/engine/peer.hpp \
	prov/engine/read_plan.cpp \
	prov/engine/read_plan.hpp \
	prov/engine/region_table.cpp \
	prov/engine/region_table.hpp \
	prov/engine/request.hpp \
	prov/engine/resources.hpp \
	prov/engine/statistics.cpp \
	prov/engine/statistics.hpp \
	prov/engine/target.cpp \
	prov/engine/target.hpp

# A program to automake, since a plugin needs none of libtool's versioned names.
pluginexecdir = $(libdir)/libfabric
pluginexec_PROGRAMS = libtether-fi.so
libtether_fi_so_SOURCES = \
	prov/api/address_format.cpp \
	prov/api/address_format.hpp \
	prov/api/atomic.cpp \
	prov/api/av.cpp \
	prov/api/av.hpp \
	prov/api/capabilities.hpp \
	prov/api/connection.cpp \
	prov/api/counter.cpp \
	prov/api/counter.hpp \
	prov/api/cq.cpp \
	prov/api/cq.hpp \
	prov/api/domain.cpp \
	prov/api/domain.hpp \
	prov/api/endpoint.cpp \
	prov/api/endpoint.hpp \
	prov/api/eq.cpp \
	prov/api/eq.hpp \
	prov/api/fabric.cpp \
	prov/api/fabric.hpp \
	prov/api/getinfo.cpp \
	prov/api/getinfo.hpp \
	prov/api/hints.cpp \
	prov/api/hints.hpp \
	prov/api/info.hpp \
	prov/api/messages.cpp \
	prov/api/mr.cpp \
	prov/api/mr.hpp \
	prov/api/object.hpp \
	prov/api/operations.hpp \
	prov/api/options.hpp \
	prov/api/passive_endpoint.cpp \
	prov/api/passive_endpoint.hpp \
	prov/api/provider.cpp \
	prov/api/provider.hpp \
	prov/api/rma.cpp \
	prov/api/transmit.hpp \
	prov/api/waiter.cpp \
	prov/api/waiter.hpp
libtether_fi_so_LDADD = libtether.a $(FABRIC_LIBS)
# libfabric unloads plugins at exit, and the fork handlers must outlive that.
libtether_fi_so_LDFLAGS = -shared -Wl,--version-script=$(srcdir)/prov/plugin.map -Wl,-z,nodelete
EXTRA_libtether_fi_so_DEPENDENCIES = prov/plugin.map
EXTRA_DIST += prov/plugin.map
