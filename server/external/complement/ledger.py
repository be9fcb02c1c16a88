"""Reads Complement's output (`go test -json`), and keeps the ledger in fixtures/complement honest."""

import argparse
import json
import re
import subprocess
import sys
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parents[3] / "fixtures" / "complement"
PREFIX = "github.com/matrix-org/complement/"
CORE_PACKAGES = ("tests", "tests/csapi")

# A test belongs to the first area that matches its name.
AREAS = {
    "E2EE": r"Key(?!s?Signed)|E2E|ToDevice|DeviceList|CrossSign",
    "media": r"Media|Content|Thumbnail|Upload|UrlPreview",
    "push": r"Push|Notif",
    "registration": r"Regist|Deactivate|Password",
    "login": r"Login|Logout|Device|TxnScope",
    "federation": r"Federat|Inbound|Outbound|Remote|ACL|Missing|Send(Join|Leave|Knock)|Auth|Unreject|Partition",
    "sync": r"Sync|Filter|Presence|Typing|Receipt|Marker|AccountData|Lazy|4222",
    "directory": r"Alias|Public|Spaces|Summary|Directory|Search|Profile|DisplayName",
    "rooms": r"",
}


class Test(NamedTuple):
    package: str
    name: str

    def __str__(self) -> str:
        return f"{self.package}:{self.name}"

    @property
    def top_level(self) -> bool:
        return "/" not in self.name


Results = dict[Test, str]


def read_results(path: Path) -> Results:
    """Each test's outcome. One that began and never ended has failed."""
    results: Results = {}
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        try:
            record = json.loads(line) if line.strip() else {}
        except json.JSONDecodeError as error:
            sys.exit(f"{path}:{number}: not JSON: {error}")
        if "Test" in record and record["Action"] in ("run", "pass", "fail", "skip"):
            test = Test(record["Package"].removeprefix(PREFIX), record["Test"])
            results[test] = "fail" if record["Action"] == "run" else record["Action"]
    if not results:
        sys.exit(f"{path}: holds no test results")
    return results


def reasons(text: str) -> dict[str, str]:
    return {name: str(reason).strip() for name, reason in tomllib.loads(text).items()}


def read_reasons(name: str) -> dict[str, str]:
    return reasons((FOLDER / name).read_text(encoding="utf-8-sig"))


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=FOLDER, capture_output=True, text=True, check=True).stdout


class Past(NamedTuple):
    """The blacklist at an earlier commit, and the packages that had been recorded by then."""

    listed: dict[str, str]
    packages: set[str]


def past(commit: str) -> Past:
    rows = [json.loads(line) for line in git("show", f"{commit}:./results.jsonl").splitlines()]
    packages = {row["Package"].removeprefix(PREFIX) for row in rows}
    return Past(reasons(git("show", f"{commit}:./blacklist.toml")), packages)


def blacklist_problems(ledger: Results, blacklist: dict[str, str], earlier: Iterable[Past]) -> list[str]:
    failed = {str(test) for test, action in ledger.items() if action == "fail" and test.top_level}
    problems = [f"{name} fails, and is not on the blacklist" for name in sorted(failed - blacklist.keys())]
    problems += [f"{name} is on the blacklist, but does not fail" for name in sorted(blacklist.keys() - failed)]
    problems += [f"{name} is on the blacklist with no reason" for name, reason in blacklist.items() if not reason]
    added = {
        name for listed, packages in earlier for name in blacklist.keys() - listed if name.split(":")[0] in packages
    }
    return problems + [f"the blacklist grew by {name}" for name in sorted(added)]


def regressions(ledger: Results, run: Results) -> list[str]:
    return [f"regression: {test}" for test, action in run.items() if action == "fail" and ledger.get(test) == "pass"]


def report(results: Results) -> str:
    counts: dict[str, Counter[str]] = {}
    for test, action in sorted(results.items()):
        if test.top_level:
            area = next(area for area, pattern in AREAS.items() if re.search(pattern, test.name))
            rows = [area, "**tests and tests/csapi**"] if test.package in CORE_PACKAGES else []
            for row in [*rows, f"`{test.package}`"]:
                counts.setdefault(row, Counter())[action] += 1
    order = sorted(counts, key=lambda row: (row not in AREAS, row.startswith("*"), row.lower()))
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
        if not test.top_level or action == "skip":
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


def record(run: Results, complement_commit: str, weft_commit: str) -> None:
    rows = ({"Package": PREFIX + test.package, "Test": test.name, "Action": run[test]} for test in sorted(run))
    (FOLDER / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    commits = f'complement = "{complement_commit}"\nweft = "{weft_commit}"\n'
    (FOLDER / "commits.toml").write_text(commits, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="hold the ledger against the blacklist, and the blacklist against its past")
    commands.add_parser("report", help="the ledger by feature area")
    commands.add_parser("compare", help="list a run's regressions").add_argument("run", type=Path)
    commands.add_parser("mixed", help="sort a run with Synapse in it against the ledger").add_argument("run", type=Path)
    recorder = commands.add_parser("record", help="replace the ledger with a whole run")
    recorder.add_argument("run", type=Path)
    recorder.add_argument("--complement-commit", required=True)
    recorder.add_argument("--weft-commit", required=True)
    arguments = parser.parse_args()

    if arguments.command == "record":
        record(read_results(arguments.run), arguments.complement_commit, arguments.weft_commit)
        return 0
    ledger = read_results(FOLDER / "results.jsonl")
    problems: list[str] = []
    if arguments.command == "check":
        commits = git("log", "--format=%H", "--", "blacklist.toml").split()
        problems = blacklist_problems(ledger, read_reasons("blacklist.toml"), map(past, commits))
    elif arguments.command == "compare":
        problems = regressions(ledger, read_results(arguments.run))
    elif arguments.command == "report":
        print(report(ledger))
    else:
        for group, tests in sort_mixed(ledger, read_results(arguments.run), read_reasons("peer-faults.toml")).items():
            print(f"{group}: {len(tests)}", *([] if group == "shared passes" else tests), sep="\n  ")
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
