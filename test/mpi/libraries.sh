# Adds to the shell suites' harness the MPI libraries, and jobs that start as tether-mpi(7) says.
# shellcheck shell=bash
# shellcheck source=test/tools/harness.sh
. "$(dirname "${BASH_SOURCE[0]}")/../tools/harness.sh"

patience=120

# use_library HEADING: takes a heading of the manual, and sets $prefix and $library.
# Every library is told to keep its launcher on loopback, and to yield the CPU while it waits.
use_library() {
  library=$1
  prefix=
  case $library in
    'Open MPI 4.1'*)
      need mpirun "Debian: openmpi-bin"
      prepare_open_mpi_in "$PWD"
      ;;
    'Open MPI 5')
      need_prefix TETHER_OPENMPI5 "Open MPI 5" bin/mpirun
      prefix=$TETHER_OPENMPI5
      prepare_open_mpi_in "$PWD"
      export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_hwloc_default_binding_policy=none
      ;;
    MPICH)
      need_prefix TETHER_MPICH MPICH bin/mpiexec
      prefix=$TETHER_MPICH
      export HYDRA_IFACE=lo MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=64
      ;;
    'Intel MPI')
      need_prefix TETHER_INTEL_MPI "Intel MPI" bin/mpiexec
      prefix=$TETHER_INTEL_MPI
      export I_MPI_ROOT=$prefix I_MPI_HYDRA_IFACE=lo I_MPI_PIN=0 I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=64
      ;;
    *) fail "there is no library '$library'" ;;
  esac
  PATH=${prefix:+$prefix/bin:}$PATH
}

# The indented lines under the library's heading.
manual_command() {
  awk -v heading="## $library" '/^#/ { inside = $0 == heading } inside && /^    /' \
    "$source_dir/man/tether-mpi.7.md"
}

# write_app PROGRAM [ARGUMENT...]: makes ./app run that.
write_app() {
  printf '#!/usr/bin/env bash\nexec %s\n' "$(printf '%q ' "${foreign[@]}" "$@")" >app
  chmod +x app
}

# launch RANKS PROGRAM [ARGUMENT...]: an `attempt` at the manual's command, with the program as its ./app.
# If $stock_provider is set, it takes Tether's place.
launch() {
  local command
  command=$(manual_command)
  [[ $command == *./app ]] || fail "the manual has no command for $library"
  write_app "${@:2}"
  # `env` takes the command's assignments, and leaves no shell between the time limit and the launcher.
  N=$1 attempt "$source_dir/util/isolate" sh -c "exec env ${command//tether/${stock_provider:-tether}}"
}

# runs_on LINK RANKS PROGRAM [ARGUMENT...]: the job succeeds, and every rank used that link and no other.
runs_on() {
  FI_TETHER_LINKS=$1 launch "${@:2}"
  ((status == 0)) || fail "it ended with status $status"
  proves err "$1" eager rendezvous
  (($(grep -c '^tether: link=' err) >= $2)) || fail "some rank printed no statistics"
}
