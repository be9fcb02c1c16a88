#!/usr/bin/env bash
# Usage: plants.sh WEFT_SIM FOLDER FIRST_SEED
# Fails unless a search finds each planted bug within a minute, and its plan shrinks to 20 steps or fewer.
set -euo pipefail
sim=$1 folder=$2 first=$3 status=0

for plant in $("$sim" plants | cut -d' ' -f1); do
    profile=chaos
    [[ $plant != @(hub|wild|cluster)_* ]] || profile=${plant%%_*}
    found=$("$sim" explore --profile $profile --plant "$plant" --seeds "$first.." --for 60s --max-failures 1 2>/dev/null) || true
    seed=$(sed -n 's/^seed \([0-9]*\):.*/\1/p' <<<"$found" | head -1)
    if [ -z "$seed" ]; then
        echo "$plant: not found"
        status=1
        continue
    fi
    "$sim" shrink --profile $profile --plant "$plant" --seed "$seed" --out "$folder/$plant.toml" >/dev/null
    steps=$(grep -c '{ do = ' "$folder/$plant.toml") || true
    checker=$(sed -n '1s/^# \([a-z]*\):.*/\1/p' "$folder/$plant.toml")
    echo "$plant: found by $checker in run $((seed - first + 1)), shrunk to $steps steps"
    [ "$steps" -le 20 ] || status=1
    # A failure that is there without the plant says nothing about the plant.
    "$sim" replay "$folder/$plant.toml" >/dev/null || { echo "$plant: its plan fails without it"; status=1; }
done
exit $status
