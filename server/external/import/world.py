"""The names by which the fill and the tests know the users, rooms and events of a deployment."""

import json
import uuid
from typing import Any

from client import User, segment
from deployment import Deployment

ADMIN = "/_synapse/admin"
V1 = "/_matrix/client/v1"


def password_of(name: str) -> str:
    return f"{name}'s pässword"


class World:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.nobody = User(deployment.ports["home"], {})
        self.sessions: dict[str, User] = {}
        """Every token that the server has handed out. A user's first is under their name."""
        self.remote: dict[str, User] = {}
        self.rooms: dict[str, str] = {}
        self.readers: dict[str, list[str]] = {}
        """For each room, the sessions that have had a part in it."""
        self.notes: dict[str, Any] = {}
        """Whatever else the fill has to tell the tests."""

    def __getitem__(self, name: str) -> User:
        return self.sessions.get(name) or self.remote[name]

    def user_id(self, name: str) -> str:
        return f"@{name}:{self.deployment.name}"

    def log_in(self, name: str, password: str | None = None, **options: object) -> User:
        identifier, password = {"type": "m.id.user", "user": name}, password or password_of(name)
        session = self.nobody.post(
            "/login", type="m.login.password", identifier=identifier, password=password, **options
        )
        return User(self.nobody.port, session)

    def add_room(self, label: str, host: str, *guests: str, **options: object) -> str:
        """Makes a room, which is public unless `options` say otherwise, and has the guests join it."""
        room = self.rooms[label] = self[host].create_room(**{"preset": "public_chat", "name": label, **options})
        self.readers[label] = [host] if host in self.sessions else []
        for guest in guests:
            self.join(label, guest, host)
        return room

    def join(self, label: str, guest: str, host: str) -> None:
        room = self.rooms[label]
        self[guest].join(room, self[host])
        self[host].await_membership(room, self[guest], "join")
        # Synapse joins with partial state, and answers this once it has the rest.
        self[guest].get(f"/rooms/{room}/members")
        self.add_reader(label, guest)

    def add_reader(self, label: str, name: str) -> None:
        if name in self.sessions and name not in self.readers.setdefault(label, []):
            self.readers[label].append(name)

    def note(self, key: str, value: object) -> None:
        """Adds to the list under `key`."""
        self.notes.setdefault(key, []).append(value)

    def save(self) -> None:
        groups = {"sessions": self.sessions, "remote": self.remote}
        users = {group: {name: user.session for name, user in users.items()} for group, users in groups.items()}
        self.deployment.save("world", {**users, "rooms": self.rooms, "readers": self.readers, "notes": self.notes})

    @classmethod
    def load(cls, deployment: Deployment) -> "World":
        world, saved = cls(deployment), deployment.load("world")
        world.sessions = {name: User(deployment.ports["home"], kept) for name, kept in saved["sessions"].items()}
        world.remote = {name: User(deployment.ports["peer"], kept) for name, kept in saved["remote"].items()}
        world.rooms, world.readers, world.notes = saved["rooms"], saved["readers"], saved["notes"]
        return world


def send(user: User, room: str, kind: str, content: dict[str, Any]) -> str:
    return str(user.put(f"/rooms/{room}/send/{kind}/{uuid.uuid4()}", **content)["event_id"])


def set_state(user: User, room: str, kind: str, /, **content: object) -> str:
    return str(user.put(f"/rooms/{room}/state/{kind}", **content)["event_id"])


def redact(user: User, room: str, event: str) -> str:
    return str(user.put(f"/rooms/{room}/redact/{segment(event)}/{uuid.uuid4()}", reason="second thoughts")["event_id"])


def send_to_device(sender: User, target: User, text: str) -> None:
    sender.put(f"/sendToDevice/org.example.note/{uuid.uuid4()}", messages={target.id: {target.device: {"text": text}}})


def to_device_texts(section: Any) -> list[str]:
    return [event["content"]["text"] for event in section.get("events", [])]


def inline(value: object) -> str:
    """JSON for a query string."""
    return segment(json.dumps(value, separators=(",", ":")))
