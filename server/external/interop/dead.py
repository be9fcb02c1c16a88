"""Rooms that a third server has written to, and that are joined after it is killed.

The third server is new in each case, so that whoever joins has never seen its keys.
"""

from functools import partial
from typing import Any

from client import MismatchError, RefusedError, User, eventually, require
from features import shared_room
from servers import Kind, Lab, Server

ENCRYPTION = {"algorithm": "m.megolm.v1.aes-sha2"}


def state(user: User, room: str) -> dict[str, object]:
    return {event["event_id"]: event["content"] for event in user.get(f"/rooms/{room}/state")}


def members(user: User, room: str) -> set[str]:
    return {event["state_key"] for event in user.get(f"/rooms/{room}/members?membership=join")["chunk"]}


def joined(sync: Any) -> list[str]:
    return list(sync.get("rooms", {}).get("join", {}))


def await_same_state(room: str, first: User, second: User) -> None:
    what = f"{first.server} and {second.server} have one state"
    eventually(what, lambda: (state(first, room), state(second, room)), lambda seen: seen[0] == seen[1])


def moderated_room(owner: User, moderator: User) -> str:
    """A room whose power levels and encryption are signed by the moderator's server alone."""
    room = shared_room(owner, moderator)
    path = f"/rooms/{room}/state/m.room.power_levels"
    levels = owner.get(path)
    levels["users"] = {**levels.get("users", {}), moderator.id: 100}
    moderator.await_event(room, owner.put(path, **levels)["event_id"])
    moderator.put(path, **{**levels, "kick": 60})
    moderator.put(f"/rooms/{room}/state/m.room.encryption", **ENCRYPTION)
    owner.await_event(room, moderator.say(room, "last words"))
    return room


def require_moderated(user: User, room: str) -> None:
    require("the encryption", user.get(f"/rooms/{room}/state/m.room.encryption"), ENCRYPTION)
    require("the level to kick", user.get(f"/rooms/{room}/state/m.room.power_levels")["kick"], 60)


def notary_stands_in(lab: Lab, host: Server, joiner: Kind) -> None:
    owner = host.register()
    with lab.start("weft") as third:
        moderator, member = third.register(), third.register()
        room = moderated_room(owner, moderator)
        member.join(room, owner)
        owner.await_membership(room, member, "join")
    with lab.start(joiner, notary=host) as server:
        guest = server.register()
        guest.join(room, owner)
        require_moderated(guest, room)
        owner.await_event(room, guest.say(room, "hello"))
        await_same_state(room, guest, owner)
        require("the members", members(guest, room), {owner.id, moderator.id, member.id, guest.id})
        guest.await_history(room, ["last words", "hello"])


def member_holds_nothing_up(lab: Lab, host: Server, joiner: Server) -> None:
    owner, guest = host.register(), joiner.register()
    with lab.start("weft") as third:
        member = third.register()
        room = shared_room(owner, member)
        with third.killed():
            guest.join(room, owner)
            owner.await_event(room, guest.say(room, "hello"))
            guest.await_event(room, owner.say(room, "welcome"))
            require("the members that can be verified", members(guest, room), {owner.id, guest.id})
            synced = eventually("the room syncs", partial(guest.get, "/sync"), lambda seen: room in joined(seen))
        member.await_membership(room, guest, "join")
        guest.await_event(room, member.say(room, "back"))
        await_same_state(room, guest, owner)
        news = guest.await_section("join", room, synced["next_batch"])
        events = [event for part in ("state", "timeline") for event in news.get(part, {}).get("events", [])]
        told = [event["content"]["membership"] for event in events if event.get("state_key") == member.id]
        require("what a sync tells of the member", set(told), {"join"})
        member.await_event(room, guest.say(room, "there you are"))


def join_is_taken_back(lab: Lab, host: Server, joiner: Server) -> None:
    owner, guest = host.register(), joiner.register()
    with lab.start("weft") as third:
        room = moderated_room(owner, third.register())
        with third.killed():
            try:
                guest.join(room, owner)
            except RefusedError as refusal:
                require(f"{refusal.body} names the dead server", third.name in refusal.body, True)
            else:
                raise MismatchError("the join succeeded, though the power levels can't be verified")
            require("the room is shown", room in joined(guest.get("/sync")), False)
            owner.await_membership(room, guest, "leave")
        guest.join(room, owner)
        require_moderated(guest, room)
        await_same_state(room, guest, owner)
