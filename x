#!/usr/bin/env bash
# The entry point on a fresh machine: gets what the build lacks, then runs the `just` recipe of the given name.
#
# Downloads go to $WEFT_TOOLS (default: ~/.cache/weft). Only libclang, a C++ compiler and, for the clients' tests,
# Chromium and slapd come from the system's package manager, and outside CI only after you agree.
# Set WEFT_BUNDLED_ROCKSDB=1 to compile RocksDB from source.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

export WEFT_TOOLS=${WEFT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/weft}
export PATH="$PATH:$WEFT_TOOLS/bin:$WEFT_TOOLS/just/bin"
rocksdb_version=11.8.1 # The version that librocksdb-sys in Cargo.lock has bindings for.
node_version=24.16.0

say() { echo "x: $*" >&2; }
die() { say "$*"; exit 1; }
has() { command -v "$1" >/dev/null; }

# system_install WHAT APT_PACKAGE DNF_PACKAGE PACMAN_PACKAGE
system_install() {
    local command sudo='' answer=''
    [ "$(id -u)" = 0 ] || sudo='sudo '
    if has apt-get; then command="${sudo}apt-get update -qq && ${sudo}apt-get install -y -qq $2"
    elif has dnf; then command="${sudo}dnf install -y $3"
    elif has pacman; then command="${sudo}pacman -S --noconfirm $4"
    elif has xcode-select; then die "$1 is missing. Run: xcode-select --install"
    else die "$1 is missing. Install it with your package manager (on Debian the package is $2)."
    fi
    if [ -z "${CI:-}" ]; then
        [ ! -t 0 ] || read -r -p "x: $1 is missing. Run '$command'? [y/N] " answer
        [[ $answer == [yY]* ]] || die "$1 is missing. Run: $command"
    fi
    sh -c "$command" >&2
}

has_libclang() {
    local pattern
    for pattern in "${LIBCLANG_PATH:-/nonexistent}/libclang*" '/usr/lib/llvm-*/lib/libclang.so*' '/usr/lib*/libclang.so*' \
        '/Library/Developer/CommandLineTools/usr/lib/libclang.dylib'; do
        if compgen -G "$pattern" >/dev/null; then return 0; fi
    done
    return 1
}

# conda_install FOLDER PACKAGE: fails quietly when there is no conda client or no such package.
conda_install() {
    local client
    for client in micromamba mamba conda; do
        has "$client" || continue
        say "installing $2 from conda-forge into $1"
        "$client" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2" >&2 && return 0
        rm -rf "$1"
    done
    return 1
}

has cargo || die "Rust is missing. Install it from https://rustup.rs"
has c++ || system_install "A C++ compiler" build-essential gcc-c++ base-devel
has_libclang || system_install libclang libclang-dev clang-devel clang
mkdir -p "$WEFT_TOOLS"
has just || conda_install "$WEFT_TOOLS/just" just || cargo install --locked --root "$WEFT_TOOLS" just

if [ -z "${ROCKSDB_LIB_DIR:-}${WEFT_BUNDLED_ROCKSDB:-}" ]; then
    prefix=$WEFT_TOOLS/rocksdb-$rocksdb_version
    if compgen -G "$prefix/lib/librocksdb.*" >/dev/null || conda_install "$prefix" "rocksdb=$rocksdb_version"; then
        export ROCKSDB_LIB_DIR=$prefix/lib
    else
        say "no prebuilt RocksDB, so the first build compiles it, which takes 45 CPU-minutes or more."
        say "to skip that, install micromamba (https://mamba.readthedocs.io) and run this again."
    fi
fi

if [[ ${1:-} == *clients* ]]; then
    prefix=$WEFT_TOOLS/nodejs-$node_version
    if [ -x "$prefix/bin/node" ] || conda_install "$prefix" "nodejs=$node_version"; then PATH=$prefix/bin:$PATH; fi
    has npm || die "Node.js is missing. Install version ${node_version%%.*} or newer from https://nodejs.org"
    if [[ $1 == clients || $1 =~ ^clients-(browser|sign-in|rust)$ ]] && ! has "${WEFT_CHROMIUM:-chromium}"; then
        system_install Chromium chromium chromium chromium
    fi
    if [[ $1 == clients || $1 == clients-sign-in ]] && [ ! -x /usr/sbin/slapd ]; then
        system_install "OpenLDAP's slapd" slapd openldap-servers openldap
    fi
fi

exec just "$@"
