"""Rooms and what users do in them, for the most part on one server."""

from typing import Any

from client import User, eventually, segment
from world import ADMIN, World, redact, send, set_state


def state(kind: str, **content: object) -> dict[str, Any]:
    return {"type": kind, "content": content}


def receipt(user: User, room: str, event: str, kind: str = "m.read", **body: object) -> None:
    user.post(f"/rooms/{room}/receipt/{kind}/{segment(event)}", **body)


def reply(user: User, room: str, root: str, body: str, **more: object) -> str:
    content = {"msgtype": "m.text", "body": body, "m.relates_to": {"rel_type": "m.thread", "event_id": root}}
    return send(user, room, "m.room.message", {**content, **more})


def add_lobby(world: World) -> None:
    """The room that nearly everyone is in."""
    members = ["bob", "Carol", "Twin", "twin", "guest", "gone", "erased", "locked", "suspended", "shadow", "pat"]
    guests = state("m.room.guest_access", guest_access="can_join")
    options = {"visibility": "public", "room_alias_name": "lobby", "topic": "For all", "initial_state": [guests]}
    room = world.add_room("lobby", "alice", *members, **options)
    said = {name: world[name].say(room, f"This is {name}") for name in members}
    alice, bob = world["alice"], world["bob"]
    alice.await_event(room, said["pat"])
    aliases = world.notes["aliases"] = [f"#{name}:{alice.server}" for name in ("lobby", "Vorzimmer-ü", "dropped")]
    for alias in aliases[1:]:
        bob.put(f"/directory/room/{segment(alias)}", room_id=room)
    bob.raw("DELETE", f"/directory/room/{segment(aliases[2])}")

    bob.put(f"/user/{bob.id}/rooms/{room}/tags/m.favourite", order=0.25)
    bob.put(f"/user/{bob.id}/rooms/{room}/tags/u.work")
    bob.put(f"/user/{bob.id}/rooms/{room}/account_data/org.example.draft", text="Dear all")
    bob.post(f"/rooms/{room}/report/{segment(said['shadow'])}", reason="Spam", score=-100)
    alice.post(f"/rooms/{room}/report/{segment(said['pat'])}", reason="Rude")
    bob.post(f"/rooms/{room}/report", reason="Too noisy")
    if world.deployment.is_at_least(133):
        bob.post(f"/users/{world['shadow'].id}/report", reason="A spammer")


def add_relations(world: World) -> None:
    room = world.add_room("relations", "alice", "bob", "pat")
    alice, bob, pat = world["alice"], world["bob"], world["pat"]
    first, second = alice.say(room, "A first root"), bob.say(room, "A second root")
    pat.await_event(room, second)
    reply(bob, room, second, "In the second thread")
    reply(bob, room, first, "In the first thread")
    alice.await_event(room, reply(pat, room, first, "From afar"))
    redact(bob, room, reply(bob, room, first, "Taken back"))
    for user, key in ((alice, "👍"), (bob, "👍"), (bob, "🎉")):
        relation = {"rel_type": "m.annotation", "event_id": first, "key": key}
        reaction = send(user, room, "m.reaction", {"m.relates_to": relation})
    redact(bob, room, reaction)
    for user, body in ((alice, "A better root"), (alice, "The best root"), (bob, "Not his to edit")):
        new = {"msgtype": "m.text", "body": body}
        relation = {"rel_type": "m.replace", "event_id": first}
        send(user, room, "m.room.message", {**new, "m.new_content": new, "m.relates_to": relation})
    send(bob, room, "org.example.vote", {"m.relates_to": {"rel_type": "m.reference", "event_id": second}})
    world.notes["roots"] = [first, second]

    redact(alice, room, bob.say(room, "Removed by a moderator"))
    redact(alice, room, set_state(alice, room, "m.room.topic", topic="A redacted topic"))
    alice.await_event(room, redact(pat, room, pat.say(room, "Removed from afar")))
    alice.say(room, 'A NUL \0, a quote ", a backslash \\ and a 🧵')


def add_unread(world: World) -> None:
    """Bob and Dave only read here, each as far as his receipts say."""
    room = world.add_room("unread", "alice", "bob", "dave", "Carol", "pat")
    alice, bob, dave = world["alice"], world["bob"], world["dave"]
    mention = {"m.mentions": {"user_ids": [bob.id, dave.id]}}
    said = [alice.say(room, f"Plain {number}") for number in range(4)]
    replies = [reply(alice, room, said[0], f"Reply {number}") for number in range(3)]
    reply(alice, room, said[1], "Look here", **mention)
    for body in ("A loom", "Some yarn", "hush now"):
        last = alice.say(room, body)
    send(alice, room, "m.room.message", {"msgtype": "m.notice", "body": "A notice"})
    send(alice, room, "m.room.message", {"msgtype": "m.text", "body": "You two", **mention})
    redact(alice, room, alice.say(room, "Never mind"))

    receipt(bob, room, said[0])
    receipt(bob, room, said[2], thread_id="main")
    receipt(bob, room, replies[1], thread_id=said[0])
    receipt(dave, room, said[1])
    receipt(dave, room, replies[0], "m.read.private")
    bob.post(f"/rooms/{room}/read_markers", **{"m.fully_read": said[1]})
    world["pat"].await_event(room, last)
    receipt(world["pat"], room, last)
    eventually(
        "the peer's receipt arrives", lambda: world["pat"].id in str(alice.await_section("join", room)["ephemeral"])
    )

    muted = world.add_room("muted", "alice", "bob")
    bob.put(f"/pushrules/global/room/{muted}", actions=[])
    alice.say(muted, "Unheard")


def add_visibilities(world: World) -> None:
    alice, bob = world["alice"], world["bob"]
    for visibility in ("joined", "invited", "shared", "world_readable"):
        label, setting = f"visible if {visibility}", state("m.room.history_visibility", history_visibility=visibility)
        room = world.add_room(label, "alice", preset="private_chat", initial_state=[setting])
        alice.say(room, "Before the invite")
        alice.post(f"/rooms/{room}/invite", user_id=bob.id)
        alice.say(room, "Before the join")
        world.join(label, "bob", "alice")
        alice.say(room, "While Bob is here")
        bob.post(f"/rooms/{room}/leave")
        alice.say(room, "After he left")
        set_state(alice, room, "m.room.topic", topic="After he left")
        if visibility == "joined":
            alice.post(f"/rooms/{room}/invite", user_id=bob.id)
            world.join(label, "bob", "alice")
            alice.say(room, "He is back")


def add_memberships(world: World) -> None:
    alice, bob, dave = world["alice"], world["bob"], world["dave"]
    encryption = state("m.room.encryption", algorithm="m.megolm.v1.aes-sha2")
    options = {"preset": "trusted_private_chat", "is_direct": True, "invite": [bob.id], "initial_state": [encryption]}
    room = world.add_room("secret", "alice", "bob", **options)
    alice.put(f"/user/{alice.id}/account_data/m.direct", **{bob.id: [room]})
    send(
        alice, room, "m.room.encrypted", {"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": "AwgA", "session_id": "s"}
    )

    room = world.add_room("doors", "alice", initial_state=[state("m.room.join_rules", join_rule="knock")])
    alice.post(f"/rooms/{room}/invite", user_id=bob.id, reason="Do come")
    dave.post(f"/knock/{room}", reason="Let me in")
    alice.post(f"/rooms/{room}/invite", user_id=world["Carol"].id)
    world["Carol"].post(f"/rooms/{room}/leave")
    world.readers["doors"] += ["bob", "dave", "Carol"]

    room = world.add_room("exits", "alice", "bob", "dave", "Carol")
    alice.say(room, "All are here")
    alice.post(f"/rooms/{room}/kick", user_id=dave.id, reason="Out")
    alice.post(f"/rooms/{room}/ban", user_id=world["Carol"].id, reason="For good")
    bob.post(f"/rooms/{room}/leave")
    bob.post(f"/rooms/{room}/forget")
    alice.say(room, "All are gone")

    room = world.add_room("deserted", "dave")
    dave.say(room, "Last one out")
    dave.post(f"/rooms/{room}/leave")

    old = world.add_room("outgrown", "alice", "bob", room_version="9")
    world.rooms["upgraded"] = alice.post(f"/rooms/{old}/upgrade", new_version="11")["replacement_room"]
    world.readers["upgraded"] = ["alice"]
    space = world.add_room("space", "alice", "bob", creation_content={"type": "m.space"}, visibility="public")
    set_state(alice, space, f"m.space.child/{world.rooms['lobby']}", via=[alice.server])

    for room in (world.add_room("blocked", "alice"), f"!unknown:{world.deployment.peer_name}"):
        world["admin"].put(f"{ADMIN}/v1/rooms/{room}/block", block=True)
        world.note("blocked", room)


def add_purges(world: World) -> None:
    admin, alice = world["admin"], world["alice"]
    for label, other in (("purged", "bob"), ("purged, with the peer", "pat")):
        room = world.add_room(label, "alice", other)
        for number in range(6):
            alice.await_event(room, world[other if number % 2 else "alice"].say(room, f"Purged {number}"))
            set_state(alice, room, "m.room.topic", topic=f"Topic {number}")
        kept = [alice.say(room, f"Kept {number}") for number in range(3)]
        world[other].await_event(room, kept[-1])
        purge = admin.post(f"{ADMIN}/v1/purge_history/{room}/{segment(kept[0])}", delete_local_events=True)
        world.note("purges", purge["purge_id"])


def await_purges(world: World) -> None:
    paths = [f"{ADMIN}/v1/purge_history_status/{purge}" for purge in world.notes["purges"]]
    eventually("the purges end", lambda: all(world["admin"].get(path)["status"] == "complete" for path in paths))
