"""Fills one Synapse for each database, and hands copies of it to the tests."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from deployment import Deployment, Plan
from fill import fill
from world import World

SCRATCH: list[Path] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--weft", type=Path, help="the binary to test")
    parser.addoption("--database", action="append", choices=["sqlite", "postgres"], help="default: both")
    parser.addoption("--synapse", default=sys.executable, help="a Python that has the Synapse to import from")
    parser.addoption("--keep", type=Path, help="a folder that keeps each filled Synapse, for later runs to use again")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "filled" in metafunc.fixturenames:
        engines = metafunc.config.getoption("database") or ["sqlite", "postgres"]
        metafunc.parametrize("filled", engines, indirect=True, scope="session")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for folder in SCRATCH:
        if folder.exists() and any(folder.iterdir()):
            terminalreporter.write_line(f"The servers' files and logs are in {folder}")


@contextmanager
def scratch(request: pytest.FixtureRequest) -> Iterator[Path]:
    """A new folder, which stays if a test fails while it is in use."""
    folder, failed = Path(tempfile.mkdtemp(prefix="weft-import-")), request.session.testsfailed
    # PostgreSQL may run as another user, who must be able to pass through.
    folder.chmod(0o711)
    SCRATCH.append(folder)
    yield folder
    if request.session.testsfailed == failed or not any(folder.iterdir()):
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def weft(request: pytest.FixtureRequest) -> Path:
    binary: Path | None = request.config.getoption("weft")
    return binary.resolve() if binary else pytest.fail("--weft must name the binary to test")


@pytest.fixture(scope="session")
def filled(request: pytest.FixtureRequest) -> Iterator[Deployment]:
    """It is only ever copied."""
    with scratch(request) as temporary:
        folder = (request.config.getoption("keep") or temporary).resolve() / request.param
        if not folder.exists():
            python = str(Path(request.config.getoption("synapse")).absolute())
            fill(Deployment.create(folder, Plan.draw(request.param, python)))
        yield Deployment(folder)


@contextmanager
def stopped_copy(request: pytest.FixtureRequest, filled: Deployment) -> Iterator[World]:
    with scratch(request) as folder:
        deployment = filled.copy(folder / filled.plan.engine)
        with deployment.database_running():
            yield World.load(deployment)


@pytest.fixture
def world(request: pytest.FixtureRequest, filled: Deployment) -> Iterator[World]:
    """A stopped Synapse of the test's own."""
    with stopped_copy(request, filled) as copy:
        yield copy


@pytest.fixture(scope="module")
def shared(request: pytest.FixtureRequest, filled: Deployment) -> Iterator[World]:
    """A stopped Synapse for all tests of a file."""
    with stopped_copy(request, filled) as copy:
        yield copy
