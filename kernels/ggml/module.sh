# shellcheck shell=bash
# Building the plug-in as a module, for `install` and `build`. Source ci/lib/common.sh first.
have cmake || die "install CMake"
have cargo || die "install Rust from https://rustup.rs"

# build_module FOLDER [CMAKE_ARGUMENT...]
build_module() {
  # It may have been configured from another checkout.
  rm -f "$1/CMakeCache.txt"
  cmake -S "${root:?}/kernels/ggml" -B "$1" -DCMAKE_BUILD_TYPE=Release \
    -DLOWBIT_CARGO_FOLDER="${CARGO_TARGET_DIR:-$root/target}" "${@:2}" >&2
  cmake --build "$1" -j 2 >&2
}
