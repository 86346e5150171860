# What every shell suite starts with. test/run starts a suite as: NAME.test BUILD_DIRECTORY REPORT_FILE [PATTERN]
#
# A case is a function. It runs under `set -e` in an empty folder, whose files are shown if it fails.
# shellcheck shell=bash
set -uo pipefail
source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=util/jobs.sh
. "$source_dir/util/jobs.sh"

build_dir=${1:?start this through test/run}
report=$2
chosen_cases=${3:-*}
plugin=$build_dir/libtether-fi.so
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export FI_TETHER_STATS=1 LC_ALL=C

# Goes before a program that we did not build. A sanitized plugin needs ASan loaded first, and that
# program's leaks are not ours.
foreign=(env)
if asan=$(ldd "$plugin" | grep -o '/\S*/libasan\S*'); then
  foreign+=("LD_PRELOAD=$asan" ASAN_OPTIONS=detect_leaks=0)
fi

readonly skipped_status=77

fail() {
  echo "$*" >&2
  exit 1
}

skip() {
  echo "$*" >"$scratch/reason"
  exit "$skipped_status"
}

# need PROGRAM WHERE_FROM
need() { command -v "$1" >/dev/null || skip "${1##*/} is missing ($2)"; }

# need_prefix VARIABLE WHAT FILE: a skip if the variable is not set, and a failure if it is set wrongly.
need_prefix() {
  [[ -n ${!1:-} ]] || skip "$1 does not name the prefix of $2"
  [[ ${!1} == /* && -e ${!1}/$3 ]] || fail "$1 should be an absolute path with $3 under it"
}

need_guest() { [[ -n ${TETHER_GUEST:-} ]] || skip "it runs only in the guest (test/guest/check)"; }

need_bench() {
  bench=$build_dir/util/tether-bench
  need "$bench" "building it takes CLI11 and hwloc"
  (($(nproc) >= 2)) || skip "tether-bench needs two CPUs"
}

# Joins the suite's network namespace, as 192.0.2.1, to a new one at 192.0.2.2, where a command runs if
# $on_second_host goes before it. That host and the processes in $started end with the case.
make_second_host() {
  local reason keeper
  reason=$("$source_dir/util/isolate") || skip "$reason"
  unset FI_TETHER_IFACE
  PATH=$PATH:/usr/sbin:/sbin
  read -r keeper < <(unshare --net sh -c 'echo $$ && exec sleep 300')
  started=("$keeper")
  trap 'ip link delete wire; kill "${started[@]}" 2>/dev/null || true' EXIT
  on_second_host=(nsenter --target "$keeper" --net)
  ip link add wire type veth peer name wire netns "$keeper"
  printf '%s\n' 'address add 192.0.2.1/24 dev wire' 'link set wire up' | ip -batch -
  printf '%s\n' 'address add 192.0.2.2/24 dev wire' 'link set wire up' | "${on_second_host[@]}" ip -batch -
}

# attempt COMMAND...: leaves the output in the files `out` and `err`, and the exit status in $status.
attempt() {
  echo "+ $*"
  status=0
  timeout --foreground -k 5 "${patience:-60}" "$@" >out 2>err || status=$?
  ((status != 124)) || fail "it did not finish in ${patience:-60} s"
}

succeeds() {
  attempt "$@"
  ((status == 0)) || fail "it ended with status $status"
}

# fails_with STATUS COMMAND...
fails_with() {
  attempt "${@:2}"
  ((status == $1)) || fail "it ended with status $status, not $1"
}

# shows FILE PATTERN and lacks FILE PATTERN take extended regular expressions.
shows() { grep -Eq -- "$2" "$1" || fail "$1 lacks: $2"; }
lacks() { [[ $(grep -Ec -- "$2" "$1") == 0 ]] || fail "$1 should exist and lack: $2"; }

# equal WHAT ACTUAL EXPECTED
equal() { [[ $2 == "$3" ]] || fail "$1: got '$2', expected '$3'"; }

# proves FILE LINKS [FIELD...]: see `unproven`.
proves() {
  local complaint
  complaint=$(unproven "$@")
  [[ -z $complaint ]] || fail "$1: $complaint"
}

# test_case NAME FUNCTION [ARGUMENT...]
test_case() {
  local name=$1 folder=$scratch/case result
  shift
  # shellcheck disable=SC2053 # It is meant as a pattern.
  [[ $name == $chosen_cases ]] || return 0
  mkdir "$folder"
  # Not in a condition, where `set -e` would have no effect.
  (
    set -e
    cd "$folder"
    "$@"
  ) >"$scratch/log" 2>&1
  case $? in
    0) result="ok - $name" ;;
    "$skipped_status") result="ok - $name # SKIP $(<"$scratch/reason")" ;;
    *) result="not ok - $name" ;;
  esac
  echo "$result" | tee -a "$report"
  if [[ $result == not* ]]; then
    (cd "$folder" && cat ../log && find . -maxdepth 1 -type f -size +0 -exec tail -vn 30 {} +) | sed 's/^/    /'
  fi
  rm -rf "$folder"
}
