#!/usr/bin/env bash
# Usage: fuzz.sh TARGET TIME, where a time is such as 90s, 10m or 2h
# Grows fixtures/fuzz/TARGET.corpus under bolero's libFuzzer engine, then cuts it down to the inputs that reach an
# edge that no input before them does. An input that fails is added to TARGET.crashes, which is never cut down.
# Both files hold one input to a line, in base64, and the tests replay both.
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
packed=../fixtures/fuzz/$name
[ -f "$packed.corpus" ] || { echo "fuzz.sh: there is no target named $name" >&2; exit 2; }
# The workspace's wrapper does nothing but keep the instrumented crates apart from the usual ones.
binary=$(WEFT_WRAPPING=1 RUSTC_WRAPPER=$self RUSTC_WORKSPACE_WRAPPER=$(command -v env) \
    cargo test --locked --workspace --test sim --no-run --config profile.dev.opt-level=1 --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\/sim-[^"]*\)".*/\1/p')

work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT
mkdir "$work"/{kept,grown,crashes}
fuzz() { BOLERO_LIBFUZZER_ARGS="-artifact_prefix=$work/crashes/ $*" "$binary" --exact --nocapture "fuzz::$name"; }
# Reads the paths of inputs, and prints the inputs as sorted lines.
pack() { while read -r path; do base64 -w0 "$path" && echo; done | LC_ALL=C sort -u; }
# Ends a run that has failed, and keeps the input that did it.
fail() {
    found=$(find "$work/crashes" -type f ! -name 'slow-unit-*')
    if [ -n "$found" ]; then
        pack <<<"$found" >>"$packed.crashes"
        LC_ALL=C sort -u -o "$packed.crashes" "$packed.crashes"
        echo "fuzz.sh: the input that failed is in fixtures/fuzz/$name.crashes" >&2
    fi
    echo "fuzz.sh: $1, so the corpus is unchanged" >&2
    exit 1
}

count=0
while read -r line; do
    count=$((count + 1))
    base64 -d <<<"$line" >"$work/kept/$count"
done <"$packed.corpus"
fuzz -max_total_time="$seconds" -max_len=4096 -timeout=30 -print_final_stats=1 "$work/grown" "$work/kept" || fail "the search failed"

# libFuzzer's own merge starts the binary again with arguments that a test harness refuses, so this is its inner half.
# It lists for each input the edges that no input before it has reached. Large inputs go first, since they reach most.
mapfile -t inputs < <(for folder in kept grown; do find "$work/$folder" -type f -exec ls -S {} +; done)
printf '%s\n' "${#inputs[@]}" 0 "${inputs[@]}" >"$work/control"
fuzz -merge_inner=1 -merge_control_file="$work/control" 2>/dev/null || fail "measuring the inputs failed"
[ "$(grep -c '^COV ' "$work/control")" = "${#inputs[@]}" ] || fail "not every input was measured"
for index in $(awk '$1 == "COV" && NF > 2 { print $2 }' "$work/control"); do echo "${inputs[index]}"; done | pack >"$work/corpus"
[ -s "$work/corpus" ] || fail "no input reached any edge"
cp "$work/corpus" "$packed.corpus"
echo "fuzz.sh: the corpus had $count inputs, and has $(wc -l <"$packed.corpus")"
