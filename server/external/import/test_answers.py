"""Weft, on Synapse's address and with Synapse's tokens, answers as Synapse did. The peer is down for both."""

from types import SimpleNamespace

import pytest

from comparison import compare, differences
from moving import CLEAN, LOSSES, require_clean_log
from world import ADMIN


@pytest.fixture(scope="module")
def moved(shared, weft):
    deployment = shared.deployment
    before = deployment.digests()
    done = deployment.run(deployment.import_command(weft))
    assert done.returncode in (CLEAN, LOSSES), done.stderr
    imported = deployment.digests()
    with deployment.weft_running(weft):
        reports = compare(shared)
        # A file that the two share must outlive its deletion here.
        shared["admin"].raw("DELETE", f"{ADMIN}/v1/media/{shared.notes['media']['document']}")
    return SimpleNamespace(done=done, reports=reports, digests=[before, imported, deployment.digests()])


def test_nothing_is_reported_lost(moved):
    assert moved.done.returncode == CLEAN, moved.done.stdout
    assert moved.done.stdout and moved.done.stderr


def test_every_answer_is_the_same(moved):
    if moved.reports:
        pytest.fail("\n\n".join(moved.reports.values()), pytrace=False)


def test_synapse_is_untouched(moved):
    before, *later = moved.digests
    for digests in later:
        assert [place for place, _, _ in differences(before, digests)] == []


def test_the_store_is_sound(moved, shared, weft):
    require_clean_log(shared.deployment)
    checked = shared.deployment.run([weft, "check", "--config", "weft.toml"])
    assert checked.returncode == 0, checked.stdout + checked.stderr
