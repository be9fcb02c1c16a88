"""Synapse's own code for taking in an event, over a room that is kept in memory."""

import json
from collections.abc import Collection, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any

from canonicaljson import encode_canonical_json
from signedjson.sign import verify_signed_json
from synapse import event_auth
from synapse.api.errors import EventSizeError
from synapse.api.room_versions import KNOWN_ROOM_VERSIONS, EventFormatVersions, StateResolutionVersions
from synapse.crypto.event_signing import check_event_content_hash
from synapse.crypto.keyring import VerifyJsonRequest
from synapse.events import make_event_from_dict
from synapse.events.utils import prune_event
from synapse.federation.federation_base import _check_sigs_on_pdu, event_from_pdu_json
from synapse.handlers.federation_event import FederationEventHandler
from synapse.state import v1, v2
from synapse.storage.databases.main.event_federation import StateDifference

Json = dict[str, Any]
State = dict[tuple[str, str], str]


@dataclass
class Verdict:
    """`verdict` is accepted, rejected or dropped. Only a dropped event can have no children."""

    verdict: str
    id: str = ""
    reason: str = ""
    content: str = ""
    state_before: tuple[str, ...] = ()


def finish(work: Coroutine[Any, Any, Any]) -> Any:
    """Runs a coroutine that never has to wait."""
    try:
        work.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("Synapse waited for something")


class Reference:
    """One room. It also stands in for the keyring, the store and the clock that Synapse's code calls."""

    def __init__(self, version: str, keys: dict[str, Any]) -> None:
        self.version = KNOWN_ROOM_VERSIONS[version]
        self.names_events: bool = self.version.event_format == EventFormatVersions.ROOM_V1_V2
        self.keys = keys
        self.room = ""
        self.events: dict[str, Any] = {}
        self.after: dict[str, State] = {}
        self.chains: dict[str, set[str]] = {}

    def resolve(self, parents: Iterable[str]) -> State:
        states = [self.after[parent] for parent in parents]
        if len(states) < 2:
            return dict(*states)
        if self.version.state_res == StateResolutionVersions.V1:
            return dict(finish(v1.resolve_events_with_store(self.room, self.version, states, None, self.get_events)))
        return dict(finish(v2.resolve_events_with_store(self, self.room, self.version, states, None, self)))

    def receive(self, text: str, before: State) -> Verdict:
        """The steps, in the order of Synapse's handlers. Those lose an event on any exception."""
        try:
            event = event_from_pdu_json(json.loads(text), self.version)
            finish(_check_sigs_on_pdu(self, self.version, event))
            if not check_event_content_hash(event):
                event = prune_event(event)
            FederationEventHandler._sanity_check_event(None, event)
        except Exception as error:
            return Verdict("dropped", reason=repr(error))
        if self.room not in ("", event.room_id):
            return Verdict("dropped", reason="it is for another room")
        try:
            self.authorize(event, before)
        except Exception as error:
            if isinstance(error, EventSizeError) and error.unpersistable:
                return Verdict("dropped", reason=repr(error))
            self.keep(make_event_from_dict(event.get_pdu_json(), self.version, None, "auth_error"), before)
            return Verdict("rejected", event.event_id, repr(error))
        self.keep(event, before | ({(event.type, event.state_key): event.event_id} if event.is_state() else {}))
        content = encode_canonical_json(event.get_pdu_json()["content"]).decode()
        return Verdict("accepted", event.event_id, "", content, tuple(sorted(before.values())))

    def authorize(self, event: Any, before: State) -> None:
        event_auth.validate_event_for_room_version(event)
        finish(event_auth.check_state_independent_auth_rules(self, event))
        event_auth.check_state_dependent_auth_rules(event, [self.events[id] for id in event.auth_event_ids()])
        read = event_auth.auth_types_for_event(self.version, event)
        event_auth.check_state_dependent_auth_rules(event, [self.events[before[key]] for key in read if key in before])

    def keep(self, event: Any, after: State) -> None:
        self.room = self.room or event.room_id
        self.events[event.event_id], self.after[event.event_id] = event, after
        self.chains[event.event_id] = {event.event_id} | self.chain(event.auth_event_ids())

    def chain(self, ids: Iterable[str]) -> set[str]:
        """`ids`, and all that they cite, directly or not."""
        return set[str]().union(*(self.chains[id] for id in ids))

    async def verify_event_for_server(self, server: str, event: Any, valid_until: int) -> None:
        request = VerifyJsonRequest.from_event(server, event, valid_until)
        verify_signed_json(request.get_json_object(), server, self.keys[server])

    async def get_events(self, ids: Collection[str], **_: object) -> dict[str, Any]:
        return {id: self.events[id] for id in ids}

    async def get_auth_chain_difference(
        self, room: str, states: list[set[str]], conflicted: set[str] | None, _: object
    ) -> Any:
        """Synapse works this out in SQL."""
        chains = [self.chain(state) for state in states]
        subgraph = None if conflicted is None else {id for id in self.chain(conflicted) if self.chains[id] & conflicted}
        return StateDifference(set.union(*chains) - set.intersection(*chains), subgraph)

    async def sleep(self, _: object) -> None:
        pass
