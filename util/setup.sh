# The set-up that util/demo, util/check and CI share: installs what is missing, and builds in build/.
# shellcheck shell=bash

source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_dir=$source_dir/build
# shellcheck source=util/about.sh
. "$source_dir/util/about.sh"

# By their names in Debian 12.
packages=(
  g++ make autoconf automake pkgconf                            # The build.
  libfabric-dev libboost-dev libisal-dev                        # The plugin needs these.
  libibverbs-dev librdmacm-dev libsodium-dev                    # RDMA and keys.
  libcli11-dev libhwloc-dev nlohmann-json3-dev lowdown          # The tools and the manual.
  libfabric-bin libopenmpi-dev openmpi-bin iproute2             # The demonstration.
  python3 gnuplot-nox valgrind                                  # util/compare.
  libcriterion-dev libseccomp-dev hpcc nftables strace spin     # The tests.
)
# shellcheck disable=SC2034 # For test/guest/run and CI.
guest_packages=(qemu-system-x86 busybox-static kmod cpio xz-utils iproute2 ibverbs-providers)

heading() { printf '\n== %s\n' "$*"; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  echo "$output" >&2
  return 1
}

on_debian() { grep -qsx 'ID=debian' /etc/os-release; }

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || return
    apt=(sudo "${apt[@]}")
  fi
  quietly "${apt[@]}" update && quietly "${apt[@]}" install -y --no-install-recommends "$@"
}

# Installs those of the named packages that are missing. Fails, and names them, if it may not or cannot.
install_packages() {
  if ! on_debian; then
    echo "This is not Debian, so nothing is installed. Debian calls the packages: $*"
    return 1
  fi
  local package missing=()
  for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}"
  apt_install "${missing[@]}" && return
  echo "They could not be installed. As root, run: apt-get install ${missing[*]}"
  return 1
}

# configure_in DIRECTORY [OPTION...]: configures out of tree, and shows the summary.
configure_in() (
  mkdir -p "$1"
  cd "$1" || exit
  "$source_dir/configure" "${@:2}" >configure.log || die "configure failed; see $1/config.log"
  sed -n '/^  Tether /,/^$/p' configure.log
)

# make_in DIRECTORY [TARGET...]: uses every CPU, unless MAKEFLAGS says otherwise.
make_in() { MAKEFLAGS=${MAKEFLAGS:--j$(nproc)} make --no-print-directory -C "$@" || die "the build failed"; }

# set_up TARGET. CONFIGURE_FLAGS may hold options for configure.
set_up() {
  heading "Building in $build_dir"
  install_packages "${packages[@]}" || echo "Going on with what is here."
  quietly "$source_dir/autogen.sh" || die "autogen.sh failed; it needs autoconf, automake and pkgconf"
  local flags
  read -ra flags <<<"${CONFIGURE_FLAGS:-}"
  configure_in "$build_dir" "${flags[@]}"
  make_in "$build_dir" "$1"
}
