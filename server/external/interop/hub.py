"""A hub room with Synapse in it, whose hub is killed."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from client import User, eventually, require
from servers import Server


def await_hub(users: list[User], room: str, hub: Server) -> None:
    def hubs() -> list[object]:
        statuses = [user.get(f"/_matrix/client/unstable/org.weft.hub/rooms/{room}") for user in users]
        require("proofs", [status["proofs"] for status in statuses], [[]] * len(users))
        return [status["attestation"] and status["attestation"]["epoch"]["hub"] for status in statuses]

    eventually(f"all follow {hub.label}", hubs, lambda seen: seen == [hub.name] * len(users))


def talk(users: list[User], room: str, topic: str) -> list[str]:
    """All of `users` write at once. Gives what was acknowledged."""

    def speak(user: User) -> list[str]:
        bodies = [f"{topic} {number} from {user.id}" for number in range(5)]
        for body in bodies:
            user.say(room, body)
        return bodies

    with ThreadPoolExecutor() as pool:
        return [body for bodies in pool.map(speak, users) for body in bodies]


def await_all(users: list[User], room: str, said: list[str]) -> None:
    for user in users:
        eventually(f"{user.id} has it all, once", partial(user.bodies, room), lambda seen: sorted(seen) == sorted(said))


def survives_killing_the_hub(servers: list[Server]) -> None:
    synapse, successor, hub = servers
    users = plain, heir, host = [server.register() for server in servers]
    room = host.create_room(preset="public_chat", power_level_content_override={"state_default": 0})
    for user in (plain, heir):
        user.join(room, host)
    # Synapse joins with partial state, and answers this once it has the rest.
    plain.get(f"/rooms/{room}/members")
    plain.await_membership(room, heir, "join")
    host.put(f"/rooms/{room}/state/org.weft.hub", hub=hub.name, successors=[synapse.name, successor.name])
    await_hub([host, heir], room, hub)

    said = talk([host, heir], room, "ordered")
    await_all(users, room, said)
    require("Synapse's timeline", plain.bodies(room), host.bodies(room))
    require("the participant's timeline", heir.bodies(room), host.bodies(room))

    said += talk(users, room, "mixed")
    with hub.killed():
        said += talk([plain, heir], room, "orphaned")
        await_hub([heir], room, successor)
        for user in (plain, heir):
            user.put(f"/rooms/{room}/state/org.example.note", by=user.id)
    await_hub([host, heir], room, successor)
    said += talk(users, room, "back")
    await_all(users, room, said)

    def states() -> set[frozenset[str]]:
        return {frozenset(event["event_id"] for event in user.get(f"/rooms/{room}/state")) for user in users}

    eventually("all have one state", states, lambda seen: len(seen) == 1)
