#!/usr/bin/env bash
# Usage: fuzz.sh TARGET TIME, where a time is such as 90s, 10m or 2h
# Grows the corpus of a target in tests/sim/fuzz under bolero's libFuzzer engine, and keeps the inputs that
# reach new edges. An input that fails is left in the target's `crashes`, where the tests replay it.
#
# Cargo calls this script as its wrapper for rustc too. Only Weft's own crates are then instrumented, and the
# dependencies that the tests have built are used as they are.
set -euo pipefail

if [ -n "${WEFT_WRAPPING:-}" ]; then
    flags=(--cfg fuzzing --cfg fuzzing_libfuzzer)
    case ${CARGO_PKG_NAME:-} in
        weft-*)
            [[ $CARGO_CRATE_NAME = build_script_* ]] || flags+=(-Cpasses=sancov-module
                -Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table,trace-compares}
                -Clink-arg=-Wl,--unresolved-symbols=ignore-in-object-files) ;;
        bolero | bolero-libfuzzer | '') ;;
        *) flags=() ;;
    esac
    exec "$@" "${flags[@]}"
fi

name=$1 self=$(realpath "$0")
[[ $2 =~ ^([1-9][0-9]*)([smh])$ ]] || { echo "fuzz.sh: write the time as 90s, 10m or 2h" >&2; exit 2; }
declare -A unit=([s]=1 [m]=60 [h]=3600)
seconds=$((BASH_REMATCH[1] * unit[${BASH_REMATCH[2]}]))
cd "$(dirname "$self")"
folder=tests/sim/fuzz/__fuzz__/fuzz__$name
[ -d "$folder" ] || { echo "fuzz.sh: there is no target named $name" >&2; exit 2; }
# The workspace's wrapper does nothing but keep the instrumented crates apart from the usual ones.
binary=$(WEFT_WRAPPING=1 RUSTC_WRAPPER=$self RUSTC_WORKSPACE_WRAPPER=$(command -v env) \
    cargo test --locked --workspace --test sim --no-run --config profile.dev.opt-level=1 --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\/sim-[^"]*\)".*/\1/p')

grown=$(mktemp -d) control=$(mktemp) && trap 'rm -rf "$grown" "$control"' EXIT
fuzz() { BOLERO_LIBFUZZER_ARGS="-artifact_prefix=$folder/crashes/ $*" "$binary" --exact --nocapture "fuzz::$name"; }
mkdir -p "$folder/crashes"
fuzz -max_total_time="$seconds" -max_len=4096 -timeout=30 -print_final_stats=1 "$grown" "$folder/corpus"

# libFuzzer's own merge starts the binary again with arguments that a test harness refuses, so this is its inner half.
# It lists for each input the edges that no input before it has reached.
mapfile -t inputs < <(find "$folder/corpus" -type f && find "$grown" -type f -exec ls -S {} +)
printf '%s\n' "${#inputs[@]}" 0 "${inputs[@]}" >"$control"
fuzz -merge_inner=1 -merge_control_file="$control" 2>/dev/null
for index in $(awk '$1 == "COV" && NF > 2 { print $2 }' "$control"); do
    [[ ${inputs[index]} != "$grown"/* ]] || cp "${inputs[index]}" "$folder/corpus"
done
