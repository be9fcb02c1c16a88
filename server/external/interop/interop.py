"""Federates real Weft processes with a real Synapse on loopback."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import admin
import dead
from client import MismatchError, RefusedError, User, require
from features import CHECKS, a_reserved_key_costs_only_its_event
from hub import survives_killing_the_hub
from partition import run_seed
from servers import Lab, Server


def seed_range(text: str) -> range:
    start, end = text.split("..")
    return range(int(start), int(end))


def between(check: Callable[[User, User], None], host: Server, guest: Server) -> None:
    check(host.register(), guest.register())


def check_log(server: Server) -> None:
    faults = [line for line in server.log().splitlines() if "broken invariant" in line or "panicked" in line]
    require("faults", faults, [])


def cases(lab: Lab, servers: list[Server], seeds: range) -> Iterator[tuple[str, Callable[[], None]]]:
    synapse, weft, _ = servers
    for check in CHECKS:
        for host, guest in ((weft, synapse), (synapse, weft)):
            yield f"{check.__name__}, hosted by {host.label}", partial(between, check, host, guest)
    yield "a reserved key", partial(between, a_reserved_key_costs_only_its_event, synapse, weft)
    yield "the admin API, key by key", partial(admin.answers_agree, lab)
    yield "killing the hub", partial(survives_killing_the_hub, servers)
    yield "a dead server, with Synapse as host and notary", partial(dead.notary_stands_in, lab, synapse, "weft")
    yield "a dead server, with Weft as host and notary", partial(dead.notary_stands_in, lab, weft, "synapse")
    yield "a dead server's member, with no notary", partial(dead.member_holds_nothing_up, lab, synapse, weft)
    yield "a dead server's power levels, with no notary", partial(dead.join_is_taken_back, lab, synapse, weft)
    for seed in seeds:
        yield f"partition, seed {seed}", partial(run_seed, servers, seed)


def passes(name: str, case: Callable[[], None]) -> bool:
    started, failure = time.monotonic(), ""
    try:
        case()
    except (MismatchError, RefusedError, OSError, LookupError):
        failure = traceback.format_exc()
    print(f"{'FAIL' if failure else 'ok  '} {name} ({time.monotonic() - started:.1f} s)\n{failure}", end="", flush=True)
    return not failure


def main() -> int:
    parser = argparse.ArgumentParser(prog="interop", description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help="the daemon to run")
    parser.add_argument(
        "--seeds", type=seed_range, default="0..3", metavar="A..B", help="B is left out (default: 0..3)"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the cases with this in their name")
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="weft-interop-"))
    lab = Lab(folder, options.weft.resolve())
    with lab.start("synapse") as synapse, lab.start("weft") as weft, lab.start("weft") as second:
        every = cases(lab, [synapse, weft, second], options.seeds)
        results = [passes(name, case) for name, case in every if options.only in name]
        if not results:
            parser.error(f"no case has {options.only!r} in its name")
        wefts = [server for server in lab.started if server.kind == "weft"]
        clean = [passes(f"the log of {server.label}", partial(check_log, server)) for server in wefts]
    print(f"{sum(results)} of {len(results)} cases passed")
    if not all(results + clean):
        print(f"The servers' files and logs are in {folder}")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
