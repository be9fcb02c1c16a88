"""The same history on Weft and on Synapse, and then each admin route's status and keys on both."""

import hmac
import json
from collections.abc import Iterator
from typing import Any

from client import MismatchError, User, eventually, exchange, segment
from servers import SHARED_SECRET, Lab, Server

ADMIN = "/_synapse/admin"
# What is under these keys is the users' own, or is named by IDs.
OPAQUE = {"content", "unsigned", "hashes", "signatures", "data", "global", "memberships", "current_updates"}
# Synapse's keys that Weft leaves out, by their reason.
LEFT_OUT = {
    "Synapse's copies of fields that the spec has elsewhere": {
        "age",
        "user_id@event",
        "replaces_state",
        "prev_content",
    },
    "The spec has removed it": {"score"},
    "Weft asks for no consent": {"consent_version", "consent_ts", "consent_server_notice_sent"},
    "Weft shows no hash of a password": {"password_hash"},
    "They are of Synapse's own rows": {"last_successful_stream_ordering", "stream_ordering"},
    "They are of Synapse's own files": {"filesystem_id", "url_cache", "sha256", "authenticated"},
}

READS = """
    v1/server_version v2/users v3/users v2/users/{user} v1/whois/{user} v1/search_users/{user}?term=alice
    v1/username_available?username=free v1/username_available?username=alice
    v1/users/{user}/admin v1/users/{user}/joined_rooms v1/users/{user}/memberships v1/users/{user}/media
    v1/users/{user}/pushers v1/users/{user}/accountdata v1/users/{user}/override_ratelimit
    v1/users/{user}/sent_invite_count?from_ts=0 v1/users/{user}/cumulative_joined_room_count?from_ts=0
    v2/users/{user}/devices v2/users/{user}/devices/{device} v2/users/{nobody} v1/users/{nobody}/pushers
    v1/rooms v1/rooms/{room} v1/rooms/{room}/members v1/rooms/{room}/state v1/rooms/{room}/block
    v1/rooms/{room}/messages?dir=b&limit=1 v1/rooms/{room}/context/{event} v1/rooms/{room}/hierarchy
    v1/rooms/{room}/timestamp_to_event?ts=1 v1/rooms/{room}/forward_extremities v1/fetch_event/{event}
    v1/room/{room}/media v1/media/{server}/{media} v1/statistics/users/media
    v1/event_reports v1/event_reports/{report} v1/user_reports v1/background_updates/status
    v1/experimental_features/{user}
    v1/federation/destinations v1/federation/destinations/{peer} v1/federation/destinations/{peer}/rooms
"""
WRITES: list[tuple[str, str, dict[str, Any] | None]] = [
    ("POST", "v1/registration_tokens/new", {"token": "t"}),
    ("PUT", "v1/registration_tokens/t", {"uses_allowed": 2}),
    ("GET", "v1/registration_tokens", None),
    ("DELETE", "v1/registration_tokens/t", None),
    ("PUT", "v2/users/{nobody}", {"password": "secret"}),
    ("POST", "v1/users/{user}/override_ratelimit", {"burst_count": 3}),
    ("DELETE", "v1/users/{user}/override_ratelimit", None),
    ("POST", "v2/users/{user}/devices", {"device_id": "NEW"}),
    ("PUT", "v2/users/{user}/devices/NEW", {"display_name": "new"}),
    ("POST", "v2/users/{user}/delete_devices", {"devices": ["NEW"]}),
    ("POST", "v1/users/{user}/_allow_cross_signing_replacement_without_uia", {}),
    ("POST", "v1/users/{user}/login", {}),
    ("POST", "v1/users/{nobody}/shadow_ban", {}),
    ("PUT", "v1/suspend/{nobody}", {"suspend": True}),
    ("POST", "v1/reset_password/{nobody}", {"new_password": "other"}),
    ("POST", "v1/deactivate/{nobody}", {}),
    ("POST", "v1/media/protect/{media}", {}),
    ("POST", "v1/media/unprotect/{media}", {}),
    ("POST", "v1/media/quarantine/{server}/{media}", {}),
    ("POST", "v1/media/unquarantine/{server}/{media}", {}),
    ("POST", "v1/room/{room}/media/quarantine", {}),
    ("POST", "v1/user/{user}/media/quarantine", {}),
    ("POST", "v1/media/{server}/delete?before_ts=1500000000000", {}),
    ("POST", "v1/purge_media_cache?before_ts=1500000000000", {}),
    ("DELETE", "v1/media/{server}/{media}", None),
    ("DELETE", "v1/event_reports/{report}", None),
    ("POST", "v1/rooms/{room}/make_room_admin", {}),
    ("POST", "v1/purge_history/{room}/{event}", {}),
    ("GET", "v1/purge_history_status/{purge_id}", None),
    ("GET", "v1/scheduled_tasks?action_name=purge_history", None),
    ("PUT", "v1/rooms/{room}/block", {"block": False}),
    ("DELETE", "v1/rooms/{room}", {}),
]


def register(server: Server, name: str, *, is_admin: bool) -> User:
    nobody = User(server.port, {})
    nonce = nobody.get(f"{ADMIN}/v1/register")["nonce"]
    signed = "\0".join([nonce, name, name, "admin" if is_admin else "notadmin"])
    mac = hmac.new(SHARED_SECRET.encode(), signed.encode(), "sha1").hexdigest()
    session = nobody.post(f"{ADMIN}/v1/register", nonce=nonce, username=name, password=name, admin=is_admin, mac=mac)
    return User(server.port, session)


def fill(server: Server, peer: Server, admin: User) -> dict[str, str]:
    """Gives what the routes' paths name."""
    alice, bob = register(server, "alice", is_admin=False), peer.register()
    room = alice.create_room(preset="public_chat", name="Hall", topic="Talk", room_version="11")
    bob.join(room, alice)
    uri = json.loads(alice.raw("POST", "/_matrix/media/v3/upload?filename=a.txt", b"text", "text/plain"))["content_uri"]
    alice.put(f"/rooms/{room}/send/m.room.message/file", msgtype="m.file", body="a.txt", url=uri)
    event = alice.say(room, "reported")
    bob.await_event(room, alice.say(room, "last"))
    alice.post(f"/rooms/{room}/report/{segment(event)}", reason="rude")
    alice.post(f"/users/{admin.id}/report", reason="rude")
    alice.put(f"/user/{alice.id}/account_data/org.example", a=1)
    pusher = dict.fromkeys(["app_id", "pushkey", "app_display_name", "device_display_name", "lang"], "en")
    alice.post("/pushers/set", kind="http", data={"url": f"https://{peer.name}/_matrix/push/v1/notify"}, **pusher)
    # Synapse counts a room's members in the background.
    eventually("the room is counted", lambda: admin.get(f"{ADMIN}/v1/rooms")["rooms"][0]["joined_members"] > 1)
    report = admin.get(f"{ADMIN}/v1/event_reports")["event_reports"][0]["id"]
    names = {"user": alice.id, "device": alice.device, "nobody": f"@nobody:{server.name}", "room": room}
    names |= {"event": event, "server": server.name, "peer": peer.name, "media": uri.rpartition("/")[2]}
    return {name: segment(value) for name, value in names.items()} | {"report": str(report)}


def keys(value: Any, path: str = "") -> Iterator[tuple[str, type]]:
    """The path and the type of everything in `value`."""
    # Synapse on SQLite gives some flags as numbers.
    yield path, int if isinstance(value, bool) else type(value)
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}/*")
    elif isinstance(value, dict) and path.rpartition("/")[2] not in OPAQUE:
        for key, item in value.items():
            yield from keys(item, f"{path}/{key}{'@event' if key == 'user_id' and 'sender' in value else ''}")


def answers(server: Server, peer: Server) -> dict[str, tuple[int, Any]]:
    admin = register(server, "root", is_admin=True)
    names, found = fill(server, peer, admin), {}
    for method, route, body in [*(("GET", route, None) for route in READS.split()), *WRITES]:
        sent = None if body is None else json.dumps(body).encode()
        response, text = exchange(server.port, method, f"{ADMIN}/{route.format(**names)}", sent, admin.headers)
        found[f"{method} {route}"] = response.status, json.loads(text.replace(server.name.encode(), b"SERVER"))
        if "purge_id" in json.loads(text):
            names["purge_id"] = json.loads(text)["purge_id"]
    return found


def differences(ours: Any, theirs: Any) -> Iterator[str]:
    excused, types = set().union(*LEFT_OUT.values()), set(keys(ours))
    for path, kind in sorted(set(keys(theirs)), key=str):
        found = {own for place, own in types if place == path}
        if not found and not excused.intersection(path.split("/")):
            yield f"lacks {path}"
        elif found and type(None) not in {kind, *found} and kind not in found:
            yield f"{path} is no {kind.__name__}"


def answers_agree(lab: Lab) -> None:
    with lab.start("weft") as weft, lab.start("synapse") as synapse, lab.start("weft") as peer:
        ours, theirs = answers(weft, peer), answers(synapse, peer)
    faults = []
    for route, (status, answer) in theirs.items():
        own_status, own = ours[route]
        found = (
            differences(own, answer) if own_status == status else [f"answers {own_status} {own}, not {status} {answer}"]
        )
        faults += [f"{route}: {fault}" for fault in found]
    if faults:
        raise MismatchError("\n".join(faults))
