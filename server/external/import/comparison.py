"""Holds Weft's answers against those that Synapse gave, and words every difference."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from departures import MISSING, is_known
from normalise import normalise
from questions import ask_all
from world import World

EXAMPLES = 4
"""How many differences of one kind are spelt out. The rest are counted."""


def differences(theirs: Any, ours: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(theirs, dict) and isinstance(ours, dict) and ("refused" in theirs) == ("refused" in ours):
        for key in {**theirs, **ours}:
            yield from differences(theirs.get(key, MISSING), ours.get(key, MISSING), (*place, key))
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from differences(*pair, (*place, str(index)))
    elif theirs != ours or isinstance(theirs, bool) != isinstance(ours, bool):
        yield place, theirs, ours


def brief(value: object) -> str:
    text = value if value == MISSING else json.dumps(value, ensure_ascii=False)
    return str(text) if len(str(text)) < 400 else f"{str(text)[:400]}…"


def labelled(world: World, text: str) -> str:
    for label, room in world.rooms.items():
        text = text.replace(room, f"<{label}>")
    return text


def compare(world: World) -> dict[str, str]:
    """Asks the server that runs now every question. Gives a report for each topic in which it differs from Synapse."""
    answers = ask_all(world, world.deployment.load("questions"))
    world.deployment.save("answers-of-weft", answers)
    return reports(world, answers)


def reports(world: World, answers: list[Any]) -> dict[str, str]:
    questions, recorded = world.deployment.load("questions"), world.deployment.load("answers")
    found: dict[str, dict[str, list[str]]] = {}
    for asked, theirs, ours in zip(questions, recorded, answers, strict=True):
        topic, request = asked["topic"], labelled(world, f"{asked['asker']}: {unquote(asked['path'])}")
        for steps, wanted, seen in differences(normalise(topic, theirs), normalise(topic, ours)):
            place = labelled(world, "/".join(steps))
            if is_known(request, place, wanted, seen):
                continue
            kind = "/".join("*" if re.search(r"[$!@]|^\d+$", step) else step for step in steps)
            text = f"{request}\n    at /{place}\n    Synapse: {brief(wanted)}\n    Weft:    {brief(seen)}"
            found.setdefault(topic, {}).setdefault(kind, []).append(text)
    return {
        topic: "\n".join(
            f"{topic}: {len(texts)} at /{kind}\n  " + "\n  ".join(texts[:EXAMPLES]) for kind, texts in kinds.items()
        )
        for topic, kinds in found.items()
    }
