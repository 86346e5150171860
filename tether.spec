# For RHEL 8 and 9 and their rebuilds, with EPEL and CRB (PowerTools) enabled. tether-install(7) has the commands.

# The plugin is compiled in three units already, and link-time optimization drops the doctor's symbol versions.
%global _lto_cflags %{nil}
# Nothing links against a plugin.
%global __provides_exclude_from ^%{_libdir}/libfabric/
%if 0%{?rhel} == 8
%global toolset gcc-toolset-12
%endif

Name:           tether
Version:        0.1.0
Release:        1%{?dist}
Summary:        A libfabric provider over shared memory, RDMA and TCP
License:        MIT
Source0:        %{name}-%{version}.tar.gz

%if 0%{?toolset:1}
BuildRequires:  %{toolset}-gcc-c++
BuildRequires:  %{toolset}-annobin-plugin-gcc
%else
BuildRequires:  gcc-c++ >= 11
BuildRequires:  libstdc++-static
%endif
BuildRequires:  boost-devel
BuildRequires:  cli11-devel
BuildRequires:  hwloc-devel
BuildRequires:  isa-l-devel
BuildRequires:  json-devel
BuildRequires:  libfabric-devel >= 1.17
BuildRequires:  libsodium-devel
BuildRequires:  make
BuildRequires:  pkgconf-pkg-config
BuildRequires:  python3
BuildRequires:  rdma-core-devel >= 35
# The plugin loads these at run time, and goes on without RDMA if they are absent.
Recommends:     libibverbs
Recommends:     librdmacm

%description
One endpoint reaches each peer over the best link that works, and delivers
exactly once across broken links. This package holds the plugin, its tools,
the extension header and the manual.

%prep
%setup -q

%build
%{?toolset:. /opt/rh/%{toolset}/enable}
%configure --with-verbs --with-sodium
%make_build

%install
%{?toolset:. /opt/rh/%{toolset}/enable}
%make_install

# The whole suite takes minutes, and needs network namespaces and MPI.
%check
FI_PROVIDER_PATH=$PWD FI_TETHER_IFACE=lo util/tether-doctor

%files
%license COPYING
%doc README.md NEWS.md
%{_bindir}/tether-*
%{_libexecdir}/tether/
%dir %{_libdir}/libfabric
%{_libdir}/libfabric/libtether-fi.so
%{_libdir}/pkgconfig/tether.pc
%{_includedir}/rdma/fi_ext_tether.h
%{_mandir}/man[137]/*

%changelog
* Sat Dec 26 2026 The Tether authors <maintainers@tether.invalid> - 0.1.0-1
- Tether 0.1.0.
