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

# from_npm NAME PACKAGE: the same from npm. Its programs are in node_modules/.bin.
from_npm() {
  need npm:npm
  installed "$1" npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$cache/$1" "$2"
}

# from_debian NAME SUITE PACKAGE...: those packages of another Debian release and all that they need, down to
# the C library, unpacked and not installed. Prints the root of their files.
from_debian() {
  need /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
  installed "$1" unpack_debian "$cache/$1" "${@:2}"
}

unpack_debian() {
  local folder=$1 package
  local apt=(apt-get -qq -o "Dir::Etc::sourcelist=$folder/apt/sources.list" -o Dir::Etc::sourceparts=/dev/null -o APT::Sandbox::User=root
    -o "Dir::State::lists=$folder/apt/lists" -o "Dir::Cache=$folder/apt" -o Dir::State::status=/dev/null -o Debug::NoLocking=1)
  mkdir -p "$folder"/apt/{lists,archives}/partial &&
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $2 main" \
      >"$folder/apt/sources.list" &&
    "${apt[@]}" update && "${apt[@]}" install -y --download-only --no-install-recommends "${@:3}" || return
  for package in "$folder"/apt/archives/*.deb; do dpkg-deb -x "$package" "$folder" || return; done
  rm -r "$folder/apt"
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
