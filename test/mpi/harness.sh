# Adds to the shell suites' harness the places where an MPI job of four ranks can run.
# shellcheck shell=bash
# shellcheck source=test/tools/harness.sh
. "$(dirname "${BASH_SOURCE[0]}")/../tools/harness.sh"

patience=240
mpirun=("$build_dir/util/tether-run" --everywhere mpirun -np 4)

prepare_job() {
  need mpirun "Debian: openmpi-bin"
  prepare_open_mpi_in "$PWD"
}

# on_link LINK PROGRAM
on_link() {
  prepare_job
  FI_TETHER_LINKS=$1 succeeds "${mpirun[@]}" "${foreign[@]}" "$2"
  proves err "$1" eager rendezvous
  equal "ranks with statistics" "$(grep -c '^tether: link=' err)" 4
}

# on_two_hosts PROGRAM: two ranks on each, and Tether chooses the links.
on_two_hosts() {
  prepare_job
  local reason
  reason=$("$source_dir/util/isolate") || skip "$reason"
  equal "Tether's settings" "${!FI_TETHER_*}" "FI_TETHER_IFACE FI_TETHER_STATS"
  succeeds "$source_dir/util/two-hosts" 0 env -u FI_TETHER_IFACE "${mpirun[@]}" --host 198.18.0.1:2,198.18.0.2:2 \
    "${foreign[@]}" "$1"
  proves err "shm tcp" eager rendezvous
  equal "ranks that use shm" "$(grep -c '^tether: link=shm ' err)" 4
  equal "ranks that reach just the other host's two by tcp" "$(grep -c '^tether: link=tcp peers=2 ' err)" 4
}

# without_plugin PROGRAM: the control. If this job ran, the others would not prove that they need Tether.
# The plugin is hidden after tether-run has looked for it.
without_plugin() {
  prepare_job
  mkdir empty
  attempt "${mpirun[@]:0:2}" env FI_PROVIDER_PATH="$PWD/empty" "${mpirun[@]:2}" "${foreign[@]}" "$1"
  ((status != 0)) || fail "the job ran without the plugin"
  cat out >>err
  shows err 'PML cm cannot be selected|Framework: pml'
  equal links "$(links_in err)" ""
}
