#!/usr/bin/env bash
# Prints a folder with the llvm-cov and llvm-profdata of rustc's LLVM. If there is none, it gets them from rustup, or
# else from conda-forge.
set -euo pipefail
about() { rustc -vV | sed -n "s/^$1: //p"; }
found() { if [ -x "$1/llvm-cov" ] && [ -x "$1/llvm-profdata" ]; then echo "$1" && exit; fi; }

version=$(about 'LLVM version')
own=$(rustc --print sysroot)/lib/rustlib/$(about host)/bin
prefix=${WEFT_TOOLS:?run this through ./x}/llvm-tools-${version%%.*}

found "$own"
found "$prefix/bin"
rustup component add llvm-tools >&2 || true
found "$own"
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "llvm-tools=${version%%.*}" >&2 || true
found "$prefix/bin"
echo "llvm-tools.sh: neither rustup nor micromamba could install the tools of LLVM $version" >&2
exit 1
