"""Keys for encryption, with real signatures, and key backups."""

import os
from typing import Any

from signedjson.key import encode_verify_key_base64, generate_signing_key, get_verify_key
from signedjson.sign import sign_json
from unpaddedbase64 import encode_base64

from client import User, eventually, require, segment
from world import World, send_to_device

ONE_TIME = "signed_curve25519"
BACKUP = "m.megolm_backup.v1.curve25519-aes-sha2"


def noise() -> str:
    return str(encode_base64(os.urandom(32)))


def public(key: Any) -> str:
    return str(encode_verify_key_base64(get_verify_key(key)))


def signed(value: dict[str, Any], user: User, key: Any) -> Any:
    return sign_json({name: part for name, part in value.items() if name != "signatures"}, user.id, key)


class Device:
    """It publishes its keys as it is made."""

    def __init__(self, user: User) -> None:
        self.user, self.key = user, generate_signing_key(user.device)
        keys = {f"curve25519:{user.device}": noise(), f"ed25519:{user.device}": public(self.key)}
        algorithms = ["m.olm.v1.curve25519-aes-sha2", "m.megolm.v1.aes-sha2"]
        description = {"user_id": user.id, "device_id": user.device, "algorithms": algorithms, "keys": keys}
        self.published = signed(description, user, self.key)
        user.post("/keys/upload", device_keys=self.published)

    def stock(self, count: int) -> dict[str, Any]:
        """Uploads so many one-time keys, and a fallback key."""
        once = {f"{ONE_TIME}:A{number}": signed({"key": noise()}, self.user, self.key) for number in range(count)}
        fallback = {f"{ONE_TIME}:F": signed({"key": noise(), "fallback": True}, self.user, self.key)}
        self.user.post("/keys/upload", one_time_keys=once, fallback_keys=fallback)
        return {"once": once, "fallback": fallback}


class Identity:
    """Cross-signing keys, which sign `device` and are signed by it."""

    def __init__(self, device: Device) -> None:
        self.user, self._keys, published = device.user, {}, {}
        for usage in ("master", "self_signing", "user_signing"):
            key = self._keys[usage] = generate_signing_key("")
            key.version = public(key)
            description = {"user_id": self.user.id, "usage": [usage], "keys": {f"ed25519:{key.version}": key.version}}
            is_master = usage == "master"
            published[f"{usage}_key"] = (
                description if is_master else signed(description, self.user, self._keys["master"])
            )
        self.user.post("/keys/device_signing/upload", **published)
        self.master, self.master_id = published["master_key"], self._keys["master"].version
        self._upload(self.user, self.user.device, signed(device.published, self.user, self._keys["self_signing"]))
        self._upload(self.user, self.master_id, signed(self.master, self.user, device.key))

    def trust(self, other: "Identity") -> None:
        eventually(
            f"{self.user.id} sees the master key of {other.user.id}",
            lambda: self.user.post("/keys/query", device_keys={other.user.id: []})["master_keys"].get(other.user.id),
        )
        self._upload(other.user, other.master_id, signed(other.master, self.user, self._keys["user_signing"]))

    def _upload(self, owner: User, key_id: str, key: Any) -> None:
        answer = self.user.post("/keys/signatures/upload", **{owner.id: {key_id: key}})
        require("the refused signatures", answer["failures"], {})


def claim(claimant: User, owner: User) -> Any:
    answer = claimant.post("/keys/claim", one_time_keys={owner.id: {owner.device: ONE_TIME}})
    return answer["one_time_keys"][owner.id][owner.device]


def devices_seen(observer: User, owner: User) -> Any:
    return observer.post("/keys/query", device_keys={owner.id: []})["device_keys"].get(owner.id, {})


def add_keys(world: World) -> None:
    devices = {name: Device(world[name]) for name in ("alice", "alice phone", "bob", "Carol", "pat")}
    stock = devices["alice"].stock(5)
    [claimed] = claim(world["pat"], world["alice"])
    del stock["once"][claimed]
    world.notes["alice's stock"] = stock
    devices["bob"].stock(0)
    claim(world["alice"], world["bob"])

    alice, bob, pat = (Identity(devices[name]) for name in ("alice", "bob", "pat"))
    for truster, trusted in ((alice, bob), (bob, alice), (alice, pat), (pat, alice)):
        truster.trust(trusted)
    eventually(
        "the self-signing key's signature has reached the server",
        lambda: devices_seen(world["alice"], pat.user)[pat.user.device]["signatures"][pat.user.id],
        lambda signatures: len(signatures) == 2,
    )


def add_backups(world: World) -> None:
    """Alice has a deleted backup, a replaced one and a current one. Bob's only one is deleted."""
    for name, count in (("alice", 3), ("bob", 1)):
        user = world[name]
        for number in range(count):
            version = user.post("/room_keys/version", algorithm=BACKUP, auth_data={"public_key": noise()})["version"]
            for index in range(number + 2):
                room, data = world.rooms["lobby" if index else "secret"], {"ciphertext": noise(), "mac": noise()}
                key = {"first_message_index": index, "forwarded_count": number, "is_verified": index == 1}
                user.put(f"/room_keys/keys/{room}/{segment(noise())}?version={version}", session_data=data, **key)
            if number == 0:
                user.raw("DELETE", f"/room_keys/version/{version}")
            world.note("backups", [name, version])


def add_waiting_messages(world: World) -> None:
    phone = world["alice phone"]
    for number in range(3):
        send_to_device(world["bob"], phone, f"waiting {number}")
    send_to_device(world["pat"], phone, "waiting, from afar")
    eventually("all four wait", lambda: len(phone.get("/sync")["to_device"]["events"]) == 4)
