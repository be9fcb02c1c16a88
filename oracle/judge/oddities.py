"""Values that are odd where they stand, and ways to put them into an event."""

import copy
import struct
from random import Random
from typing import Any

from reference import Json

ODD_USERS = [
    "@:b.test",
    "@Zoë ☃:c.test",
    "@nul\0:b.test",
    "no-sigil:c.test",
    "@" + "é" * 130 + ":b.test",
    "@" + "x" * 260 + ":c.test",
]
# None of these has a server that can sign.
ODD_NAMES = [
    "@typo:a.test,",
    "@a:",
    "@a:b_c.test",
    "@a:b.test:99999",
    "@a:b..test",
    "@a:[::1]:80",
    "@a:[x]",
    "@a",
    "a",
    "",
]
ANYTHING: list[Any] = [None, True, False, 0, 1, -1, 50, "", "x", "50", [], [0], [1, 0], [-1], [5], ["x"], {}, {"": 1}]
BAD_LEVELS: list[Any] = ["5 0", "1__0", "_1", "1_", "+-1", "- 1", "50.0", "0x10", "\x1c1", "²", "1e1", "-", "1" * 4301]


def number(random: Random) -> float:
    """One that canonical JSON forbids."""
    bits: float = struct.unpack("d", random.randbytes(7) + bytes([random.randrange(0x7F)]))[0]
    scaled = random.randrange(1 << 53) / (1 << random.randrange(70))
    large = random.choice([2**53, 2**63, 2**64, 10**30, 10**400]) + random.randrange(3)
    return random.choice([1, -1]) * random.choice([bits, scaled, large, 0.0, 1e16, 1e15, 1e-5, 1e-4, 1234.5])


def spelling(random: Random, level: int, floats: bool) -> Any:
    """Mostly `level`, as something other than an integer."""
    text = str(level)
    arabic = text.translate({ord("0") + digit: 0x660 + digit for digit in range(10)})
    texts = [text, f" {text}\n", f"\u3000{text}", f"{level:+05}", "_".join(text.lstrip("-")), arabic, text + "0" * 30]
    if floats and random.random() < 0.5:
        return random.choice([float(level), level + 0.75, level - 0.25, number(random)])
    return random.choice([*texts, *texts, bool(level), None, random.choice(BAD_LEVELS)])


def spoil(random: Random, value: Any, floats: bool) -> None:
    """Removes or replaces one part of an object or a list, at any depth."""
    if not value:
        return
    key = random.choice(sorted(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and random.random() < 0.7:
        spoil(random, value[key], floats)
    elif random.random() < 0.3:
        del value[key]
    elif random.random() < (0.2 if floats else 0.02):
        value[key] = number(random)
    else:
        value[key] = copy.deepcopy(random.choice([*ANYTHING, random.choice(ODD_NAMES)]))


def spoil_envelope(random: Random, event: Json) -> None:
    """Changes what surrounds the content, before the event is signed."""
    anything = copy.deepcopy(random.choice([*ANYTHING, number(random)]))
    match random.randrange(9):
        case 0:
            del event[random.choice(sorted(set(event) - {"sender"}))]
        case 1:
            event[random.choice(["content", "depth", "origin_server_ts", "state_key", "type"])] = anything
        case 2 | 3:
            extras = ["origin", "membership", "prev_state", "redacts", "event_id", "age_ts", "outlier", "destinations"]
            event[random.choice([*extras, "unknown"])] = anything
        case 4:
            event["origin_server_ts"] = random.choice([-(2**62), -2, -1, 2**53 - 1, 2**53, 2**53 + 1, 2**63 - 1, 2**63])
        case 5:
            event["depth"] = random.choice([-1, 0, 2**53 - 1, 2**53])
        case 6:
            event[random.choice(["state_key", "type"])] = random.choice(["x" * 255, "x" * 256, "é" * 128, "é" * 256])
        case 7:
            event[random.choice(["content", "content", "depth", "state_key", "type"])] = number(random)
        case _:
            event["state_key"] = random.choice(["", "x", "@", event["sender"], *ODD_NAMES])
