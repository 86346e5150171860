# What util/demo and the tests share to run a job on the plugin and to read its statistics lines.
# shellcheck shell=bash

# use_plugin_in DIRECTORY: drops the caller's libfabric settings, and keeps Tether on loopback.
use_plugin_in() {
  unset "${!FI_@}"
  export FI_PROVIDER_PATH=$1 FI_TETHER_IFACE=lo
  [[ -z ${TETHER_GUEST:-} ]] || export FI_TETHER_DEVICE=rxe0 # It is on no network.
}

# links_in FILE: the links that have a statistics line, such as "shm tcp".
links_in() { sed -n 's/^tether: link=\([a-z]*\) .*/\1/p' "$1" | sort -u | paste -sd ' '; }

# statistic FILE LINK FIELD: the sum of one field over the lines of one link.
statistic() {
  awk -v link="link=$2" -v field="$3" '
    $1 == "tether:" && $2 == link {
      for (i = 3; i <= NF; ++i) if (split($i, pair, "=") == 2 && pair[1] == field) sum += pair[2]
    }
    END { printf "%.0f\n", sum }' "$1"
}

# unproven FILE LINKS [FIELD...]: says what is wrong, unless the statistics show exactly these links,
# and on each of them frames and every named field above zero.
unproven() {
  local file=$1 expected=$2 found link field
  shift 2
  found=$(links_in "$file")
  if [[ $found != "$expected" ]]; then
    echo "the statistics show ${found:-no link}, not $expected"
    return
  fi
  for link in $found; do
    for field in frames "$@"; do
      (($(statistic "$file" "$link" "$field") > 0)) || echo "the statistics show no $field on $link"
    done
  done
}

# Lets Open MPI start more ranks than there are CPUs, as any user, and keeps its own traffic on loopback.
# Its session files go into DIRECTORY, since in a user namespace it would take root's place in /tmp.
prepare_open_mpi_in() {
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TMPDIR=$1
  export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1
  export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_oob_tcp_if_include=lo
}
