"""Requests and events in the peer's name, for what a Synapse would never send itself."""

import hashlib
import json
import time
import uuid
from typing import Any

from canonicaljson import encode_canonical_json
from signedjson.key import decode_signing_key_base64
from signedjson.sign import sign_json
from unpaddedbase64 import encode_base64

from client import fetch, segment
from deployment import Deployment
from servers import x_matrix
from world import World

FEDERATION = "/_matrix/federation/v1"


def peer_headers(deployment: Deployment, method: str, path: str, content: object = None) -> dict[str, str]:
    request = {"method": method, "uri": path, "origin": deployment.peer_name, "destination": deployment.name}
    return x_matrix(request if content is None else {**request, "content": content}, deployment.plan.peer_key)


def ask_as_peer(deployment: Deployment, method: str, path: str, content: object = None) -> Any:
    body = None if content is None else json.dumps(content).encode()
    headers = {**peer_headers(deployment, method, path, content), "Content-Type": "application/json"}
    return json.loads(fetch(deployment.ports["home"], method, path, body, headers))


def send_as_peer(world: World, room: str, sender: str, parent: str, depth: int, **fields: object) -> str:
    """For a room of version 10, and a type of event whose content a redaction empties. Gives the event's ID."""
    deployment, now = world.deployment, int(time.time() * 1000)
    needed = {("m.room.create", ""), ("m.room.power_levels", ""), ("m.room.member", sender)}
    state = world["alice"].get(f"/rooms/{room}/state")
    auth = [event["event_id"] for event in state if (event["type"], event["state_key"]) in needed]
    place = {"room_id": room, "prev_events": [parent], "auth_events": auth, "depth": depth}
    event = {**place, "sender": sender, "origin_server_ts": now, **fields}
    event["hashes"] = {"sha256": encode_base64(hashlib.sha256(encode_canonical_json(event)).digest())}
    redacted = {**{key: value for key, value in event.items() if key != "redacts"}, "content": {}}
    event_id = f"${encode_base64(hashlib.sha256(encode_canonical_json(redacted)).digest(), urlsafe=True)}"
    key = decode_signing_key_base64(*deployment.plan.peer_key.split())
    event["signatures"] = sign_json(redacted, deployment.peer_name, key)["signatures"]
    transaction = {"origin": deployment.peer_name, "origin_server_ts": now, "pdus": [event]}
    ask_as_peer(deployment, "PUT", f"{FEDERATION}/send/{uuid.uuid4()}", transaction)
    return event_id


def depth_of(deployment: Deployment, event: str) -> int:
    return int(ask_as_peer(deployment, "GET", f"{FEDERATION}/event/{segment(event)}")["pdus"][0]["depth"])
