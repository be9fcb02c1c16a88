"""The real synadm against a daemon on loopback. `./x synadm` runs this, with the binary in $WEFT."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from uuid import uuid4

import pytest
import requests

NAME = "example.test"


def eventually(look):
    deadline = time.monotonic() + 60
    while not (seen := look()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return seen


class Client:
    def __init__(self, url, token=None, user=None):
        self.url, self.token, self.id = url, token, user
        self.session = requests.Session()
        self.session.trust_env = False

    def call(self, method, path, body=None, **more):
        url = self.url + (path if path.startswith("/_") else f"/_matrix/client/v3{path}")
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return self.session.request(method, url, json=body, headers=headers, timeout=60, **more)

    def ok(self, method, path, body=None, **more):
        answer = self.call(method, path, body, **more)
        assert answer.ok, answer.text
        return answer.json()

    def error(self, method, path, body=None):
        return self.call(method, path, body).json().get("errcode")

    def enter(self, path, body):
        session = Client(self.url).ok("POST", path, body)
        return Client(self.url, session["access_token"], session["user_id"])

    def log_in(self, password="secret"):
        return self.enter("/login", self.credentials(password))

    def credentials(self, password):
        return {"type": "m.login.password", "identifier": {"type": "m.id.user", "user": self.id}, "password": password}

    def room(self, **options):
        return self.ok("POST", "/createRoom", options)["room_id"]

    def say(self, room, **content):
        return self.ok("PUT", f"/rooms/{room}/send/m.room.message/{uuid4()}", {"msgtype": "m.text"} | content)

    def upload(self, size=10):
        return self.ok("POST", "/_matrix/media/v3/upload?filename=a.bin", data=b"x" * size)["content_uri"]

    def can_download(self, uri):
        return self.call("GET", f"/_matrix/client/v1/media/download/{uri.removeprefix('mxc://')}").ok


def registration(name, token):
    return {"username": name, "password": "secret", "auth": {"type": "m.login.registration_token", "token": token}}


class Synadm:
    def __init__(self, home, admin):
        self.home, self.admin = home, admin
        config = {"user": admin.id, "token": admin.token, "base_url": admin.url, "format": "minified"}
        (home / "synadm.yaml").write_text(json.dumps(config))

    def text(self, *args):
        command = [Path(sys.executable).with_name("synadm"), "--batch", "-c", self.home / "synadm.yaml", *args]
        done = subprocess.run(command, env={"HOME": self.home}, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def __call__(self, *args):
        """The last document that the command prints."""
        return json.loads([line for line in self.text(*args).splitlines() if line.startswith(("{", "["))][-1])

    def user(self, name):
        self("user", "modify", name, "--password", "secret")
        return Client(self.admin.url, user=f"@{name}:{NAME}").log_in()


@pytest.fixture
def synadm(tmp_path):
    """A new server, set up as the manual says: `weft init`, then the first account with the token from the log."""
    weft, config, log = os.environ["WEFT"], tmp_path / "weft.toml", tmp_path / "log"
    subprocess.run([weft, "init", NAME, "--config", config], check=True)
    environment = {
        "WEFT__LISTENERS": '[{ address = "127.0.0.1:0" }]',
        "WEFT__PASSWORDS__MEMORY_KIB": "8",
        "WEFT__FEDERATION__NOTARIES": "[]",
    }
    with log.open("w") as output:
        daemon = subprocess.Popen([weft, "serve", "--config", config], stderr=output, env=environment)
    try:
        address = eventually(lambda: re.search(r"listening on (\S+)\n", log.read_text()))[1]
        token = re.search(r"registration token: (\S+)", log.read_text())[1]
        yield Synadm(tmp_path, Client(f"http://{address}").enter("/register", registration("admin", token)))
    finally:
        daemon.terminate()
        daemon.wait(timeout=60)
    assert "broken invariant" not in log.read_text()


def column(rows, field):
    return [row[field] for row in rows]


def test_users_are_made_found_changed_and_closed(synadm):
    assert synadm("version")["server_version"].startswith("Weft ")
    alice, bob = synadm.user("alice"), synadm.user("bob")
    room = alice.room(room_alias_name="home")
    changed = synadm("user", "modify", "alice", "--display-name", "Zelda", "--admin", "--user-type", "bot")
    assert (changed["displayname"], changed["admin"], changed["user_type"]) == ("Zelda", True, "bot")
    assert alice.ok("GET", f"/rooms/{room}/state/m.room.member/{alice.id}")["displayname"] == "Zelda"

    page = synadm("user", "list", "--limit", "2", "--sort-by", "displayname", "--reverse")
    assert (column(page["users"], "name"), page["total"], page["next_token"]) == ([alice.id, bob.id], 3, "2")
    assert column(synadm("user", "list", "--non-admins")["users"], "name") == [bob.id]
    assert synadm("user", "list", "--exclude-user-type", "bot")["total"] == 2
    assert column(synadm("user", "search", "zel")["users"], "name") == [alice.id]
    assert alice.id in synadm.text("-o", "human", "user", "list")
    assert synadm("user", "membership", "alice")["joined_rooms"] == [f"#home:{NAME}"]
    assert synadm("user", "3pid", "a@example.test")["errcode"] == "M_NOT_FOUND"

    synadm("user", "suspend", "bob")
    assert bob.error("POST", "/createRoom", {}) == "M_USER_SUSPENDED"
    synadm("user", "modify", "bob", "--lock")
    assert bob.error("GET", "/account/whoami") == "M_USER_LOCKED"
    synadm("user", "shadow-ban", "bob")
    assert synadm("user", "details", "bob")["shadow_banned"]

    assert "successfully gdpr-erased" in synadm.text("-o", "human", "user", "deactivate", "alice", "--gdpr-erase")
    assert alice.error("GET", "/account/whoami") == "M_UNKNOWN_TOKEN"
    closed = synadm("user", "details", "alice")
    assert (closed["deactivated"], closed["erased"], closed["displayname"]) == (True, True, None)
    synadm("user", "modify", "alice", "--activate", "--password", "again")
    alice.log_in("again")


def test_passwords_logins_and_devices(synadm):
    alice = synadm.user("alice")
    synadm("user", "password", "alice", "--password", "kept", "--no-logout")
    device = alice.ok("GET", "/account/whoami")["device_id"]
    second = alice.log_in("kept")
    assert synadm("user", "whois", "alice")["devices"][device]["sessions"][0]["connections"][0]["ip"] == "127.0.0.1"
    assert column(synadm("user", "prune-devices", alice.id, "--device-id", device), "device_id") == [device]
    assert (alice.error("GET", "/account/whoami"), second.error("GET", "/account/whoami")) == ("M_UNKNOWN_TOKEN", None)
    synadm("user", "password", "alice", "--password", "new")
    assert second.error("GET", "/account/whoami") == "M_UNKNOWN_TOKEN"
    puppet = Client(alice.url, synadm("user", "login", "alice")["access_token"])
    assert puppet.ok("GET", "/account/whoami")["user_id"] == alice.id


def test_registration_tokens(synadm):
    assert len(synadm("regtok", "new", "--length", "20")["token"]) == 20
    synadm("regtok", "new", "--token", "once", "--uses-allowed", "1")
    anyone = Client(synadm.admin.url)
    anyone.ok("POST", "/register", registration("first", "once"))
    assert not anyone.call("POST", "/register", registration("second", "once")).ok
    assert column(synadm("regtok", "list", "--invalid")["registration_tokens"], "token") == ["once"]
    assert synadm("regtok", "update", "once", "--uses-allowed", "-1")["uses_allowed"] is None
    anyone.ok("POST", "/register", registration("second", "once"))
    assert synadm("regtok", "details", "once")["completed"] == 2
    assert "successfully deleted" in synadm.text("regtok", "delete", "once")
    assert not anyone.call("POST", "/register", registration("third", "once")).ok


def test_rooms_are_listed_read_and_moderated(synadm):
    alice, bob = synadm.user("alice"), synadm.user("bob")
    lobby = alice.room(name="Lobby", preset="public_chat", room_alias_name="lobby", topic="Hello")
    attic = alice.room(name="Attic", room_version="11")
    assert synadm("room", "join", f"#lobby:{NAME}", "bob") == {"room_id": lobby}
    assert column(synadm("room", "list")["rooms"], "name") == ["Attic", "Lobby"]
    page = synadm("room", "list", "--sort", "joined_members", "--limit", "1")
    assert (column(page["rooms"], "room_id"), page["next_batch"]) == ([lobby], 1)
    assert column(synadm("room", "search", "att")["rooms"], "room_id") == [attic]
    assert synadm("room", "members", lobby) == {"members": [alice.id, bob.id], "total": 2}
    details, state = synadm("room", "details", lobby), synadm("room", "state", lobby)["state"]
    assert sorted(column(state, "event_id")) == sorted(column(alice.ok("GET", f"/rooms/{lobby}/state"), "event_id"))
    assert (details["topic"], details["creator"], details["state_events"]) == ("Hello", alice.id, len(state))

    for room in (lobby, attic):
        assert synadm("room", "make-admin", room) == {}
        assert synadm("room", "power-levels", "--room-id", room)["rooms"][0]["power_levels"][synadm.admin.id] == 100
        synadm.admin.ok("POST", f"/join/{room}", {})

    spam = [bob.say(lobby, body=body)["event_id"] for body in ("old", "new")]
    done = synadm("user", "redact-status", synadm("user", "redact", "bob", "--limit", "1")["redact_id"])
    assert done == {"status": "complete", "failed_redactions": {}}
    assert [alice.ok("GET", f"/rooms/{lobby}/event/{id}")["content"].get("body") for id in spam] == ["old", None]


def test_rooms_are_blocked_and_deleted(synadm):
    alice = synadm.user("alice")
    kept, first, second, empty = (alice.room(name=name, preset="public_chat") for name in "abcd")
    synadm("room", "block", kept)
    assert synadm("room", "block-status", kept) == {"block": True, "user_id": synadm.admin.id}
    assert synadm.admin.error("POST", f"/join/{kept}", {}) == "M_FORBIDDEN"

    delete_id = synadm("room", "delete", first, "--block")["delete_id"]
    eventually(lambda: synadm("room", "delete-status", "--delete-id", delete_id)["status"] == "complete")
    assert synadm("room", "delete-status", "--room-id", first)["results"][0]["delete_id"] == delete_id
    assert synadm("room", "block-status", first)["block"]
    outcome = synadm("room", "delete", second, "--v1", "--no-purge", "--new-room-user-id", "admin", "--room-name", "z")
    assert outcome["kicked_users"] == [alice.id]
    assert synadm("room", "details", second)["joined_members"] == 0

    alice.ok("POST", f"/rooms/{empty}/leave", {})
    synadm("room", "purge-empty")
    eventually(lambda: column(synadm("room", "list")["rooms"], "room_id") == [kept, outcome["new_room_id"]])


def test_a_notice_reaches_its_user_and_its_room_can_be_deleted(synadm):
    alice = synadm.user("alice")
    assert "event_id" in synadm("notice", "send", "alice", "Back soon")[0]
    (room,) = alice.ok("GET", "/sync")["rooms"]["invite"]
    assert "kicked_users" in synadm("room", "delete", room, "--v1")
    assert not alice.ok("GET", "/sync")["rooms"].get("invite")


def test_media_is_listed_quarantined_and_deleted(synadm):
    alice = synadm.user("alice")
    room, (shown, safe, avatar, small, large) = alice.room(), [alice.upload(size) for size in (1, 2, 3000, 4, 5000)]
    alice.say(room, body="a", url=shown, info={"thumbnail_url": "mxc://elsewhere.test/b"})
    alice.ok("PUT", f"/profile/{alice.id}/avatar_url", {"avatar_url": avatar})
    assert synadm("media", "list", "--room-id", room) == {"local": [shown], "remote": ["mxc://elsewhere.test/b"]}
    listed = synadm("user", "media", "alice", "--sort", "media_length")["media"]
    assert column(listed, "media_length") == [1, 2, 4, 3000, 5000]

    def served():
        return [uri for uri in (shown, safe, avatar, small, large) if alice.can_download(uri)]

    assert synadm("media", "quarantine", "--room-id", room) == {"num_quarantined": 2}
    assert served() == [safe, avatar, small, large]
    synadm("media", "unquarantine", "--mxc-uri", shown)
    synadm("media", "protect", safe.rsplit("/", 1)[1])
    assert synadm("media", "delete", "--media-id", small.rsplit("/", 1)[1])["total"] == 1
    assert synadm("media", "delete", "--before-days", "1")["total"] == 0
    soon = str(int(time.time() + 7200) * 1000)
    assert synadm("media", "delete", "--before-ts", soon, "--size", "1")["deleted_media"] == [large.rsplit("/", 1)[1]]
    assert synadm("media", "purge", "--before-ts", soon) == {"deleted": 0}
    assert served() == [shown, safe, avatar]
    assert synadm("media", "quarantine", "--user-id", "alice") == {"num_quarantined": 2}
    assert served() == [safe]


def test_reports_and_destinations_are_read_raw_and_only_by_admins(synadm, tmp_path):
    alice = synadm.user("alice")
    room = alice.room()
    alice.ok("POST", f"/rooms/{room}/report/{alice.say(room, body='oops')['event_id']}", {"reason": "mine"})
    assert column(synadm("raw", "v1/event_reports")["event_reports"], "reason") == ["mine"]
    assert synadm("raw", "v1/federation/destinations") == {"destinations": [], "total": 0}
    assert Synadm(tmp_path, alice)("user", "list")["errcode"] == "M_FORBIDDEN"
