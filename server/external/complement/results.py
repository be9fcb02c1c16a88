"""What a run of an outside suite comes to, and what the ledger needs to know of such a suite."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Test(NamedTuple):
    # In Complement a Go package, and in sytest a file.
    package: str
    name: str

    def __str__(self) -> str:
        return f"{self.package}:{self.name}"


Results = dict[Test, str]


class Suite(NamedTuple):
    name: str
    # What stands before each package's name in results.jsonl.
    prefix: str
    read_run: Callable[[Path], Results]
    # The rows of the report that a test counts in. A subtest has none, and is never on the blacklist.
    rows: Callable[[Test], list[str]]

    @property
    def folder(self) -> Path:
        return Path(__file__).resolve().parents[3] / "fixtures" / self.name
