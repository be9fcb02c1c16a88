"""Accounts of every kind, and what each keeps for itself."""

import hashlib
import hmac
import json

from client import RefusedError, User
from configs import SHARED_SECRET
from relay import LOOPBACK
from world import ADMIN, World, password_of

TOKEN = "open-sesame"
ORDINARY = ["alice", "bob", "dave", "stranger", "gone", "erased", "locked", "suspended", "shadow", "twin"]
MIXED_CASE = ["Carol", "Twin"]
LONG_PASSWORD = "a password that bcrypt cuts off at 72 bytes, and with it the whole of the pepper. " * 2


def register_admin(world: World) -> None:
    nonce, password = world.nobody.get(f"{ADMIN}/v1/register")["nonce"], password_of("admin")
    mac = hmac.new(SHARED_SECRET.encode(), f"{nonce}\0admin\0{password}\0admin".encode(), hashlib.sha1).hexdigest()
    account = {"username": "admin", "password": password, "admin": True}
    world.sessions["admin"] = User(
        world.nobody.port, world.nobody.post(f"{ADMIN}/v1/register", nonce=nonce, mac=mac, **account)
    )


def register(world: World, name: str, token: str) -> User:
    """Goes through whichever stages the server asks for, of a token and the dummy."""
    body: dict[str, object] = {"username": name, "password": password_of(name), "initial_device_display_name": "Desk"}
    for _ in range(4):
        try:
            return User(world.nobody.port, world.nobody.post("/register", **body))
        except RefusedError as refusal:
            asked = json.loads(refusal.body)
            if "flows" not in asked or "errcode" in asked:
                raise
            stage = asked["flows"][0]["stages"][len(asked.get("completed", []))]
            body["auth"] = {"type": stage, "token": token, "session": asked["session"]}
    raise AssertionError(f"the registration of {name} does not end")


def add_mixed_case(world: World, name: str) -> None:
    """No API of Synapse makes such a name any more, so these two rows are written as its early versions left them."""
    user, database = world.user_id(name), world.deployment.database
    database.run("INSERT INTO users (name, creation_ts) VALUES (?, 1450000000)", user)
    database.run("INSERT INTO profiles (user_id, full_user_id, displayname) VALUES (?, ?, ?)", name, user, name)
    world["admin"].post(f"{ADMIN}/v1/reset_password/{user}", new_password=password_of(name))
    world.sessions[name] = world.log_in(name)


def add_accounts(world: World) -> None:
    register_admin(world)
    admin, tokens = world["admin"], f"{ADMIN}/v1/registration_tokens/new"
    admin.post(tokens, token=TOKEN)
    admin.post(tokens, token="one-left", uses_allowed=2, expiry_time=4_000_000_000_000)
    admin.post(tokens, token="used-up", uses_allowed=1)
    for name in ORDINARY:
        world.sessions[name] = register(world, name, {"bob": "one-left", "dave": "used-up"}.get(name, TOKEN))
    for name in MIXED_CASE:
        add_mixed_case(world, name)
    world.sessions["guest"] = User(world.nobody.port, world.nobody.post("/register?kind=guest"))

    def put(name: str, **details: object) -> None:
        admin.put(f"{ADMIN}/v2/users/{world.user_id(name)}", **details)

    put("wordy", password=LONG_PASSWORD, admin=True)
    put("robot", password=password_of("robot"), user_type="bot")
    put("outsourced", displayname="No Password", external_ids=[{"auth_provider": "oidc-corp", "external_id": "e-17"}])
    addresses = [{"medium": "email", "address": "alice@example.org"}, {"medium": "msisdn", "address": "447700900123"}]
    put("alice", threepids=addresses, external_ids=[{"auth_provider": "saml", "external_id": "alice"}])
    others = [world.user_id(name) for name in ("wordy", "robot", "outsourced")]
    world.notes["accounts"] = [user.id for user in world.sessions.values()] + others
    world.remote = {name: User.register(world.deployment.ports["peer"]) for name in ("pat", "quinn")}


def refresh(world: World, user: User) -> User:
    renewed = world.nobody.post("/refresh", refresh_token=user.session["refresh_token"])
    return User(user.port, {**user.session, **renewed})


def add_sessions(world: World) -> None:
    sessions = world.sessions
    sessions["alice phone"] = world.log_in("alice", device_id="PHONE", initial_device_display_name="Alice's 📱")
    sessions["alice phone again"] = world.log_in("alice", device_id="PHONE")
    sessions["alice logged out"] = world.log_in("alice")
    sessions["alice logged out"].post("/logout")
    deviceless = world["admin"].post(f"{ADMIN}/v1/users/{world['stranger'].id}/login")
    world.notes["token with no device"] = deviceless["access_token"]
    # Its token is used this once, so the time at which it was last seen must not change.
    world.log_in("alice", device_id="IDLE").get("/account/whoami")

    sessions["bob refreshable"] = world.log_in("bob", refresh_token=True)
    first = world.log_in("bob", refresh_token=True)
    second = refresh(world, first)
    second.get("/account/whoami")
    sessions["bob refreshed"] = refresh(world, second)
    world.notes["spent refresh token"] = first.session["refresh_token"]
    # The answer to this refresh never reached its client, which will ask again.
    unanswered = world.log_in("bob", refresh_token=True)
    refresh(world, unanswered)
    world.notes["unanswered refresh"] = unanswered.session


def add_settings(world: World) -> None:
    alice, bob = world["alice"], world["bob"]
    alice.put(f"/profile/{alice.id}/displayname", displayname="Älice 🧵")
    bob.put(f"/profile/{bob.id}/displayname", displayname="Robert")
    if world.deployment.is_at_least(140):
        alice.put(f"/profile/{alice.id}/m.tz", **{"m.tz": "Europe/Paris"})
        alice.put(f"/profile/{alice.id}/org.example.pets", **{"org.example.pets": {"cats": 2}})
    for name in ("alice", "bob", "Carol"):
        user = world[name]
        for limit in (3, 7):
            definition = {"room": {"timeline": {"limit": limit, "not_types": [f"org.example.{name}"]}}}
            world.note("filters", [name, user.post(f"/user/{user.id}/filter", **definition)["filter_id"]])
        user.put(f"/user/{user.id}/account_data/org.example.settings", theme="stale")
        user.put(f"/user/{user.id}/account_data/org.example.settings", theme=name, zoom=1.25, odd=["\0", None, 2**53])
    bob.put(f"/user/{bob.id}/account_data/m.ignored_user_list", ignored_users={world["stranger"].id: {}})


def add_push_rules(world: World) -> None:
    """These come before any message, since Synapse counts by the rules of the time, and Weft by today's."""
    bob, rules = world["bob"], "/pushrules/global"
    loud = ["notify", {"set_tweak": "sound", "value": "bell"}, {"set_tweak": "highlight"}]
    quiet = [{"kind": "event_match", "key": "content.body", "pattern": "hush*"}]
    bob.put(f"{rules}/override/quiet", conditions=quiet, actions=[])
    bob.put(f"{rules}/content/looms", pattern="loom", actions=loud)
    bob.put(f"{rules}/content/yarn", pattern="yarn", actions=loud)
    bob.put(f"{rules}/content/between?after=yarn", pattern="shuttle", actions=["notify"])
    bob.put(f"{rules}/content/yarn/enabled", enabled=False)
    # Synapse stores a sender's rule but never matches it, so this is of someone who says nothing.
    bob.put(f"{rules}/sender/{world['stranger'].id}", actions=[])
    bob.put(f"{rules}/underride/big", conditions=[{"kind": "room_member_count", "is": ">100"}], actions=["notify"])
    bob.put(f"{rules}/override/.m.rule.suppress_notices/enabled", enabled=False)
    bob.put(f"{rules}/underride/.m.rule.message/actions", actions=["notify", {"set_tweak": "sound", "value": "ping"}])
    world["Carol"].put(f"{rules}/override/.m.rule.master/enabled", enabled=True)

    url = f"http://{LOOPBACK}:{world.deployment.ports['gateway']}/_matrix/push/v1/notify"
    names = {"app_id": "org.example.app", "app_display_name": "App", "device_display_name": "Phone", "lang": "fr"}
    data = {"url": url, "format": "event_id_only", "default_payload": {"aps": {"mutable-content": 1}}}
    bob.post("/pushers/set", kind="http", pushkey="bob's key", profile_tag="tag", data=data, **names)


def restrict_accounts(world: World) -> None:
    admin = world["admin"]
    # The erasure is first. If Synapse is already taking someone out of rooms, it may forget to redact the memberships.
    admin.post(f"{ADMIN}/v1/deactivate/{world['erased'].id}", erase=True)
    admin.post(f"{ADMIN}/v1/deactivate/{world['gone'].id}", erase=False)
    for name in ("gone", "erased"):
        world["alice"].await_membership(world.rooms["lobby"], world[name], "leave")
    admin.put(f"{ADMIN}/v2/users/{world['locked'].id}", locked=True)
    admin.put(f"{ADMIN}/v1/suspend/{world['suspended'].id}", suspend=True)
    admin.post(f"{ADMIN}/v1/users/{world['shadow'].id}/shadow_ban")
    # Dave comes too late to read what the erased account said.
    world.join("lobby", "dave", "alice")
