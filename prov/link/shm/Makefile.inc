# The shared-memory link.

libtether_a_SOURCES += \
	prov/link/shm/carrier.cpp \
	prov/link/shm/carrier.hpp \
	prov/link/shm/chunk_pool.cpp \
	prov/link/shm/chunk_pool.hpp \
	prov/link/shm/cma.cpp \
	prov/link/shm/cma.hpp \
	prov/link/shm/frame_copier.cpp \
	prov/link/shm/frame_copier.hpp \
	prov/link/shm/home.cpp \
	prov/link/shm/home.hpp \
	prov/link/shm/layout.hpp \
	prov/link/shm/link.cpp \
	prov/link/shm/link.hpp \
	prov/link/shm/mapping.cpp \
	prov/link/shm/mapping.hpp \
	prov/link/shm/poller.cpp \
	prov/link/shm/poller.hpp \
	prov/link/shm/ring.hpp \
	prov/link/shm/transport.cpp \
	prov/link/shm/transport.hpp
