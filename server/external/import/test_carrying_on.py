"""After the move, clients, the peer, the bridge and the push gateway carry on from where Synapse left them."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from client import RefusedError, User, eventually, segment
from fill_accounts import LONG_PASSWORD, refresh, register
from fill_federation import AWAY, EARLY, FORKED
from fill_keys import BACKUP, Device, claim, devices_seen, noise
from fill_owed import SHORT, slide
from moving import CLEAN, LOSSES, require_clean_log, run_import
from recorder import bridged, pushed, recording
from world import ADMIN, V1, password_of, send_to_device, to_device_texts


@pytest.fixture(scope="module")
def heard(shared, weft):
    """Runs Weft and all the others. Gives what the bridge and the gateway hear."""
    deployment = shared.deployment
    run_import(deployment, weft, expect=(CLEAN, LOSSES))
    with ExitStack() as stack:
        for side in ("home", "peer"):
            stack.enter_context(deployment.relay(side))
        heard = {role: stack.enter_context(recording(deployment.ports[role])) for role in ("bridge", "gateway")}
        stack.enter_context(deployment.peer_running())
        stack.enter_context(deployment.weft_running(weft))
        yield SimpleNamespace(**heard)
    require_clean_log(deployment)


@pytest.fixture
def world(shared, heard):
    return shared


def refusal(attempt):
    with pytest.raises(RefusedError) as caught:
        attempt()
    return caught.value.status, json.loads(caught.value.body).get("errcode")


def ids(events):
    return [event["event_id"] for event in events]


def paged(user, room, token, direction="b"):
    """The IDs of all events from `token` on, in the order of paging."""
    seen = []
    for _ in range(50):
        page = user.get(f"/rooms/{room}/messages?dir={direction}&limit=10&from={segment(token)}")
        seen += ids(page["chunk"])
        if "end" not in page:
            return seen
        token = page["end"]
    pytest.fail("the paging does not end")


def among(wanted, seen):
    return [event for event in seen if event in wanted]


# These come first, since nothing new may be needed to set the debts moving.


def test_the_peer_gets_the_events_that_it_was_owed(world):
    for label, event in world.notes["owed events"]:
        world["pat"].await_event(world.rooms[label], event)


def test_the_peer_gets_the_messages_that_it_was_owed_once(world):
    def texts():
        return to_device_texts(world["pat"].get(f"/sync?filter={SHORT}").get("to_device", {}))

    assert eventually("they arrive", texts, lambda seen: "owed 2" in seen) == [
        "delivered",
        "owed 0",
        "owed 1",
        "owed 2",
    ]


def test_the_peer_hears_of_the_device_that_it_was_owed(world):
    eventually("it has the tablet", lambda: "TABLET" in devices_seen(world["pat"], world["alice"]))


def test_the_bridge_gets_what_it_was_owed_and_nothing_older(world, heard):
    owed = world.notes["owed to the bridge"]
    eventually("the debts arrive", lambda: owed[-1] in bridged(heard.bridge))
    new = world["alice"].say(world.rooms["bridged"], "After the move")
    eventually("the new message arrives", lambda: new in bridged(heard.bridge))
    assert bridged(heard.bridge) == [*owed, new]
    waiting = world["ghost"].get("/sync").get("to_device", {})
    assert to_device_texts(waiting) == ["owed to the bridge"]


def test_the_pusher_goes_on_and_repeats_nothing(world, heard):
    new = world["alice"].say(world.rooms["secret"], "After the move")
    eventually("the new message is pushed", lambda: new in pushed(heard.gateway))
    assert pushed(heard.gateway) == [new]


def test_an_old_sync_token_misses_nothing(world):
    dave, behind, rooms = world["dave"], world.notes["behind"], world.rooms
    news = dave.get(f"/sync?filter={SHORT}&since={behind['sync']['next_batch']}")
    for room, missed in behind["missed"].items():
        timeline = news["rooms"]["join"][room]["timeline"]
        gap = paged(dave, room, timeline["prev_batch"])[::-1] if timeline.get("limited") else []
        assert among(missed, gap + ids(timeline["events"])) == missed

    state = {}
    for answer in (behind["sync"], news):
        for part in ("state", "timeline"):
            events = answer["rooms"]["join"][rooms["busy"]].get(part, {}).get("events", [])
            state |= {
                (event["type"], event["state_key"]): event["event_id"] for event in events if "state_key" in event
            }
    assert set(state.values()) == set(ids(dave.get(f"/rooms/{rooms['busy']}/state")))

    assert rooms["lobby"] in news["rooms"]["join"]
    assert rooms["lost"] in news["rooms"]["leave"]
    assert rooms["offered"] in news["rooms"]["invite"]
    assert behind["missed"][rooms["calm"]][0] in json.dumps(news["rooms"]["join"][rooms["calm"]]["ephemeral"])
    assert {"type": "org.example.missed", "content": {"missed": True}} in news["account_data"]["events"]
    assert to_device_texts(news["to_device"])[-1:] == ["missed"]
    assert world["bob"].id in news["device_lists"]["changed"]

    new = world["alice"].say(rooms["calm"], "After the move")
    later = dave.get(f"/sync?timeout=30000&filter={SHORT}&since={news['next_batch']}")
    assert ids(later["rooms"]["join"][rooms["calm"]]["timeline"]["events"]) == [new]
    assert to_device_texts(later.get("to_device", {})) == []


def test_the_last_sync_token_gets_what_is_new(world):
    carol, room = world["Carol"], world.rooms["unread"]
    new = world["alice"].say(room, "After the move")
    send_to_device(world["alice"], carol, "after the move")
    news = carol.get(f"/sync?since={world.notes['last token']}")
    assert ids(news["rooms"]["join"][room]["timeline"]["events"])[-1] == new
    assert to_device_texts(news["to_device"]) == ["after the move"]


def test_an_old_sync_token_tells_of_changed_keys(world):
    dave = world["dave sliding"]
    path = f"/keys/changes?from={world.notes['behind']['sync']['next_batch']}&to={dave.get('/sync')['next_batch']}"
    assert world["bob"].id in dave.get(path)["changed"]


def test_old_pagination_tokens_miss_nothing(world):
    dave, behind, room = world["dave"], world.notes["behind"], world.rooms["busy"]
    older, timeline = behind["older"][::-1], behind["sync"]["rooms"]["join"][room]["timeline"]
    for token, had in ((behind["page"]["end"], behind["page"]["chunk"]), (timeline["prev_batch"], timeline["events"])):
        rest = [event for event in older if event not in ids(had)]
        assert rest and among(rest, paged(dave, room, token)) == rest
    missed = behind["missed"][room]
    assert among(missed, paged(dave, room, behind["sync"]["next_batch"], "f")) == missed


def test_sliding_sync_misses_nothing(world):
    slider, behind = world["dave sliding"], world.notes["behind"]
    try:
        news = slide(slider, behind["pos"], behind["to_device"])
    except RefusedError as refused:
        # A client then starts its connection again, and keeps its place among to-device messages.
        assert json.loads(refused.body)["errcode"] == "M_UNKNOWN_POS"
        news = slide(slider, None, behind["to_device"])
    busy = world.rooms["busy"]
    assert ids(news["rooms"][busy]["timeline"]) == behind["missed"][busy][-1:]
    assert news["rooms"][world.rooms["offered"]]["invite_state"]
    assert to_device_texts(news["extensions"]["to_device"])[-1:] == ["missed"]
    later = slide(slider, news["pos"], news["extensions"]["to_device"]["next_batch"])
    assert to_device_texts(later.get("extensions", {}).get("to_device", {})) == []


@pytest.mark.parametrize(
    ("typed", "name"), [("stranger",) * 2, ("Carol",) * 2, ("cAROL", "Carol"), ("Twin",) * 2, ("twin",) * 2]
)
def test_an_old_password_works_and_goes_on_working(world, typed, name):
    assert refusal(lambda: world.log_in(typed, "wrong")) == (403, "M_FORBIDDEN")
    for _ in range(2):
        assert world.log_in(typed, password_of(name)).id == world.user_id(name)


def test_a_password_of_over_72_bytes_works(world):
    for _ in range(2):
        assert world.log_in("wordy", LONG_PASSWORD).get(f"{ADMIN}/v1/users/{world.user_id('wordy')}/admin")["admin"]


def test_closed_accounts_stay_closed(world):
    for name in ("gone", "erased", "outsourced"):
        assert refusal(lambda: world.log_in(name))[0] == 403  # noqa: B023
    for name in ("gone", "carol"):
        assert refusal(lambda: register(world, name, "open-sesame")) == (400, "M_USER_IN_USE")  # noqa: B023
    assert refusal(lambda: world.log_in("Twin", password_of("twin")))[0] == 403


def test_restrictions_hold(world):
    lobby = world.rooms["lobby"]
    assert refusal(lambda: world["suspended"].say(lobby, "Let me speak")) == (403, "M_USER_SUSPENDED")
    unheard = world["shadow"].say(lobby, "Unheard")
    assert refusal(lambda: world["alice"].event(lobby, unheard))[0] == 404
    assert refusal(lambda: world["bob"].join(world.rooms["blocked"], world["alice"]))[0] == 403
    assert refusal(lambda: world["Carol"].join(world.rooms["exits"], world["alice"]))[0] == 403
    world["admin"].put(f"{ADMIN}/v2/users/{world['locked'].id}", locked=False)
    assert world["locked"].get("/joined_rooms")["joined_rooms"] == [lobby]


def test_a_quarantine_can_be_lifted(world):
    media = world.notes["media"]["quarantined"]
    world["admin"].post(f"{ADMIN}/v1/media/unquarantine/{media}")
    assert len(world["bob"].raw("GET", f"{V1}/media/download/{media}")) == 100


def test_old_refresh_tokens_work(world):
    unanswered = User(world.nobody.port, world.notes["unanswered refresh"])
    for old in (world["bob refreshable"], world["bob refreshed"], unanswered):
        assert refresh(world, old).get("/account/whoami")["device_id"] == old.device
    spent = world.notes["spent refresh token"]
    assert refusal(lambda: world.nobody.post("/refresh", refresh_token=spent))[0] in (401, 403)


def test_a_token_with_no_device_works_until_it_logs_out(world):
    user = User(world.nobody.port, {"access_token": world.notes["token with no device"]})
    assert user.get("/account/whoami")["user_id"] == world["stranger"].id
    user.post("/logout")
    assert refusal(lambda: user.get("/account/whoami")) == (401, "M_UNKNOWN_TOKEN")


def test_a_logout_ends_every_token_of_its_device(world):
    world["alice phone again"].post("/logout")
    assert refusal(lambda: world["alice phone"].get("/account/whoami")) == (401, "M_UNKNOWN_TOKEN")


def test_registration_tokens_keep_their_counts(world):
    assert register(world, "newcomer", "one-left").id == world.user_id("newcomer")
    for token in ("one-left", "used-up"):
        assert refusal(lambda: register(world, "latecomer", token))[0] in (401, 403)  # noqa: B023


def test_new_ids_do_not_take_old_ones(world):
    alice = world["alice"]
    made = alice.post(f"/user/{alice.id}/filter", room={"timeline": {"limit": 99}})["filter_id"]
    assert ["alice", made] not in world.notes["filters"]
    for name in ("alice", "bob"):
        made = world[name].post("/room_keys/version", algorithm=BACKUP, auth_data={"public_key": noise()})["version"]
        assert [name, made] not in world.notes["backups"]
    assert world.nobody.post("/register?kind=guest")["user_id"] != world["guest"].id


def test_each_one_time_key_is_handed_out_once(world):
    stock, claimed = world.notes["alice's stock"], {}
    for _ in stock["once"]:
        claimed |= claim(world["pat"], world["alice"])
    assert claimed == stock["once"]
    assert claim(world["pat"], world["alice"]) == stock["fallback"]


def test_the_peer_sees_later_changes_of_devices(world):
    alice, pat = world["alice"], world["pat"]
    since = pat.get(f"/sync?filter={SHORT}")["next_batch"]
    device = Device(world.log_in("alice", device_id="WATCH"))
    eventually(
        "it has the watch", lambda: devices_seen(pat, alice).get("WATCH", {}).get("keys") == device.published["keys"]
    )
    assert alice.id in pat.get(f"/sync?filter={SHORT}&since={since}")["device_lists"]["changed"]
    device.user.post("/logout")
    eventually("it drops the watch", lambda: "WATCH" not in devices_seen(pat, alice))


def test_later_changes_of_the_peers_devices_are_seen(world):
    alice, pat = world["alice"], world["pat"]
    assert pat.device in devices_seen(alice, pat)
    name = pat.id[1:].partition(":")[0]
    login = {"type": "m.login.password", "identifier": {"type": "m.id.user", "user": name}, "password": name}
    device = Device(User(pat.port, User(pat.port, {}).post("/login", **login))).user
    eventually("the new device is known", lambda: device.device in devices_seen(alice, pat))
    send_to_device(alice, device, "hello")
    eventually(
        "it hears", lambda: to_device_texts(device.get(f"/sync?filter={SHORT}").get("to_device", {})) == ["hello"]
    )


def test_the_peer_federates_both_ways_in_every_room(world):
    alice, pat = world["alice"], world["pat"]
    labels = [label for label in world.rooms if label.startswith("version")]
    rooms = [world.rooms[label] for label in (*labels, *FORKED, "lobby", "purged, with the peer")]
    for sender, reader in ((alice, pat), (pat, alice)):
        for room, event in [(room, sender.say(room, "After the move")) for room in rooms]:
            reader.await_event(room, event)
    for room in rooms:
        assert sorted(ids(alice.get(f"/rooms/{room}/state"))) == sorted(ids(pat.get(f"/rooms/{room}/state")))


def test_holes_are_filled_from_the_peer(world):
    early, away = [f"Early {number}" for number in range(EARLY)], [f"Away {number}" for number in range(AWAY)]
    world["bob"].await_history(world.rooms["holes"], [*early, "Welcome", *away, "Welcome back"])


def test_every_joined_room_takes_a_message(world):
    alice = world["alice"]
    for room in set(alice.get("/joined_rooms")["joined_rooms"]):
        event = alice.say(room, "Still here")
        assert ids(alice.get(f"/rooms/{room}/messages?dir=b&limit=1")["chunk"]) == [event]


def test_pending_invites_and_knocks_can_be_taken_up(world):
    alice, bob, dave, pat, quinn = (world[name] for name in ("alice", "bob", "dave", "pat", "quinn"))
    for label, host, knocker in (
        ("doors", alice, dave),
        ("knocked afar", pat, dave),
        ("awaiting the peer", alice, quinn),
    ):
        host.post(f"/rooms/{world.rooms[label]}/invite", user_id=knocker.id)
    guests = {"doors": (alice, bob, dave), "invited from afar": (pat, bob), "knocked afar": (pat, dave)}
    for label, (host, *invited) in {**guests, "awaiting the peer": (alice, pat, quinn)}.items():
        for guest in invited:
            guest.await_section("invite", world.rooms[label])
            guest.post(f"/rooms/{world.rooms[label]}/join")
            host.await_membership(world.rooms[label], guest, "join")


def test_a_room_that_was_left_can_be_joined_again(world):
    dave, pat, room = world["dave"], world["pat"], world.rooms["left behind"]
    dave.join(room, pat)
    pat.await_membership(room, dave, "join")
    pat.say(room, "Dave is back")
    dave.await_history(room, ["Before Dave leaves", "Dave is back"])
