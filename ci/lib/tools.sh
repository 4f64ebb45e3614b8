# shellcheck shell=bash
# Tools that Debian does not package. Source common.sh first.
: "${cache:?}"

# installed NAME COMMAND...: runs COMMAND, once ever, to fill $cache/NAME; prints that folder.
installed() {
  locked "$1" install_once "$@" >&2 || die "could not install $1"
  echo "$cache/$1"
}

install_once() {
  local name=$1
  shift
  [[ ! -e $cache/$name/complete ]] || return 0
  say "installing $name"
  rm -rf "${cache:?}/$name"
  "$@" && touch "$cache/$name/complete"
}

# from_conda NAME PACKAGE...: conda-forge's packages, without their dependencies. Prints their prefix.
from_conda() {
  have micromamba || die "install $1, or micromamba to fetch it"
  installed "$1" micromamba create -yq -p "$cache/$1" --no-deps -c conda-forge "${@:2}"
}

# from_pypi NAME PACKAGE...: the same from PyPI.
from_pypi() {
  python3 -m pip --version >/dev/null 2>&1 || need /usr/bin/pip3:python3-pip
  installed "$1" python3 -m pip -q --disable-pip-version-check install --no-deps \
    --root-user-action ignore --target "$cache/$1" "${@:2}"
}

# Sets $zig to zig, which compiles C and C++ for any musl target.
# shellcheck disable=SC2034
use_zig() {
  zig=$(from_pypi zig-0.15.2 ziglang==0.15.2)/ziglang/zig
  export ZIG_GLOBAL_CACHE_DIR=$cache/zig-cache
}

# Puts the oldest Rust that the crates promise to build with first on the path.
use_oldest_rust() {
  local version prefix
  version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "${root:?}/Cargo.toml")
  if have micromamba; then
    prefix=$(from_conda "rust-$version" "rust=$version" "rust-std-$(rustc -vV | sed -n 's/^host: //p')=$version")
    export PATH=$prefix/bin:$PATH
  else
    rustup toolchain install --no-self-update --profile minimal "$version" >&2
    export RUSTUP_TOOLCHAIN=$version
  fi
  [[ $(rustc -V) == "rustc $version."* ]] || die "wanted Rust $version, got $(rustc -V)"
}
