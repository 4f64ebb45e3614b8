# shellcheck shell=bash
# Builds programs of the pinned llama.cpp statically, with lowbit linked in. Source common.sh first.
# shellcheck source=kernels/ggml/pinned.sh
source "${root:?}/kernels/ggml/pinned.sh"

# Prints the compiler's flags for a target, and fails if it has no bundle.
bundle_flags() {
  case $1 in
    armv7-unknown-linux-musleabihf) echo '-target;arm-linux-musleabihf;-mcpu=generic+v7a+neon+vfp3' ;;
    aarch64-unknown-linux-musl | x86_64-unknown-linux-musl) echo "-target;${1%%-*}-linux-musl;-mcpu=baseline" ;;
    *) false ;;
  esac
}

# Prints the folder in which cargo puts a target's release builds.
release_folder() { echo "$(cargo metadata --no-deps --format-version 1 | jq -r .target_directory)/$1/release"; }

# build_static TARGET FOLDER PROGRAM...: builds those programs, and copies them to the folder.
build_static() {
  need cmake:cmake make:make jq:jq
  use_zig
  "$root/ci/cargo" "$1" rustc --release --locked -p lowbit-capi --crate-type staticlib >&2
  locked "bundle-$1" link_static "$@" >&2
}

# llama.cpp takes most of the time and does not change with lowbit, so all checkouts share its build.
link_static() {
  local target=$1 folder=$2 llama build cpu tool
  llama=$(pinned_llama) cpu=$(bundle_flags "$target")
  build=${cache:?}/bundle-${llama##*-}-$target
  mkdir -p "$build/project"
  cp "$root/kernels/ggml/bundle/CMakeLists.txt" "$build/project"
  for tool in ar ranlib; do
    printf '#!/bin/sh\nexec "%s" %s "$@"\n' "${zig:?}" $tool >"$build/$tool" && chmod +x "$build/$tool"
  done
  cmake -S "$build/project" -B "$build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
    -DCMAKE_SYSTEM_PROCESSOR="${target%%-*}" -DCMAKE_{C,ASM}_COMPILER="$zig;cc;$cpu" -DCMAKE_CXX_COMPILER="$zig;c++;$cpu" \
    -DCMAKE_{C,CXX}_FLAGS='-g0 -ffunction-sections -fdata-sections' -DCMAKE_AR="$build/ar" -DCMAKE_RANLIB="$build/ranlib" \
    -DLLAMA_SOURCE="$llama" -DLOWBIT_ROOT="$root" -DLOWBIT_LINKER="$root/ci/lib/link-musl" \
    -DLOWBIT_LIBRARY="$(release_folder "$target")/liblowbit_capi.a"
  LOWBIT_MUSL_TARGET=$target cmake --build "$build" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}" \
    --target "${@:3}"
  (cd "$build/bin" && cp "${@:3}" "$folder")
}
