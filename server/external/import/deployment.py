"""A Synapse, its database and its peer, all in one folder that can be stopped, copied and started again."""

import hashlib
import json
import random
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from database import Database, Postgres, Sqlite
from relay import LOOPBACK, Relay
from servers import launch, new_signing_key, without_proxies

ROLES = ["home", "home tls", "home relay", "peer", "peer tls", "peer relay", "bridge", "gateway", "postgres"]


def lasting_ports(count: int) -> list[int]:
    """Free ports below the ephemeral range, so that no outgoing connection takes one while its owner is down."""
    ports: set[int] = set()
    while len(ports) < count:
        with suppress(OSError), socket.create_server((LOOPBACK, random.randrange(10_000, 32_000))) as probe:
            ports.add(probe.getsockname()[1])
    return list(ports)


@dataclass
class Plan:
    """What stays the same in each copy of a deployment."""

    engine: str
    python: str
    """The one that has the Synapse to be imported. The peer runs on the tests' own."""
    version: list[int]
    ports: dict[str, int]
    peer_key: str

    @classmethod
    def draw(cls, engine: str, python: str) -> "Plan":
        script = "from importlib.metadata import version; print(version('matrix-synapse'))"
        version = [int(part) for part in subprocess.check_output([python, "-c", script], text=True).split(".")[:2]]
        ports = dict(zip(ROLES, lasting_ports(len(ROLES)), strict=True))
        return cls(engine, python, version, ports, new_signing_key("peer"))


class Deployment:
    def __init__(self, folder: Path) -> None:
        self.folder, self.home, self.peer = folder, folder / "home", folder / "peer"
        self.plan = Plan(**self.load("plan"))
        self.ports = self.plan.ports
        self.name, self.peer_name = (f"{LOOPBACK}:{self.ports[f'{side} relay']}" for side in ("home", "peer"))
        self.yaml = self.home / "homeserver.yaml"
        self._postgres = Postgres(folder / "postgres", self.ports["postgres"])
        self.database: Database = self._postgres if self.plan.engine == "postgres" else Sqlite(self.home)

    @classmethod
    def create(cls, folder: Path, plan: Plan) -> "Deployment":
        folder.mkdir(parents=True)
        (folder / "plan.json").write_text(json.dumps(asdict(plan), indent=1))
        return cls(folder)

    def copy(self, folder: Path) -> "Deployment":
        """It has the same ports, so only one of the two can run at a time."""
        return Deployment(shutil.copytree(self.folder, folder))

    def save(self, name: str, value: object) -> None:
        (self.folder / f"{name}.json").write_text(json.dumps(value, indent=1))

    def load(self, name: str) -> Any:
        return json.loads((self.folder / f"{name}.json").read_text())

    def is_at_least(self, minor: int) -> bool:
        """Whether the Synapse to be imported is 1.`minor` or newer."""
        return self.plan.version >= [1, minor]

    @property
    def newest_room_version(self) -> int:
        return 12 if self.is_at_least(136) else 11

    def digests(self) -> dict[str, str]:
        """A hash of each of Synapse's files and tables."""
        files = (path for path in self.home.rglob("*") if path.is_file())
        of_files = {str(path.relative_to(self.home)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
        return {**of_files, **self.database.digests()}

    def database_running(self) -> AbstractContextManager[None]:
        return self._postgres.running() if self.plan.engine == "postgres" else nullcontext()

    def relay(self, side: str) -> AbstractContextManager[Relay]:
        return closing(Relay(self.ports[f"{side} tls"], self.ports[f"{side} relay"]))

    def synapse_running(self) -> AbstractContextManager[None]:
        command = [self.plan.python, "-m", "synapse.app.homeserver", "-c", "homeserver.yaml", "-c", "conf.d"]
        return self._running(command, self.home, "synapse", self.ports["home"])

    def peer_running(self) -> AbstractContextManager[None]:
        command = [sys.executable, "-m", "synapse.app.homeserver", "-c", "homeserver.yaml"]
        return self._running(command, self.peer, "peer", self.ports["peer"])

    def weft_running(self, binary: Path, config: str = "weft.toml") -> AbstractContextManager[None]:
        return self._running([str(binary), "serve", "--config", config], self.folder, "weft", self.ports["home"])

    @contextmanager
    def _running(self, command: list[str], folder: Path, label: str, port: int) -> Iterator[None]:
        process = launch(command, folder, self.folder / f"{label}.log", port)
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()

    def import_command(self, binary: Path, *options: str, config: str = "weft.toml") -> list[str]:
        return [str(binary), "import", "synapse", str(self.yaml), "--config", config, *options]

    def run(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end, in a folder other than Synapse's."""
        return subprocess.run(
            command, cwd=self.folder, env=without_proxies(), capture_output=True, text=True, timeout=300
        )
