"""The configuration files: Synapse's as people keep them, the peer's, the bridge's and Weft's."""

import re
from pathlib import Path
from typing import Any

import trustme
import yaml
from signedjson.key import encode_verify_key_base64, generate_signing_key, get_verify_key

from database import Sqlite
from deployment import Deployment
from relay import LOOPBACK
from servers import UNLIMITED, new_signing_key, synapse_settings, write_certificates

SHARED_SECRET = "a shared secret"
BRIDGE_TOKEN = "from-the-bridge"
MAX_UPLOAD_MIB = 7
NO_COUNTERPART = {"max_avatar_size": "3M", "request_token_inhibit_3pid_errors": True}


def write(path: Path, settings: dict[str, Any], newline: str = "\n") -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"# {path.name}, kept by hand.\n{yaml.safe_dump(settings, allow_unicode=True)}", newline=newline)


def common(deployment: Deployment, side: str, authority: trustme.CA) -> dict[str, Any]:
    folder = deployment.folder / side
    folder.mkdir()
    write_certificates(folder, authority)
    handlers = {"console": {"class": "logging.StreamHandler"}}
    root = {"level": "WARN", "handlers": ["console"]}
    write(folder / "log.yaml", {"version": 1, "handlers": handlers, "root": root, "disable_existing_loggers": False})
    settings = synapse_settings(deployment.ports[side], deployment.ports[f"{side} tls"], notaries=[])
    return {
        **settings,
        "log_config": "log.yaml",
        # A request that has to fail, because the other server is stopped, fails at once.
        "federation": {**settings["federation"], "max_short_retries": 0},
        # The two must still trust each other's keys when a kept deployment is used again.
        "key_refresh_interval": "7d",
        "room_list_publication_rules": [{"action": "allow"}],
        "rc_login": dict.fromkeys(["address", "account", "failed_attempts"], UNLIMITED),
        **dict.fromkeys(["rc_key_requests", "rc_media_create", "rc_reports", "rc_profile"], UNLIMITED),
    }


def write_home(deployment: Deployment, authority: trustme.CA) -> None:
    home = deployment.home
    retired = encode_verify_key_base64(get_verify_key(generate_signing_key("retired")))
    settings = {
        **common(deployment, "home", authority),
        **NO_COUNTERPART,
        "signing_key_path": "secrets/signing.key",
        "old_signing_keys": {"ed25519:retired": {"key": retired, "expired_ts": 1_600_000_000_000}},
        "registration_shared_secret_path": "secrets/registration",
        "password_config": {"pepper": "conf.d replaces this"},
        "registration_requires_token": True,
        "allow_guest_access": True,
        "refreshable_access_token_lifetime": "7d",
        "max_upload_size": f"{MAX_UPLOAD_MIB}M",
        "app_service_config_files": ["bridge.yaml"],
        "experimental_features": dict.fromkeys(
            ["msc2409_to_device_messages_enabled", "msc3202_transaction_extensions", "msc3823_account_suspension"], True
        ),
    }
    (home / "secrets").mkdir()
    (home / "secrets/signing.key").write_text(f"{new_signing_key('a_Home')}\n")
    (home / "secrets/registration").write_text(f"{SHARED_SECRET}\n")
    if deployment.is_at_least(123):
        (home / "secrets/macaroon").write_text("a macaroon secret\n")
        settings["macaroon_secret_key_path"] = "secrets/macaroon"
    else:
        settings["macaroon_secret_key"] = "a macaroon secret"
    write(deployment.yaml, settings)
    write(home / "conf.d/server_name.yaml", {"server_name": deployment.name})
    write(home / "conf.d/database.yaml", {"database": deployment.database.settings()})
    write(home / "conf.d/passwords.yaml", {"password_config": {"pepper": "poivre: très #fort"}}, newline="\r\n")
    write(home / "conf.d/passwords.yaml.bak", {"password_config": {"pepper": "Synapse skips this file"}})


def write_bridge(deployment: Deployment) -> None:
    namespace = {
        sigil: [{"regex": f"{sigil}line_.*:{re.escape(deployment.name)}", "exclusive": True}] for sigil in "@#"
    }
    registration = {
        "id": "line",
        "url": f"http://{LOOPBACK}:{deployment.ports['bridge']}",
        "as_token": BRIDGE_TOKEN,
        "hs_token": "to-the-bridge",
        "sender_localpart": "linebot",
        "rate_limited": False,
        "de.sorunome.msc2409.push_ephemeral": True,
        "org.matrix.msc3202": True,
        "namespaces": {"users": namespace["@"], "aliases": namespace["#"]},
    }
    write(deployment.home / "bridge.yaml", registration)


def write_peer(deployment: Deployment, authority: trustme.CA) -> None:
    settings = {
        **common(deployment, "peer", authority),
        "server_name": deployment.peer_name,
        "signing_key": deployment.plan.peer_key,
        "macaroon_secret_key": "peer",
        "presence": {"enabled": False},
        "default_room_version": str(deployment.newest_room_version),
        "database": Sqlite(deployment.peer).settings(),
    }
    write(deployment.peer / "homeserver.yaml", settings)


def write_weft(deployment: Deployment) -> None:
    """It has Synapse's name and ports, and none of its secrets: the import has to bring those."""
    plain, secure = (f"{LOOPBACK}:{deployment.ports[role]}" for role in ("home", "home tls"))
    (deployment.folder / "weft.toml").write_text(f"""\
server_name = "{deployment.name}"
data_dir = "weft-data"
listeners = [
    {{ address = "{plain}" }},
    {{ address = "{secure}", tls = {{ cert = "home/cert.pem", key = "home/key.pem" }} }},
]
appservices = ["home/bridge.yaml"]
registration.guests = true
passwords = {{ memory_kib = 8, iterations = 1 }}
federation = {{ ca_file = "home/ca.pem", allow_networks = ["127.0.0.0/8"], notaries = [] }}
proxy = {{ https = "", http = "" }}
rate_limits.enabled = false
""")


def write_all(deployment: Deployment) -> None:
    authority = trustme.CA()
    write_home(deployment, authority)
    write_bridge(deployment)
    write_peer(deployment, authority)
    write_weft(deployment)
