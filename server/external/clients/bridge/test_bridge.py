"""The bridge against a real `weft` process, whose path is in WEFT."""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from urllib.parse import quote

import pytest

REGISTRATION = """\
id: line
url: http://127.0.0.1:{port}
as_token: to-weft
hs_token: to-bridge
sender_localpart: linebot
rate_limited: false
de.sorunome.msc2409.push_ephemeral: true
push_ephemeral: true
org.matrix.msc3202: true
namespaces:
  users:
  - regex: ^@line_.*:bridged\\.test$
    exclusive: true
  aliases:
  - regex: ^#line_.*:bridged\\.test$
    exclusive: true
"""
TRANSACTIONS = itertools.count()


def free_port():
    """A port below the ephemeral range, so that no outgoing connection takes it while its owner is down."""
    for port in range(2000 + os.getpid() % 7000, 10_000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                yield port


def eventually(look):
    deadline = time.monotonic() + 60
    while not (seen := look()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return seen


class World:
    def __init__(self, folder):
        self.folder, self.processes, self.token = folder, {}, None
        own, bridge = itertools.islice(free_port(), 2)
        self.url = f"http://127.0.0.1:{own}"
        (folder / "line.yaml").write_text(REGISTRATION.format(port=bridge))
        (folder / "weft.toml").write_text(
            f"server_name = 'bridged.test'\nlisteners = [{{ address = '127.0.0.1:{own}' }}]\n"
            "appservices = ['line.yaml']\nregistration.open = true\nfederation.notaries = []\n"
        )

    def start(self, name):
        """Starts "weft" or "bridge", and waits until it says that it is ready."""
        command, ready = {
            "weft": ([os.environ["WEFT"], "serve", "--config", "weft.toml"], "is listening"),
            "bridge": (
                [sys.executable, Path(__file__).with_name("bridge.py"), self.url, "bridged.test", "line.yaml"],
                '"ready"',
            ),
        }[name]
        log = self.folder / name
        with log.open("a") as out:
            before = log.read_text().count(ready)
            streams = {"stderr" if name == "weft" else "stdout": out}
            self.processes[name] = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.PIPE, **streams)
        eventually(lambda: log.read_text().count(ready) > before)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.communicate()

    def call(self, method, path, body=None, token=None):
        request = urllib.request.Request(
            f"{self.url}/_matrix/client/v3{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {token or self.token}"},
            method=method,
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)

    def say(self, room, text):
        self.call("PUT", f"/rooms/{room}/send/m.room.message/{next(TRANSACTIONS)}", {"msgtype": "m.text", "body": text})

    def from_network(self, **line):
        """Gives the event that the bridge made of a line."""
        before = len(self.relayed("sent"))
        self.processes["bridge"].stdin.write(json.dumps(line).encode() + b"\n")
        self.processes["bridge"].stdin.flush()
        sent = eventually(lambda: self.relayed("sent")[before:])[0]
        return self.call("GET", f"/rooms/{line['room']}/event/{sent['event']}")

    def relayed(self, kind):
        lines = map(json.loads, (self.folder / "bridge").read_text().split("\n")[:-1])
        return [line for line in lines if line.pop("kind") == kind]

    def texts(self):
        return [message["text"] for message in self.relayed("message")]


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    try:
        world.start("weft")
        world.start("bridge")
        account = {"username": "alice", "password": "secret", "auth": {"type": "m.login.dummy"}}
        world.token = world.call("POST", "/register", account)["access_token"]
        yield world
    finally:
        for name in list(world.processes):
            world.kill(name)


def portal(world):
    return world.call("POST", f"/join/{quote('#line_rust:bridged.test')}", {})["room_id"]


def test_an_alias_opens_a_portal_that_relays_both_ways(world):
    room = portal(world)
    event = world.from_network(room=room, nick="Bob", text="hello alice", ts=1234)
    assert (event["sender"], event["origin_server_ts"]) == ("@line_bob:bridged.test", 1234)
    assert event["content"]["body"] == "hello alice"
    assert world.call("GET", f"/rooms/{room}/joined_members")["joined"][event["sender"]]["display_name"] == "Bob"

    world.call("PUT", f"/rooms/{room}/typing/@alice:bridged.test", {"typing": True, "timeout": 60_000})
    world.say(room, "hello bob")
    assert eventually(world.texts) == ["hello bob"]
    assert world.relayed("typing") == [{"room": room, "users": ["@alice:bridged.test"]}]


def test_the_bot_takes_an_invite_and_brings_its_ghosts_into_a_private_room(world):
    world.say(world.call("POST", "/createRoom", {})["room_id"], "not for the bridge")
    room = world.call("POST", "/createRoom", {"invite": ["@linebot:bridged.test"]})["room_id"]
    assert eventually(lambda: world.relayed("joined")) == [{"room": room}]
    assert world.from_network(room=room, nick="Carol", text="psst", ts=1)["sender"] == "@line_carol:bridged.test"
    world.say(room, "for the bridge")
    assert eventually(world.texts) == ["for the bridge"]


def test_a_message_for_the_bots_device_reaches_the_bridge(world):
    world.call("PUT", "/devices/BRIDGE", {}, token="to-weft")
    world.call("PUT", "/sendToDevice/m.dummy/1", {"messages": {"@linebot:bridged.test": {"*": {}}}})
    assert eventually(lambda: world.relayed("to_device")) == [{"sender": "@alice:bridged.test", "device": "BRIDGE"}]


def test_the_bridge_misses_nothing_while_it_and_the_server_are_down(world):
    room = portal(world)
    world.kill("bridge")
    said = [f"missed {number}" for number in range(150)]
    for text in said:
        world.say(room, text)
    world.kill("weft")
    world.start("weft")
    world.start("bridge")
    world.say(room, "back")
    eventually(lambda: "back" in world.texts())
    assert world.texts() == [*said, "back"]
