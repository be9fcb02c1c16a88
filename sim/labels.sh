#!/usr/bin/env bash
# Fails if a commit changed or removed a conformance commitment without its label in the subject.
# The rule holds from the commit that added this script.
set -euo pipefail

file=fixtures/conformance.toml
first=$(git log --diff-filter=A --format=%H -- sim/labels.sh | tail -1)
status=0
for commit in $(git rev-list --no-merges "${first:-HEAD}..HEAD" -- "$file"); do
    subject=$(git log -1 --format=%s "$commit")
    for name in $(git show --format= "$commit" -- "$file" | sed -n 's/^-"\([^"]*\)".*/\1/p'); do
        if [[ $name == store.* ]]; then label=breaking-format; else label=breaking-api; fi
        if [[ $subject != *"$label"* ]]; then
            echo "${commit:0:7} changes $name, so its subject must have the label $label: $subject" >&2
            status=1
        fi
    done
done
exit $status
