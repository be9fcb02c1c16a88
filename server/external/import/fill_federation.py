"""Rooms that are shared with the peer: every version, forks, verdicts, holes, invites and knocks."""

from collections.abc import Iterator
from contextlib import contextmanager

from client import eventually
from fill_rooms import state
from handmade import depth_of, send_as_peer
from relay import Relay
from world import World, redact, set_state

FORKED = {"forked, version 1": "1", "forked, version 10": "10", "forked, unmerged": "11"}
EARLY, AWAY = 115, 25


@contextmanager
def partitioned(relays: list[Relay]) -> Iterator[None]:
    for relay in relays:
        relay.cut()
    yield
    for relay in relays:
        relay.heal()


def await_stored(world: World, event: str) -> None:
    """Waits until Synapse has judged an event, which no client may be shown."""
    stored = "SELECT 1 FROM events WHERE event_id = ?"
    eventually(f"Synapse has stored {event}", lambda: world.deployment.database.run(stored, event))


def add_versions(world: World) -> None:
    """The two servers take turns to be the host."""
    for version in range(1, world.deployment.newest_room_version + 1):
        names = ("alice", "pat") if version % 2 else ("pat", "alice")
        room = world.add_room(f"version {version}", *names, room_version=str(version))
        host, guest = (world[name] for name in names)
        guest.await_event(room, host.say(room, "Hello"))
        regretted = guest.say(room, "Regretted")
        host.await_event(room, redact(guest, room, regretted))
        guest.await_event(room, set_state(host, room, "m.room.topic", topic=f"Of version {version}"))


def add_forks(world: World, relays: list[Relay]) -> None:
    """Both sides change the topic. Alice also bans Quinn, whose next message therefore soft-fails."""
    alice, pat, quinn = world["alice"], world["pat"], world["quinn"]
    rooms, heads = [], []
    for label, version in FORKED.items():
        levels = {"users": {alice.id: 100, pat.id: 50}}
        options = {"room_version": version, "power_level_content_override": levels}
        rooms.append(world.add_room(label, "alice", "bob", "pat", "quinn", **options))
        pat.await_event(rooms[-1], alice.say(rooms[-1], "Before the fork"))
    with partitioned(relays):
        for room in rooms:
            set_state(alice, room, "m.room.topic", topic="Ours")
            alice.post(f"/rooms/{room}/ban", user_id=quinn.id)
            ours = alice.say(room, "On our side")
            world.note("soft-failed", quinn.say(room, "Unaware of the ban"))
            set_state(pat, room, "m.room.topic", topic="Theirs")
            set_state(pat, room, "m.room.name", name="Named on their side")
            heads.append((ours, pat.say(room, "On their side")))
    for room, (ours, theirs) in zip(rooms, heads, strict=True):
        alice.await_event(room, theirs)
        pat.await_event(room, ours)
        if room != world.rooms["forked, unmerged"]:
            pat.await_event(room, alice.say(room, "Merged"))


def add_verdicts(world: World) -> None:
    """A rejected event with an accepted child, and a redaction that its sender has no right to."""
    room = world.add_room("verdicts", "alice", "pat", room_version="10")
    last, pat = world["alice"].say(room, "Not for Pat to redact"), world["pat"].id
    events: dict[str, dict[str, object]] = {
        "powerless redaction": {"type": "m.room.redaction", "redacts": last, "content": {}},
        "rejected": {"type": "m.room.name", "state_key": "", "content": {"name": "Not for Pat to name"}},
        "child of rejected": {"type": "m.room.message", "content": {"msgtype": "m.text", "body": "After all that"}},
    }
    for depth, (label, fields) in enumerate(events.items(), start=depth_of(world.deployment, last) + 1):
        last = world.notes[label] = send_as_peer(world, room, pat, last, depth, **fields)
        await_stored(world, last)


def add_holes(world: World) -> None:
    """Bob joins late and pages back once, which leaves the start unfetched. Then he misses a stretch, and rejoins."""
    bob, pat = world["bob"], world["pat"]
    room = world.add_room("holes", "pat", "quinn")
    for number in range(EARLY):
        pat.say(room, f"Early {number}")
    world.join("holes", "bob", "pat")
    eventually("some history is fetched", lambda: "Early" in str(bob.get(f"/rooms/{room}/messages?dir=b&limit=10")))
    bob.await_event(room, pat.say(room, "Welcome"))
    bob.post(f"/rooms/{room}/leave")
    pat.await_membership(room, bob, "leave")
    set_state(pat, room, "m.room.topic", topic="Set in the hole")
    world["quinn"].post(f"/rooms/{room}/leave")
    for number in range(AWAY):
        pat.say(room, f"Away {number}")
    world.join("holes", "bob", "pat")
    bob.await_event(room, pat.say(room, "Welcome back"))

    room = world.add_room("left behind", "pat", "dave")
    world["dave"].await_event(room, pat.say(room, "Before Dave leaves"))
    world["dave"].post(f"/rooms/{room}/leave")
    pat.await_membership(room, world["dave"], "leave")


def add_pending(world: World) -> None:
    alice, bob, dave, pat, quinn = (world[name] for name in ("alice", "bob", "dave", "pat", "quinn"))
    knockable = [state("m.room.join_rules", join_rule="knock")]
    for label in ("invited from afar", "declined from afar"):
        room = world.add_room(label, "pat", preset="private_chat", invite=[bob.id])
        bob.await_section("invite", room)
        world.add_reader(label, "bob")
    bob.post(f"/rooms/{room}/leave")

    room = world.add_room("knocked afar", "pat", initial_state=knockable)
    dave.post(f"/knock/{room}?server_name={pat.server}", reason="May I?")
    world.add_reader("knocked afar", "dave")

    room = world.add_room("awaiting the peer", "alice", initial_state=knockable, invite=[pat.id])
    quinn.post(f"/knock/{room}?via={alice.server}", reason="And I?")
    alice.await_membership(room, quinn, "knock")
