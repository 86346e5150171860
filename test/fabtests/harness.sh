# Adds to the shell suites' harness a run of the copy of fabtests 2.6.0 that TETHER_FABTESTS names.
# shellcheck shell=bash
# shellcheck source=test/tools/harness.sh
. "$(dirname "${BASH_SOURCE[0]}")/../tools/harness.sh"

patience=3000

# runfabtests.sh kills every process it can see whose name starts with fi_, and listens on a fixed port.
# So it runs in PID and network namespaces of its own, or not at all.
contain() {
  contained=(unshare --pid --fork --kill-child --mount-proc)
  # The guest's network is its own already, and Soft-RoCE works only in its first namespace.
  [[ -n ${TETHER_GUEST:-} ]] || contained+=(--net)
  ((EUID == 0)) || contained+=(--map-root-user)
  # shellcheck disable=SC2016 # For the inner shell to expand.
  contained+=(sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' contained)
  "${contained[@]}" true 2>/dev/null || skip "no PID and network namespaces can be made here"
}

use_fabtests() {
  need_prefix TETHER_FABTESTS "fabtests 2.6.0" bin/runfabtests.sh
  contain
  export PATH=$TETHER_FABTESTS/bin:$PATH LD_LIBRARY_PATH=$TETHER_FABTESTS/lib FI_PROVIDER=tether
}

# A case that asks for "tether" would also accept a provider layered on it, such as "tether;ofi_rxm".
only_tether_answers() {
  succeeds "${foreign[@]}" fi_info -p tether
  equal providers "$(grep '^provider:' out | sort -u)" 'provider: tether'
}

# passes LINK SET COUNT MORE_EXCLUDES [OPTION...]: exactly COUNT cases run, and all of them pass.
passes() {
  local link=$1 set=$2 count=$3 excludes
  excludes=$(awk '/^[^#]/ { print $1 }' "$source_dir/test/fabtests/tether.exclude" | paste -sd ,)${4:+,$4}
  use_fabtests
  export FI_TETHER_LINKS=$link
  only_tether_answers
  # -S makes a skip a failure, -N leaves out the cases that look up a bad host name, and with no host named
  # there is no ssh.
  attempt "${contained[@]}" "${foreign[@]}" \
    runfabtests.sh -p "$TETHER_FABTESTS/bin" -t "$set" -N -S -T 300 -vvv -e "$excludes" "${@:5}" tether
  awk '/^- name:/ { if (bad) printf "%s", text; text = bad = "" }
       /^  result:/ { bad = $2 != "Pass" && $2 != "Excluded" }
       { text = text $0 "\n" }
       END { if (bad) printf "%s", text }' out
  equal "cases that failed or were skipped" "$(grep '^  result:' out | grep -cvE 'Pass|Excluded')" 0
  equal "cases that passed" "$(grep -c '^  result: Pass' out)" "$count"
  equal "the script's status" "$status" 0
  sed -n 's/^ *\(tether: link=\)/\1/p' out >statistics
  proves statistics "$link"
}
