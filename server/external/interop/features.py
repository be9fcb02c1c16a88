"""What users do across servers. In each check, `host` is on the server that has the room and `guest` on the other."""

import json
import os
import time
import uuid
from collections.abc import Callable

from client import MismatchError, RefusedError, User, eventually, require, segment


def shared_room(host: User, guest: User, **options: object) -> str:
    room = host.create_room(preset="public_chat", **options)
    guest.join(room, host)
    host.await_membership(room, guest, "join")
    return room


def ruled_room(host: User, **rule: object) -> str:
    return host.create_room(name="Club", initial_state=[{"type": "m.room.join_rules", "content": rule}])


def require_forbidden(what: str, attempt: Callable[[], object]) -> None:
    try:
        attempt()
    except RefusedError as refusal:
        require(what, refusal.status, 403)
    else:
        raise MismatchError(f"{what} succeeded")


def joins_in_every_room_version(host: User, guest: User) -> None:
    for version in range(1, 13):
        room = shared_room(host, guest, room_version=str(version))
        host.say(room, "hello")
        guest.await_history(room, ["hello"])
        guest.say(room, "hi")
        host.await_history(room, ["hello", "hi"])
        guest.post(f"/rooms/{room}/leave")
        host.await_membership(room, guest, "leave")


def aliases_and_profiles(host: User, guest: User) -> None:
    name = uuid.uuid4().hex
    room = host.create_room(preset="public_chat", room_alias_name=name)
    require("the alias's room", guest.post(f"/join/{segment(f'#{name}:{host.server}')}")["room_id"], room)
    host.put(f"/profile/{host.id}/displayname", displayname="Host")
    require("the remote name", guest.get(f"/profile/{host.id}")["displayname"], "Host")


def invites(host: User, guest: User) -> None:
    for version in ("1", "2", "12"):
        invites_in(version, host, guest)


def invites_in(version: str, host: User, guest: User) -> None:
    room = host.create_room(name="Plans", room_version=version, invite=[guest.id])
    shown = guest.await_section("invite", room)["invite_state"]["events"]
    require("the name in the invite", [e["content"]["name"] for e in shown if e["type"] == "m.room.name"], ["Plans"])
    guest.post(f"/rooms/{room}/leave")
    host.await_membership(room, guest, "leave")
    require_forbidden("a join with no invite", lambda: guest.join(room, host))

    host.post(f"/rooms/{room}/invite", user_id=guest.id)
    guest.await_section("invite", room)
    since = guest.get("/sync")["next_batch"]
    host.post(f"/rooms/{room}/kick", user_id=guest.id)
    guest.await_section("leave", room, since)

    host.post(f"/rooms/{room}/invite", user_id=guest.id)
    guest.post(f"/rooms/{room}/join")
    host.await_membership(room, guest, "join")


def knocks(host: User, guest: User) -> None:
    room = ruled_room(host, join_rule="knock")
    guest.post(f"/knock/{room}?via={host.server}", reason="please")
    require("the reason", host.member(room, guest)["reason"], "please")
    shown = guest.await_section("knock", room)["knock_state"]["events"]
    require("the name in the knock", [e["content"]["name"] for e in shown if e["type"] == "m.room.name"], ["Club"])
    host.post(f"/rooms/{room}/invite", user_id=guest.id)
    guest.await_section("invite", room)
    guest.post(f"/rooms/{room}/join")
    host.await_membership(room, guest, "join")


def restricted_rooms(host: User, guest: User) -> None:
    lobby = host.create_room(preset="public_chat")
    room = ruled_room(host, join_rule="restricted", allow=[{"type": "m.room_membership", "room_id": lobby}])
    require_forbidden("a join from outside the lobby", lambda: guest.join(room, host))
    guest.join(lobby, host)
    guest.join(room, host)
    require("the authoriser", host.member(room, guest)["join_authorised_via_users_server"], host.id)
    guest.say(room, "inside")
    host.await_history(room, ["inside"])


def redactions(host: User, guest: User) -> None:
    for version in ("1", "2", "10", "12"):
        room = shared_room(host, guest, room_version=version)
        events = [guest.say(room, body) for body in ("regretted", "rude", "fine")]
        host.await_history(room, ["regretted", "rude", "fine"])
        for user, event in zip((guest, host), events, strict=False):
            user.put(f"/rooms/{room}/redact/{segment(event)}/{uuid.uuid4()}")
        for user in (guest, host):
            user.await_history(room, ["fine"])


def backfill(host: User, guest: User) -> None:
    backfill_in(host.create_room(preset="public_chat"), host, guest)
    backfill_in(host.create_room(preset="public_chat", room_version="1"), host, guest)


def backfill_in(room: str, host: User, guest: User) -> None:
    said = [f"early {number}" for number in range(110)]
    for body in said:
        host.say(room, body)
    guest.join(room, host)
    guest.await_history(room, said)

    guest.post(f"/rooms/{room}/leave")
    host.await_membership(room, guest, "leave")
    away = [f"away {number}" for number in range(25)]
    for body in away:
        host.say(room, body)
    guest.join(room, host)
    guest.await_history(room, said + away)


def jump_to_date(host: User, guest: User) -> None:
    room = host.create_room(preset="public_chat")
    time.sleep(0.01)
    event = host.say(room, "then")
    sent = host.event(room, event)["origin_server_ts"]
    guest.join(room, host)
    found = guest.get(f"/_matrix/client/v1/rooms/{room}/timestamp_to_event?dir=f&ts={sent}")
    require("the event at that time", found["event_id"], event)


def media(host: User, guest: User) -> None:
    content = os.urandom(300_000)
    uploaded = json.loads(host.raw("POST", "/_matrix/media/v3/upload", content, "application/octet-stream"))
    downloaded = guest.raw("GET", f"/_matrix/client/v1/media/download/{uploaded['content_uri'].removeprefix('mxc://')}")
    require("the download equals the upload", downloaded == content, True)


def device_keys(host: User, guest: User) -> None:
    def keys_seen() -> object:
        answer = guest.post("/keys/query", device_keys={host.id: []})
        return answer["device_keys"].get(host.id, {}).get(host.device, {}).get("keys")

    shared_room(
        host, guest, initial_state=[{"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}]
    )
    require("the keys before any upload", keys_seen() or None, None)
    since = guest.get("/sync")["next_batch"]
    keys = {f"curve25519:{host.device}": "A" * 43}
    device = {"user_id": host.id, "device_id": host.device, "algorithms": [], "keys": keys, "signatures": {}}
    once = {"signed_curve25519:1": {"key": "B" * 43, "signatures": {}}}
    host.post("/keys/upload", device_keys=device, one_time_keys=once)
    eventually(
        "the change is announced",
        lambda: host.id in guest.get(f"/sync?since={since}").get("device_lists", {}).get("changed", []),
    )
    eventually("the new keys are served", keys_seen, lambda seen: seen == keys)
    claimed = guest.post("/keys/claim", one_time_keys={host.id: {host.device: "signed_curve25519"}})
    require("the claimed key", claimed["one_time_keys"][host.id][host.device], once)


def to_device_messages(host: User, guest: User) -> None:
    for number in range(3):
        host.put(f"/sendToDevice/test.count/{uuid.uuid4()}", messages={guest.id: {guest.device: {"number": number}}})
    wanted = [{"type": "test.count", "sender": host.id, "content": {"number": number}} for number in range(3)]
    eventually(
        "the messages arrive once each, in order",
        lambda: guest.get("/sync").get("to_device", {}).get("events"),
        lambda seen: seen == wanted,
    )


def typing_and_receipts(host: User, guest: User) -> None:
    room = shared_room(host, guest)
    event = guest.say(room, "read me")
    host.await_history(room, ["read me"])
    host.post(f"/rooms/{room}/receipt/m.read/{segment(event)}")
    host.put(f"/rooms/{room}/typing/{host.id}", typing=True, timeout=120_000)
    eventually(
        "both arrive",
        lambda: guest.await_section("join", room).get("ephemeral", {}).get("events", []),
        lambda seen: {edu["type"] for edu in seen if host.id in str(edu)} == {"m.typing", "m.receipt"},
    )


def a_reserved_key_costs_only_its_event(host: User, guest: User) -> None:
    """Only Synapse can be the host: Weft refuses this key from its own users."""
    room = host.create_room(preset="public_chat")
    odd = {"$serde_json::private::RawValue": "{}"}
    host.put(f"/rooms/{room}/state/org.example.odd", **odd)
    host.put(f"/rooms/{room}/send/org.example.odd/1", **odd)
    host.say(room, "backfilled")
    guest.join(room, host)
    host.await_membership(room, guest, "join")
    guest.await_event(room, host.put(f"/rooms/{room}/send/org.example.odd/2", **odd)["event_id"])
    host.say(room, "pushed")
    guest.await_history(room, ["backfilled", "pushed"])
    require("the odd state", guest.get(f"/rooms/{room}/state/org.example.odd"), {})


CHECKS: list[Callable[[User, User], None]] = [
    joins_in_every_room_version,
    aliases_and_profiles,
    invites,
    knocks,
    restricted_rooms,
    redactions,
    backfill,
    jump_to_date,
    media,
    device_keys,
    to_device_messages,
    typing_and_receipts,
]
