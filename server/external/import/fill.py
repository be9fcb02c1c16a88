"""Fills a new Synapse through its APIs, records its answers, and leaves it stopped."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import configs
import fill_accounts
import fill_federation
import fill_keys
import fill_media
import fill_owed
import fill_rooms
from client import eventually
from deployment import Deployment
from questions import ask_all, list_questions
from recorder import bridged, pushed, recording
from relay import Relay
from world import World


def fill_with_peer(world: World, relays: list[Relay], transactions: list[Any]) -> None:
    fill_accounts.add_accounts(world)
    fill_accounts.add_sessions(world)
    fill_accounts.add_settings(world)
    fill_accounts.add_push_rules(world)
    fill_media.add_media(world)
    fill_rooms.add_lobby(world)
    fill_media.show_media(world)
    fill_rooms.add_purges(world)
    fill_rooms.add_relations(world)
    fill_rooms.add_unread(world)
    fill_rooms.add_visibilities(world)
    fill_rooms.add_memberships(world)
    fill_keys.add_keys(world)
    fill_keys.add_backups(world)
    fill_keys.add_waiting_messages(world)
    fill_federation.add_versions(world)
    fill_federation.add_holes(world)
    fill_federation.add_pending(world)
    fill_federation.add_forks(world, relays)
    fill_federation.add_verdicts(world)
    fill_owed.add_bridge(world, transactions)
    fill_rooms.await_purges(world)
    fill_owed.await_no_debts(world)


def await_rest(world: World, pushes: list[Any]) -> None:
    """Waits for the work that Synapse does in the background, and that its answers depend on."""
    database = world.deployment.database
    last = world["alice"].say(world.rooms["secret"], "The last push")
    eventually("the pusher has caught up", lambda: last in pushed(pushes))
    counted = "SELECT 1 FROM stats_incremental_position WHERE stream_id >= (SELECT MAX(stream_id) FROM {})"
    eventually("the rooms' statistics are whole", lambda: database.run(counted.format("current_state_delta_stream")))
    seen = "SELECT 1 FROM devices WHERE device_id = 'IDLE' AND last_seen IS NOT NULL"
    eventually("the idle device's last use is stored", lambda: database.run(seen))


def record(world: World) -> None:
    """Synapse's unread counts can lag behind a receipt until a job has run, every 30 seconds. So syncs go last."""
    deployment, questions = world.deployment, list_questions(world)
    syncs = [asked for asked in questions if asked["topic"] == "sync"]
    others = [asked for asked in questions if asked["topic"] != "sync"]
    answers = ask_all(world, others)
    heeded = (
        "SELECT 1 FROM event_push_summary_last_receipt_stream_id"
        " WHERE stream_id >= (SELECT MAX(stream_id) FROM receipts_linearized)"
    )
    eventually("the unread counts heed every receipt", lambda: deployment.database.run(heeded))
    # That job's sums keep what was redacted, purged or left behind after it ran. Without them Synapse counts afresh.
    summed = (
        "SELECT 1 FROM event_push_summary_stream_ordering"
        " WHERE stream_ordering >= (SELECT MAX(stream_ordering) FROM event_push_actions)"
    )
    eventually("the job has no more to sum up", lambda: deployment.database.run(summed))
    deployment.database.run("DELETE FROM event_push_summary")
    deployment.save("answers", answers + ask_all(world, syncs))
    deployment.save("questions", others + syncs)


def fill(deployment: Deployment) -> None:
    started, world, ports = time.monotonic(), World(deployment), deployment.ports
    configs.write_all(deployment)
    with ExitStack() as stack:
        stack.enter_context(deployment.database_running())
        relays = [stack.enter_context(deployment.relay(side)) for side in ("home", "peer")]
        pushes = stack.enter_context(recording(ports["gateway"]))
        with ExitStack() as others:
            transactions = others.enter_context(recording(ports["bridge"]))
            with ThreadPoolExecutor() as pool:
                peer = pool.submit(others.enter_context, deployment.peer_running())
                stack.enter_context(deployment.synapse_running())
                peer.result()
            fill_with_peer(world, relays, transactions)
        world.notes["bridged"] = bridged(transactions)
        fill_owed.add_debts(world)
        fill_owed.fall_behind(world)
        fill_accounts.restrict_accounts(world)
        await_rest(world, pushes)
        record(world)
        world.notes["pushed"] = pushed(pushes)
        world.notes["last token"] = world["Carol"].get("/sync")["next_batch"]
    world.save()
    print(f"Filled {deployment.folder} in {time.monotonic() - started:.0f} s", file=sys.stderr)
