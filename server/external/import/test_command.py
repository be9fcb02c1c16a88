"""The command as an operator meets it: its options, its refusals, a crash, and damage in what it reads."""

import shutil
import signal
import subprocess
import time
import tomllib
from contextlib import suppress

import pytest

from client import RefusedError
from comparison import compare
from configs import MAX_UPLOAD_MIB, NO_COUNTERPART, write
from moving import CLEAN, LOSSES, REFUSED, run_import
from relay import LOOPBACK
from servers import without_proxies
from world import V1


def store_files(deployment):
    return [path for path in (deployment.folder / "weft-data").rglob("*") if path.is_file()]


def store_bytes(deployment):
    """Files come and go while this counts."""
    total = 0
    with suppress(FileNotFoundError):
        for path in store_files(deployment):
            total += path.stat().st_size if "media" not in path.parts else 0
    return total


def watched_import(deployment, weft, kill_at=float("inf")):
    """Kills the import once the store has so many bytes. Gives its exit status, and the most bytes that it had."""
    command, most = deployment.import_command(weft), 0
    with (deployment.folder / "import.log").open("a") as log:
        process = subprocess.Popen(command, cwd=deployment.folder, env=without_proxies(), stdout=log, stderr=log)
    deadline = time.monotonic() + 300
    while process.poll() is None and most < kill_at and time.monotonic() < deadline:
        most = max(most, store_bytes(deployment))
        time.sleep(0.005)
    process.kill()
    return process.wait(), most


def test_only_a_dry_run_works_while_synapse_runs(world, weft):
    deployment = world.deployment
    with deployment.synapse_running():
        report = run_import(deployment, weft, "--dry-run")
        [(events,)] = deployment.database.run("SELECT COUNT(*) FROM events")
        assert str(events) in report.replace(",", "")
        assert store_files(deployment) == []
        assert "Stop Synapse" in run_import(deployment, weft, expect=(REFUSED,))
        assert store_files(deployment) == []
        assert world["alice"].say(world.rooms["calm"], "Synapse is none the worse")


def test_a_dry_run_names_what_cannot_come(world, weft):
    deployment = world.deployment
    write(deployment.home / "conf.d/modules.yaml", {"modules": [{"module": "example.SpamChecker", "config": {}}]})
    done = deployment.run(deployment.import_command(weft, "--dry-run"))
    assert "example.SpamChecker" in done.stdout


def test_a_no_break_space_in_the_config_is_named(world, weft):
    (world.deployment.home / "conf.d/pasted.yaml").write_text("max_upload_size:\u00a09M\nreport_stats: false\n")
    assert "pasted.yaml has a no-break space" in run_import(world.deployment, weft, "--dry-run", expect=(REFUSED,))


def test_an_unknown_schema_is_refused(world, weft):
    deployment = world.deployment
    deployment.database.run("UPDATE schema_version SET version = 999")
    deployment.database.run("UPDATE schema_compat_version SET compat_version = 999")
    assert "999" in run_import(deployment, weft, expect=(REFUSED,))
    assert store_files(deployment) == []


def test_a_store_in_use_is_not_overwritten(world, weft):
    deployment = world.deployment
    with deployment.weft_running(weft):
        guest = world.nobody.post("/register?kind=guest")
    run_import(deployment, weft, expect=(REFUSED,))
    with deployment.weft_running(weft):
        assert world.nobody.get(f"/account/whoami?access_token={guest['access_token']}")["user_id"] == guest["user_id"]


def test_a_killed_import_is_not_served_and_resumes(world, weft):
    deployment = world.deployment
    status, whole = watched_import(deployment, weft)
    assert status in (CLEAN, LOSSES)
    # On a busy machine the watcher can sleep through the rest of an import. That is no test, so it tries again.
    for _ in range(5):
        shutil.rmtree(deployment.folder / "weft-data")
        if watched_import(deployment, weft, kill_at=whole // 2)[0] == -signal.SIGKILL:
            break
    else:
        pytest.fail("each import ended before it could be killed")

    served = deployment.run([weft, "serve", "--config", "weft.toml"])
    assert served.returncode != 0 and "import" in served.stderr
    run_import(deployment, weft)
    with deployment.weft_running(weft):
        if reports := compare(world):
            pytest.fail("\n\n".join(reports.values()), pytrace=False)


def test_a_written_config_serves(world, weft):
    deployment, config = world.deployment, world.deployment.folder / "weft.toml"
    by_hand = config.read_text()
    run_import(deployment, weft, "--write-config", expect=(REFUSED,))
    assert config.read_text() == by_hand

    config.unlink()
    report = run_import(deployment, weft, "--write-config")
    assert [setting for setting in NO_COUNTERPART if setting not in report] == []
    written = tomllib.loads(config.read_text())
    assert written["server_name"] == deployment.name
    ports = {f"{LOOPBACK}:{deployment.ports[role]}": role.endswith("tls") for role in ("home", "home tls")}
    assert {listener["address"]: "tls" in listener for listener in written["listeners"]} == ports
    assert [(config.parent / path).resolve() for path in written["appservices"]] == [deployment.home / "bridge.yaml"]
    # Synapse trusts no key server. This comes before Weft starts, whose default is one outside.
    assert written["federation"]["notaries"] == []
    assert not written.get("registration", {}).get("open"), "Synapse asked for a token"

    with deployment.weft_running(weft):
        assert world.log_in("alice").get(f"{V1}/media/config")["m.upload.size"] == MAX_UPLOAD_MIB << 20
        assert world["guest"].get("/account/whoami")["is_guest"]


@pytest.mark.parametrize("copied", [False, True])
def test_media_is_linked_or_copied(world, weft, copied):
    deployment = world.deployment
    run_import(deployment, weft, *(["--copy-media"] if copied else []))
    originals = [path for path in (deployment.home / "media/local_content").rglob("*") if path.is_file()]
    assert {path.stat().st_nlink for path in originals} == {1 if copied else 2}
    wanted = max((path.read_bytes() for path in originals), key=len)
    shutil.rmtree(deployment.home / "media")
    with deployment.weft_running(weft):
        assert world["bob"].raw("GET", f"{V1}/media/download/{world.notes['media']['document']}") == wanted


def test_further_config_can_be_named(world, weft):
    deployment = world.deployment
    (deployment.folder / "elsewhere").mkdir()
    (deployment.home / "conf.d/passwords.yaml").rename(deployment.folder / "elsewhere/passwords.yaml")
    (deployment.home / "conf.d/database.yaml").rename(deployment.folder / "database.yaml")
    run_import(deployment, weft, "--also", "elsewhere", "--also", "database.yaml")
    with deployment.weft_running(weft):
        assert world.log_in("alice").id == world["alice"].id


def test_damage_is_listed_and_costs_nothing_else(world, weft):
    deployment, dave, busy = world.deployment, world["dave"], world.rooms["busy"]
    before, damaged, after = world.notes["behind"]["older"][4:7]
    deployment.database.run("UPDATE event_json SET json = substr(json, 1, 40) WHERE event_id = ?", damaged)
    deployment.database.run("UPDATE account_data SET content = '{' WHERE account_data_type = 'org.example.missed'")
    media = world.notes["media"]["document"].split("/")[1]
    (deployment.home / "media/local_content" / media[:2] / media[2:4] / media[4:]).unlink()

    report = run_import(deployment, weft, expect=(LOSSES,))
    assert [lost for lost in (damaged, "org.example.missed", media) if lost not in report] == []
    with deployment.weft_running(weft):
        history = [event["event_id"] for event in dave.history(busy)]
        assert history[history.index(before) + 1] == after
        assert history[-1] == world.notes["behind"]["missed"][busy][-1]
        assert dave.say(busy, "The room lives")
        with pytest.raises(RefusedError, match="404"):
            dave.get(f"/user/{dave.id}/account_data/org.example.missed")
