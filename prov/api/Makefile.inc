# libfabric's objects.

libtether_fi_so_SOURCES = \
	prov/api/address_format.cpp \
	prov/api/address_format.hpp \
	prov/api/atomic.cpp \
	prov/api/av.cpp \
	prov/api/av.hpp \
	prov/api/binding.cpp \
	prov/api/capabilities.hpp \
	prov/api/cntr.cpp \
	prov/api/cntr.hpp \
	prov/api/connection.cpp \
	prov/api/cq.cpp \
	prov/api/cq.hpp \
	prov/api/domain.cpp \
	prov/api/domain.hpp \
	prov/api/endpoint.cpp \
	prov/api/endpoint.hpp \
	prov/api/entry.hpp \
	prov/api/eq.cpp \
	prov/api/eq.hpp \
	prov/api/error_text.hpp \
	prov/api/extension.cpp \
	prov/api/fabric.cpp \
	prov/api/fabric.hpp \
	prov/api/getinfo.cpp \
	prov/api/getinfo.hpp \
	prov/api/hints.cpp \
	prov/api/hints.hpp \
	prov/api/info.hpp \
	prov/api/later_fields.hpp \
	prov/api/messages.cpp \
	prov/api/mr.cpp \
	prov/api/mr.hpp \
	prov/api/nic_info.cpp \
	prov/api/nic_info.hpp \
	prov/api/object.hpp \
	prov/api/operations.hpp \
	prov/api/options.hpp \
	prov/api/passive_endpoint.cpp \
	prov/api/passive_endpoint.hpp \
	prov/api/process.cpp \
	prov/api/process.hpp \
	prov/api/provider.cpp \
	prov/api/provider.hpp \
	prov/api/rma.cpp \
	prov/api/transmit.hpp
