"""Where Weft answers otherwise than Synapse in any case, imported or not. Each is as narrow as it can be made."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

MISSING = "(missing)"


class Departure(NamedTuple):
    request: str
    """A pattern for `ASKER: PATH`, in which a room is `<LABEL>`."""
    place: str
    """A pattern for the whole way into the answer."""
    holds: Callable[[Any, Any], bool]
    """Of Synapse's value and Weft's."""
    reason: str


def only_weft(theirs: Any, ours: Any) -> bool:
    return bool(theirs == MISSING)


def only_synapse(theirs: Any, ours: Any) -> bool:
    return bool(ours == MISSING)


def weft_forbids(theirs: Any, ours: Any) -> bool:
    return bool(ours == {"refused": {"status": 403, "errcode": "M_FORBIDDEN"}})


def synapse_refuses(theirs: Any, ours: Any) -> bool:
    return "refused" in theirs and "refused" not in ours


DEPARTURES = [
    Departure(
        r"^Carol: /rooms/<doors>/|^bob: /rooms/<declined from afar>/",
        "",
        weft_forbids,
        "Weft shows nothing of a room to someone who only declined an invite to it.",
    ),
    Departure(r"^Carol: /sync", "rooms/<doors>/state/.*", only_synapse, "The same."),
    Departure(
        r"^bob.*: /sync",
        "rooms/<declined from afar>",
        lambda theirs, ours: theirs == MISSING and ours["section"] == "leave",
        "Weft lists a declined invite among the rooms that were left, whichever server it came from.",
    ),
    Departure(
        r"^Carol: /rooms/<exits>/",
        "",
        lambda theirs, ours: synapse_refuses(theirs, ours) and "For good" in str(ours) and "are gone" not in str(ours),
        "Weft lets a banned user read up to the ban.",
    ),
    Departure(
        r": /sync",
        "rooms/<forked, unmerged>/state/.*",
        lambda theirs, ours: ours != MISSING,
        "At an open fork Synapse syncs the state of one branch, and Weft that of /state, which is compared too.",
    ),
    Departure(r"^ghost: /sync", "rooms/<bridged>/unread/.*", only_weft, "Synapse counts nothing for a bridge's users."),
    Departure(r"/event/", "unsigned/membership", only_weft, "Synapse 1.121 leaves this out of a single event."),
    Departure(
        r"/v2/users\?", "[^/]*/approved", only_synapse, "Synapse 1.121 lists this field of a proposal that is off."
    ),
    Departure(
        r": /keys/query|/user/devices/",
        r"master_keys/(@[^/]*)/signatures/\1|master_key/signatures",
        only_weft,
        "Weft shows everyone the signatures of a user's devices on their master key, and Synapse only that user.",
    ),
    Departure(
        r": /profile/@erased:",
        "",
        lambda theirs, ours: ours == {},
        "An erased profile is empty on Weft, and not found on Synapse.",
    ),
    Departure(
        r"^dave: /rooms/<lobby>/messages",
        "events/[^/]*/unsigned/(prev_content|prev_sender|replaces_state)",
        lambda theirs, ours: theirs == MISSING and (isinstance(ours, str) or ours == {"membership": "join"}),
        "Of an erased account's earlier membership, Weft shows a latecomer the redacted form, and Synapse nothing.",
    ),
    Departure(
        r"^the peer: .*/event/",
        "0/content/(body|msgtype)",
        lambda theirs, ours: theirs == MISSING and ours in ("This is erased", "m.text"),
        "Weft gives an erased account's message to a server that was in the room at the time.",
    ),
    Departure(
        r"^the peer: .*/state_ids/<verdicts>",
        "",
        synapse_refuses,
        "Synapse hides a redaction that had no effect even from this question.",
    ),
    Departure(r"/v2/users\?", "@linebot:[^/]*", only_weft, "Weft makes an account for a bridge's own user."),
    Departure(r"/v2/users\?", "[^/]*/suspended", only_weft, "Synapse has this only in an account's details."),
    Departure(
        r"/v1/rooms/<relations>$",
        "topic",
        only_synapse,
        "Synapse's statistics keep a topic that was redacted.",
    ),
    Departure(
        r"/v1/rooms/<holes>$",
        "state_events",
        lambda theirs, ours: bool(theirs > ours),
        "Synapse's statistics count the state again at a rejoin. /state is compared too.",
    ),
]


def is_known(request: str, place: str, theirs: Any, ours: Any) -> bool:
    return any(
        re.search(known.request, request) and re.fullmatch(known.place, place) and known.holds(theirs, ours)
        for known in DEPARTURES
    )
