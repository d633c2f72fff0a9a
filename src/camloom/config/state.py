"""Where a pipeline keeps what must outlive it."""

import hashlib
import os
from pathlib import Path

from camloom.errors import OutputError, one_line
from camloom.settings import Settings


def default_state(config: Path) -> str:
    """The folder of a config file that names none."""
    return str(_folder_for(config.stem[:48], str(config.resolve())))


def state_folder(settings: Settings, identity: str) -> Path:
    """The `state` folder, made if need be. Without that setting, runs that give the same `identity` share one."""
    folder = Path(settings.state).absolute() if settings.state else _folder_for("run", identity)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f'the state folder "{folder}" cannot be made: {one_line(error)}; set state') from None
    return folder


def _folder_for(name: str, identity: str) -> Path:
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "camloom" / f"{name}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]}"
