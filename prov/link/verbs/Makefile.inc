# The RDMA link, or what stands in for it.

libtether_a_SOURCES += prov/link/verbs/verbs.cpp prov/link/verbs/verbs.hpp

if HAVE_VERBS
libtether_a_SOURCES += \
	prov/link/verbs/carrier.cpp \
	prov/link/verbs/carrier.hpp \
	prov/link/verbs/cm.cpp \
	prov/link/verbs/cm.hpp \
	prov/link/verbs/cm_request.cpp \
	prov/link/verbs/cm_request.hpp \
	prov/link/verbs/cm_connector.cpp \
	prov/link/verbs/cm_connector.hpp \
	prov/link/verbs/device.cpp \
	prov/link/verbs/device.hpp \
	prov/link/verbs/connector.cpp \
	prov/link/verbs/connector.hpp \
	prov/link/verbs/handles.hpp \
	prov/link/verbs/home.cpp \
	prov/link/verbs/home.hpp \
	prov/link/verbs/inbox_ring.hpp \
	prov/link/verbs/link.cpp \
	prov/link/verbs/link.hpp \
	prov/link/verbs/locality.cpp \
	prov/link/verbs/locality.hpp \
	prov/link/verbs/new_link.cpp \
	prov/link/verbs/new_link.hpp \
	prov/link/verbs/nic.cpp \
	prov/link/verbs/nic.hpp \
	prov/link/verbs/path.cpp \
	prov/link/verbs/path.hpp \
	prov/link/verbs/ports.cpp \
	prov/link/verbs/queue_pair.cpp \
	prov/link/verbs/queue_pair.hpp \
	prov/link/verbs/queues.cpp \
	prov/link/verbs/queues.hpp \
	prov/link/verbs/reading.cpp \
	prov/link/verbs/receiving.cpp \
	prov/link/verbs/refused_datagram.hpp \
	prov/link/verbs/registrar.cpp \
	prov/link/verbs/registrar.hpp \
	prov/link/verbs/sending.cpp \
	prov/link/verbs/sizing.hpp \
	prov/link/verbs/transport.cpp \
	prov/link/verbs/transport.hpp \
	prov/link/verbs/ud_listener.cpp \
	prov/link/verbs/ud_listener.hpp \
	prov/link/verbs/window.hpp
endif
