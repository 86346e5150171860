# Adds to the shell suites' harness the MPI libraries, and jobs that tether-run starts on them.
# shellcheck shell=bash
# shellcheck source=test/tools/harness.sh
. "$(dirname "${BASH_SOURCE[0]}")/../tools/harness.sh"

patience=120
tether_run=$build_dir/util/tether-run
# tether-run's options, and what goes between it and the launcher.
run_options=(--everywhere)

# use_library NAME: sets $prefix and $library.
# Every library is told to keep its launcher on loopback, and to yield the CPU while it waits.
use_library() {
  library=$1
  prefix=
  case $library in
    'Open MPI 4.1')
      need mpirun "Debian: openmpi-bin"
      prepare_open_mpi_in "$PWD"
      ;;
    'Open MPI 5')
      need_prefix TETHER_OPENMPI5 "Open MPI 5" bin/mpirun
      prefix=$TETHER_OPENMPI5
      prepare_open_mpi_in "$PWD"
      export PRTE_MCA_rmaps_default_mapping_policy=slot:oversubscribe PRTE_MCA_hwloc_default_binding_policy=none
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

# launch RANKS PROGRAM [ARGUMENT...]: an `attempt` at a job on this host.
launch() {
  attempt "$source_dir/util/isolate" "$tether_run" "${run_options[@]}" mpiexec -n "$1" "${foreign[@]}" "${@:2}"
}

# Like ssh, ./remote-shell gives a command none of its caller's environment. It notes each command in ./commands,
# and on the second host it first runs ./on-login, if there is one.
write_remote_shell() {
  cat >remote-shell <<'END'
#!/usr/bin/env bash
cd "$(dirname "$0")" && echo "$*" >>commands
login=(env -i HOME="$PWD" PATH="$PATH" TMPDIR="${TMPDIR:-/tmp}" TWO_HOSTS_SECOND="$TWO_HOSTS_SECOND")
[[ $1 != 198.18.0.1 ]] || exec "${login[@]}" sh -c "${*:2}"
exec "${login[@]}" two-hosts "$1" '[ ! -e on-login ] || . ./on-login;' "${@:2}"
END
  chmod +x remote-shell
}

# launch_on_two_hosts RANKS PROGRAM [ARGUMENT...]: the same, with two ranks on the first host and the rest on the second.
launch_on_two_hosts() {
  local reason shell=$PWD/remote-shell hosts=(--host "198.18.0.1:2,198.18.0.2:4")
  reason=$("$source_dir/util/isolate") || skip "$reason"
  write_remote_shell
  local launcher=("OMPI_MCA_plm_rsh_agent=$shell")
  case $library in
    'Open MPI 5') launcher+=("PRTE_MCA_plm_ssh_agent=$shell" PRTE_MCA_prte_if_include=control) ;;
    MPICH) launcher=(HYDRA_LAUNCHER=rsh "HYDRA_LAUNCHER_EXEC=$shell" HYDRA_IFACE=control) ;;
    'Intel MPI')
      launcher=(I_MPI_HYDRA_BOOTSTRAP=rsh "I_MPI_HYDRA_BOOTSTRAP_EXEC=$shell" I_MPI_HYDRA_IFACE=control)
      hosts=(-hosts "198.18.0.1,198.18.0.2" -ppn 2)
      ;;
  esac
  attempt "$source_dir/util/two-hosts" 0 env "${launcher[@]}" "$tether_run" "${run_options[@]}" \
    mpiexec "${hosts[@]}" -n "$1" "${foreign[@]}" "${@:2}"
}

# runs_on LINK RANKS PROGRAM [ARGUMENT...]: the job succeeds, and every rank used that link and no other.
runs_on() {
  FI_TETHER_LINKS=$1 launch "${@:2}"
  ((status == 0)) || fail "it ended with status $status"
  proves err "$1" eager rendezvous
  (($(grep -c '^tether: link=' err) >= $2)) || fail "some rank printed no statistics"
}
