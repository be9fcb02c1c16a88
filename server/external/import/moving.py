"""The move itself, as the tests make it."""

from pathlib import Path

from client import MismatchError, require
from deployment import Deployment

CLEAN, LOSSES, REFUSED = 0, 1, 2


def run_import(deployment: Deployment, weft: Path, *options: str, expect: tuple[int, ...] = (CLEAN,)) -> str:
    """Gives the report, or of a refusal the reason."""
    done = deployment.run(deployment.import_command(weft, *options))
    if done.returncode not in expect:
        raise MismatchError(f"the import exited with {done.returncode}:\n{done.stderr[-3000:]}\n{done.stdout}")
    return done.stderr if done.returncode == REFUSED else done.stdout


def require_clean_log(deployment: Deployment) -> None:
    lines = (deployment.folder / "weft.log").read_text(errors="replace").splitlines()
    require("faults", [line for line in lines if any(sign in line for sign in ("panicked", " ERROR "))], [])
