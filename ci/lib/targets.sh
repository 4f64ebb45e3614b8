# shellcheck shell=bash
# What it takes to build for and run another target. Source common.sh first.
# shellcheck source=ci/lib/tools.sh
source "${root:?}/ci/lib/tools.sh"

# linux_tools TARGET: prints the GNU triple, Debian architecture and QEMU name of a Linux target.
linux_tools() {
  case $1 in
    aarch64-unknown-linux-*) echo aarch64-linux-gnu arm64 aarch64 ;;
    arm*-unknown-linux-*eabihf) echo arm-linux-gnueabihf armhf arm ;;
    i686-unknown-linux-*) echo i686-linux-gnu i386 i386 ;;
    powerpc-unknown-linux-*) echo powerpc-linux-gnu powerpc ppc ;;
    s390x-unknown-linux-*) echo s390x-linux-gnu s390x s390x ;;
    x86_64-unknown-linux-*) echo x86_64-linux-gnu amd64 x86_64 ;;
  esac
}

# linker_needs TARGET: prints, as arguments for `need`, what links a glibc target on this host.
linker_needs() {
  local triple debian
  read -r triple debian _ <<<"$(linux_tools "$1")"
  [[ $1 == *-linux-gnu* && $triple && $triple != "$(uname -m)"-* ]] || return 0
  echo "$triple-gcc:gcc-${triple//_/-}" "/usr/$triple/lib/libc.a:libc6-dev-$debian-cross"
}

# ndk_linker TARGET: prints the NDK's linker for Android 5, the oldest that it supports.
ndk_linker() {
  compgen -G "${ANDROID_NDK_HOME:-}/toolchains/llvm/prebuilt/*/bin/${1/armv7-/armv7a-}21-clang" ||
    die "$1 needs the Android NDK; set ANDROID_NDK_HOME to its folder"
}

has_library() { compgen -G "$(rustc --print target-libdir --target "$1")/libcore-*" >/dev/null; }

# Asks rustup for TARGET. Where its server cannot be reached rustup hangs, so it gets a time limit,
# and a hang is remembered if there is another way to get the library.
try_rustup() {
  local marker=$cache/rustup-unreachable limit=600
  have rustup && [[ ! -e $marker ]] || return 1
  # rustup can add nothing to a compiler that is not its own.
  [[ $(rustc --print sysroot) == "$(rustup show home)"/* ]] || return 1
  if have micromamba; then limit=${LOWBIT_RUSTUP_SECONDS:-40}; fi
  local limited=() status=0
  if have timeout; then limited=(timeout "$limit"); fi
  RUST_BACKTRACE=0 "${limited[@]}" rustup target add "$1" >&2 || status=$?
  ((status)) || return 0
  say "rustup could not add $1; building its standard library from source"
  if ((status == 124)) && have micromamba; then touch "$marker"; fi
  return 1
}

# Prints the folder with the standard library's sources at the compiler's version.
library_sources() {
  local version own prefix
  version=$(rustc -V | cut -d' ' -f2)
  own=$(rustc --print sysroot)/lib/rustlib/src
  if [[ ! -d $own/rust/library ]] && have micromamba; then
    prefix=$(from_conda "rust-src-$version" "rust-src=$version") || return
    echo "$prefix/lib/rustlib/src"
    return
  fi
  [[ -d $own/rust/library ]] || locked rustup rustup component add rust-src >&2 ||
    die "install this target's library or rust-src, or micromamba to fetch it"
  echo "$own"
}

# build_sysroot TARGET KIND FOLDER: builds the standard library into FOLDER, once. KIND is `std`,
# `core`, or `check` for core's metadata alone. Only this build unlocks unstable features: the
# project itself is then compiled as on any stable toolchain.
build_sysroot() {
  local target=$1 kind=$2 folder=$3 sources
  [[ ! -d $folder ]] || return 0
  sources=$(library_sources)
  say "building the standard library ($kind) for $target"
  local work=$folder.work verb=build crates=core,alloc suffix=rlib
  case $kind in
    std) crates=std,test,panic_abort ;;
    check) verb=check crates=core suffix=rmeta ;;
  esac
  rm -rf "$work"
  mkdir -p "$work/src" "$work/sysroot/lib/rustlib/$target/lib"
  echo '#![no_std]' >"$work/src/lib.rs"
  printf '[package]\nname = "empty"\nedition = "2021"\n[workspace]\n' >"$work/Cargo.toml"
  # Bitcode is kept so that programs can be built with LTO.
  env -u CARGO_BUILD_BUILD_DIR -u CARGO_ENCODED_RUSTFLAGS -u CARGO_PROFILE_RELEASE_LTO \
    RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Cembed-bitcode=yes __CARGO_TESTS_ONLY_SRC_ROOT="$sources/rust/library" \
    cargo "$verb" -q --release -Zbuild-std="$crates" --target "$target" \
    --manifest-path "$work/Cargo.toml" --target-dir "$work/target" >&2
  # An rlib holds only a stub of its metadata, so the two travel together.
  find "$work/target/$target" \( -name "*.$suffix" -o -name '*.rmeta' \) ! -name 'libempty*' \
    -exec cp {} "$work/sysroot/lib/rustlib/$target/lib" \;
  mv "$work/sysroot" "$folder"
  rm -rf "$work"
}

# sysroot_for TARGET KIND: makes sure that TARGET has a standard library. Prints its sysroot if
# that is not the toolchain's own.
sysroot_for() {
  local target=$1 kind=$2 base better
  if has_library "$target"; then return; fi
  base=$cache/sysroots/$(rustc -V | cut -d' ' -f2)/$target
  for better in std core check; do
    if [[ -d $base-$better ]]; then
      echo "$base-$better"
      return
    fi
    [[ $better != "$kind" ]] || break
  done
  if locked rustup try_rustup "$target"; then return; fi
  locked "sysroot-$target" build_sysroot "$target" "$kind" "$base-$kind"
  echo "$base-$kind"
}
