"""Reads Complement's output, which is that of `go test -json`."""

import json
import re
import sys
from pathlib import Path

from results import Results, Suite, Test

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


def read_run(path: Path) -> Results:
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


def rows(test: Test) -> list[str]:
    if "/" in test.name:
        return []
    area = next(area for area, pattern in AREAS.items() if re.search(pattern, test.name))
    return [*([area, "**tests and tests/csapi**"] if test.package in CORE_PACKAGES else []), f"`{test.package}`"]


SUITE = Suite("complement", PREFIX, read_run, rows)
