"""The filled Synapse really holds the cases that the other tests count on."""

import json

import pytest

from fill_federation import AWAY, EARLY


def ids(world, query, *values):
    return [row[0] for row in world.deployment.database.run(query, *values)]


def test_rooms_have_every_version(shared):
    newest = shared.deployment.newest_room_version
    assert set(ids(shared, "SELECT room_version FROM rooms")) == {str(number) for number in range(1, newest + 1)}


def test_events_have_every_verdict(shared):
    assert ids(shared, "SELECT event_id FROM rejections") == [shared.notes["rejected"]]
    for event in shared.notes["soft-failed"]:
        [metadata] = ids(shared, "SELECT internal_metadata FROM event_json WHERE event_id = ?", event)
        assert json.loads(metadata)["soft_failed"]
    assert ids(shared, "SELECT event_id FROM events WHERE outlier")


def test_a_fork_is_open(shared):
    room = shared.rooms["forked, unmerged"]
    assert len(ids(shared, "SELECT event_id FROM event_forward_extremities WHERE room_id = ?", room)) > 1


def test_history_is_missing(shared):
    def count(label, text):
        return sum(
            text in event for event in ids(shared, "SELECT json FROM event_json WHERE room_id = ?", shared.rooms[label])
        )

    assert 0 < count("holes", '"Early ') < EARLY
    assert count("holes", '"Away ') < AWAY
    for label in ("purged", "purged, with the peer"):
        assert (count(label, '"Purged '), count(label, '"Kept ')) == (0, 3)


@pytest.mark.parametrize(
    "table",
    ["device_federation_outbox", "device_lists_outbound_pokes", "application_services_txns", "device_inbox"],
)
def test_something_is_owed(shared, table):
    assert ids(shared, f"SELECT 1 FROM {table}")


def test_each_topic_has_real_answers(shared):
    asked = list(zip(shared.deployment.load("questions"), shared.deployment.load("answers"), strict=True))
    answered = {question["topic"] for question, answer in asked if answer["status"] == 200 and answer["body"]}
    assert answered == {question["topic"] for question, _ in asked}
    assert [question for question, answer in asked if answer["status"] >= 429] == []
