#!/usr/bin/env bash
# Cargo's wrapper for rustc on the workspace's own crates, under `./x sim-coverage`.
# It takes in all of them, since a generic function counts only if the crate that instantiates it does.
[[ ${CARGO_CRATE_NAME:-build_script_} = build_script_* ]] || set -- "$@" -Cinstrument-coverage
exec "$@"
