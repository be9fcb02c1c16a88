"""What the members of a generated room try to do, given its state."""

import copy
from random import Random
from typing import Any

from signedjson.key import encode_verify_key_base64, get_verify_key
from signedjson.sign import sign_json

from oddities import ODD_NAMES, ODD_USERS, number, spelling
from reference import Json, Reference, State

CREATOR = "@alice:a.test"
USERS = [CREATOR, "@amy:a.test", "@bob:b.test", "@bea:b.test", "@cy:c.test"]
AUTHORISER = "join_authorised_via_users_server"
CREATE, LEVELS, MEMBER, OFFER = "m.room.create", "m.room.power_levels", "m.room.member", "m.room.third_party_invite"
THRESHOLDS = ["ban", "events_default", "invite", "kick", "redact", "state_default", "users_default"]


def act(sender: str, kind: str, key: str | None, content: Json) -> Json:
    return {"sender": sender, "type": kind, "content": content} | ({} if key is None else {"state_key": key})


class Acts:
    def __init__(self, random: Random, reference: Reference, identity_keys: list[Any]) -> None:
        self.random, self.reference, self.identity_keys = random, reference, identity_keys
        self.users = USERS + random.sample(ODD_USERS, 2)
        self.floats = not reference.version.strict_canonicaljson
        self.creators = [CREATOR]
        self.state: State = {}

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def content(self, kind: str, key: str) -> Json:
        id = self.state.get((kind, key))
        return copy.deepcopy(self.reference.events[id].get_pdu_json()["content"]) if id else {}

    def sender(self) -> str:
        joined = [user for user in self.users if self.content(MEMBER, user).get("membership") == "join"]
        return (
            CREATOR if self.chance(0.35) else self.random.choice(joined if joined and self.chance(0.9) else self.users)
        )

    def anyone(self) -> str:
        return self.random.choice(ODD_NAMES if self.chance(0.12) else self.users)

    def create(self) -> Json:
        content: Json = {"room_version": self.reference.version.identifier}
        if content["room_version"] == "1" and self.chance(0.5):
            del content["room_version"]
        if not self.reference.version.implicit_room_creator or self.chance(0.2):
            content["creator"] = self.random.choice(self.users) if self.chance(0.1) else CREATOR
        if self.chance(0.1):
            content["m.federate"] = self.random.choice([True, True, False, None, 1, "true"])
        if self.chance(0.4):
            content["additional_creators"] = [self.anyone(), self.anyone()]
            self.creators += content["additional_creators"]
        return act(CREATOR, CREATE, "", content)

    def founding(self) -> list[Json]:
        """What follows the create event. Some rooms go without a part of it."""
        ranked = set(self.users) - set(self.creators if self.reference.version.msc4289_creator_power_enabled else [])
        users = {user: 100 if user == CREATOR else self.random.choice([0, 50, 50, 75]) for user in sorted(ranked)}
        levels = act(CREATOR, LEVELS, "", {"users": {user: level for user, level in users.items() if user[0] == "@"}})
        rest = [levels, act(CREATOR, "m.room.join_rules", "", {"join_rule": "public"})]
        rest += [act(user, MEMBER, user, {"membership": "join"}) for user in self.random.sample(self.users[1:], 3)]
        return [act(CREATOR, MEMBER, CREATOR, {"membership": "join"}), *(one for one in rest if self.chance(0.9))]

    def next(self, state: State) -> Json:
        self.state = state
        kinds = [self.membership, self.levels, self.join_rule, self.offer, self.third_party_invite, self.other]
        return self.random.choices(kinds, [9, 6, 2, 1, 2, 4])[0]()

    def membership(self) -> Json:
        membership = self.random.choice(["join", "join", "join", "invite", "invite", "leave", "leave", "ban", "knock"])
        sender, target = self.sender(), self.anyone()
        if self.chance({"join": 0.95, "knock": 0.95, "leave": 0.4}.get(membership, 0.05)):
            sender = target = self.random.choice(self.users)
        content: Json = {"membership": membership, "displayname": self.random.choice(["x", None])}
        if self.chance(0.5 if membership == "join" else 0.1):
            content[AUTHORISER] = self.sender() if self.chance(0.9) else self.anyone()
        return act(sender, MEMBER, target, content)

    def levels(self) -> Json:
        content = self.content(LEVELS, "")
        odd = 0.08 if self.reference.version.enforce_int_power_levels else 0.35
        for _ in range(self.random.randint(1, 2)):
            kinds = [LEVELS, MEMBER, OFFER, "m.room.topic", "m.room.message", "m.room.redaction", ""]
            places = [("", self.random.choice(THRESHOLDS)), ("users", self.anyone())]
            name, key = self.random.choice(
                [*places, *places, ("events", self.random.choice(kinds)), ("notifications", "room")]
            )
            if name and not isinstance(content.get(name), dict):
                content[name] = {}
            table, level = content[name] if name else content, self.random.choice([-5, 0, 0, 25, 50, 50, 75, 100, 101])
            if self.chance(0.2):
                table.pop(key, None)
            else:
                table[key] = spelling(self.random, level, self.floats) if self.chance(odd) else level
        return act(self.sender(), LEVELS, "", content)

    def join_rule(self) -> Json:
        rules = ["public", "public", "invite", "knock", "restricted", "restricted", "knock_restricted", "private"]
        return act(self.sender(), "m.room.join_rules", "", {"join_rule": self.random.choice(rules), "allow": []})

    def offer(self) -> Json:
        keys = [encode_verify_key_base64(get_verify_key(key)) for key in self.identity_keys]
        keys += [keys[0] + "=", keys[0].replace("+", "-").replace("/", "_"), " \n\n " + keys[0], "!" + keys[1], "AAAA"]
        content: Json = {"public_key": self.random.choice(keys)} if self.chance(0.8) else {}
        if self.chance(0.7):
            content["public_keys"] = [{"public_key": key} for key in self.random.sample(keys, 2)]
        return act(self.sender(), OFFER, self.random.choice("ab"), content)

    def third_party_invite(self) -> Json:
        offers = [(key, id) for (kind, key), id in sorted(self.state.items()) if kind == OFFER]
        if not offers:
            return self.offer()
        (token, id), target = self.random.choice(offers), self.anyone()
        signed: Json = {"mxid": target if self.chance(0.9) else self.anyone(), "token": token}
        if self.floats and self.chance(0.2):
            signed["extra"] = number(self.random)
        for server in self.random.sample(["id.test", "other.test"], self.random.randint(1, 2)):
            sign_json(signed, server, self.random.choice(self.identity_keys))
        sender = self.reference.events[id].sender if self.chance(0.9) else self.sender()
        return act(sender, MEMBER, target, {"membership": "invite", "third_party_invite": {"signed": signed, "a": 1}})

    def other(self) -> Json:
        sender = self.sender()
        content: Json = {"body": number(self.random) if self.chance(0.5 if self.floats else 0.05) else "é\x7f\u2028\n"}
        return self.random.choice(
            [
                act(sender, "m.room.message", None, content),
                act(sender, "m.room.topic", "", content),
                act(sender, "m.room.topic", self.random.choice([sender, self.anyone()]), content),
                act(sender, "m.room.history_visibility", "", content | {"history_visibility": "shared"}),
                act(sender, "m.room.aliases", self.random.choice(["a.test", "b.test", ""]), content | {"aliases": []}),
                # A redaction that took effect would change what later checks read, at a time that differs by design.
                act(sender, "m.room.redaction", None, {"redacts": "$unknown"}) | {"redacts": "$unknown"},
                act(sender, CREATE, "", {"creator": sender}),
            ]
        )
