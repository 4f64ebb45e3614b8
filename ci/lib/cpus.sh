# shellcheck shell=bash
# The emulated CPUs that the kernels are tested on. Source common.sh first.
# shellcheck source=ci/lib/targets.sh
source "${root:?}/ci/lib/targets.sh"

host_target=$(rustc -vV | sed -n 's/^host: //p')

emulated_targets() {
  echo armv7-unknown-linux-gnueabihf aarch64-unknown-linux-gnu x86_64-unknown-linux-gnu
}

# cpus_of TARGET: prints each CPU as QEMU names it, a colon, and the tier that it must select.
cpus_of() {
  case $1 in
    arm-*) echo arm1176:scalar cortex-r5f:scalar cortex-a9:armv7 ;;
    armv7-*) echo cortex-a8:armv7 cortex-a9:armv7 cortex-a7:armv7 cortex-a9,neon=off:scalar ;;
    aarch64-*) echo cortex-a53:neon cortex-a76:dotprod max,pauth=off,sve=off:i8mm ;;
    x86_64-*) echo Haswell:avx2 Conroe:ssse3 qemu64:scalar ;;
  esac
}

# weakest_cpus_of TARGET: the same, but only the first for each tier, which has the fewest instructions.
weakest_cpus_of() { cpus_of "$1" | xargs -n 1 | awk -F: '!seen[$2]++'; }

# cargo_for TARGET COMMAND [ARGUMENT...]: ci/cargo, but the host's own builds are not made twice.
cargo_for() {
  if [[ $1 == "$host_target" ]]; then cargo "${@:2}"; else "$root/ci/cargo" "$@"; fi
}

# harness_for TARGET: builds the harness and prints its path. It has the profile of the tests, in which
# the kernels are optimized, because three release builds would take longer than all the steps do.
harness_for() {
  if [[ $1 == "$host_target" ]]; then
    # With these flags it is the build of the host step.
    cargo test -q --locked --workspace --no-run --message-format=json-render-diagnostics |
      executables | grep '/lowbit$'
  else
    "$root/ci/cross" "$1" -q --profile dev
  fi
}

# emulator TARGET CPU: prints the command that runs a program as that CPU.
emulator() {
  local qemu
  read -r _ _ qemu <<<"$(linux_tools "$1")"
  # QEMU's Haswell has system features that its emulator lacks, and it would warn of each.
  echo "qemu-$qemu -cpu ${2/#Haswell/Haswell-noTSX,check=off}"
}

# emulate TARGET CPU PROGRAM [ARGUMENT...]
emulate() {
  local invocation
  read -ra invocation <<<"$(emulator "$1" "$2")"
  "${invocation[@]}" "${@:3}"
}

# on_each_cpu TARGET FUNCTION [LIST]: calls `FUNCTION TARGET CPU TIER` for each of TARGET's CPUs at
# once, or for those that `LIST TARGET` prints. Only the output of those that fail is shown.
on_each_cpu() {
  local target=$1 function=$2 list=${3:-cpus_of} logs pair status=0
  local -A jobs=()
  need qemu-arm:qemu-user
  logs=$(mktemp -d)
  for pair in $("$list" "$target"); do
    "$function" "$target" "${pair%:*}" "${pair#*:}" >"$logs/$pair" 2>&1 &
    jobs[$pair]=$!
  done
  for pair in $("$list" "$target"); do
    if wait "${jobs[$pair]}"; then
      say "${pair%:*}: ${pair#*:} passed"
    else
      cat "$logs/$pair" >&2
      say "${pair%:*}: ${pair#*:} FAILED"
      status=1
    fi
  done
  rm -r "$logs"
  return $status
}

# Prints the program that writes the tests' generated models. With the flags of the host step, this reuses
# its build.
model_generator() {
  cargo test -q --locked --workspace --no-run --message-format=json-render-diagnostics |
    jq -r 'select(.target.name == "tiny_models").executable' | grep .
}
