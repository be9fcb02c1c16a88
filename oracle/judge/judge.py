"""Holds Weft's verdict on each generated event, and its state before each, against Synapse's."""

import argparse
import json
import logging
import subprocess
import sys
from collections import Counter
from pathlib import Path

from reference import Json, Verdict
from rooms import VERSIONS, Room

# Rooms take turns with these, so that merges take every path.
WINDOWS = [512, 512, 1]
KINDS = ["create", "member", "power_levels", "join_rules", "third_party_invite", "aliases", "redaction", "message"]


def difference(theirs: Verdict, ours: Json) -> str | None:
    # Neither leaves a trace in any state. Weft may keep as rejected what Synapse drops, but not the reverse.
    if theirs.verdict == "dropped":
        return "verdict" if ours["verdict"] == "accepted" else None
    compared = ["verdict", "id"] + (["content", "state_before"] if theirs.verdict == "accepted" else [])
    expected = vars(theirs) | {"state_before": list(theirs.state_before)}
    return next((name for name in compared if ours[name] != expected[name]), None)


def disagreement(room: Room, sim: Path) -> str | None:
    """The first one in `room`. Those after it may only follow from it."""
    command = [str(sim), "verdicts", f"--window={WINDOWS[room.seed % len(WINDOWS)]}"]
    run = subprocess.run(command, input=room.dag(), text=True, capture_output=True)
    if run.returncode:
        return f"Weft failed: {run.stderr}"
    for number, (event, theirs, ours) in enumerate(
        zip(room.events, room.verdicts, json.loads(run.stdout), strict=True)
    ):
        if name := difference(theirs, ours):
            lines = [f"event {number} differs in its {name}", json.dumps(event), f"Synapse: {theirs}", f"Weft: {ours}"]
            return "\n  ".join(line[:2000] for line in lines)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sim", type=Path, required=True, help="the weft-sim binary")
    parser.add_argument("--events", type=int, required=True, help="go on until this many are judged")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first room")
    parser.add_argument("--out", type=Path, help="a folder for the DAG file of each room with a disagreement")
    arguments = parser.parse_args()
    logging.disable()

    totals, seen, seed = Counter[str](), set[tuple[str, str]](), arguments.first
    while totals["events"] < arguments.events and totals["disagreements"] < 10:
        room = Room(seed)
        seed += 1
        totals.update(events=len(room.events), rooms=1, merges=room.merges, unresolvable=room.unresolvable)
        for event, verdict in zip(room.events, room.verdicts, strict=True):
            totals[verdict.verdict] += 1
            seen |= {(str(event.get("type")), verdict.verdict), (f"version {room.version}", verdict.verdict)}
        if found := disagreement(room, arguments.sim):
            totals["disagreements"] += 1
            print(f"seed {room.seed}, version {room.version}: {found}", flush=True)
            if arguments.out:
                arguments.out.mkdir(parents=True, exist_ok=True)
                (arguments.out / f"judge-{room.seed}.json").write_text(room.dag() + "\n")

    names = ["events", "rooms", "accepted", "rejected", "dropped", "merges", "unresolvable", "disagreements"]
    print(", ".join(f"{totals[name]:,} {name}" for name in names))
    wanted = [f"m.room.{kind}" for kind in KINDS] + [f"version {version}" for version in VERSIONS]
    missed = [(what, verdict) for what in wanted for verdict in ["accepted", "rejected"] if (what, verdict) not in seen]
    # A short run is for looking at one seed.
    if missed and totals["events"] >= 5000:
        print(f"the generator never reached: {missed}")
        return 1
    return 1 if totals["disagreements"] else 0


if __name__ == "__main__":
    sys.exit(main())
