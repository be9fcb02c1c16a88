"""Weft and Synapse as processes on loopback. Each is named after the relay in front of its TLS port."""

import base64
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, Literal

import trustme
from signedjson.key import decode_signing_key_base64
from signedjson.sign import sign_json

from client import MismatchError, User, eventually, fetch
from relay import LOOPBACK, Relay

ALL_BUT_LOOPBACK = list(IPv4Network("0.0.0.0/0").address_exclude(IPv4Network("127.0.0.0/8")))
UNLIMITED = {"per_second": 10_000, "burst_count": 10_000}
SHARED_SECRET = "interop"
Kind = Literal["synapse", "weft"]


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def new_signing_key(version: str) -> str:
    return f"ed25519 {version} {base64.b64encode(os.urandom(32)).decode().rstrip('=')}"


def x_matrix(request: dict[str, Any], signing_key: str) -> dict[str, str]:
    """The header by which a federation request's origin signs it."""
    origin, destination = request["origin"], request["destination"]
    signed = sign_json(request, origin, decode_signing_key_base64(*signing_key.split()))
    [(key, signature)] = signed["signatures"][origin].items()
    return {"Authorization": f'X-Matrix origin="{origin}",destination="{destination}",key="{key}",sig="{signature}"'}


def write_certificates(folder: Path, authority: trustme.CA) -> None:
    certificate = authority.issue_cert(LOOPBACK)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")


def without_proxies() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}


def launch(command: list[str], folder: Path, log: Path, port: int) -> subprocess.Popen[bytes]:
    """Starts a homeserver in `folder`, and waits until it answers on `port`."""
    with log.open("a") as output:
        process = subprocess.Popen(command, cwd=folder, env=without_proxies(), stdout=output, stderr=output)

    def is_up() -> bytes:
        if process.poll() is not None:
            raise MismatchError(f"the server in {folder} stopped:\n{log.read_text(errors='replace')[-2000:]}")
        return fetch(port, "GET", "/_matrix/client/versions", None, {})

    try:
        eventually(f"the server in {folder} listens", is_up)
    except BaseException:
        process.kill()
        process.wait()
        raise
    return process


class Server:
    def __init__(self, kind: Kind, folder: Path, authority: trustme.CA) -> None:
        self.kind, self.folder, self.label = kind, folder, folder.name
        self.port, self.tls_port = free_port(), free_port()
        self.relay = Relay(self.tls_port)
        self.name = f"{LOOPBACK}:{self.relay.port}"
        self.signing_key = new_signing_key("interop")
        folder.mkdir()
        write_certificates(folder, authority)

    def register(self) -> User:
        return User.register(self.port)

    def ask(self, other: "Server", path: str) -> Any:
        """A federation request to `other` in this server's name, which no relay can cut."""
        request = {"method": "GET", "uri": path, "origin": self.name, "destination": other.name}
        return json.loads(fetch(other.port, "GET", path, None, x_matrix(request, self.signing_key)))

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    @contextmanager
    def running(self, command: list[str]) -> Iterator[None]:
        self._command = command
        self._start()
        try:
            yield
        finally:
            self._kill()

    @contextmanager
    def killed(self) -> Iterator[None]:
        self._kill()
        try:
            yield
        finally:
            self._start()

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._process = launch(self._command, self.folder, self.folder / "log", self.port)


def configure_weft(server: Server, binary: Path, notaries: list[str]) -> list[str]:
    (server.folder / "weft.toml").write_text(f"""
        server_name = "{server.name}"
        signing_key = "{server.signing_key}"
        listeners = [
            {{ address = "{LOOPBACK}:{server.port}" }},
            {{ address = "{LOOPBACK}:{server.tls_port}", tls = {{ cert = "cert.pem", key = "key.pem" }} }},
        ]
        registration = {{ open = true, shared_secret = "{SHARED_SECRET}" }}
        passwords = {{ memory_kib = 8, iterations = 1 }}
        federation = {{ ca_file = "ca.pem", allow_networks = ["127.0.0.0/8"], notaries = {json.dumps(notaries)} }}
        proxy = {{ https = "", http = "" }}
        rate_limits.enabled = false
    """)
    return [str(binary), "serve", "--config", "weft.toml"]


def synapse_settings(port: int, tls_port: int, notaries: list[str]) -> dict[str, Any]:
    """What any Synapse needs to be driven hard on loopback, and to reach nothing else."""
    listener = {"type": "http", "bind_addresses": [LOOPBACK], "resources": [{"names": ["client", "federation"]}]}
    return {
        "listeners": [{**listener, "port": port}, {**listener, "port": tls_port, "tls": True}],
        "tls_certificate_path": "cert.pem",
        "tls_private_key_path": "key.pem",
        "federation_custom_ca_list": ["ca.pem"],
        "media_store_path": "media",
        "report_stats": False,
        "trusted_key_servers": [{"server_name": name} for name in notaries],
        # Synapse does not consult its allow-list for IP literals.
        "ip_range_blacklist": [str(other) for other in ALL_BUT_LOOPBACK],
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        "caches": {
            "sync_response_cache_duration": 0,
            "per_cache_factors": {"get_unread_event_push_actions_by_room_for_user": 0},
        },
        "federation": {
            "destination_min_retry_interval": "1s",
            "destination_max_retry_interval": "1s",
            "max_long_retries": 60,
            "max_long_retry_delay": "1s",
            "max_short_retry_delay": "1s",
        },
        **dict.fromkeys(["rc_message", "rc_registration", "rc_room_creation", "rc_joins_per_room"], UNLIMITED),
        "rc_joins": dict.fromkeys(["local", "remote"], UNLIMITED),
        "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], UNLIMITED),
        "rc_federation": {"sleep_limit": 10_000, "reject_limit": 10_000, "concurrent": 100},
    }


def configure_synapse(server: Server, notaries: list[str]) -> list[str]:
    config = {
        **synapse_settings(server.port, server.tls_port, notaries),
        "server_name": server.name,
        "signing_key": server.signing_key,
        "macaroon_secret_key": "interop",
        "registration_shared_secret": SHARED_SECRET,
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
    }
    (server.folder / "homeserver.yaml").write_text(json.dumps(config))
    return [sys.executable, "-m", "synapse.app.homeserver", "--config-path", "homeserver.yaml"]


class Lab:
    """Starts servers that trust each other's certificates."""

    def __init__(self, folder: Path, binary: Path) -> None:
        self._folder, self._binary, self._authority = folder, binary, trustme.CA()
        self.started: list[Server] = []

    @contextmanager
    def start(self, kind: Kind, notary: Server | None = None) -> Iterator[Server]:
        """A new server, whose keys nobody knows yet. It is killed at the end of the block."""
        number = 1 + sum(server.kind == kind for server in self.started)
        server = Server(kind, self._folder / f"{kind}{number if number > 1 else ''}", self._authority)
        self.started.append(server)
        notaries = [notary.name] if notary else []
        if kind == "weft":
            command = configure_weft(server, self._binary, notaries)
        else:
            command = configure_synapse(server, notaries)
        with server.running(command):
            yield server
