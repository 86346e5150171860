AC_PREREQ([2.69])
AC_INIT([Tether], [0.1.0], [], [tether])
AC_SUBST([VERSION_FLAGS],
  ["m4_bpatsubst(AC_PACKAGE_VERSION, [\([0-9]+\)\.\([0-9]+\).*], [-DTETHER_MAJOR=\1 -DTETHER_MINOR=\2])"])
AC_CONFIG_SRCDIR([prov/plugin.map])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
AC_PROG_RANLIB
AC_LANG([C++])
PKG_PROG_PKG_CONFIG

AC_ARG_ENABLE([werror],
  [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])

WARNING_FLAGS="-Wall -Wextra -Wconversion"
AS_IF([test "$enable_werror" = yes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
AC_SUBST([WARNING_FLAGS])
dnl In a unit of several files, GCC must not warn of what one file sees of another, nor guess from it where a
dnl virtual call goes.
AC_CHECK_DECL([__clang__], [],
  [AC_SUBST([GCC_FLAGS], ["-Wshadow=local -Wno-subobject-linkage -fno-devirtualize-speculatively"])])

dnl The plugin needs these three.
PKG_CHECK_MODULES([ISAL], [libisal], [], [AC_MSG_ERROR([ISA-L is missing (Debian: libisal-dev)])])
PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17])
dnl Its headers do not pass our warnings, which matters where it has a prefix of its own.
FABRIC_CFLAGS=`echo " $FABRIC_CFLAGS" | sed 's/ -I/ -isystem /g'`
AC_CHECK_HEADER([boost/intrusive/list.hpp], [],
  [AC_MSG_ERROR([Boost's headers are missing (Debian: libboost-dev)])])

dnl TETHER_OPTIONAL(NAME, MODULES, FEATURE, NEEDS). Without its modules, the plugin refuses the feature by name.
AC_DEFUN([TETHER_OPTIONAL], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [require $4, for $3 (default: use it if it is there)])])
  have_$1="no (needs $4)"
  AS_IF([test "$with_$1" != no], [
    PKG_CHECK_MODULES(m4_toupper([$1]), [$2], [AC_DEFINE(HAVE_[]m4_toupper([$1])) have_$1=yes],
      [AS_IF([test "$with_$1" = yes], [AC_MSG_ERROR([--with-$1 needs $4])])])])])
TETHER_OPTIONAL([verbs], [libibverbs >= 1.14 librdmacm], [RDMA], [rdma-core])
TETHER_OPTIONAL([sodium], [libsodium], [keys], [libsodium])
AM_CONDITIONAL([HAVE_VERBS], [test "$have_verbs" = yes])
CPPFLAGS="$CPPFLAGS $ISAL_CFLAGS $SODIUM_CFLAGS $VERBS_CFLAGS"
dnl rdma-core is loaded at run time. Before glibc 2.34, dlopen has a library of its own.
AC_SEARCH_LIBS([dlopen], [dl])
AC_SUBST([PROVIDER_LIBS], ["$FABRIC_LIBS $ISAL_LIBS $SODIUM_LIBS"])

dnl The plugin and the tools bring their own libstdc++, since a job's environment may hold an older one. libgcc_s stays
dnl shared, because pthread_cancel unwinds with it. The sanitizers intercept the shared libstdc++.
AC_ARG_ENABLE([static-libstdcxx],
  [AS_HELP_STRING([--disable-static-libstdcxx], [use the shared libstdc++ (default: only with a sanitizer)])], [],
  [AS_CASE(["$CXX $CXXFLAGS $LDFLAGS"], [*-fsanitize=*], [enable_static_libstdcxx=no], [enable_static_libstdcxx=yes])])
AS_IF([test "$enable_static_libstdcxx" != no], [
  AC_MSG_CHECKING([whether libstdc++ can be linked into a plugin])
  saved_LDFLAGS=$LDFLAGS
  AC_SUBST([RUNTIME_FLAGS], ["-static-libstdc++ -Wl,--gc-sections -Wl,--no-undefined"])
  LDFLAGS="$LDFLAGS -fPIC -shared -pthread $RUNTIME_FLAGS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([], [throw 0;])], [AC_MSG_RESULT([yes])], [
    AC_MSG_RESULT([no])
    AC_MSG_ERROR([libstdc++.a is missing or not fit for a plugin (RHEL: libstdc++-static); install it, or give --disable-static-libstdcxx])])
  LDFLAGS=$saved_LDFLAGS])

dnl Everything else only adds a tool, the manual or tests.
PKG_CHECK_MODULES([DOCTOR], [CLI11 nlohmann_json], [have_doctor=yes],
  [have_doctor="no (needs CLI11 and nlohmann/json)"])
AM_CONDITIONAL([HAVE_DOCTOR], [test "$have_doctor" = yes])

PKG_CHECK_MODULES([BENCH], [CLI11 hwloc], [have_bench=yes], [have_bench="no (needs CLI11 and hwloc)"])
AM_CONDITIONAL([HAVE_BENCH], [test "$have_bench" = yes])

AC_CHECK_PROG([have_stat], [python3], [yes], [no (needs Python 3.6)])
AM_CONDITIONAL([HAVE_PYTHON], [test "$have_stat" = yes])

dnl A tarball brings the pages rendered.
AC_CHECK_PROG([have_lowdown], [lowdown], [yes], [no])
AS_IF([test "$have_lowdown" = yes || test -f "$srcdir/man/fi_tether.7"], [have_manual=yes],
  [have_manual="no (needs lowdown)"])
AM_CONDITIONAL([HAVE_LOWDOWN], [test "$have_lowdown" = yes])
AM_CONDITIONAL([HAVE_MANUAL], [test "$have_manual" = yes])

PKG_CHECK_MODULES([TEST], [criterion libseccomp], [have_tests=yes],
  [have_tests="no (needs Criterion and libseccomp)"])
AM_CONDITIONAL([HAVE_TESTS], [test "$have_tests" = yes])

PKG_CHECK_MODULES([MPI], [ompi-c], [have_mpi=yes], [have_mpi="no (needs Open MPI)"])
AM_CONDITIONAL([HAVE_MPI], [test "$have_mpi" = yes])

AC_CONFIG_FILES([Makefile tether.pc])
AC_OUTPUT

AC_MSG_NOTICE([

  Tether $PACKAGE_VERSION
    RDMA:          $have_verbs
    own libstdc++: $enable_static_libstdcxx
    keys:          $have_sodium
    tether-doctor: $have_doctor
    tether-stat:   $have_stat
    tether-bench:  $have_bench
    manual:        $have_manual
    tests:         $have_tests
    MPI example:   $have_mpi
])
