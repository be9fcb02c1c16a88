"""Reads the progress that sytest writes to standard error under `-O tap`."""

import re
import sys
from pathlib import Path

from results import Results, Suite, Test

# A test belongs to the first area that matches its file.
AREAS = {
    "application services": r"app-services",
    "E2EE": r"end-to-end-keys|46direct|devicelists",
    "email, SSO and identity servers": r"3pid|threepid|thirdpartyinvite|identity|cas\.pl",
    "federation": r"50federation",
    "media": r"media|content",
    "push": r"61push",
    "accounts": r"register|login|logout|account/|ui-auth|device_management|profile|openid|admin|capabilities",
    "sync": r"sync|events|presence|typing|receipt|marker|tags|account_data|ignore|filters",
    "directory": r"alias|publicroomslist|directory|search",
    "rooms": r"",
}

START = re.compile(r"^(?:(tests/\S+\.pl):$|    Test \d+ (.*)\.\.\. )", re.MULTILINE)
# Warnings can come between a test's name and its verdict.
PASSED = re.compile(r"^OK$", re.MULTILINE)


def read_run(path: Path) -> Results:
    """Each test's outcome. sytest skips a test when one that it builds on has failed, so a skip is a failure too."""
    results: Results = {}
    parts = START.split(path.read_text(encoding="utf-8-sig", errors="backslashreplace"))
    file = ""
    for heading, name, output in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if heading:
            file = heading
            continue
        test, count = Test(file, name), 1
        while test in results:
            count += 1
            test = Test(file, f"{name} ({count})")
        results[test] = "pass" if PASSED.search(output) else "fail"
    if not results:
        sys.exit(f"{path}: holds no test results")
    return results


def rows(test: Test) -> list[str]:
    return [next(area for area, pattern in AREAS.items() if re.search(pattern, test.package)), "**all**"]


SUITE = Suite("sytest", "", read_run, rows)
