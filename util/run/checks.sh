# The part of tether-run that refuses a job which could not use Tether, and says why.
# shellcheck shell=bash disable=SC2154 # tether-run.in sets the variables of its options, $plugin and $probe.

is_mpiexec() { [[ ${1##*/} == @(mpirun|mpiexec)?(.*) ]]; }

# MPICH takes its network when it is built, and the program that says which lies beside the launcher.
check_mpich() {
  local launcher device
  launcher=$(realpath -- "$(type -P -- "$1")")
  [[ $launcher == *.hydra && -x ${launcher%/*}/mpichversion ]] || return 0
  device=$("${launcher%/*}/mpichversion" 2>/dev/null | sed -n 's/^MPICH Device:[[:space:]]*//p') || return 0
  [[ -z $device || $device == *ofi* ]] ||
    die "the MPICH of $launcher is built for $device, and cannot use libfabric; take one that is built for ch4:ofi"
}

# A launcher's options come before the environment. These are the ones that would take a job off Tether.
check_options() {
  local option=
  is_mpiexec "$1" || [[ ${1##*/} == srun ]] || return 0
  # What follows the program is the program's.
  while shift && (($# > 0)) && [[ -z $option ]] && ! type -P -- "$1" >/dev/null; do
    plain "${3:-}"
    case $1:${2:-} in
      ?(-)-?(g|o)mca:pml) [[ $plain == "$OMPI_MCA_pml" ]] || option="$1 $2 ${3:-}" ;;
      ?(-)-?(g|o)mca:mtl) [[ $plain == ofi ]] || option="$1 $2 ${3:-}" ;;
      ?(-)-?(g|o)mca:btl) [[ ,$plain == +(,@(self|vader|sm|ofi)) ]] || option="$1 $2 ${3:-}" ;;
      -?(g)env:FI_PROVIDER) [[ $plain == tether ]] || option="$1 $2 ${3:-}" ;;
      @(-x|-?(g)env):FI_PROVIDER=!(tether)) option="$1 $2" ;;
      -?(g)env@(none|list):*) option=$1 ;;
      --export=*) allows "${1#*=}" all || option=$1 ;;
      --export:*) allows "${2:-}" all || option="$1 $2" ;;
    esac
  done
  [[ -z $option ]] || die "the option ${option@Q} overrides the settings for Tether; leave it out, or see tether-run(1)"
}

# plan_visit COMMAND...: sets $visit to a launcher and its options that reach the hosts of this job. It stays empty
# if the job has only this host, or if its hosts cannot be told. Only known options are kept, so that the visit
# can never start the user's program.
plan_visit() {
  local hosts=${SLURM_JOB_ID:-}${PBS_NODEFILE:-}${LSB_HOSTS:-}${PE_HOSTFILE:-}${HYDRA_HOST_FILE:-}${I_MPI_HYDRA_HOST_FILE:-}
  local kept=("$1") values
  if [[ ${1##*/} == srun && -n ${SLURM_JOB_NUM_NODES:-} ]]; then
    visit=("$1" --overlap --mpi=none --job-name=tether-run --ntasks-per-node=1 {-N,-n}"$SLURM_JOB_NUM_NODES")
  fi
  is_mpiexec "$1" || return 0
  shift
  while [[ ${1:-} == -* ]]; do
    case ${1/#--/-} in
      -H | -host | -hosts | -f | -hostfile | -machine | -machinefile | -rankfile) values=1 hosts=named ;;
      -n | -np | -N | -ppn | -perhost | -npernode | -map-by | -bind-to | -prefix | -iface | -rmk | -x) values=1 ;;
      -@(launcher|bootstrap)?(-exec)) values=1 ;;
      -?(g|o|prte|pmix)mca) values=2 ;;
      -?(g)env) if [[ ${2:-} == *=* ]]; then values=1; else values=2; fi ;;
      -allow-run-as-root | -oversubscribe | -use-hwthread-cpus | -nolocal) values=0 ;;
      *) shift && continue ;;
    esac
    (($# > values)) || return 0
    kept+=("${@:1:values+1}")
    shift $((values + 1))
  done
  [[ -z $hosts ]] || visit=("${kept[@]}")
}

# Where one host lacks the plugin, no library says so, and MPICH's other ranks wait for ever.
check_hosts() {
  local complaints check
  ((${#visit[@]} > 0)) || return 0
  # shellcheck disable=SC2016 # The shell on each host expands these.
  check='if [ ! -e "$1" ]; then said="there is no $1";'
  # shellcheck disable=SC2016
  check+=' elif [ ! -x "$2" ] || said=$(env -u FI_LOG_LEVEL "$2" "$1" 2>&1); then exit 0; fi;'
  # shellcheck disable=SC2016
  check+=' printf "Tether cannot run on %s: %s\n" "$(uname -n)" "$(printf %s "${said:-libfabric does not take $1}" | tr "\n" " ")"'
  # If the launcher fails here, it will say why when it is given the job.
  complaints=$("${visit[@]}" sh -c "$check" sh "$plugin" "$probe" </dev/null 2>/dev/null |
    grep -ao 'Tether cannot run on .*' | sort -u | sed -n '1,10s/: tether: /: /; 1,10p; 11s/.*/and on more hosts/p') || true
  [[ -z $complaints ]] || die "${complaints//$'\n'/$'\n'tether-run: }"
}

may_be_login_node() { $print || ((${#visit[@]} > 0)) || [[ ${1##*/} == @(srun|sbatch|salloc) ]]; }

# Some libraries would run a job without the plugin, and none says why libfabric has not loaded it.
check_plugin() {
  local said status=0
  [[ -x $probe ]] || die "$(realpath -m "$probe") is missing; install Tether again"
  said=$(env -u FI_LOG_LEVEL "$probe" "$plugin" 2>&1 </dev/null) || status=$?
  case $status:$said in
    0:*) ;;
    4:*'tether: '*)
      said="Tether cannot run on $HOSTNAME: ${said//tether: /}"
      # A login node may lack an interface or a device that the hosts of the ranks have.
      if [[ $said == *'is not valid'* ]] || ! may_be_login_node "$@"; then die "$said"; fi
      echo "tether-run: warning: $said" >&2
      ;;
    4:*) die "libfabric does not take $plugin on $HOSTNAME; run tether-doctor" ;;
    *) die "$plugin cannot be loaded on $HOSTNAME: ${said:-the attempt ended with status $status}" ;;
  esac
}
