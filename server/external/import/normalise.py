"""What of an answer has to be the same on both servers. Each thing that is left out has its reason here."""

from collections.abc import Callable, Iterable
from typing import Any


def without(value: dict[str, Any], *keys: str) -> dict[str, Any]:
    """A field that is null says the same as one that is missing, so those go too."""
    return {key: part for key, part in value.items() if key not in keys and part is not None}


def keyed(items: Iterable[Any], key: str, each: Callable[[Any], Any] = without) -> dict[str, Any]:
    """For a list whose order means nothing. An item that comes twice shows as a difference."""
    found: dict[str, Any] = {}
    for item in items:
        found[f"{item[key]} again" if item[key] in found else item[key]] = each(item)
    return found


def event(given: Any, *optional: str) -> Any:
    """`optional` names parts of `unsigned` that Synapse leaves out in this kind of answer."""
    # Ages depend on the time of asking. The rest are Synapse's copies of fields that the spec has elsewhere.
    kept = without(
        given, "age", "redacted_by", "user_id", "prev_content", "replaces_state", "redacted_because", "unsigned"
    )
    unsigned = without(given.get("unsigned", {}), "age", *optional)
    if "prev_content" not in unsigned:
        # It names an event that the server does not have, or may not show.
        unsigned.pop("replaces_state", None)
    if "redacted_because" in unsigned:
        unsigned["redacted_because"] = event(unsigned["redacted_because"], *optional)
    if bundle := dict(unsigned.pop("m.relations", {})):
        if edit := bundle.get("m.replace"):
            bundle["m.replace"] = event(edit, "membership", *optional)
        if thread := bundle.get("m.thread"):
            bundle["m.thread"] = {**thread, "latest_event": event(thread["latest_event"], "membership", *optional)}
        unsigned["m.relations"] = bundle
    return {**kept, "unsigned": unsigned}


def timeline(events: list[Any], *optional: str) -> Any:
    by_id = keyed(events, "event_id", lambda given: event(given, *optional))
    return {"order": [given["event_id"] for given in events], "events": by_id}


def slot(given: Any) -> str:
    return f"{given['type']} {given['state_key']}".strip()


def state(events: list[Any]) -> Any:
    return {slot(given): event(given) for given in events}


def page(body: Any, *optional: str) -> Any:
    # Each server has its own tokens.
    return {**without(body, "chunk", "next_batch", "prev_batch"), **timeline(body["chunk"], *optional)}


def effects(actions: list[Any]) -> Any:
    """The order of actions means nothing, and nor does a highlight that is off."""
    tweaks = {action["set_tweak"]: action.get("value", True) for action in actions if isinstance(action, dict)}
    return {"highlight": False, **tweaks, **{action: True for action in actions if isinstance(action, str)}}


def push_rules(body: Any) -> Any:
    """A user's own rules in their order, and of each default rule what the user can change."""
    kinds = body["global"].items()
    own = {kind: [without(rule) for rule in rules if not rule["default"]] for kind, rules in kinds}
    defaults = {
        rule["rule_id"]: {"enabled": rule["enabled"], "actions": effects(rule["actions"])}
        for _, rules in kinds
        for rule in rules
        # Synapse has further defaults that are not in the spec.
        if rule["default"] and rule["rule_id"].startswith(".m.rule.")
    }
    return {"own": {kind: rules for kind, rules in own.items() if rules}, "defaults": defaults}


def account_data(section: Any) -> Any:
    def content(item: Any) -> Any:
        return push_rules(item["content"]) if item["type"] == "m.push_rules" else item["content"]

    return keyed(section.get("account_data", {}).get("events", []), "type", content)


def receipts(room: Any) -> Any:
    return {
        f"{kind} of {user} in {receipt.get('thread_id', 'any thread')}": {"event": read, "ts": receipt["ts"]}
        for item in room.get("ephemeral", {}).get("events", [])
        if item["type"] == "m.receipt"
        for read, kinds in item["content"].items()
        for kind, users in kinds.items()
        for user, receipt in users.items()
    }


def synced_room(room: Any) -> Any:
    events = room.get("timeline", {}).get("events", [])
    applied = [*room.get("state", {}).get("events", []), *events]
    stripped = [given for part in ("invite_state", "knock_state") for given in room.get(part, {}).get("events", [])]
    counts = {"main": room.get("unread_notifications", {}), **room.get("unread_thread_notifications", {})}
    return {
        "timeline": timeline(events),
        "state": {slot(given): given["event_id"] for given in applied if "state_key" in given},
        # Stripped state has just these fields. Synapse gives the membership itself whole.
        "shown": {slot(given): {key: given[key] for key in ("sender", "content")} for given in stripped},
        # A count that is missing is zero.
        "unread": {f"{name} in {thread}": n for thread, of in counts.items() for name, n in of.items() if n},
        "receipts": receipts(room),
        "account data": account_data(room),
    }


def sync(body: Any) -> Any:
    """Tokens are each server's own, and presence is about the moment of asking."""
    sections = body.get("rooms", {}).items()
    return {
        "rooms": {room: {"section": name, **synced_room(of)} for name, rooms in sections for room, of in rooms.items()},
        "account data": account_data(body),
        "to-device": body.get("to_device", {}).get("events", []),
        "one-time keys": {kind: n for kind, n in body.get("device_one_time_keys_count", {}).items() if n},
        "unused fallback keys": body.get("device_unused_fallback_key_types"),
    }


def device(given: Any) -> Any:
    # Asking is itself a use of a device. The admin's question about an idle one covers these two.
    # For a device with no name, Synapse lists a null and Weft an empty string.
    return without(
        {**given, "display_name": given.get("display_name") or None}, "user_id", "last_seen_ts", "last_seen_ip"
    )


def keys(body: Any) -> Any:
    def of_device(given: Any) -> Any:
        return {**given, "unsigned": without(given.get("unsigned", {}))}

    devices = {f"{user} {name}": of_device(key) for user, of in body["device_keys"].items() for name, key in of.items()}
    masters = {user: {"signatures": {}, **key} for user, key in body.get("master_keys", {}).items()}
    return {**{name: of for name, of in body.items() if of}, "device_keys": devices, "master_keys": masters}


def account(given: Any) -> Any:
    # As for a device, asking changes the time of the last use. On Weft a bridge's namespace says who its users are.
    kept = without(given, "last_seen_ts", "appservice_id")
    return {**kept, "threepids": keyed(kept.get("threepids", []), "address")}


def accounts(body: Any) -> Any:
    return keyed(body["users"], "name", account) if "users" in body else account(body)


def upload(given: Any) -> Any:
    # Asking for a file is an access. Weft's admin API has none of the other three.
    return without(given, "last_access_ts", "user_id", "authenticated", "sha256")


def complaints(body: Any) -> Any:
    # The spec has dropped scores. Weft numbers reports of all kinds together, so only those of events keep their IDs.
    of_events = [without(report, "score") for report in body.get("event_reports", [])]
    return {
        "total": body["total"],
        "events": of_events,
        "users": [without(r, "id") for r in body.get("user_reports", [])],
    }


def state_ids(body: Any) -> Any:
    # Weft's chain also has the events of the state that authorize the event asked about.
    chain = set(body["auth_chain_ids"]) - set(body["pdu_ids"])
    return {"state": dict.fromkeys(body["pdu_ids"], True), "chain": dict.fromkeys(chain, True)}


def server_keys(body: Any) -> Any:
    if "server_keys" in body:
        return [server_keys(of) for of in body["server_keys"]]
    # Each answer is signed anew, and valid from then.
    return without(body, "signatures", "valid_until_ts")


def searched(body: Any) -> Any:
    # Ranks and highlights are each search engine's own.
    return timeline([found["result"] for found in body["search_categories"]["room_events"]["results"]])


BY_TOPIC: dict[str, Callable[[Any], Any]] = {
    # The spec makes false the default.
    "whoami": lambda body: {"is_guest": False, **body},
    "sync": sync,
    "joined rooms": lambda body: sorted(body["joined_rooms"]),
    "devices": lambda body: keyed(body["devices"], "device_id", device),
    "push rules": push_rules,
    "pushers": lambda body: keyed(body["pushers"], "pushkey"),
    "addresses": lambda body: keyed(body["threepids"], "address"),
    "keys": keys,
    "remote keys": keys,
    "state": state,
    "history": page,
    "relations": lambda body: page(body, "transaction_id"),
    "events": event,
    "search": searched,
    "aliases": lambda body: {key: sorted(part) if isinstance(part, list) else part for key, part in body.items()},
    "directory": lambda body: keyed(body["chunk"], "room_id"),
    # Each server has its own encoder.
    "thumbnails": lambda body: body["type"],
    "admin: users": accounts,
    "admin: media": lambda body: keyed(body["media"], "media_id", upload),
    "admin: reports": complaints,
    "admin: tokens": lambda body: keyed(body["registration_tokens"], "token"),
    "admin: devices": without,
    # Weft's admin API has none of these.
    "admin: rooms": lambda body: without(body, "forgotten", "tombstoned", "replacement_room"),
    "server keys": server_keys,
    "federation: devices": lambda body: {**body, "devices": keyed(body["devices"], "device_id")},
    "federation: states": state_ids,
    # What is unsigned is each sender's own.
    "federation: events": lambda body: [without(pdu, "unsigned") for pdu in body["pdus"]],
}


def normalise(topic: str, answer: dict[str, Any]) -> Any:
    body = answer["body"]
    if answer["status"] != 200:
        # The wording is each server's own.
        return {"refused": {"status": answer["status"], "errcode": body.get("errcode")}}
    return BY_TOPIC[topic](body) if topic in BY_TOPIC else body
