"""What Synapse keeps only with an experimental feature switched on."""

import uuid

import pytest
import yaml

from client import RefusedError, User, segment
from configs import write
from moving import require_clean_log, run_import
from world import inline, send, send_to_device, to_device_texts

UNSTABLE = "/_matrix/client/unstable"
DEHYDRATED = f"{UNSTABLE}/org.matrix.msc3814.v1/dehydrated_device"
HOUR_MS = 3_600_000


def switch_on(deployment, *proposals):
    """A later file's key replaces the whole of an earlier one's."""
    features = yaml.safe_load(deployment.yaml.read_text())["experimental_features"]
    features |= {f"{proposal}_enabled": True for proposal in proposals}
    # An old Synapse has the first form of dehydrated devices on, and refuses to have both.
    features["msc2697_enabled"] = False
    write(deployment.home / "conf.d/proposals.yaml", {"experimental_features": features})


def subscription(room, root):
    return f"{UNSTABLE}/io.element.msc4306/rooms/{room}/thread/{segment(root)}/subscription"


def reply(user, room, root):
    relation = {"rel_type": "m.thread", "event_id": root}
    return send(user, room, "m.room.message", {"msgtype": "m.text", "body": "reply", "m.relates_to": relation})


def status_of(request):
    with pytest.raises(RefusedError) as refusal:
        request()
    return refusal.value.status


def test_a_dehydrated_device_comes_with_its_keys_and_messages(world, weft):
    deployment, alice, dave = world.deployment, world["alice"], world["dave"]
    data = {"algorithm": "m.dehydration.v2", "device_pickle": "pickled"}
    keys = {"user_id": alice.id, "device_id": "DRY", "algorithms": [], "keys": {"ed25519:DRY": "key"}, "signatures": {}}
    switch_on(deployment, "msc3814")
    with deployment.synapse_running():
        alice.put(DEHYDRATED, device_id="DRY", device_data=data, device_keys=keys, initial_device_display_name="Dry")
        send_to_device(dave, User(alice.port, {**alice.session, "device_id": "DRY"}), "while away")
    run_import(deployment, weft)
    with deployment.weft_running(weft):
        assert alice.get(DEHYDRATED) == {"device_id": "DRY", "device_data": data}
        assert to_device_texts(alice.get(f"{DEHYDRATED}/DRY/events")) == ["while away"]
        shown = dave.post("/keys/query", device_keys={alice.id: ["DRY"]})["device_keys"][alice.id]
        assert shown["DRY"]["keys"] == keys["keys"]
    require_clean_log(deployment)


def test_subscriptions_and_sticky_events_come(world, weft):
    deployment, alice, dave = world.deployment, world["alice"], world["dave"]
    if not deployment.is_at_least(163):
        pytest.skip("this Synapse may have neither")
    switch_on(deployment, "msc4306", "msc4354")
    with deployment.synapse_running():
        room = alice.create_room(preset="public_chat")
        path = f"/rooms/{room}/send/org.example.pin/{uuid.uuid4()}?org.matrix.msc4354.sticky_duration_ms={HOUR_MS}"
        sticky = alice.put(path, note="stays")["event_id"]
        manual, automatic, ended = (alice.say(room, body) for body in ("manual", "automatic", "ended"))
        old = reply(alice, room, ended)
        alice.put(subscription(room, manual))
        alice.put(subscription(room, automatic), automatic=reply(alice, room, automatic))
        alice.put(subscription(room, ended))
        alice.raw("DELETE", subscription(room, ended))
        new = reply(alice, room, ended)
    run_import(deployment, weft)
    with deployment.weft_running(weft):
        assert alice.get(subscription(room, manual)) == {"automatic": False}
        assert alice.get(subscription(room, automatic)) == {"automatic": True}
        assert status_of(lambda: alice.get(subscription(room, ended))) == 404
        assert status_of(lambda: alice.put(subscription(room, ended), automatic=old)) == 409
        alice.put(subscription(room, ended), automatic=new)

        dave.join(room, alice)
        short = inline({"room": {"rooms": [room], "timeline": {"limit": 1}}})
        [event] = dave.get(f"/sync?filter={short}")["rooms"]["join"][room]["msc4354_sticky"]["events"]
        assert event["event_id"] == sticky
        assert 0 < event["unsigned"]["msc4354_sticky_duration_ttl_ms"] < HOUR_MS
    require_clean_log(deployment)
