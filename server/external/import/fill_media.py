"""Uploads, cached copies of the peer's, and quarantines."""

import io
import json
import os

from PIL import Image

from client import User, segment
from world import ADMIN, V1, World, send


def picture() -> bytes:
    image = io.BytesIO()
    Image.frombytes("RGB", (120, 90), os.urandom(120 * 90 * 3)).save(image, "PNG")
    return image.getvalue()


def upload(user: User, content: bytes, kind: str, name: str = "") -> str:
    """Gives `SERVER/ID`."""
    path = "/_matrix/media/v3/upload" + (f"?filename={segment(name)}" if name else "")
    return str(json.loads(user.raw("POST", path, content, kind))["content_uri"]).removeprefix("mxc://")


def add_media(world: World) -> None:
    admin, alice, pat = world["admin"], world["alice"], world["pat"]
    media = world.notes["media"] = {
        "picture": upload(alice, picture(), "image/png", "loom.png"),
        "document": upload(alice, os.urandom(200_000), "application/pdf", "résumé 2.pdf"),
        "nameless": upload(world["Carol"], b"\0", "application/octet-stream"),
        "protected": upload(world["bob"], picture(), "image/png"),
        "quarantined": upload(world["bob"], os.urandom(100), "application/octet-stream", "bad.bin"),
        "remote picture": upload(pat, picture(), "image/png", "afar.png"),
        "remote quarantined": upload(pat, os.urandom(100), "application/octet-stream"),
    }
    for label in ("remote picture", "remote quarantined"):
        alice.raw("GET", f"{V1}/media/download/{media[label]}")
    for label in ("quarantined", "remote quarantined"):
        admin.post(f"{ADMIN}/v1/media/quarantine/{media[label]}")
    admin.post(f"{ADMIN}/v1/media/protect/{media['protected'].split('/')[1]}")
    alice.put(f"/profile/{alice.id}/avatar_url", avatar_url=f"mxc://{media['picture']}")


def show_media(world: World) -> None:
    for label in ("picture", "remote picture"):
        content = {"msgtype": "m.image", "body": label, "url": f"mxc://{world.notes['media'][label]}"}
        send(world["alice"], world.rooms["lobby"], "m.room.message", content)
