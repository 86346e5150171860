# Gives a script --help and --version.
# shellcheck shell=bash

# about ARGUMENTS_IN_USAGE ARGUMENT...: ends the script if its first argument is one of the two. The help is
# the comment at the top of the script.
about() {
  case ${2:-} in
    -h | --help)
      echo "Usage: $0${1:+ $1}"
      sed -n '1d; /^#/!q; /^# shellcheck /d; s/^# \?//p' "$0"
      ;;
    --version) sed -n "s/^AC_INIT(\[Tether\], \[\([^]]*\)\].*/${0##*/} \1/p" "${BASH_SOURCE[0]%/*}/../configure.ac" ;;
    *) return 0 ;;
  esac
  exit 0
}
