"""The checker, against a spec of two operations and one event type."""

import json
from pathlib import Path

import pytest

from check import Checker, complaints
from spec import Spec

STATE = "/_matrix/client/v3/rooms/{roomId}/state"
TOPIC = {"type": "m.room.topic", "state_key": "", "content": {"topic": "t"}}


@pytest.fixture
def spec(tmp_path: Path) -> Spec:
    def answers(schema):
        return {"get": {"responses": {"200": {"content": {"application/json": {"schema": schema}}}}}}

    files = {
        "api/client-server/rooms.yaml": {
            "servers": [{"variables": {"basePath": {"default": "/_matrix/client/v3"}}}],
            "paths": {
                "/rooms/{roomId}/state": answers({"type": "array", "items": {"$ref": "definitions/event.yaml"}}),
                "/rooms/{roomId}/unbuilt": answers({}),
            },
        },
        "api/client-server/definitions/event.yaml": {
            "required": ["type"],
            "properties": {"unsigned": {"$ref": "u.yaml"}},
        },
        "api/client-server/definitions/u.yaml": {"type": "object"},
        "api/client-server/definitions/errors/error.yaml": {"type": "object", "required": ["errcode"]},
        "event-schemas/schema/m.room.topic.yaml": {"properties": {"content": {"required": ["topic"]}}},
    }
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(contents))
    return Spec(tmp_path)


def findings(spec, response, **changes):
    exchange = {
        "test": "rooms::a_test",
        "method": "GET",
        "url": "http://127.0.0.1:1/_matrix/client/r0/rooms/!r/state?x=1",
        "request": None,
        "status": 200,
        "type": "application/json",
        "response": response,
    }
    routes = [["GET", "/_matrix/client/v3/rooms/{room_id}/state"]]
    found = set(Checker(spec, routes, [exchange | changes]).findings)
    found.remove("GET /_matrix/client/v3/rooms/{roomId}/unbuilt: not implemented")
    return sorted(found)


def test_a_sound_answer_has_no_finding(spec):
    assert findings(spec, [TOPIC]) == []


def test_an_answer_is_held_to_its_schema_through_references(spec):
    assert findings(spec, [{"unsigned": 1}]) == [
        f"GET {STATE} 200: /* 'type' is a required property",
        f"GET {STATE} 200: /*/unsigned breaks `type`",
    ]
    assert findings(spec, [], type="text/plain") == [f"GET {STATE} 200: is not application/json"]
    assert findings(spec, [], status=202) == [f"GET {STATE} 202: the spec lists no such status"]
    assert findings(spec, [], status=206) == [f"GET {STATE} 206: the spec lists no such status"]


def test_an_error_must_be_a_matrix_error_and_exercises_nothing(spec):
    assert findings(spec, {}, status=403) == [
        f"GET {STATE} 403: / 'errcode' is a required property",
        f"GET {STATE}: not exercised",
    ]


def test_the_sweep_exercises_nothing(spec):
    assert findings(spec, [], test="bad_input::sweep") == [f"GET {STATE}: not exercised"]


def test_an_event_is_held_to_its_schema_unless_a_test_supplied_its_content(spec):
    odd = TOPIC | {"content": {"subject": "t"}}
    assert findings(spec, [odd]) == ["m.room.topic: /content 'topic' is a required property"]
    assert findings(spec, [odd], request={"initial_state": [odd]}) == []


def test_the_allow_list_may_only_shrink():
    assert list(complaints({"a": "example"}, {"a": "reason"}, 1)) == []
    for found, allowed, most, complaint in [
        ({"a": "example"}, {}, 0, "example"),
        ({"a": "example"}, {"a": " "}, 1, "needs a reason"),
        ({"a": "example"}, {"a": "reason"}, 0, "may only shrink"),
        ({}, {"a": "reason"}, 1, "no longer happens"),
        ({}, {}, 1, "lower MOST_ALLOWED to 0"),
    ]:
        [only] = complaints(found, allowed, most)
        assert complaint in only
