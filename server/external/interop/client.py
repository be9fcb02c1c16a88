"""A Matrix client, and bounded waits."""

import http.client
import json
import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

from relay import LOOPBACK

PATIENCE_SECONDS = 120
T = TypeVar("T")


class MismatchError(Exception):
    """A server did something other than what a check requires."""


class RefusedError(Exception):
    def __init__(self, request: str, status: int, body: bytes) -> None:
        super().__init__(f"{request} answered {status}: {body[:500]!r}")
        self.status, self.body = status, body.decode(errors="replace")


def require(what: str, seen: object, wanted: object) -> None:
    if seen != wanted:
        raise MismatchError(f"{what}: saw {seen!r}, wanted {wanted!r}")


def eventually(what: str, look: Callable[[], T], done: Callable[[T], object] = bool) -> T:
    """Looks until `done` holds. A refusal or a closed port counts as not yet."""
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.025
    last: object
    while True:
        try:
            last = seen = look()
            if done(seen):
                return seen
        except (RefusedError, ConnectionError) as error:
            last = error
        if time.monotonic() > deadline:
            raise MismatchError(f"gave up waiting until {what}; last saw {last!r}")
        time.sleep(pause)
        pause = min(2 * pause, 0.2)


def exchange(
    port: int, method: str, path: str, body: bytes | None, headers: dict[str, str]
) -> tuple[http.client.HTTPResponse, bytes]:
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response, response.read()
    finally:
        connection.close()


def fetch(port: int, method: str, path: str, body: bytes | None, headers: dict[str, str]) -> bytes:
    response, answer = exchange(port, method, path, body, headers)
    if response.status not in (http.client.OK, http.client.CREATED):
        raise RefusedError(f"{method} :{port}{path}", response.status, answer)
    return answer


def segment(text: str) -> str:
    return quote(text, safe="")


def full_path(path: str) -> str:
    """A `path` that does not start with `/_` follows `/_matrix/client/v3`."""
    return path if path.startswith("/_") else f"/_matrix/client/v3{path}"


class User:
    """Whoever holds `session`, the answer to a login or a registration. With an empty one, nobody."""

    def __init__(self, port: int, session: dict[str, Any]) -> None:
        self.port, self.session = port, session
        self.headers = {"Authorization": f"Bearer {session['access_token']}"} if session else {}
        self.id: str = session.get("user_id", "")
        self.device: str = session.get("device_id", "")
        self.server = self.id.partition(":")[2]

    @classmethod
    def register(cls, port: int) -> "User":
        name = f"u{uuid.uuid4().hex[:12]}"
        return cls(port, cls(port, {}).post("/register", username=name, password=name, auth={"type": "m.login.dummy"}))

    def raw(self, method: str, path: str, body: bytes | None = None, kind: str = "application/json") -> bytes:
        return fetch(self.port, method, full_path(path), body, {**self.headers, "Content-Type": kind})

    def get(self, path: str) -> Any:
        return json.loads(self.raw("GET", path))

    def post(self, path: str, /, **body: object) -> Any:
        return json.loads(self.raw("POST", path, json.dumps(body).encode()))

    def put(self, path: str, /, **body: object) -> Any:
        return json.loads(self.raw("PUT", path, json.dumps(body).encode()))

    def create_room(self, **options: object) -> str:
        return str(self.post("/createRoom", **options)["room_id"])

    def join(self, room: str, through: "User") -> None:
        self.post(f"/join/{room}?via={through.server}")

    def say(self, room: str, body: str) -> str:
        path = f"/rooms/{room}/send/m.room.message/{uuid.uuid4()}"
        return str(self.put(path, msgtype="m.text", body=body)["event_id"])

    def event(self, room: str, event: str) -> Any:
        return self.get(f"/rooms/{room}/event/{segment(event)}")

    def await_event(self, room: str, event: str) -> None:
        eventually(f"{self.id} has {event}", lambda: self.event(room, event))

    def member(self, room: str, user: "User") -> Any:
        return self.get(f"/rooms/{room}/state/m.room.member/{user.id}")

    def await_membership(self, room: str, user: "User", membership: str) -> None:
        what = f"{self.id} sees {user.id} as {membership}"
        eventually(what, lambda: self.member(room, user), lambda content: content["membership"] == membership)

    def await_section(self, section: str, room: str, since: str | None = None) -> Any:
        """Waits until a sync lists `room` under `section`, and gives its entry."""
        path = f"/sync?since={since}" if since else "/sync"
        what = f"{self.id} has {room} under {section}"
        return eventually(what, lambda: self.get(path).get("rooms", {}).get(section, {}).get(room))

    def history(self, room: str) -> list[Any]:
        """Every event that the user can page back to, oldest first."""
        events, start = [], ""
        for _ in range(100):
            page = self.get(f"/rooms/{room}/messages?dir=b&limit=50{start}")
            events += page["chunk"]
            if "end" not in page:
                return events[::-1]
            start = f"&from={page['end']}"
        raise MismatchError(f"paging through {room} does not end for {self.id}")

    def bodies(self, room: str) -> list[str]:
        return [event["content"]["body"] for event in self.history(room) if "body" in event["content"]]

    def await_history(self, room: str, bodies: list[str]) -> None:
        eventually(f"{self.id} reads {bodies}", lambda: self.bodies(room), lambda seen: seen == bodies)
