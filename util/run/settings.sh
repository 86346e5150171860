# The part of tether-run that chooses each library's settings, and reconciles them with those that the user has made.
# shellcheck shell=bash disable=SC2154 # tether-run.in sets the variables of its options.

# The variables that this script has set, in order.
settings=()
put() {
  export "$1=$2"
  settings+=("$1")
}

# plain TEXT: sets $plain to the text in lower case, without spaces.
plain() {
  plain=${1,,}
  plain=${plain//[[:space:]]/}
}

# allows LIST NAME. As in libfabric and Open MPI, an empty list allows all, and one after a ^ names what it bars.
allows() {
  plain "$1"
  case $plain in
    '') true ;;
    ^*) [[ ,${plain#^}, != *,"$2",* ]] ;;
    *) [[ ,$plain, == *,"$2",* ]] ;;
  esac
}

# contradicts VARIABLE WHAT_IS_NEEDED
contradicts() { die "$1=${!1@Q} keeps the job off Tether, which needs $2; unset it"; }

# choose VARIABLE NAME...: sets the variable to the first name that the user's value of it allows.
choose() {
  local name names="${*:2}"
  for name in "${@:2}"; do
    if allows "${!1:-}" "$name"; then put "$1" "$name" && return; fi
  done
  contradicts "$1" "${names// / or }"
}

make_key() {
  [[ ${FI_TETHER_AUTH_KEY:-} != *[![:space:]]* ]] || die "--key would replace FI_TETHER_AUTH_KEY; drop one of the two"
  local bytes
  bytes=$(od -An -v -N32 -tx1 /dev/urandom)
  put FI_TETHER_AUTH_KEY "${bytes//[[:space:]]/}"
}

# The same values must suit Open MPI 4 and 5, and each aborts if a list names a component that it lacks.
set_up_open_mpi() {
  local btls=self,ofi osc
  # pml/cm gives every message to Tether. pml/ob1 chooses a BTL for each peer. Open MPI 5 takes vader to mean sm.
  if $everywhere; then
    choose OMPI_MCA_pml cm ob1
  else
    choose OMPI_MCA_pml ob1 cm
    plain "${OMPI_MCA_btl:-}"
    if allows "${plain//vader/sm}" sm; then btls=self,vader,ofi; fi
  fi
  if [[ $OMPI_MCA_pml == cm ]]; then
    choose OMPI_MCA_mtl ofi
    allows "${OMPI_MCA_btl:-}" ofi || btls=${btls%,ofi}
  else
    allows "${OMPI_MCA_btl:-}" ofi || contradicts OMPI_MCA_btl ofi
    choose OMPI_MCA_btl_ofi_mode 2 # Messages as well as one-sided calls.
  fi
  put OMPI_MCA_btl "$btls"
  local synonym
  for synonym in OMPI_MCA_{mtl,btl}_ofi_provider_include; do
    allows "${!synonym:-}" tether || contradicts "$synonym" tether
  done
  choose OMPI_MCA_opal_common_ofi_provider_include tether

  # Open MPI 5 can hang in PMIx_Get when several threads first look up a peer at once. This looks them up at the start.
  put OMPI_MCA_mpi_add_procs_cutoff "${OMPI_MCA_mpi_add_procs_cutoff:-1024}"

  # osc/ucx and coll/hcoll have networks of their own.
  plain "${OMPI_MCA_osc:-}"
  osc=$plain
  if allows "$osc" ucx; then
    [[ $osc == '' || $osc == ^* ]] || contradicts OMPI_MCA_osc "a list without ucx"
    osc=${osc:-^}${osc:+,}ucx
  fi
  put OMPI_MCA_osc "$osc"
  choose OMPI_MCA_coll_hcoll_enable 0
  # Open MPI 4 then prefers osc/pt2pt, since its osc/rdma crashes on btl/ofi. Open MPI 5 has only osc/rdma.
  put OMPI_MCA_osc_rdma_priority "${OMPI_MCA_osc_rdma_priority:-5}"
  put OMPI_MCA_osc_rdma_btls ofi
}

set_up_mpich() {
  choose MPIR_CVAR_CH4_NETMOD ofi
  allows "${MPIR_CVAR_OFI_USE_PROVIDER:-}" tether || contradicts MPIR_CVAR_OFI_USE_PROVIDER tether
  $everywhere || return 0
  plain "${MPIR_CVAR_NOLOCAL:-1}"
  [[ $plain == @(1|yes|true|on) ]] || contradicts MPIR_CVAR_NOLOCAL "1 with --everywhere"
  put MPIR_CVAR_NOLOCAL 1
}

set_up_intel_mpi() {
  choose I_MPI_OFI_PROVIDER tether
  if $everywhere; then
    choose I_MPI_FABRICS ofi
  else
    plain "${I_MPI_FABRICS:-shm:ofi}"
    [[ $plain == ?(shm:)ofi ]] || contradicts I_MPI_FABRICS "shm:ofi or ofi"
  fi
}

# As mpirun does, srun should end a job when a rank fails. MPICH's other ranks would wait for it for ever.
set_up_slurm() { put SLURM_KILL_BAD_EXIT "${SLURM_KILL_BAD_EXIT:-1}"; }

# add_to VARIABLE SEPARATOR ITEM...: adds those items that the list lacks.
add_to() {
  local list=${!1:-} item
  for item in "${@:3}"; do
    [[ $2$list$2 == *"$2$item$2"* ]] || list+=${list:+$2}$item
  done
  put "$1" "$list"
}

# Open MPI puts its own settings on the command lines of its daemons, so these lists hold names and no values.
forward_variables() {
  local name names=()
  for name in "${!FI_@}"; do
    # If the value has an equals sign, Open MPI 4 takes the value for the assignment that it should pass on.
    if [[ ${!name} == *=* ]]; then
      put "TETHER_RUN_$name" "$name=${!name}"
      name=TETHER_RUN_$name
    fi
    names+=("$name")
  done
  # This is the list of a --tune file. With mca_base_env_list, mpirun would refuse the user's -x.
  unset OMPI_MCA_mca_base_env_list_internal
  add_to OMPI_MCA_mca_base_env_list_internal ';' "${names[@]}"
  add_to PMIX_MCA_pmdl_ompi_include_envars , 'OMPI_*' 'FI_*'

  # Hydra and srun pass on the whole environment, unless they are told otherwise.
  for name in HYDRA_ENV I_MPI_HYDRA_ENV; do allows "${!name:-}" all || contradicts "$name" all; done
  for name in SLURM_EXPORT_ENV SRUN_EXPORT_ENV; do
    allows "${!name:-}" all && continue
    # srun ignores the rest of a list that has NONE.
    [[ ,${!name^^}, != *,NONE,* ]] || unset "$name"
    add_to "$name" , "${!FI_@}" "${settings[@]}"
  done
}

# A value that the user has set may be a key, so a copy of it is printed as a reference.
print_settings() {
  local name value
  for name in "${settings[@]}"; do
    if [[ $name == TETHER_RUN_* ]]; then
      printf 'export %s="%s=$%s"\n' "$name" "${name#TETHER_RUN_}" "${name#TETHER_RUN_}"
    else
      value=${!name//\'/\'\\\'\'}
      printf "export %s='%s'\n" "$name" "$value"
    fi
  done
}
