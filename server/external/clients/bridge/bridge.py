"""A small bridge on the mautrix library.

Its other network is lines of JSON: `{"room", "nick", "text", "ts"}` on standard input becomes a message from a ghost,
and what happens in Matrix is written to standard output. The alias `#line_NAME` opens a portal.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from mautrix.appservice import AppService
from mautrix.types import (
    ASToDeviceEvent,
    Event,
    EventType,
    Membership,
    MessageEvent,
    RoomAlias,
    RoomCreatePreset,
    RoomID,
    StateEvent,
    TypingEvent,
    UserID,
)


def emit(kind: str, **fields: object) -> None:
    print(json.dumps({"kind": kind, **fields}), flush=True)


class Bridge:
    def __init__(self, homeserver: str, domain: str, registration: dict[str, Any]) -> None:
        self.port = urlsplit(registration["url"]).port or 80
        self.service = AppService(
            server=homeserver,
            domain=domain,
            id=registration["id"],
            as_token=registration["as_token"],
            hs_token=registration["hs_token"],
            bot_localpart=registration["sender_localpart"],
            query_alias=self.open_portal,  # type: ignore[arg-type]  # mautrix passes an alias, but says a request.
            ephemeral_events=True,
            encryption_events=True,
        )
        # A transaction is acknowledged only once it has been relayed.
        self.service.synchronous_handlers = True
        self.service.matrix_event_handler(self.from_matrix)
        self.service.to_device_handler = self.to_device

    async def open_portal(self, alias: RoomAlias) -> Any:
        name = alias[1:].partition(":")[0]
        return {"room_id": await self.service.intent.create_room(name, preset=RoomCreatePreset.PUBLIC)}

    def is_ours(self, user: str) -> bool:
        return user.startswith("@line_") or user == self.service.bot_mxid

    async def from_matrix(self, event: Event) -> None:
        if isinstance(event, TypingEvent):
            emit("typing", room=event.room_id, users=event.content.user_ids)
        elif isinstance(event, MessageEvent) and not self.is_ours(event.sender):
            emit("message", room=event.room_id, sender=event.sender, text=event.content.body)
        elif isinstance(event, StateEvent) and event.type == EventType.ROOM_MEMBER:
            if event.content.membership == Membership.INVITE and event.state_key == self.service.bot_mxid:
                await self.service.intent.ensure_joined(event.room_id)
                emit("joined", room=event.room_id)

    async def to_device(self, event: ASToDeviceEvent) -> None:
        emit("to_device", sender=event.sender, device=event.to_device_id)

    async def to_matrix(self, room: RoomID, nick: str, text: str, ts: int) -> None:
        ghost = self.service.intent.user(UserID(f"@line_{nick.lower()}:{self.service.domain}"))
        await ghost.set_displayname(nick)
        emit("sent", event=await ghost.send_text(room, text, timestamp=ts))

    async def run(self) -> None:
        await self.service.start(port=self.port)
        bot = self.service.intent
        await bot.versions()
        await bot.appservice_ping(self.service.id)
        await bot.ensure_registered()
        emit("ready")
        while line := await asyncio.to_thread(sys.stdin.readline):
            await self.to_matrix(**json.loads(line))
        await self.service.stop()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("homeserver", help="the URL of the client API")
    parser.add_argument("server_name")
    parser.add_argument("registration", type=Path)
    options = parser.parse_args()
    await Bridge(options.homeserver, options.server_name, yaml.safe_load(options.registration.read_bytes())).run()


if __name__ == "__main__":
    asyncio.run(main())
