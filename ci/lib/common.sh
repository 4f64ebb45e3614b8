# shellcheck shell=bash
# Shared by the scripts in ci/. Sourcing it sets $root and $cache and stops on the first error.
# ci/cargo, ci/cross and ci/on-device also run on macOS, which has bash 3.2 and BSD's tools.
set -eo pipefail
# Before bash 4.4, an empty array counts as unset.
if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)); then set -u; fi

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Tools and standard libraries live outside the checkout, so that clones share them.
cache=${LOWBIT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lowbit}
export root cache

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# locked NAME COMMAND...: runs COMMAND while no other script holds the lock NAME.
locked() {
  local name=$1
  shift
  mkdir -p "$cache"
  (
    if have flock; then flock 8; fi
    # A server that a package starts must not inherit the lock.
    "$@" 8>&-
  ) 8>"$cache/$name.lock"
}

# need WHAT:PACKAGE...: installs the Debian PACKAGE of each missing WHAT (a command or an absolute
# path), or says what to install.
need() { locked apt install_missing "$@"; }

install_missing() {
  local pair missing=() as_root=()
  for pair in "$@"; do
    have "${pair%%:*}" || [[ $pair == /* && -e ${pair%%:*} ]] || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  have apt-get || die "install your system's equivalent of these Debian packages: ${missing[*]}"
  if ((EUID)); then
    sudo -n true 2>/dev/null || die "packages are missing; run: sudo apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
  "${apt[@]}" update >&2
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints the comment that opens the running script, and exits.
usage() {
  awk '!/^#/ || /^# shellcheck/ { exit } NR > 1 { print substr($0, 3) }' "$0" >&2
  exit 2
}

# Prints the programs named in cargo's JSON messages, and fails if there are none.
executables() { sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | grep .; }
