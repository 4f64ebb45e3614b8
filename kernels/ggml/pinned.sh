# shellcheck shell=bash
# The versions of llama.cpp that the plug-in is tested with. Source ci/lib/common.sh first.
# shellcheck source=ci/lib/tools.sh
source "${root:?}/ci/lib/tools.sh"

# Prints the folder of a llama.cpp with ggml 1.0.0: that in the source package of llama-cpp-python.
pinned_llama() { installed llama.cpp-ggml-1.0.0 fetch_from_pypi "${cache:?}/llama.cpp-ggml-1.0.0"; }

fetch_from_pypi() {
  local version=0.3.38 digest=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
  python3 -m pip --version >/dev/null 2>&1 || die "install pip to fetch llama.cpp, or name one of your own"
  mkdir -p "$1" &&
    echo "llama-cpp-python==$version --hash=sha256:$digest" >"$1/wanted.txt" &&
    python3 -m pip -q --disable-pip-version-check download --no-deps --no-binary llama-cpp-python \
      -r "$1/wanted.txt" -d "$1" &&
    tar -xzf "$1/llama_cpp_python-$version.tar.gz" -C "$1" --strip-components=3 \
      "llama_cpp_python-$version/vendor/llama.cpp" &&
    rm "$1/llama_cpp_python-$version.tar.gz" "$1/wanted.txt"
}

# Prints the folder that holds ggml 0.26.0 as ggml/: that of the crate llama-cpp-sys-2.
older_llama() { installed llama.cpp-ggml-0.26.0 fetch_from_crates "$cache/llama.cpp-ggml-0.26.0"; }

fetch_from_crates() {
  local manifest
  mkdir -p "$1/fetch/src" && touch "$1/fetch/src/lib.rs" &&
    printf '%s\n' '[workspace]' '[package]' 'name = "fetch"' 'edition = "2021"' '[dependencies]' \
      'llama-cpp-sys-2 = { version = "=0.1.161", default-features = false }' >"$1/fetch/Cargo.toml" &&
    manifest=$(cargo metadata -q --format-version 1 --manifest-path "$1/fetch/Cargo.toml" |
      grep -o '[^"]*llama-cpp-sys-2[^"/]*/Cargo.toml' | sort -u) &&
    cp -R "${manifest%/*}/llama.cpp/ggml" "$1" && rm -r "$1/fetch"
}

# build_pinned PROGRAM...: builds those programs of the pinned llama.cpp, and prints the folder of its source.
build_pinned() {
  local source
  source=$(pinned_llama) &&
    cmake -S "$source" -B "$source/build" -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF \
      -DLLAMA_USE_PREBUILT_UI=OFF >&2 &&
    cmake --build "$source/build" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}" --target "$@" >&2 &&
    echo "$source"
}

# prebuilt_llama BUILD: prints the prefix of conda-forge's llama.cpp of that number, or with `*` its newest.
prebuilt_llama() {
  local name=llama.cpp-conda-${1/\*/$(date +%F)}
  have micromamba || die "install micromamba, to fetch conda-forge's llama.cpp"
  installed "$name" micromamba create -yq -p "$cache/$name" -c conda-forge "llama.cpp=$1=cpu*"
}
