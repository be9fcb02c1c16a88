"""Cuts the wire, changes one room on every side, heals, and requires that all servers agree.

A seed fixes the room's version and host, the cuts and the changes. Timing is real, so two runs can still differ.
"""

import random
from collections.abc import Callable
from http import HTTPStatus

from client import RefusedError, User, eventually, require, segment
from servers import Server


class Trial:
    """Each server has an admin, whose rights nobody can take, and a member, whom the admins fight over."""

    def __init__(self, servers: list[Server], seed: int) -> None:
        self.random = random.Random(seed)
        self.servers = self.random.sample(servers, len(servers))
        self.admins = [server.register() for server in self.servers]
        self.members = [server.register() for server in self.servers]
        self.said: list[str] = []
        host = self.admins[0]
        self.room = host.create_room(
            preset="public_chat", room_version=self.random.choice(["6", "10", "11", "12", "1", "2"])
        )
        for user in self.admins[1:] + self.members:
            user.join(self.room, host)
            host.await_membership(self.room, user, "join")
            # Synapse joins with partial state, and answers this once it has the rest.
            user.get(f"/rooms/{self.room}/members")
        self.set_levels(host, dict.fromkeys([admin.id for admin in self.admins[1:]], 100))
        self.settle()

    def set_levels(self, sender: User, levels: dict[str, int]) -> None:
        path = f"/rooms/{self.room}/state/m.room.power_levels"
        content = sender.get(path)
        sender.put(path, **{**content, "users": {**content.get("users", {}), **levels}})

    def change(self) -> None:
        pick, room = self.random.choice, f"/rooms/{self.room}"
        admin, member, text = pick(self.admins), pick(self.members), f"{self.random.getrandbits(32):x}"
        anyone, level, rule = pick([admin, member]), pick([0, 50, 75]), pick(["public", "invite"])
        changes: list[Callable[[], object]] = [
            lambda: anyone.put(f"{room}/state/m.room.topic", topic=text),
            lambda: anyone.put(f"{room}/state/m.room.name", name=text),
            lambda: admin.put(f"{room}/state/m.room.join_rules", join_rule=rule),
            lambda: self.set_levels(admin, {member.id: level}),
            lambda: self.set_levels(admin, {member.id: 50}),
            lambda: admin.post(f"{room}/kick", user_id=member.id),
            lambda: admin.post(f"{room}/ban", user_id=member.id),
            lambda: admin.put(f"{room}/state/m.room.member/{member.id}", membership="leave"),
            lambda: member.put(f"{room}/state/m.room.member/{member.id}", membership="join", displayname=text),
            lambda: member.put(f"{room}/state/m.room.member/{member.id}", membership="leave"),
        ]
        try:
            pick(changes)()
        except RefusedError as refusal:
            if refusal.status != HTTPStatus.FORBIDDEN:
                raise
        if pick([True, False]):
            self.said.append(admin.say(self.room, text))

    def await_messages(self, admin: User) -> None:
        def counts() -> dict[str, int]:
            seen = [event["event_id"] for event in admin.history(self.room)]
            return {event: seen.count(event) for event in self.said if seen.count(event) != 1}

        eventually(f"{admin.id} has each message of {self.room} once", counts, lambda wrong: not wrong)

    def settle(self) -> None:
        """Has each server in turn close the forks that it knows of."""
        for sender in self.admins:
            self.said.append(sender.say(self.room, "settle"))
            for admin in self.admins:
                admin.await_event(self.room, self.said[-1])

    def state_ids(self, server: Server, event: str) -> list[str]:
        asker = next(other for other in self.servers if other is not server)
        answer = asker.ask(server, f"/_matrix/federation/v1/state_ids/{segment(self.room)}?event_id={segment(event)}")
        return sorted(answer["pdu_ids"])

    def current_states(self) -> set[frozenset[str]]:
        return {frozenset(e["event_id"] for e in admin.get(f"/rooms/{self.room}/state")) for admin in self.admins}

    def run(self) -> None:
        for _ in range(self.random.randint(1, 2)):
            cut = self.random.sample(self.servers, self.random.choice([1, 2, 3, 3]))
            for server in cut:
                server.relay.cut()
            try:
                for _ in range(self.random.randint(6, 24)):
                    self.change()
            finally:
                for server in cut:
                    server.relay.heal()
            # Synapse drops an event whose parents it can't fetch at once, so only Weft is held to this so early.
            for server, admin in zip(self.servers, self.admins, strict=True):
                if server.label != "synapse":
                    self.await_messages(admin)
            self.settle()
        for admin in self.admins:
            self.await_messages(admin)
        for event in self.said:
            first, *others = self.servers
            wanted = self.state_ids(first, event)
            for server in others:
                require(f"{server.label} against {first.label}, before {event}", self.state_ids(server, event), wanted)
        eventually("the current states agree", self.current_states, lambda states: len(states) == 1)


def run_seed(servers: list[Server], seed: int) -> None:
    Trial(servers, seed).run()
