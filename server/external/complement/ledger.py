"""Keeps the ledgers in fixtures/complement and fixtures/sytest honest."""

import argparse
import json
import subprocess
import sys
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import complement
import sytest
from results import Results, Suite, Test

SUITES = {suite.name: suite for suite in (complement.SUITE, sytest.SUITE)}


def recorded(suite: Suite, text: str) -> Results:
    rows = map(json.loads, text.splitlines())
    return {Test(row["Package"].removeprefix(suite.prefix), row["Test"]): row["Action"] for row in rows}


def reasons(text: str) -> dict[str, str]:
    return {name: str(reason).strip() for name, reason in tomllib.loads(text).items()}


def read_reasons(suite: Suite, name: str) -> dict[str, str]:
    return reasons((suite.folder / name).read_text(encoding="utf-8-sig"))


def git(suite: Suite, *arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=suite.folder, capture_output=True, text=True, check=True).stdout


class Past(NamedTuple):
    """The blacklist at an earlier commit, and the packages that had been recorded by then."""

    listed: dict[str, str]
    packages: set[str]


def past(suite: Suite, commit: str) -> Past:
    packages = {test.package for test in recorded(suite, git(suite, "show", f"{commit}:./results.jsonl"))}
    return Past(reasons(git(suite, "show", f"{commit}:./blacklist.toml")), packages)


def blacklist_problems(suite: Suite, ledger: Results, blacklist: dict[str, str], earlier: Iterable[Past]) -> list[str]:
    failed = {str(test) for test, action in ledger.items() if action == "fail" and suite.rows(test)}
    problems = [f"{name} fails, and is not on the blacklist" for name in sorted(failed - blacklist.keys())]
    problems += [f"{name} is on the blacklist, but does not fail" for name in sorted(blacklist.keys() - failed)]
    problems += [f"{name} is on the blacklist with no reason" for name, reason in blacklist.items() if not reason]
    added = {
        name for listed, packages in earlier for name in blacklist.keys() - listed if name.split(":")[0] in packages
    }
    return problems + [f"the blacklist grew by {name}" for name in sorted(added)]


def regressions(ledger: Results, run: Results) -> list[str]:
    return [f"regression: {test}" for test, action in run.items() if action == "fail" and ledger.get(test) == "pass"]


def report(suite: Suite, results: Results) -> str:
    counts: dict[str, Counter[str]] = {}
    for test, action in sorted(results.items()):
        for row in suite.rows(test):
            counts.setdefault(row, Counter())[action] += 1
    order = sorted(counts, key=lambda row: (row.startswith("*"), row.startswith("`"), row.lower()))
    lines = [f"| {row} | {counts[row]['pass']} | {counts[row]['fail']} | {counts[row]['skip']} |" for row in order]
    return "\n".join(["| Area | Pass | Fail | Skip |", "|---|---|---|---|", *lines])


def sort_mixed(ledger: Results, mixed: Results, peer_faults: dict[str, str]) -> dict[str, list[str]]:
    """Sorts a run with Synapse in it against the plain run."""
    groups: dict[str, list[str]] = {
        "shared passes": [],
        "baseline gaps": [],
        "faults of the peer": [],
        "regressions": [],
    }
    for test, action in sorted(mixed.items()):
        if not complement.rows(test) or action == "skip":
            continue
        if ledger.get(test) != "pass":
            groups["baseline gaps"].append(str(test))
        elif action == "pass":
            groups["shared passes"].append(str(test))
        elif peer_faults.get(str(test)):
            groups["faults of the peer"].append(f"{test}: {peer_faults[str(test)]}")
        else:
            groups["regressions"].append(str(test))
    return groups


def record(suite: Suite, run: Results, suite_commit: str, weft_commit: str) -> None:
    rows = ({"Package": suite.prefix + test.package, "Test": test.name, "Action": run[test]} for test in sorted(run))
    (suite.folder / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    commits = f'{suite.name} = "{suite_commit}"\nweft = "{weft_commit}"\n'
    (suite.folder / "commits.toml").write_text(commits, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, default="complement")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="hold the ledger against the blacklist, and the blacklist against its past")
    commands.add_parser("report", help="the ledger, or a run, by feature area").add_argument(
        "run", type=Path, nargs="?"
    )
    commands.add_parser("compare", help="list a run's regressions").add_argument("run", type=Path)
    commands.add_parser("mixed", help="sort a run with Synapse in it against the ledger").add_argument("run", type=Path)
    recorder = commands.add_parser("record", help="replace the ledger with a whole run")
    recorder.add_argument("run", type=Path)
    recorder.add_argument("--complement-commit", "--sytest-commit", dest="suite_commit", required=True)
    recorder.add_argument("--weft-commit", required=True)
    arguments = parser.parse_args()
    suite = SUITES[arguments.suite]

    if arguments.command == "record":
        record(suite, suite.read_run(arguments.run), arguments.suite_commit, arguments.weft_commit)
        return 0
    ledger = recorded(suite, (suite.folder / "results.jsonl").read_text(encoding="utf-8-sig"))
    problems: list[str] = []
    if arguments.command == "check":
        commits = git(suite, "log", "--format=%H", "--", "blacklist.toml").split()
        earlier = [past(suite, commit) for commit in commits]
        problems = blacklist_problems(suite, ledger, read_reasons(suite, "blacklist.toml"), earlier)
    elif arguments.command == "compare":
        problems = regressions(ledger, suite.read_run(arguments.run))
    elif arguments.command == "report":
        print(report(suite, suite.read_run(arguments.run) if arguments.run else ledger))
    else:
        if suite is not complement.SUITE:
            sys.exit("only Complement has mixed runs")
        groups = sort_mixed(ledger, suite.read_run(arguments.run), read_reasons(suite, "peer-faults.toml"))
        for group, tests in groups.items():
            print(f"{group}: {len(tests)}", *([] if group == "shared passes" else tests), sep="\n  ")
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
