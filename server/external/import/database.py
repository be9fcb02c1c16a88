"""Synapse's database, on SQLite or in a PostgreSQL of its own."""

import hashlib
import os
import signal
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import psycopg2

from client import MismatchError, eventually
from relay import LOOPBACK

NOBODY = 65_534
USER, PASSWORD = "synapse", "p@ss word"


class Database(Protocol):
    def settings(self) -> dict[str, Any]:
        """Synapse's `database` section."""

    def run(self, statement: str, *values: object) -> list[Any]:
        """Commits one statement, which has a `?` for each of `values`, and gives its rows."""

    def digests(self) -> dict[str, str]:
        """A hash of each part of the database that is not a file in Synapse's folder."""


class Sqlite:
    FILE = "homeserver.db"

    def __init__(self, folder: Path) -> None:
        self._path = folder / self.FILE

    def settings(self) -> dict[str, Any]:
        return {"name": "sqlite3", "args": {"database": self.FILE}}

    def run(self, statement: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._path, timeout=60)) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def digests(self) -> dict[str, str]:
        return {}


class Postgres:
    def __init__(self, folder: Path, port: int) -> None:
        self._folder, self._port = folder, port

    def settings(self) -> dict[str, Any]:
        account = {"user": USER, "password": PASSWORD, "database": "postgres"}
        return {"name": "psycopg2", "args": {**account, "host": LOOPBACK, "port": self._port, "cp_min": 2, "cp_max": 5}}

    def run(self, statement: str, *values: object) -> list[Any]:
        connection = psycopg2.connect(host=LOOPBACK, port=self._port, user=USER, password=PASSWORD, dbname="postgres")
        with closing(connection), connection, connection.cursor() as cursor:
            cursor.execute(statement.replace("?", "%s"), values or None)
            return list(cursor.fetchall()) if cursor.description else []

    def digests(self) -> dict[str, str]:
        tables = self.run("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        digest = "SELECT '{0}', md5(coalesce(string_agg(t::text, '' ORDER BY t::text), '')) FROM {0} t"
        digests = dict(self.run(" UNION ALL ".join(digest.format(table) for (table,) in tables)))
        sequences = self.run("SELECT sequencename, last_value FROM pg_sequences ORDER BY 1")
        return {**digests, "sequences": hashlib.sha256(repr(sequences).encode()).hexdigest()}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Makes the cluster first, if its folder is missing."""
        programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
        is_new = not self._folder.exists()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        # PostgreSQL refuses to run as root.
        owner = NOBODY if os.getuid() == 0 else None
        if owner:
            for path in [self._folder, *self._folder.rglob("*")]:
                os.chown(path, owner, -1)
        log_file = self._folder.with_suffix(".log")
        with log_file.open("a") as log:
            options: dict[str, Any] = {"user": owner, "cwd": self._folder, "stdout": log, "stderr": log}
            if is_new:
                password = self._folder.with_suffix(".password")
                password.write_text(PASSWORD)
                password.chmod(0o644)
                account = [f"--username={USER}", f"--pwfile={password}", "--auth=scram-sha-256"]
                cluster = ["-D", ".", "--locale=C", "--encoding=UTF8", "--no-sync"]
                subprocess.run([programs / "initdb", *cluster, *account], check=True, **options)
            address = ["-h", LOOPBACK, "-p", str(self._port), "-k", ""]
            process = subprocess.Popen([programs / "postgres", "-D", ".", "-F", *address], **options)

        def is_up() -> bool:
            if process.poll() is not None:
                raise MismatchError(f"PostgreSQL stopped:\n{log_file.read_text()[-2000:]}")
            try:
                return bool(self.run("SELECT 1"))
            except psycopg2.OperationalError:
                return False

        try:
            eventually("PostgreSQL listens", is_up)
            yield
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
