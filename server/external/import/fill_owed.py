"""What is under way when Synapse stops: debts to the peer and the bridge, and clients that are behind."""

from typing import Any

from client import User, eventually, segment
from configs import BRIDGE_TOKEN
from fill_keys import Device, devices_seen
from fill_rooms import receipt
from recorder import bridged
from world import World, inline, send_to_device, set_state, to_device_texts

SLIDING = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync"
SHORT = inline({"room": {"timeline": {"limit": 5}}})
MISSED = 12


def slide(user: User, pos: str | None = None, to_device: str | None = None) -> Any:
    everything = {"ranges": [[0, 99]], "timeline_limit": 1, "required_state": [["m.room.name", ""]]}
    extensions = {"to_device": {"enabled": True, **({"since": to_device} if to_device else {})}}
    query = f"?timeout=0&pos={segment(pos)}" if pos else ""
    return user.post(f"{SLIDING}{query}", lists={"all": everything}, extensions=extensions)


def add_bridge(world: World, transactions: list[Any]) -> None:
    bridge, kind = User(world.nobody.port, {"access_token": BRIDGE_TOKEN}), "m.login.application_service"
    ghost = world.sessions["ghost"] = User(bridge.port, bridge.post("/register", type=kind, username="line_ghost"))
    world.notes["accounts"].append(ghost.id)
    Device(ghost)
    room = world.add_room("bridged", "alice", "ghost")
    world.note("aliases", f"#line_1:{ghost.server}")
    bridge.put(f"/directory/room/{segment(world.notes['aliases'][-1])}?user_id={segment(ghost.id)}", room_id=room)
    path = f"/rooms/{room}/send/m.room.message/1?user_id={segment(ghost.id)}&ts=1500000000000"
    bridge.put(path, msgtype="m.text", body="Backdated")
    last = world["alice"].say(room, "Over the bridge")
    eventually("the bridge has the message", lambda: last in bridged(transactions))


def await_no_debts(world: World) -> None:
    """Afterwards the peer has Alice's devices in its cache, and only an update can change them."""
    database, alice, pat = world.deployment.database, world["alice"], world["pat"]
    world.notes["pat's token"] = pat.get(f"/sync?filter={SHORT}")["next_batch"]
    eventually("the peer has Alice's devices", lambda: alice.device in devices_seen(pat, alice))
    send_to_device(alice, pat, "delivered")
    pat.await_event(world.rooms["lobby"], alice.say(world.rooms["lobby"], "The last that the peer hears"))
    for table in ("device_federation_outbox", "device_lists_outbound_pokes", "application_services_txns"):
        query = f"SELECT 1 FROM {table}"
        eventually(f"{table} is empty", lambda: not database.run(query))  # noqa: B023


def add_debts(world: World) -> None:
    """The peer and the bridge are stopped."""
    database, alice = world.deployment.database, world["alice"]
    for label in ("lobby", "version 1", "version 10"):
        for number in range(3):
            world.note("owed events", [label, alice.say(world.rooms[label], f"Owed {number}")])
    for number in range(3):
        send_to_device(alice, world["pat"], f"owed {number}")
        world.note("owed to the bridge", alice.say(world.rooms["bridged"], f"Owed to the bridge {number}"))
    send_to_device(alice, world["ghost"], "owed to the bridge")
    world.sessions["alice tablet"] = world.log_in("alice", device_id="TABLET")
    Device(world["alice tablet"])

    pokes = "SELECT 1 FROM device_lists_outbound_pokes WHERE device_id = 'TABLET'"
    eventually("the device update is queued", lambda: database.run(pokes))
    queued = "SELECT event_ids FROM application_services_txns"
    eventually(
        "the bridge's events are queued", lambda: world.notes["owed to the bridge"][-1] in str(database.run(queued))
    )


def fall_behind(world: World) -> None:
    """Two of Dave's clients, one of them on sliding sync, take their last answers. Then things happen."""
    alice, dave = world["alice"], world["dave"]
    slider = world.sessions["dave sliding"] = world.log_in("dave")
    busy, calm, lost = (world.add_room(label, "alice", "dave") for label in ("busy", "calm", "lost"))
    older = [alice.say(busy, f"Seen {number}") for number in range(12)]
    for device in (dave, slider):
        send_to_device(alice, device, "seen")
    synced, slid = dave.get(f"/sync?filter={SHORT}"), slide(slider)
    assert to_device_texts(synced["to_device"]) == to_device_texts(slid["extensions"]["to_device"]) == ["seen"]
    page = dave.get(f"/rooms/{busy}/messages?dir=b&limit=4")
    behind = world.notes["behind"] = {
        "sync": synced,
        "pos": slid["pos"],
        "to_device": slid["extensions"]["to_device"]["next_batch"],
        "page": page,
        "older": older,
    }

    set_state(alice, busy, "m.room.topic", topic="Set while Dave was away")
    behind["missed"] = {
        busy: [alice.say(busy, f"Missed {number}") for number in range(MISSED)],
        calm: [alice.say(calm, "Missed")],
    }
    receipt(alice, calm, behind["missed"][calm][0])
    alice.post(f"/rooms/{lost}/kick", user_id=dave.id)
    world.add_room("offered", "alice", invite=[dave.id])
    world.add_reader("offered", "dave")
    slider.put(f"/user/{dave.id}/account_data/org.example.missed", missed=True)
    for device in (dave, slider):
        send_to_device(alice, device, "missed")
    world.sessions["bob laptop"] = world.log_in("bob", device_id="LAPTOP")
    Device(world["bob laptop"])
