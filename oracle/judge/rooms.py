"""A room that is a function of its seed: signed events with forks, each with Synapse's verdict."""

import hashlib
import json
from contextlib import suppress
from random import Random
from types import SimpleNamespace
from typing import Any

from canonicaljson import encode_canonical_json
from signedjson.key import decode_signing_key_base64, encode_verify_key_base64, get_verify_key
from synapse.crypto.event_signing import compute_content_hash, compute_event_signature
from synapse.event_auth import auth_types_for_event
from synapse.synapse_rust.events import redact_event_dict
from unpaddedbase64 import encode_base64

from acts import AUTHORISER, CREATE, Acts
from oddities import spoil, spoil_envelope
from reference import Json, Reference, State, Verdict

VERSIONS = [str(version) for version in range(1, 13)]


def key_of(name: str) -> Any:
    return decode_signing_key_base64("ed25519", "1", encode_base64(hashlib.sha256(name.encode()).digest()))


KEYS = {server: key_of(server) for server in ["a.test", "b.test", "c.test"]}


class Room:
    def __init__(self, seed: int) -> None:
        self.seed, self.random, self.version = seed, Random(seed), VERSIONS[seed % len(VERSIONS)]
        self.reference = Reference(self.version, {server: get_verify_key(key) for server, key in KEYS.items()})
        self.acts = Acts(self.random, self.reference, [key_of("first"), key_of("second")])
        self.events: list[Json] = []
        self.verdicts: list[Verdict] = []
        self.tips: list[str] = []
        self.merges = 0
        # Merges at which Synapse's resolver raises, so that it has no answer to compare.
        self.unresolvable = 0

        chance = self.acts.chance
        self.add(self.acts.create(), [], {}, chance(0.15))
        if self.verdicts[0].verdict != "accepted":
            return
        for event in self.acts.founding():
            self.add(event, self.tips[-1:], self.reference.resolve(self.tips[-1:]), chance(0.05))
        # A room that has lost its way to any accepted event teaches nothing more.
        while len(self.events) < 80 and any(one.verdict == "accepted" for one in self.verdicts[-15:]):
            parents = self.parents()
            try:
                before = self.reference.resolve(parents)
            except Exception:
                self.unresolvable += 1
                parents = parents[:1]
                before = self.reference.resolve(parents)
            self.add(self.acts.next(before), parents, before, chance(0.3))

    def parents(self) -> list[str]:
        if self.acts.chance(0.5 if len(self.tips) < 2 else 0.1):
            return [self.random.choice(list(self.reference.events)[-12:])]
        count = self.random.choice([1, 1, 1, 2, 2, 3])
        return self.random.sample(self.tips, min(count, len(self.tips)))

    def citations(self, event: Json, state: State) -> list[str]:
        slots = {("m.room.power_levels", ""), ("m.room.member", event["sender"]), (CREATE, "")}
        with suppress(AttributeError, KeyError, TypeError):
            slots = auth_types_for_event(self.reference.version, SimpleNamespace(**event))
        if self.reference.version.msc4291_room_ids_as_hashes:
            slots.discard((CREATE, ""))
        return [id for slot, id in sorted(state.items()) if slot in slots]

    def add(self, event: Json, parents: list[str], before: State, odd: bool) -> None:
        random, first = self.random, not self.events
        twist = random.choice(["content"] * 5 + ["envelope"] * 2 + ["citations"] * 2 + ["seal"] * 2) if odd else ""
        if twist == "content":
            spoil(random, event["content"], self.acts.floats)
        event |= {"prev_events": parents, "auth_events": self.citations(event, before), "depth": len(self.events)}
        event["origin_server_ts"] = random.choice([len(self.events), len(self.events), 40, random.randrange(-9, 80)])
        if not (first and self.reference.version.msc4291_room_ids_as_hashes):
            event["room_id"] = self.reference.room or random.choice(["!room:a.test"] * 30 + ["!room:b.test"])
        if twist == "citations" and not first:
            self.miscite(event)
        if self.reference.names_events:
            self.name(event, odd)
        # A room starts only with a create event in its own slot.
        if twist == "envelope" and not first:
            spoil_envelope(random, event)
        event = self.seal(event, twist == "seal")
        verdict = self.reference.receive(json.dumps(event), before)
        self.events.append(event)
        self.verdicts.append(verdict)
        if verdict.verdict == "accepted":
            self.merges += len({tuple(sorted(self.reference.after[parent].values())) for parent in parents}) > 1
        if verdict.verdict == "accepted" or (verdict.verdict == "rejected" and self.acts.chance(0.2)):
            self.tips = [tip for tip in self.tips if tip not in parents] + [verdict.id]

    def name(self, event: Json, odd: bool) -> None:
        """Gives an event the form of versions 1 and 2, and often a depth that ties or is false."""
        random, number = self.random, len(self.events)
        server = random.choice([*KEYS, "d.test"]) if self.acts.chance(0.08) else event["sender"].partition(":")[2]
        event["event_id"] = f"${number}{random.choice(['', '', 'é', '/ +'])}:{server}"
        true_depth = max((self.reference.events[id].depth for id in event["prev_events"]), default=0) + 1
        event["depth"] = min(random.choice([true_depth] * 4 + [number // 8, random.randrange(80)]), 2**40)
        for field in ["prev_events", "auth_events"]:
            event[field] = [[id, random.choice([{}, {"sha256": "unread"}])] for id in event[field]]
            if odd and event[field] and self.acts.chance(0.03):
                id = event[field][0][0]
                event[field][0] = random.choice([id, [id], [id, None], [id, {"sha256": 5}], [id, {}, {}], [5, {}]])
        if event["type"] == "m.room.redaction":
            event["redacts"] = random.choice([*(f"$unknown:{server}" for server in KEYS), "$unknown", "x:b.test", 5])

    def miscite(self, event: Json) -> None:
        cited, other = event["auth_events"], self.random.choice(list(self.reference.events))
        match self.random.randrange(6):
            case 0 | 1:
                event["auth_events"] = self.citations(event, self.reference.after[other])
            case 2:
                event["auth_events"] = self.random.sample(cited, max(len(cited) - 1, 0))
            case 3:
                cited.append(other)
            case 4:
                cited += cited[:1] * self.random.choice([1, 10])
            case _:
                event["prev_events"] = event["prev_events"] * self.random.choice([2, 21])

    def seal(self, event: Json, badly: bool) -> Json:
        fault = self.random.randrange(8) if badly else None
        if fault == 0:
            self.sign(event)
            spare = 65_536 - len(encode_canonical_json(event | {"padding": ""}))
            event["padding"] = "x" * (spare - self.random.choice([-1, 0, 13, 14, 15]))
        self.sign(event)
        match fault:
            case 1 | 2:
                return dict(redact_event_dict(self.reference.version, event))
            case 3:
                event["content"]["added"] = 1
            # Synapse would not notice this in a third-party invite. Weft does, by design.
            case 4 if "third_party_invite" not in event["content"]:
                event["depth"] += 1
            # Nor would it check the signature of the server in such an invite's ID.
            case 5 | 6 if not (self.reference.names_events and "third_party_invite" in str(event.get("content"))):
                spoil(self.random, event["signatures"], False)
            case 7:
                hash = event["hashes"]["sha256"]
                hashes = [hash + "=", hash.replace("/", "_"), hash[:-2], hash[:-3], "é", 5]
                self.sign(event, self.random.choice([{}, *({"sha256": other} for other in hashes)]))
        return event

    def sign(self, event: Json, hashes: Json | None = None) -> None:
        honest = {"sha256": encode_base64(compute_content_hash(event, hashlib.sha256)[1])}
        event["hashes"], event["signatures"] = honest if hashes is None else hashes, {}
        content = event.get("content")
        users = [
            event["sender"],
            content.get(AUTHORISER) if isinstance(content, dict) and self.acts.chance(0.9) else "",
        ]
        if self.reference.names_events and self.acts.chance(0.97 if "third_party_invite" not in str(content) else 1):
            users.append(event.get("event_id", ""))
        for server in sorted({str(user).partition(":")[2] for user in users} & set(KEYS)):
            # What has no type or content has no redacted form to sign.
            with suppress(ValueError, RuntimeError):
                event["signatures"] = compute_event_signature(self.reference.version, event, server, KEYS[server])

    def dag(self) -> str:
        """The room as one line of JSON, in the form of a canonical DAG file."""
        keys = {server: {"ed25519:1": encode_verify_key_base64(key)} for server, key in self.reference.keys.items()}
        return json.dumps({"room_version": self.version, "server_keys": keys, "events": self.events})
