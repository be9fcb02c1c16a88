"""What both servers are asked. No question changes what another one is answered."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, TypedDict

from client import exchange, full_path, segment
from handmade import FEDERATION, peer_headers
from world import ADMIN, V1, World, inline

PEER = "the peer"
NOBODY = "nobody"
PAGE = 30
MOST_STATES = 30
"""How many of a room's events the peer asks for the state at."""


class Question(TypedDict):
    topic: str
    """It selects how the answer is normalised."""
    asker: str
    path: str
    body: Any
    """With one, the request is a POST."""


def question(topic: str, asker: str, path: str, body: object = None) -> Question:
    return {"topic": topic, "asker": asker, "path": path, "body": body}


def of_sessions(world: World) -> Iterator[Question]:
    for name, user in world.sessions.items():
        yield question("whoami", name, "/account/whoami")
        for by_thread in (False, True):
            timeline = {"limit": 1, "unread_thread_notifications": by_thread}
            selection = inline({"room": {"include_leave": not by_thread, "timeline": timeline}})
            if not by_thread or name in world.readers["unread"]:
                yield question("sync", name, f"/sync?set_presence=offline&filter={selection}")
        yield question("devices", name, "/devices")
        yield question("push rules", name, "/pushrules/")
        if name != "guest":
            yield question("joined rooms", name, "/joined_rooms")
            yield question("pushers", name, "/pushers")
            yield question("addresses", name, "/account/3pid")
            yield question("account data", name, f"/user/{user.id}/account_data/org.example.settings")
            yield question("backups", name, "/room_keys/version")
    for name, filter_id in world.notes["filters"]:
        yield question("filters", name, f"/user/{world[name].id}/filter/{filter_id}")
    for name, version in world.notes["backups"]:
        yield question("backups", name, f"/room_keys/version/{version}")
        yield question("backups", name, f"/room_keys/keys?version={version}")
    for name in ("alice", "bob", "dave"):
        yield question("keys", name, "/keys/query", {"device_keys": dict.fromkeys(world.notes["accounts"], [])})
        yield question("remote keys", name, "/keys/query", {"device_keys": {world["pat"].id: []}})
    for user_id in world.notes["accounts"]:
        yield question("profiles", "bob", f"/profile/{user_id}")


def of_rooms(world: World) -> Iterator[Question]:
    for label, room in world.rooms.items():
        for name in [*world.readers[label], "stranger"]:
            # Synapse answers this with a 500 for a room that it knows only by a declined invite.
            if label != "declined from afar":
                yield question("state", name, f"/rooms/{room}/state")
            yield question("history", name, f"/rooms/{room}/messages?dir=b&limit={PAGE}")
        # Going forwards from the start, Synapse skips what it has backfilled.
        for name in world.readers[label][: 0 if label == "holes" else 1]:
            yield question("history", name, f"/rooms/{room}/messages?dir=f&limit={PAGE}")
    lobby, room = world.rooms["lobby"], world.rooms["relations"]
    for name in ("alice", "bob"):
        yield question("account data", name, f"/user/{world[name].id}/rooms/{lobby}/tags")
        yield question("relations", name, f"{V1}/rooms/{room}/threads")
        yield question("relations", name, f"{V1}/rooms/{room}/threads?include=participated")
        for root in world.notes["roots"]:
            yield question("events", name, f"/rooms/{room}/event/{segment(root)}")
            for kind in ("", "/m.thread", "/m.annotation", "/m.replace"):
                yield question("relations", name, f"{V1}/rooms/{room}/relations/{segment(root)}{kind}?limit=50")
        search = {"search_categories": {"room_events": {"search_term": "thread", "order_by": "recent"}}}
        yield question("search", name, "/search", search)
    for label in ("powerless redaction", "rejected", "child of rejected"):
        yield question("events", "alice", f"/rooms/{world.rooms['verdicts']}/event/{segment(world.notes[label])}")
    for alias in world.notes["aliases"]:
        yield question("aliases", "bob", f"/directory/room/{segment(alias)}")
    yield question("aliases", "bob", f"/rooms/{lobby}/aliases")
    yield question("directory", "bob", "/publicRooms")


def of_media(world: World) -> Iterator[Question]:
    for label, media in world.notes["media"].items():
        yield question("media", "bob", f"{V1}/media/download/{media}")
        if "picture" in label:
            yield question("thumbnails", "bob", f"{V1}/media/thumbnail/{media}?width=32&height=32&method=crop")


def of_the_admin(world: World) -> Iterator[Question]:
    def ask(topic: str, path: str) -> Question:
        return question(f"admin: {topic}", "admin", f"{ADMIN}/{path}")

    yield ask("users", "v2/users?deactivated=true&locked=true")
    for user in world.notes["accounts"]:
        yield ask("users", f"v2/users/{user}")
    for name in ("alice", "bob", "Carol"):
        yield ask("media", f"v1/users/{world[name].id}/media")
    yield ask("devices", f"v2/users/{world['alice'].id}/devices/IDLE")
    yield ask("addresses", "v1/threepid/email/users/alice@example.org")
    yield ask("addresses", "v1/auth_providers/oidc-corp/users/e-17")
    yield ask("tokens", "v1/registration_tokens")
    yield ask("reports", "v1/event_reports")
    if world.deployment.is_at_least(163):
        yield ask("reports", "v1/user_reports")
    for room in [world.rooms["lobby"], *world.notes["blocked"]]:
        yield ask("blocks", f"v1/rooms/{room}/block")
    occupied = "SELECT DISTINCT room_id FROM local_current_membership WHERE membership = 'join'"
    for (room,) in world.deployment.database.run(occupied):
        yield ask("rooms", f"v1/rooms/{room}")


def of_the_peer(world: World) -> Iterator[Question]:
    """The peer is stopped, so its signature on these can only be checked with a key that the server has kept."""
    deployment = world.deployment
    yield question("server keys", NOBODY, "/_matrix/key/v2/server")
    yield question("server keys", NOBODY, "/_matrix/key/v2/query", {"server_keys": {deployment.peer_name: {}}})
    yield question("federation: devices", PEER, f"{FEDERATION}/user/devices/{segment(world['alice'].id)}")
    shared = "SELECT room_id FROM current_state_events WHERE state_key = ? AND membership = 'join'"
    placed = (
        "SELECT event_id FROM events WHERE room_id = ? AND NOT outlier AND rejection_reason IS NULL"
        " ORDER BY stream_ordering DESC LIMIT ?"
    )
    labels = {room: label for label, room in world.rooms.items()}
    for (room,) in deployment.database.run(shared, world["pat"].id):
        for (event,) in deployment.database.run(placed, room, 4 if labels[room].startswith("version") else MOST_STATES):
            yield question(
                "federation: states", PEER, f"{FEDERATION}/state_ids/{segment(room)}?event_id={segment(event)}"
            )
            yield question("federation: events", PEER, f"{FEDERATION}/event/{segment(event)}")


def list_questions(world: World) -> list[Question]:
    return [asked for part in (of_sessions, of_rooms, of_media, of_the_admin, of_the_peer) for asked in part(world)]


def ask_once(world: World, asker: str, path: str, body: object) -> dict[str, Any]:
    """The status, with the JSON that came, or else a description of the file."""
    method, path = "GET" if body is None else "POST", full_path(path)
    if asker == PEER:
        headers = peer_headers(world.deployment, method, path, body)
    else:
        headers = {} if asker == NOBODY else world[asker].headers
    sent = None if body is None else json.dumps(body).encode()
    response, content = exchange(world.nobody.port, method, path, sent, {**headers, "Content-Type": "application/json"})
    kind = response.headers.get_content_type()
    if kind == "application/json":
        return {"status": response.status, "body": json.loads(content)}
    file = {"type": kind, "name": response.headers.get_filename(), "sha256": hashlib.sha256(content).hexdigest()}
    return {"status": response.status, "body": file}


def ask(world: World, asked: Question) -> dict[str, Any]:
    """A room's history is paged to its end, and given as one answer."""
    answer = ask_once(world, asked["asker"], asked["path"], asked["body"])
    if asked["topic"] != "history":
        return answer
    events = []
    for _ in range(50):
        if answer["status"] != 200:
            return answer
        events += answer["body"]["chunk"]
        if "end" not in answer["body"]:
            return {"status": 200, "body": {"chunk": events}}
        answer = ask_once(world, asked["asker"], f"{asked['path']}&from={segment(answer['body']['end'])}", None)
    return {"status": 200, "body": {"chunk": events, "end": "never"}}


def ask_all(world: World, questions: list[Question]) -> list[dict[str, Any]]:
    return [ask(world, asked) for asked in questions]
