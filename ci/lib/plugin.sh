# shellcheck shell=bash
# Shared by the tests of the llama.cpp plug-in. Source common.sh first. It makes the folder $scratch.
# shellcheck source=ci/lib/cpus.sh
source "${root:?}/ci/lib/cpus.sh"
# shellcheck source=kernels/ggml/pinned.sh
source "$root/kernels/ggml/pinned.sh"
cd "$root" || exit
need c++:g++ cmake:cmake make:make jq:jq
python3 -m pip --version >/dev/null 2>&1 || need /usr/bin/pip3:python3-pip
unset LOWBIT_TIER LOWBIT_ATTENTION LOWBIT_HEAD LOWBIT_MAX_MIB GGML_BACKEND_PATH

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

quietly() { "$@" >"$scratch/log" 2>&1 || die "$(cat "$scratch/log")"; }

# says WORDS [VARIABLE=VALUE...] PROGRAM [ARGUMENT...]: it succeeds, and prints those words.
says() {
  if ! env "${@:2}" >"$scratch/said" 2>&1 || [[ $(paste -s -d' ' "$scratch/said") != *$1* ]]; then
    die "${*:2} did not say \"$1\", but: $(cat "$scratch/said")"
  fi
}

# and_not WORDS: the last program that was checked by `says` did not print these.
and_not() { ! grep -aq -- "$1" "$scratch/said" || die "\"$1\" was said: $(cat "$scratch/said")"; }

# Installs the plug-in and moves it to a path with a space. Sets $launcher, and $plugin to a path without one.
# shellcheck disable=SC2034
install_plugin() {
  quietly kernels/ggml/install "$scratch/prefix" -DCMAKE_CXX_FLAGS=-Werror
  mv "$scratch/prefix" "$scratch/my prefix"
  launcher="$scratch/my prefix/bin/with-lowbit" plugin=$scratch/plugin.so
  ln -s "$scratch/my prefix/lib/lowbit/libggml-lowbit.so" "$plugin"
}

# answers PROGRAM...: llama-simple, run that way on the generated model, gives its scripted reply on lowbit.
answers() {
  says "lowbit: * takes 9*only looked up*Olé!" "$@" -m "$scratch/scripted.gguf" -n 8 '<|start|>'
  and_not 'without using lowbit'
}

# build_digest PROGRAM FOLDER: builds llama-digest for the llama.cpp in an installed prefix, or in a CMake build folder.
build_digest() {
  local includes=("-I$2/include") libraries=$2/lib source
  if [[ -e $2/CMakeCache.txt ]]; then
    source=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$2/CMakeCache.txt")
    includes=(-I"$source"/{,ggml/}include) libraries=$2/bin
  fi
  quietly c++ -std=c++17 -O1 ci/lib/llama-digest.cpp "${includes[@]}" -L"$libraries" -lllama -lggml \
    -Wl,-rpath,"$libraries",--allow-shlib-undefined -o "$1"
}

# same_digest [VARIABLE=VALUE...] PROGRAM... SETTINGS: llama-digest is fully covered, and prints $digest. It sets that
# if it is empty. The settings are one word.
same_digest() {
  local found words
  read -ra words <<<"${*: -1}"
  says 'the model is fully covered' "${@:1:$#-1}" "${words[@]}"
  and_not 'not fully covered'
  found=$(grep -ax '[0-9a-f]\{16\}' "$scratch/said")
  [[ $found == "${digest:=$found}" ]] || die "$* gives $found, not $digest"
}
